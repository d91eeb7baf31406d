"""What HINT found in one layer at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError, check_choice, check_count, warn
from hint_lightning.data.batches import Inputs
from hint_lightning.hint.measures.ablation import Ablation
from hint_lightning.hint.measures.fit import ConceptClassifier, Fit, prior_logits, rebuild_classifier
from hint_lightning.hint.measures.reliance import NO_RELIANCE, RANKINGS, Use
from hint_lightning.hint.measures.samples import Rows
from hint_lightning.hint.pictures.crops import Crops, PackedCrops
from hint_lightning.hint.pictures.gallery import Gallery
from hint_lightning.hint.pictures.mistakes import Mistakes
from hint_lightning.hint.result import associations, lighter
from hint_lightning.hint.result.drawing import LayerOnImages
from hint_lightning.hint.result.records import fields_in, record_of
from hint_lightning.hint.result.score import Score
from hint_lightning.hint.stats.changes import DIVERGED, Change, changes_between
from hint_lightning.hint.stats.image_scores import ImageScores
from hint_lightning.language.naming.neuron_name import NeuronName
from hint_lightning.model.call import LogitsFn, ModelCall
from hint_lightning.model.layout.axes import Size, is_picture
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.maps import checked_images, network_for
from hint_lightning.storage.snapshot import Record

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerResult:
    """One layer's scores for each concept, and each neuron's Shapley value and reliance.

    `explain` and `HintCallback` make these. A concept is given by name or by WordNet id, and a neuron by its channel
    index. All tensors are on the CPU.

    Attributes:
        layer: The layer's name.
        layout: Which axes of its output hold the neurons and the positions, and where those lie on the input.
        grid: Its height and width, a signal's length, or a volume's three sides. ``(1, 1)`` has scores but no masks.
        hierarchy: The analysed concepts, and how they nest.
        neurons: The channel index of each row of ``shapley`` and `reliance`.
        shapley: ``(neurons, concepts)``: how much each neuron adds to reading each concept. A concept's column is NaN
            if none of its images was there to fit on.
        shapley_error: Another name for `subset_error`.
        scores: Each field of `Score` as a ``(concepts,)`` tensor.
        counts: How many images were ``probed``, and how many of those were ``not_finite``, ``flat`` or ``unlabelled``.
        gallery: A few held-out images, with their masks.
        gallery_labels: The class name of each of those images.
        crops: The crops that activate each neuron most.
        ablations: An `Ablation` for each concept, if the ``ablation`` option was set.
        image_scores: Each image's score from the readability probes, for `changes_since`.
        mistakes: Small pictures of the images that each concept's probe gets most wrong.
        use: What `reliance` comes from, and the neurons' means. None where there is no head.
        regions: Where an image's concepts were taken to hold: ``"saliency"``, ``"image"`` or ``"segments"``.
        names: Each neuron's name, if the ``names`` option was set.
        phrases: The concepts whose labels came from a language model, and not from the data.

    Example:
        >>> from hint_lightning import explain
        >>> from hint_lightning.synthetic import toy
        >>> model, loader = toy.network(), toy.loader()
        >>> result = explain(model, loader, layers="colours", hierarchy=toy.HIERARCHY, progress=False)["colours"]
        >>> result.concepts
        ['warm', 'red', 'yellow', 'cool', 'cyan', 'blue']
        >>> result.shapley.shape  # neurons, concepts
        torch.Size([5, 6])
        >>> round(result.score("warm").readability, 2)
        1.0
        >>> result.top_neurons("warm", 1)  # the concept is best read from this neuron
        [4]
        >>> sorted(result.top_neurons("warm", 2, by="reliance"))  # but the network uses these
        [0, 1]
        >>> [link.concept for link in result.concepts_of(4, k=1)]
        ['warm']
        >>> result.to_dataframe(k=1).set_index("concept").loc[["red", "blue"], "neuron"].to_dict()
        {'red': 0, 'blue': 3}
    """

    layer: str
    layout: Layout
    grid: Size
    hierarchy: ConceptHierarchy
    neurons: tuple[int, ...]
    shapley: Tensor
    shapley_error: Tensor
    scores: Mapping[str, Tensor]
    counts: Mapping[str, int]
    fit: Fit
    classifier: Any = "least_squares"
    method: str = "variance"
    seed: int = 0
    sample: Rows | None = None
    gallery: Gallery | None = None
    gallery_labels: tuple[str, ...] = ()
    crops: Crops | PackedCrops | None = None
    ablations: Mapping[str, Ablation] = field(default_factory=dict)
    image_scores: ImageScores | None = None
    mistakes: Mistakes | None = None
    call: ModelCall | None = None  # how the model was called; not stored
    use: Use | None = None
    regions: str = "saliency"
    names: Mapping[int, NeuronName] = field(default_factory=dict)
    phrases: tuple[str, ...] = ()
    last_stage: tuple[str, Layout] | None = None  # the layer that guides `locate`, if the model is a classifier

    @property
    def concepts(self) -> list[str]:
        """The concepts' names, in column order."""
        return list(self.hierarchy.concepts)

    @property
    def model_labelled(self) -> bool:
        """Whether any concept's labels came from a language model. `phrases` says which."""
        return bool(self.phrases)

    @property
    def has_diverged(self) -> bool:
        """Whether most images were left out because the model gave NaN or infinite values for them."""
        return 2 * self.counts["not_finite"] > self.counts["probed"]

    @property
    def signs(self) -> Tensor:
        """``(neurons, concepts)``: 1 where a neuron speaks for a concept, and -1 where against it."""
        return self.fit.targets.sign()

    @property
    def reliance(self) -> Tensor:
        """``(neurons, concepts)``, in logits: how much more a concept's images need a neuron than other images do.

        That is what their own logits lose, to first order, when the neuron is replaced by its mean, less what the
        others' lose. It is NaN without a head, with guided backprop, and for a concept without images.
        """
        if self.use is None:
            return torch.full_like(self.shapley, torch.nan)
        return self.use.reliance

    @property
    def has_reliance(self) -> bool:
        """Whether any concept's `reliance` is known."""
        return self.use is not None and not self.use.reliance[0].isnan().all()

    @property
    def subset_error(self) -> Tensor:
        """``(neurons, concepts)``: the Shapley values' standard error from sampling subsets of neurons, and only that.

        Other images would move the values several times as far. `Score.noise_turnover` counts both.
        """
        return self.shapley_error

    def changes_since(self, before: "LayerResult") -> dict[str, Change]:
        """Say for each concept whether it is more or less readable than in another result on the same images.

        Use it to see what pruning, quantising or fine-tuning did to a layer.

        Example:
            >>> from hint_lightning import explain
            >>> from hint_lightning.synthetic import toy
            >>> model, loader = toy.network(), toy.loader()
            >>> options = {"layers": "colours", "regions": "image", "progress": False}
            >>> before = explain(model, loader, **options).result
            >>> model.colours[0].weight.data[2:4] = 0  # prune the neurons of cyan and blue
            >>> changes = explain(model, loader, **options).result.changes_since(before)
            >>> {concept: change.verdict for concept, change in changes.items()}
            {'red': 'alike', 'yellow': 'alike', 'cyan': 'weaker', 'blue': 'weaker'}
        """
        if not isinstance(before, LayerResult):
            raise ConfigurationError(
                f"changes_since takes one layer's result, such as snapshot[layer]; got {before!r}."
            )
        return changes_between(before, self)

    def column(self, concept: str) -> int:
        """Give the index of a concept's column in ``shapley`` and `reliance`."""
        return self._columns[self.hierarchy.resolve(concept)]

    def score(self, concept: str) -> Score:
        """Give a concept's readability, selectivity and other scores in this layer."""
        column = self.column(concept)
        score = Score.from_values({name: values[column] for name, values in self._score_lists.items()})
        if score.reason and self.has_diverged:
            return replace(score, reason=DIVERGED)
        return score

    def top_neurons(self, concept: str, k: int = 10, by: str = "shapley") -> list[int]:
        """List a concept's best neurons, best first. The list is empty where the ranking is undefined.

        Args:
            concept: The concept.
            k: How many neurons.
            by: ``"shapley"`` for those that the concept can be read from, the paper's collaborative neurons, or
                ``"reliance"`` for those that the network uses for it.
        """
        check_count("k", k, minimum=0)
        check_choice("by", by, RANKINGS)
        if by == "reliance" and not self.has_reliance:
            warn(f"{self.layer} has no ranking by reliance. {NO_RELIANCE}")
        return [self.neurons[row] for row in self._ranked_rows(self.column(concept), by)[:k].tolist()]

    def concepts_of(self, neuron: int, k: int = 10) -> list[associations.Link]:
        """List the concepts that have this neuron among their top ``k`` by Shapley value, its largest share first."""
        if neuron not in self.neurons:
            raise ConfigurationError(
                f"Neuron {neuron!r} is not among the {len(self.neurons)} analysed in {self.layer}."
            )
        return sorted((link for link in self.links(k) if link.neuron == neuron), key=lambda link: -link.share)

    def links(self, k: int = 10) -> list[associations.Link]:
        """List every concept's top ``k`` neurons by Shapley value, each as a `Link` that holds the value."""
        return associations.top_links(self.concepts, self.neurons, self.shapley, self.shapley_error, self.signs, k)

    def multimodal_neurons(self, k: int = 10) -> list[associations.SharedNeuron]:
        """List the neurons that speak for several concepts, and are among the top ``k`` of each.

        Neurons that are shared by unrelated concepts come first.
        """
        return associations.shared_neurons(self.links(k), self.hierarchy)

    def refit(self, concept: str, top: int | float | Sequence[int] | None = None) -> ConceptClassifier:
        """Fit a concept's classifier again on fewer neurons.

        Args:
            concept: The concept.
            top: Which neurons: a count or a share of the best by Shapley value, a list of them, or None for all.
        """
        column = self.column(concept)
        if self.fit.cutoffs[column].isnan():
            reason = self.score(concept).reason or "too few of its rows were sampled"
            raise ConfigurationError(f"Concept {concept!r} has no classifier in {self.layer}: {reason}.")
        rows = self._rows(column, top)
        if len(rows) == len(self.neurons) and isinstance(self.classifier, str) and self.fit.weights.numel():
            logits, cutoff = self.fit.stored(column)
        elif not self.fit.triangle.numel():
            raise ConfigurationError(
                f"This is a light snapshot of a long run, which lacks what that classifier of {self.layer} needs. "
                f"Take the last snapshot, or run explain on this epoch's checkpoint."
            )
        elif self.sample is None:
            logits, cutoff = self.fit.refit_least_squares(column, rows)
        else:
            kind = self.classifier
            if isinstance(kind, dict):
                kind = rebuild_classifier(kind)
            membership = self.hierarchy.membership(self.concepts)
            logits, cutoff = self.fit.refit_to_rows(kind, self.sample, membership, column, rows, self.seed)
        return ConceptClassifier(
            neurons=[self.neurons[row] for row in rows.tolist()],
            mean=self.fit.mean[rows],
            inverse_std=self.fit.inverse_std[rows],
            logits=logits,
            cutoffs=cutoff,
            priors=prior_logits(self.classifier, self.fit.prevalence[column, None], cutoff),
        )

    def with_classifier(self, estimator: Any) -> Self:
        """Give a result from disk its scikit-learn estimator back, where that could not be stored by name."""
        return replace(self, classifier=estimator)

    def concept_maps(
        self,
        model: nn.Module,
        images: Inputs,
        concept: str,
        top: int | float | Sequence[int] | None = None,
        *,
        logits_fn: LogitsFn | None = None,
    ) -> Tensor:
        """Show where in each image the layer holds a concept.

        Args:
            model: The model, with the weights that it had when this result was measured.
            images: Its input, such as ``(images, channels, H, W)``, or a tuple of its inputs with the images first.
            concept: The concept.
            top: Which neurons to read it from, as in `refit`.
            logits_fn: Needed again for a result from disk, if the analysis had one.

        Returns:
            ``(images, H, W)`` in [0, 1], on the images' device. The mask is where it exceeds 0.5, and what the model
            crops away is 0. A signal's maps are ``(images, length)``, and a volume's ``(images, D, H, W)``.

        Example:
            >>> from hint_lightning import explain
            >>> from hint_lightning.synthetic import toy
            >>> model, loader = toy.network(), toy.loader()
            >>> result = explain(model, loader, layers="colours", hierarchy=toy.HIERARCHY, progress=False)["colours"]
            >>> images, labels = loader.dataset[:4]  # red, yellow, cyan, blue
            >>> masks = result.concept_maps(model, images, "warm") > 0.5
            >>> masks.shape, masks.flatten(1).any(1).tolist()
            (torch.Size([4, 16, 16]), [True, True, False, False])
        """
        return self._on_images(model, images, logits_fn).maps(self.refit(concept, top))

    def locate(
        self,
        model: nn.Module,
        images: Inputs,
        concept: str,
        top: int | float | Sequence[int] | None = None,
        *,
        logits_fn: LogitsFn | None = None,
    ) -> Tensor:
        """Find a concept's box in each image, as ``(images, 4)``: left, top, right and bottom, in pixels.

        The arguments are those of `concept_maps`. Every image is searched, whether or not it has the concept.

        Example:
            >>> from hint_lightning import explain
            >>> from hint_lightning.synthetic import toy
            >>> model, loader = toy.network(), toy.loader()
            >>> result = explain(model, loader, layers="colours", hierarchy=toy.HIERARCHY, progress=False)["colours"]
            >>> images, labels = loader.dataset[:1]  # a red square of 6 x 6 pixels
            >>> result.locate(model, images, "red").tolist()
            [[8.0, 8.0, 14.0, 14.0]]
        """
        if not is_picture(self.layout.inputs):
            raise ConfigurationError("Boxes need pictures. For signals and volumes, use concept_maps.")
        classes = self.hierarchy.membership([self.hierarchy.resolve(concept)])[:, 0]
        return self._on_images(model, images, logits_fn).boxes(self.refit(concept, top), self.last_stage, classes)

    def to_dataframe(self, k: int | None = None) -> "pandas.DataFrame":
        """Give a table with one row for each concept and neuron: its Shapley value, reliance and the concept's scores.

        ``k`` keeps only each concept's top ``k`` neurons by Shapley value.
        With names, it also has ``name`` and ``name_correlation``; with phrases, ``model_labelled``.
        """
        links = self.links(k or len(self.neurons))
        table = associations.to_dataframe(self.layer, links, self.concepts, self.scores, self.neurons, self.reliance)
        if self.names:
            names = [self.names[neuron] for neuron in table["neuron"]]
            table = table.assign(name=[own.text for own in names], name_correlation=[own.correlation for own in names])
        if self.phrases:
            table = table.assign(model_labelled=table["concept"].isin(self.phrases))
        return table

    def to_csv(self, path: str | Path, k: int | None = None) -> None:
        """Write `to_dataframe` as a CSV file. A name that a spreadsheet would run gets a leading apostrophe."""
        associations.write_csv(self.to_dataframe(k), path)

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        return lighter.without_images(self)

    def lightened(self) -> Self:
        """A copy with what most snapshots of a long run keep: every score, but no pictures and no refitting."""
        return lighter.lightened(self)

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        return record_of(self)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`."""
        return cls(**fields_in(record))

    def __repr__(self) -> str:
        return f"LayerResult({self.layer!r}, {len(self.neurons)} neurons, {len(self.concepts)} concepts)"

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.hierarchy.concepts)}

    @cached_property
    def _score_lists(self) -> dict[str, list[float]]:
        return {name: values.double().tolist() for name, values in self.scores.items()}

    def _ranked_rows(self, column: int, by: str = "shapley") -> Tensor:
        values, rows = getattr(self, by)[:, column].sort(descending=True, stable=True)
        return rows[~values.isnan()]

    def _rows(self, column: int, top: Any) -> Tensor:
        if top is None:
            count = len(self.neurons)
        elif isinstance(top, Integral) and int(top) >= 1:
            count = int(top)
        elif isinstance(top, Real) and 0 < float(top) <= 1:
            count = max(1, round(float(top) * len(self.neurons)))
        elif isinstance(top, Sequence) and top and set(top) <= set(self.neurons):
            return torch.tensor(sorted({self.neurons.index(neuron) for neuron in top}))
        else:
            raise ConfigurationError(
                f"top must be a count of neurons, a share in (0, 1], a list of analysed neurons or None; got {top!r}."
            )
        return self._ranked_rows(column)[:count].sort().values

    def _on_images(self, model: nn.Module, inputs: Inputs, logits_fn: LogitsFn | None) -> LayerOnImages:
        if self.grid == (1, 1):
            raise ConfigurationError(
                f"Layer {self.layer!r} has no spatial axes, so it has scores but no maps or boxes."
            )
        checked_images(inputs, self.layout)
        network = network_for(model, inputs, [self.layer], self.call, logits_fn)
        return LayerOnImages.of(network, inputs, self.layer, self.layout, self.grid)
