"""Find a concept's circuit: one pass over the images for the nodes, and one for the edges."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from hint_lightning.concepts import HierarchySpec, as_hierarchy
from hint_lightning.core.batches import Batch, BatchFn, check_label_range, read_batch
from hint_lightning.core.devices import from_host, full_precision, statistics_device, to_host
from hint_lightning.core.errors import ConfigurationError, check_count, listing, warn
from hint_lightning.core.feed import Feed, class_names
from hint_lightning.core.hooks import find_modules, plain_name
from hint_lightning.core.input_axes import as_pictures, input_size
from hint_lightning.core.labels import checked_slots, class_slots, unlabelled_notes
from hint_lightning.core.logits import LogitsFn, inputs_to_model, pair_of, split_inputs
from hint_lightning.core.options import check_access, check_names, check_sampling
from hint_lightning.core.outputs import find_head
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import isolated, observing
from hint_lightning.core.selection import Indices, Selection
from hint_lightning.core.stages import last_stages
from hint_lightning.core.trace import trace
from hint_lightning.hint.circuit import Circuit, Edge
from hint_lightning.hint.class_labels import ClassLabels
from hint_lightning.hint.crops import Crops, PackedCrops, Peaks
from hint_lightning.hint.edges import check_chain, edge_sums
from hint_lightning.hint.image_choice import ImageChoice
from hint_lightning.hint.names import NeuronName
from hint_lightning.hint.readability import FEWEST_IMAGES
from hint_lightning.hint.reliance import ClassGroups, EffectSums, EffectTally, Use
from hint_lightning.hint.result import LayerResult
from hint_lightning.hint.saliency import Probe
from hint_lightning.hint.thumbnails import Thumbnails

_CPU_PIXELS, _GPU_PIXELS = 8 * 224**2, 32 * 224**2  # per micro-batch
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
    wanted = [plain_name(name) for name in ([layers] if isinstance(layers, str) else layers or ())]
    find_modules(model, wanted)
    with isolated():
        feed = Feed.alone(loader, batch_fn, read=read_batch)
        batches = filter(len, (read_batch(raw, batch_fn) for raw in loader))
        if (first := next(batches, None)) is None:
            raise ConfigurationError("The loader gave no images.")
        tracer = _Tracer(model, first, wanted, logits_fn, layouts, hierarchy, class_names(loader), concept)
        tracer.keep(chain([first], batches), feed, Selection(feed.total, max_images, seed))
        circuit = tracer.circuit(top, progress)
    for note in tracer.notes:
        warn(note)
    return replace(circuit, names=_names_of(circuit.nodes, names or {}))


def _names_of(nodes: Mapping[str, Sequence[int]], given: Mapping[str, Any]) -> dict[str, dict[int, NeuronName]]:
    by_layer = {layer: own.names if isinstance(own, LayerResult) else own for layer, own in given.items()}
    return {
        layer: {neuron: by_layer[layer][neuron] for neuron in neurons if neuron in by_layer[layer]}
        for layer, neurons in nodes.items()
        if by_layer.get(layer)
    }


class _Tracer:
    def __init__(
        self,
        model: nn.Module,
        first: Batch,
        layers: list[str],
        logits_fn: LogitsFn | None,
        layouts: Mapping[str, str] | None,
        given: HierarchySpec,
        names: list[str] | None,
        concept: str,
    ) -> None:
        pair = inputs_to_model(pair_of(first.inputs), model)
        classes = len(names or ()) if given is None else len(as_hierarchy(given, names).classes)
        head = find_head(model, pair, logits_fn, classes or None)
        traced = trace(model, pair, logits_fn=head.logits_fn, layouts=layouts)
        found = {traced.layers.index(traced[name]): name for name in layers or last_stages(traced)}
        infos = {found[place]: traced.layers[place] for place in sorted(found)}
        if len(infos) < 2:
            raise ConfigurationError(f"A circuit needs two or more layers; got {listing(infos)}. Name them in layers=.")
        hierarchy, notes = ClassLabels("norm", 0.5).hierarchy(given, names, max(2, traced.logits))
        self._hierarchy, self._classes = hierarchy.restricted_to([concept]), len(hierarchy.classes)
        checked_slots(first.labels, self._classes)
        self.notes = [*notes, *head.notes, *traced.notes, *(note for info in infos.values() for note in info.notes)]
        self._probe = Probe(model, {name: info.layout for name, info in infos.items()}, "gradient", head.logits_fn)
        self._channels = {name: (info.maps or (0,))[0] for name, info in infos.items()}
        self._axes = next(iter(infos.values())).layout.inputs
        images, extras = split_inputs(pair)
        with observing(model):
            check_chain(replace(self._probe, extras=extras), images, traced.obstacle)
        self._device, self._is_on_cpu = statistics_device(images.device), images.device.type == "cpu"
        self._groups = ClassGroups.of(self._hierarchy, self._device)
        self._kept: list[tuple[Indices, Batch]] = []
        lower = list(infos)[:-1]
        self._squares: dict[str, Any] = {name: 0 for name in lower if infos[name].layout.kind.startswith("tokens")}

    def keep(self, batches: Iterable[Batch], feed: Feed, selection: Selection) -> None:
        """Hold on to the chosen images, so that both passes see the same ones, whatever the loader does."""
        choice = ImageChoice(selection, self._hierarchy, Ranks())
        for batch in batches:
            ordinals = choice.ordinals(feed.advance(len(batch)), batch.labels)
            positions = math.prod(input_size(batch.images.shape, self._axes))
            size = max(1, (_CPU_PIXELS if self._is_on_cpu else _GPU_PIXELS) // positions)
            chosen = np.flatnonzero(ordinals >= 0)
            for rows in (chosen[start : start + size] for start in range(0, len(chosen), size)):
                own = Batch(batch.images, batch.labels, extras=batch.extras).take(rows)
                self._kept.append((ordinals[rows], replace(own, labels=class_slots(own.labels, self._classes))))
            if selection.total is None and not len(chosen):
                self.notes.append(f"The loader's length is unknown, so its first {selection.limit} images were used.")
                break
        (labels,) = to_host([torch.cat([batch.labels.amax(1) for _, batch in self._kept])])
        check_label_range(int(labels.max()), self._classes)
        self.notes += unlabelled_notes(int((labels < 0).sum()), len(labels))
        self._labelled = int((labels >= 0).sum())

    def circuit(self, top: int, progress: bool) -> Circuit:
        """Choose the nodes, and weigh the edges between them."""
        sums = self._effect_sums(progress)
        with full_precision(self._device):
            uses = {layer: own.use() for layer, own in sums.items()}
        images, others = self._counts(*next(zip(sums.values(), uses.values(), strict=True)))
        reliance = {layer: _highest(use.reliance[:, 0], top) for layer, use in uses.items()}
        nodes = {layer: list(own) for layer, own in reliance.items()}
        self.notes += self._outsized_notes(nodes)
        edges, crops = self._edges(nodes, {layer: own.means for layer, own in sums.items()}, images, others, progress)
        return Circuit(self._hierarchy.concepts[0], nodes, reliance, edges, crops, images, others)

    def _passes(self, words: str, progress: bool) -> Iterator[tuple[Probe, Tensor, Tensor, Indices]]:
        for ordinals, batch in tqdm(self._kept, desc=f"Circuit: {words}", unit="batch", disable=not progress):
            images, extras = split_inputs(inputs_to_model(batch.inputs, self._probe.model))
            yield replace(self._probe, extras=extras), images, batch.labels.to(images.device), ordinals

    def _effect_sums(self, progress: bool) -> dict[str, EffectSums]:
        tallies = {
            layer: EffectTally(self._channels[layer], 1 + layout.extra_tokens, self._groups)
            for layer, layout in self._probe.layouts.items()
        }
        for probe, images, labels, ordinals in self._passes("nodes", progress):
            with observing(probe.model):
                probed = probe(images, labels, ordinals)
            for layer, found in probed.items():
                if layer in self._squares:
                    self._squares[layer] += found.features.float().square().mean((2, 3)).nan_to_num(0, 0).sum(0)
                if found.effects is not None:
                    tallies[layer].update(found.effects, labels.to(self._device))
        return {layer: sums for layer, tally in tallies.items() if (sums := tally.merged(Ranks()))}

    def _counts(self, sums: EffectSums, use: Use) -> tuple[int, int]:
        images, concept = int(use.images), self._hierarchy.concepts[0]
        others = int(sums.counts.sum()) - images
        found = f"{images} usable images of {concept!r} and {others} of other classes"
        if not images or not others:
            raise ConfigurationError(f"Reliance sets a concept's images against the others, and there are {found}.")
        if min(images, others) < FEWEST_IMAGES:
            self.notes.append(f"The circuit rests on only {found}. Other images may give another.")
        if (broken := self._labelled - images - others) > 0:
            self.notes.append(f"{broken} images have NaN or infinite activations or gradients and were left out.")
        return images, others

    def _outsized_notes(self, nodes: Mapping[str, Sequence[int]]) -> Iterator[str]:
        """A few channels of a transformer are huge. Replacing one moves the next layer norm, and with it all others."""
        for layer, squares in zip(self._squares, to_host(list(self._squares.values())), strict=True):
            if found := [neuron for neuron in nodes[layer] if squares[neuron] > _OUTSIZED**2 * squares.median()]:
                yield (
                    f"In {layer}, neurons {listing(found)} are over {_OUTSIZED} times as large as most. Their reliance "
                    "and edges are first-order estimates, and may be far from what replacing them does."
                )

    def _edges(
        self, nodes: dict[str, list[int]], means: dict[str, Tensor], own: int, others: int, progress: bool
    ) -> tuple[list[Edge], dict[str, Crops | PackedCrops]]:
        drawn = [layer for layer, layout in self._probe.layouts.items() if layout.is_drawn and nodes[layer]]
        peaks, thumbnails = {layer: Peaks(len(nodes[layer]), self._device) for layer in drawn}, Thumbnails()
        inside, scale = self._groups.membership[self._groups.of_class, 0], math.sqrt(own * others)
        by_class = torch.where(inside, scale / own, -scale / others)  # near 1, or half precision would lose them
        totals: list[Any] = [0] * (len(nodes) - 1)
        for probe, images, labels, ordinals in self._passes("edges", progress):
            weights = by_class.to(labels.device)[labels] * (labels >= 0)
            with observing(probe.model):
                features, sums = edge_sums(probe, images, labels, weights, nodes, means)
            totals = [total + part.to(self._device).double() for total, part in zip(totals, sums, strict=True)]
            for layer in drawn:
                maps = features[layer][:, from_host(np.array(nodes[layer]), images.device)].to(self._device)
                peaks[layer].update(maps, from_host(ordinals, self._device), maps.isfinite().flatten(1).all(1))
        for ordinals, batch in self._kept if drawn else ():
            thumbnails.update(as_pictures(batch.images, self._axes), ordinals, np.arange(len(batch)))
        settled = thumbnails.settled(Ranks())
        crops = {layer: peaks[layer].crops(nodes[layer], settled, Ranks()) for layer in drawn if settled}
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
