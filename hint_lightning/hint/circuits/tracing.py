"""Find a concept's circuit: one pass over the images for the nodes, and one for the edges."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from hint_lightning.concepts import HierarchySpec, as_hierarchy
from hint_lightning.concepts.finding import find_class_names
from hint_lightning.concepts.witness import LabelWitness
from hint_lightning.core.devices import from_host, full_precision, statistics_device, to_host
from hint_lightning.core.errors import ConfigurationError, check_count, listing
from hint_lightning.core.options import check_names, check_sampling
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, BatchFn, check_label_range, pair_of, read_batch
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import checked_slots, class_slots, unlabelled_notes
from hint_lightning.data.run_pass import Findings, NoImagesError, Observer, run_pass
from hint_lightning.data.selection import Indices, Selection
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.hint.circuits.circuit import Circuit, Edge
from hint_lightning.hint.circuits.edges import check_chain, edge_sums
from hint_lightning.hint.measures.reliance import ClassGroups, EffectSums, EffectTally, Use
from hint_lightning.hint.pictures.crops import Crops, PackedCrops, Peaks
from hint_lightning.hint.pipeline.image_choice import ImageChoice
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES
from hint_lightning.hint.targets.class_labels import ClassLabels
from hint_lightning.language.naming.neuron_name import NeuronName
from hint_lightning.model.call import LogitsFn, check_access
from hint_lightning.model.hooks import find_modules, plain_name
from hint_lightning.model.layout.axes import as_pictures, input_size
from hint_lightning.model.layout.stages import last_stages
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.replay import Request

# Per micro-batch.
_CPU_PIXELS = 8 * 224**2
_GPU_PIXELS = 32 * 224**2
_OUTSIZED = 20  # times the median channel's root mean square


def trace_circuit(
    model: nn.Module,
    loader: Iterable[Any],
    concept: str,
    layers: Sequence[str] | None = None,
    hierarchy: HierarchySpec = None,
    *,
    top: int = 10,
    max_images: int | None = 512,
    seed: int = 0,
    batch_fn: BatchFn | None = None,
    logits_fn: LogitsFn | None = None,
    layouts: Mapping[str, str] | None = None,
    names: Mapping[str, LayerResult | Mapping[int, NeuronName]] | None = None,
    progress: bool = True,
) -> Circuit:
    """Find the neurons that the network relies on most for a concept in several layers, and how they are joined.

    The loader is read once, and the model is left as it was.

    Args:
        model: A classifier.
        loader: Labelled batches, with images of the concept and of other classes.
        concept: The concept's name or WordNet id.
        layers: Two or more layers that feed one another, named in any order. By default, the last three stages.
        hierarchy: As for `explain`.
        top: The most neurons to take from each layer, by reliance.
        max_images: How many images to use, spread over the loader; None for all. They are kept in memory.
        seed: Fixes which images those are.
        batch_fn: As for `explain`.
        logits_fn: As for `explain`.
        layouts: As for `explain`.
        names: Names for the nodes: a snapshot that was taken with ``names=True``, or `name_neurons`' results by layer.
        progress: Show progress bars.

    Returns:
        The neurons of each layer, and the weighted edges between those of neighbouring layers.

    Example:
        >>> from hint_lightning import trace_circuit
        >>> from hint_lightning.synthetic import toy
        >>> circuit = trace_circuit(toy.network(), toy.loader(), "blue", ["colours", "classes"], top=1, progress=False)
        >>> circuit.nodes
        {'colours': [3], 'classes': [3]}
    """
    if not isinstance(concept, str):
        raise ConfigurationError(f"concept must be one concept's name; got {concept!r}.")
    check_names("layers", layers)
    check_count("top", top)
    check_sampling(max_images, seed, fewest=2)
    check_access(batch_fn, logits_fn, layouts)
    if not isinstance(names, Mapping | None) or not all(isinstance(layer, str) for layer in names or ()):
        raise ConfigurationError(f"names must be a snapshot, or map layers to their neurons' names; got {names!r:.80}.")
    named = [layers] if isinstance(layers, str) else layers or ()
    request = Request([plain_name(name) for name in named])
    find_modules(model, request.layers)
    feed = Feed.alone(loader, lambda batch: len(read_batch(batch, batch_fn)))
    keeper = _ImageKeeper(
        follower=Follower(Network(model).with_logits_fn(logits_fn), None, request),
        feed=feed,
        selection=Selection(feed.total, max_images, seed),
        batch_fn=batch_fn,
        make_tracer=partial(
            _Tracer,
            layers=request.layers,
            layouts=layouts,
            given=hierarchy,
            names=find_class_names(loader, model),
            concept=concept,
            top=top,
            progress=progress,
        ),
    )
    circuit = run_pass(keeper, loader)[0]["circuit"]
    return replace(circuit, names=_names_of(circuit.nodes, names or {}))


def _names_of(nodes: Mapping[str, Sequence[int]], given: Mapping[str, Any]) -> dict[str, dict[int, NeuronName]]:
    found = {}
    for layer, neurons in nodes.items():
        own = given.get(layer)
        names = own.names if isinstance(own, LayerResult) else own
        if names:
            found[layer] = {neuron: names[neuron] for neuron in neurons if neuron in names}
    return found


@dataclass(kw_only=True)
class _ImageKeeper(Observer):
    """Holds on to the chosen images, so that both passes see the same ones, whatever the loader does."""

    follower: Follower
    feed: Feed
    selection: Selection
    batch_fn: BatchFn | None
    make_tracer: "Callable[[Follower], _Tracer]"
    _tracer: "_Tracer | None" = None

    def add(self, batch: Any) -> None:
        read = read_batch(batch, self.batch_fn)
        if not len(read):
            return
        if self._tracer is None:
            self.follower.begin(batch, [read])
            self._tracer = self.make_tracer(self.follower)
            self._choice = ImageChoice(self.selection, self._tracer.hierarchy, Ranks())
            self._witness = LabelWitness(self.feed)
            checked_slots(read.labels, len(self._tracer.hierarchy.classes))
        places = self.feed.advance(len(read))
        self._witness.add(places, read.labels)
        ordinals = self._choice.ordinals(places, read.labels)
        self._tracer.keep(read, ordinals)
        self.is_done = self.selection.total is None and not (ordinals >= 0).any()

    def finish(self, ranks: Ranks) -> Findings:
        if self._tracer is None:
            raise NoImagesError
        self._witness.check(len(self._tracer.hierarchy.classes), ranks)
        if self.is_done:
            limit = self.selection.limit
            self._tracer.notes.append(f"The loader's length is unknown, so its first {limit} images were used.")
        return {"circuit": self._tracer.circuit()}, self._tracer.notes


class _Tracer:
    def __init__(
        self,
        follower: Follower,
        *,
        layers: Sequence[str],
        layouts: Mapping[str, str] | None,
        given: HierarchySpec,
        names: list[str] | None,
        concept: str,
        top: int,
        progress: bool,
    ) -> None:
        self._top = top
        self._progress = progress
        classes = len(names or ()) if given is None else len(as_hierarchy(given, names).classes)
        network = follower.traced(follower.network.with_head(follower.example, classes or None), layouts)
        head, traced = network.described()
        found = {traced.layers.index(traced[name]): name for name in layers or last_stages(traced)}
        infos = {found[place]: traced.layers[place] for place in sorted(found)}
        if len(infos) < 2:
            raise ConfigurationError(f"A circuit needs two or more layers; got {listing(infos)}. Name them in layers=.")
        hierarchy, notes = ClassLabels("norm", 0.5).hierarchy(given, names, max(2, traced.logits))
        self.hierarchy = hierarchy.restricted_to([concept])
        self._classes = len(hierarchy.classes)
        placed, unplaced = network.placed(follower.example, {name: infos[name].layout for name in infos}, layouts)
        self.notes = [*notes, *head.notes, *unplaced.values()]
        self._reader = LayerReader(network, placed, "gradient")
        self._channels = {name: (info.maps or (0,))[0] for name, info in infos.items()}
        self._axes = next(iter(infos.values())).layout.inputs
        check_chain(network, pair_of(follower.example), list(infos), traced.obstacle)
        self._device = statistics_device(network.device)
        self._groups = ClassGroups.of(self.hierarchy, self._device)
        self._kept: list[tuple[Indices, Batch]] = []
        lower = list(infos)[:-1]
        self._squares: dict[str, Any] = {name: 0 for name in lower if infos[name].layout.kind.startswith("tokens")}

    def keep(self, batch: Batch, ordinals: Indices) -> None:
        """Copy a batch's chosen images, in micro-batches."""
        pixels = _CPU_PIXELS if self._reader.network.device.type == "cpu" else _GPU_PIXELS
        size = max(1, pixels // math.prod(input_size(batch.images.shape, self._axes)))
        chosen = np.flatnonzero(ordinals >= 0)
        for start in range(0, len(chosen), size):
            rows = chosen[start : start + size]
            own = Batch(batch.images, batch.labels, extras=batch.extras).take(rows)
            self._kept.append((ordinals[rows], replace(own, labels=class_slots(own.labels, self._classes))))

    def _count_labelled(self) -> None:
        (labels,) = to_host([torch.cat([batch.labels.amax(1) for _, batch in self._kept])])
        check_label_range(int(labels.max()), self._classes)
        self.notes += unlabelled_notes(int((labels < 0).sum()), len(labels))
        self._labelled = int((labels >= 0).sum())

    def circuit(self) -> Circuit:
        """Choose the nodes, and weigh the edges between them."""
        self._count_labelled()
        sums = self._effect_sums()
        with full_precision(self._device):
            uses = {layer: own.use() for layer, own in sums.items()}
        images, others = self._counts(*next(zip(sums.values(), uses.values(), strict=True)))
        reliance = self._without_outsized({layer: use.reliance[:, 0] for layer, use in uses.items()})
        nodes = {layer: list(own) for layer, own in reliance.items()}
        edges, crops = self._edges(nodes, {layer: own.means for layer, own in sums.items()}, images, others)
        return Circuit(self.hierarchy.concepts[0], nodes, reliance, edges, crops, images, others)

    def _passes(self, words: str) -> Iterator[tuple[Batch, Indices]]:
        network = self._reader.network
        for ordinals, batch in tqdm(self._kept, desc=f"Circuit: {words}", unit="batch", disable=not self._progress):
            images = network.to_model(batch.images)
            yield replace(batch, images=images, labels=batch.labels.to(images.device)), ordinals

    def _effect_sums(self) -> dict[str, EffectSums]:
        tallies = {
            layer: EffectTally(self._channels[layer], 1 + layout.extra_tokens, self._groups)
            for layer, layout in self._reader.layouts.items()
        }
        for batch, ordinals in self._passes("nodes"):
            with self._reader.network.observing():
                read = replace(self._reader, known=batch)(batch.images, batch.labels, ordinals)
            for layer, found in read.items():
                if layer in self._squares:
                    self._squares[layer] += found.features.float().square().mean((2, 3)).nan_to_num(0, 0).sum(0)
                if found.effects is not None:
                    tallies[layer].update(found.effects, batch.labels.to(self._device))
        return {layer: sums for layer, tally in tallies.items() if (sums := tally.merged(Ranks()))}

    def _counts(self, sums: EffectSums, use: Use) -> tuple[int, int]:
        images = int(use.images)
        concept = self.hierarchy.concepts[0]
        others = int(sums.counts.sum()) - images
        found = f"{images} usable images of {concept!r} and {others} of other classes"
        if not images or not others:
            raise ConfigurationError(f"Reliance sets a concept's images against the others, and there are {found}.")
        if min(images, others) < FEWEST_IMAGES:
            self.notes.append(f"The circuit rests on only {found}. Other images may give another.")
        if (broken := self._labelled - images - others) > 0:
            self.notes.append(f"{broken} images have NaN or infinite activations or gradients and were left out.")
        return images, others

    def _without_outsized(self, reliance: Mapping[str, Tensor]) -> dict[str, dict[int, float]]:
        """Choose each layer's neurons. A few channels of a transformer are huge, and no estimate holds for them.

        Replacing such a channel moves the next layer norm, and with it all others.
        """
        chosen = {layer: _highest(values, self._top) for layer, values in reliance.items()}
        for layer, squares in self._squares.items():
            is_outsized = squares > _OUTSIZED**2 * squares.median()
            usable = _highest(reliance[layer].masked_fill(is_outsized.to(reliance[layer].device), 0), self._top)
            if left_out := [neuron for neuron in chosen[layer] if neuron not in usable]:
                self.notes.append(
                    f"In {layer}, neurons {listing(left_out)} are over {_OUTSIZED} times as large as most, so their "
                    "effects cannot be estimated. They are left out of the circuit; ablation can measure them."
                )
            chosen[layer] = usable
        return chosen

    def _edges(
        self, nodes: dict[str, list[int]], means: dict[str, Tensor], own: int, others: int
    ) -> tuple[list[Edge], dict[str, Crops | PackedCrops]]:
        drawn = [layer for layer, layout in self._reader.layouts.items() if layout.is_drawn and nodes[layer]]
        peaks = {layer: Peaks(len(nodes[layer]), self._device) for layer in drawn}
        thumbnails = Thumbnails()
        inside = self._groups.membership[self._groups.of_class, 0]
        scale = math.sqrt(own * others)
        by_class = torch.where(inside, scale / own, -scale / others)  # near 1, or half precision would lose them
        totals: list[Any] = [0] * (len(nodes) - 1)
        for batch, ordinals in self._passes("edges"):
            weights = by_class.to(batch.labels.device)[batch.labels] * (batch.labels >= 0)
            features, sums = edge_sums(self._reader.network, self._reader.layouts, batch, weights, nodes, means)
            totals = [total + part.to(self._device).double() for total, part in zip(totals, sums, strict=True)]
            for layer in drawn:
                maps = features[layer][:, from_host(np.array(nodes[layer]), batch.images.device)].to(self._device)
                geometry = self._reader.layouts[layer].geometry.at(input_size(batch.images.shape, self._axes))
                peaks[layer].update(
                    maps, from_host(ordinals, self._device), maps.isfinite().flatten(1).all(1), geometry
                )
        if drawn:
            for ordinals, batch in self._kept:
                thumbnails.update(as_pictures(batch.images, self._axes), ordinals, np.arange(len(batch)))
        final = thumbnails.final(Ranks())
        crops = {layer: peaks[layer].crops(nodes[layer], final, Ranks()) for layer in drawn if final}
        pairs = zip(pairwise(nodes), to_host(totals), strict=True)
        return [edge for pair, total in pairs for edge in _listed(*pair, nodes, total / scale)], crops


def _highest(reliance: Tensor, top: int) -> dict[int, float]:
    values, channels = (part[:top].tolist() for part in reliance.sort(descending=True, stable=True))
    return {channel: value for channel, value in zip(channels, values, strict=True) if value > 0}


def _listed(lower: str, upper: str, nodes: Mapping[str, Sequence[int]], weights: Tensor) -> list[Edge]:
    edges = (
        Edge(lower, source, upper, target, weight)
        for source, row in zip(nodes[lower], weights.tolist(), strict=True)
        for target, weight in zip(nodes[upper], row, strict=True)
        if weight
    )
    return sorted(edges, key=lambda edge: -abs(edge.weight))
