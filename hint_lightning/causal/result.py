"""The result of one causal analysis, and a run's history of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from hint_lightning.causal.covering import Covering
from hint_lightning.causal.effects import distance, effect, zeroing_effect
from hint_lightning.causal.graph import CausalGraph, Concept, Node
from hint_lightning.causal.layer import LayerConcepts, scale_maps
from hint_lightning.causal.network import SplicedNetwork, batches
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.model.call import LogitsFn, ModelCall
from hint_lightning.model.maps import geometry_on, network_for
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record


@dataclass(frozen=True)
class ConceptEffect:
    """A concept's effect over the data set. Each effect is a share of the predictions, from 0 to 1.

    The effects are NaN if the result is not ``trusted``.

    Attributes:
        concept: ``(layer, index)``.
        name: The known concept whose mask it overlaps most, if any.
        overlap: Their intersection over union.
        frequency: The share of images on which it is high.
        effect: Its expected causal effect in the graph, by which concepts are ranked.
        predicted: How far zeroing it shifts the predictions between classes, according to the graph.
        measured: The same, measured in the network on held-out images.
        gap: The distance between those two shifts, which also counts a shift to the wrong classes.
        flips: The share of held-out predictions that zeroing it changes.
        favours: The class that gains most when it is set high rather than low.
        covering: Whether covering the pixels of its mask takes that class away, as zeroing it does.
    """

    concept: Concept
    name: str | None
    overlap: float
    frequency: float
    effect: float
    predicted: float
    measured: float
    gap: float
    flips: float
    favours: str
    covering: Covering


@dataclass(frozen=True)
class ImageEffect:
    """A concept's effect on the class that the autoencoded network predicts for one image.

    Attributes:
        concept: ``(layer, index)``.
        high: Whether the concept is high on this image.
        prediction: That class.
        effect: The paper's expected effect, with the image's concepts as evidence: how much likelier the class is
            with the concept at this level than with the concept unknown.
        predicted: The change in the class's probability if the concept is zeroed, according to the graph.
        measured: The change in the network's softmax output for the class when it is zeroed.
    """

    concept: Concept
    high: bool
    prediction: str
    effect: float
    predicted: float
    measured: float


@dataclass(frozen=True, eq=False, repr=False)
class CausalResult:
    """Discovered concepts, the graph over them, and their effects on the prediction.

    Attributes:
        graph: The fitted Bayesian network, for any other query.
        layers: What was found at each layer, in forward order.
        classes: The names of the classes.
        agreement: The share of held-out images on which the autoencoded network predicts as the original does.
        divergence: The mean KL divergence between their outputs there.
        images: How many images were used.
        held_out: How many of them served only for measuring.
        image_shape: The shape of each.
        thumbnails: The images that pictures show, as bytes ``(images, 3, H, W)``.
        notes: Reasons for caution.
        trusted: Whether the agreement reaches ``min_agreement``. If not, no effect is given.
    """

    graph: CausalGraph
    layers: Mapping[str, LayerConcepts]
    classes: Sequence[str]
    agreement: float
    divergence: float
    images: int
    held_out: int
    image_shape: tuple[int, ...]
    thumbnails: Tensor
    notes: Sequence[str] = ()
    trusted: bool = True
    call: ModelCall | None = None  # how the model was called; not stored

    def __repr__(self) -> str:
        return f"CausalResult(layers={list(self.layers)}, agreement={self.agreement:.3f})"

    @property
    def ranking(self) -> list[ConceptEffect]:
        """Every concept, the largest expected effect first."""
        return sorted(map(self.effect, self.graph.concepts), key=lambda entry: -entry.effect)

    def effect(self, concept: Concept) -> ConceptEffect:
        """The effect of one concept, ``(layer, index)``."""
        layer, index = self._find(concept)
        predicted = layer.predicted[index]
        measured = layer.measured[index]
        favoured = int(layer.effects[index].diff(dim=0).argmax())
        found = ConceptEffect(
            concept=concept,
            name=layer.names[index],
            overlap=float(layer.overlaps[index]),
            frequency=float(layer.frequencies[index]),
            effect=float(layer.expected[index]),
            predicted=float(distance(predicted)),
            measured=float(distance(measured)),
            gap=float(distance(predicted - measured)),
            flips=float(layer.flips[index]),
            favours=self.classes[favoured],
            covering=self.covering(concept, favoured),
        )
        if self.trusted:
            return found
        nan = math.nan
        return replace(found, effect=nan, predicted=nan, measured=nan, gap=nan, flips=nan)

    def covering(self, concept: Concept, label: int) -> Covering:
        """Whether covering the pixels of a concept's mask takes a class away, as zeroing the concept does."""
        layer, index = self._find(concept)
        if label not in range(len(self.classes)):
            raise ConfigurationError(f"label must be a class index below {len(self.classes)}; got {label!r}.")
        return Covering.from_counts(layer.coverings[index, label]) if self.trusted else Covering()

    @property
    def logits_fn(self) -> LogitsFn | None:
        """The option of that name. It is not stored: pass it again to the methods of a result from disk."""
        return None if self.call is None else self.call.logits_fn

    def concept_maps(
        self,
        model: nn.Module,
        images: Tensor,
        concept: Concept,
        *,
        logits_fn: LogitsFn | None = None,
        clip: bool = False,
    ) -> Tensor:
        """Draw a concept on a batch, as ``(images, H, W)`` in [0, 1], where 1 is its typical peak.

        Args:
            model: The model, with the analysed weights.
            images: ``(images, *image_shape)``.
            concept: ``(layer, index)``.
            logits_fn: Needed again for a result from disk, if the analysis had one.
            clip: Cut off what exceeds the typical peak. By default such an image's map is scaled down, which shows
                more sharply where a strong concept lies.
        """
        layer, index = self._find(concept)
        parts = self._batches(images)
        site = layer.site
        network = self._splice(model, images, logits_fn)
        geometry = geometry_on(network.original, images, site.layer, site.layout, site.grid)
        with network.original.observing(), torch.no_grad():
            maps = torch.cat([site.to_maps(network.run(batch).codes[site.layer]) for batch in parts])
        grid = () if site.grid == (1, 1) else site.grid
        scaled = scale_maps(maps, layer.peaks, clip=clip)[:, index]
        return geometry.draw(scaled.reshape(len(maps), *grid), geometry.size).to(images.device)

    def intervene(
        self, model: nn.Module, images: Tensor, zero: Iterable[Concept] = (), *, logits_fn: LogitsFn | None = None
    ) -> Tensor:
        """Run the autoencoded network with the concepts in ``zero`` zeroed, and return ``(images, classes)`` logits."""
        zeroed = {name: torch.zeros_like(layer.flips, dtype=torch.bool)[None] for name, layer in self.layers.items()}
        for layer, index in map(self._find, zero):
            zeroed[layer.site.layer][0, index] = True
        parts = self._batches(images)
        network = self._splice(model, images, logits_fn)
        with network.original.observing(), torch.no_grad():
            return torch.cat([network.run(batch, zeroed).logits for batch in parts]).to(images.device)

    def image_effects(self, model: nn.Module, image: Tensor, *, logits_fn: LogitsFn | None = None) -> list[ImageEffect]:
        """Explain the prediction for one image, given without a batch axis. What it most relies on comes first."""
        if (found := _shape(image)) != self.image_shape:
            raise ConfigurationError(f"image must be one image of shape {self.image_shape}; got {found}.")
        concepts = self.graph.concepts
        # The first run is untouched, and each of the others lacks one concept.
        masks = torch.eye(len(concepts) + 1, dtype=torch.bool, device="cpu")[:, 1:]
        counts = [layer.site.concepts for layer in self.layers.values()]
        zeroed = dict(zip(self.layers, masks.split(counts, dim=1), strict=True))
        network = self._splice(model, image[None], logits_fn)
        with network.original.observing(), torch.no_grad():
            run = network.run(image.expand(len(masks), *image.shape), zeroed)
        levels = torch.cat([run.strengths(name)[0] > layer.thresholds for name, layer in self.layers.items()])
        given: dict[Node, int] = dict(zip(concepts, levels.int().tolist(), strict=True))
        chosen = int(run.logits[0].argmax())
        untouched, *lacking = run.logits.softmax(dim=1)[:, chosen].tolist()
        entries = [
            ImageEffect(
                concept=concept,
                high=bool(given[concept]),
                prediction=self.classes[chosen],
                effect=float(effect(self.graph, concept, given=given)[given[concept], chosen]),
                predicted=float(zeroing_effect(self.graph, concept, given=given)[chosen]),
                measured=probability - untouched,
            )
            for concept, probability in zip(concepts, lacking, strict=True)
        ]
        if not self.trusted:
            return [replace(entry, effect=math.nan, predicted=math.nan, measured=math.nan) for entry in entries]
        return sorted(entries, key=lambda entry: (entry.predicted, entry.measured))

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        return replace(self, thumbnails=self.thumbnails[:0])

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        tensors = {"prior": self.graph.prior, "outcome": self.graph.outcome, "thumbnails": self.thumbnails}
        layers = []
        for place, (name, layer) in enumerate(self.layers.items()):
            record = layer.to_record()
            layers.append(record.meta)
            tensors |= {f"{place}/{key}": tensor for key, tensor in record.tensors.items()}
            tensors[f"{place}/table"] = self.graph.tables[name]
        meta = {name: getattr(self, name) for name in _FIGURES} | {name: list(getattr(self, name)) for name in _LISTS}
        return Record({"layers": layers, "trusted": self.trusted, **meta}, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Put it together again."""
        layers = {}
        tables = {}
        for place, meta in enumerate(record.meta["layers"]):
            tensors = record.under(place)
            layer = LayerConcepts.from_record(Record(meta, tensors))
            layers[layer.site.layer] = layer
            tables[layer.site.layer] = tensors["table"]
        lists: dict[str, Any] = {name: tuple(record.meta[name]) for name in _LISTS}
        return cls(
            graph=CausalGraph(record.tensors["prior"], tables, record.tensors["outcome"]),
            layers=layers,
            thumbnails=record.tensors["thumbnails"],
            trusted=record.meta.get("trusted", True),
            **{name: record.meta[name] for name in _FIGURES},
            **lists,
        )

    def _find(self, concept: Concept) -> tuple[LayerConcepts, int]:
        if isinstance(concept, str):
            raise ConfigurationError(f"A concept is a pair (layer, index); got {concept!r}.")
        self.graph.depth(concept)  # refuses one that does not exist
        return self.layers[concept[0]], concept[1]

    def _splice(self, model: nn.Module, images: Tensor, logits_fn: LogitsFn | None) -> SplicedNetwork:
        coders = {layer.site: layer.coder() for layer in self.layers.values()}
        network = network_for(model, images, list(self.layers), self.call, logits_fn)
        return SplicedNetwork(network.with_head(images, len(self.classes)), coders)

    def _batches(self, images: Tensor) -> Sequence[Tensor]:
        if (found := _shape(images))[1:] != self.image_shape or not len(images):
            raise ConfigurationError(f"images must be a batch of images of shape {self.image_shape}; got {found}.")
        return batches(images)


def _shape(images: object) -> tuple[int, ...] | str:
    return tuple(images.shape) if isinstance(images, Tensor) else f"a {type(images).__name__}"


_FIGURES = ("agreement", "divergence", "images", "held_out")
_LISTS = ("classes", "image_shape", "notes")


class CausalHistory(BaseHistory[CausalResult]):
    """The snapshots of a `CausalConceptCallback`. ``CausalHistory.load(log_dir)[-1].result`` is the latest result."""

    method = "causal"
    result_type = CausalResult


def low_agreement_note(agreement: float) -> str:
    """The warning that comes with a result that is not trusted."""
    return (
        f"The autoencoded network agrees with the original on only {agreement:.0%} of held-out images, "
        f"so no causal effects are given. Raise n_concepts, steps or max_images, or use fewer or later layers."
    )
