"""One search for patterns, from a loader's batches to the result."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.concepts.finding import find_class_names
from hint_lightning.concepts.witness import LabelWitness
from hint_lightning.concepts.wordnet import in_words
from hint_lightning.core.devices import full_precision, statistics_device
from hint_lightning.core.errors import ConfigurationError, NotMeasuredError
from hint_lightning.core.options import from_keywords
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, MissingPartError, converted
from hint_lightning.data.feed import Feed
from hint_lightning.data.groups import read_groups
from hint_lightning.data.run_pass import NoImagesError, Observer, run_pass
from hint_lightning.data.selection import Indices, Selection
from hint_lightning.language.naming.fitting import naming_notes
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network
from hint_lightning.model.step.activations import Wanted
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.reader import StepReader
from hint_lightning.patterns import push
from hint_lightning.patterns.analysis import LayerAnalysis
from hint_lightning.patterns.cells import CellSample
from hint_lightning.patterns.history import PatternResult
from hint_lightning.patterns.images import ImageTally
from hint_lightning.patterns.kept import BYTES_A_SNAPSHOT
from hint_lightning.patterns.options import CELLS, PatternOptions
from hint_lightning.patterns.result import Patterns
from hint_lightning.patterns.sites import PatternSite, Sites, choose_sites

_BOX_CELLS = 2.5  # the side of an example's box; but between the next two shares of the image
_SMALLEST_BOX = 0.25
_LARGEST_BOX = 0.6


class Finder(Observer):
    """Samples cells during a pass, and finds the patterns once it has ended.

    Args:
        network: The user's model.
        options: The user's options.
        feed: Follows the pass.
        step: Reads the Trainer's steps, if there are any. The weights are then copied at the first batch.
        stages: How many of the last stages to look at, if the user names no layer.
    """

    def __init__(
        self, network: Network, options: PatternOptions, feed: Feed, step: StepReader | None = None, *, stages: int = 1
    ) -> None:
        self._follower = Follower(network.with_logits_fn(options.logits_fn), step, options.request)
        self._options = options
        self._feed = feed
        self._witness = LabelWitness(feed)
        self._stages = stages
        self._keeps_weights = step is not None
        self._device = statistics_device(network.device)
        self._selection = Selection(feed.total, options.most_images, options.seed)
        self._images = ImageTally(options, self._selection, self._device)
        self._sites: Sites | None = None
        self._samples: dict[str, CellSample] = {}
        self._sides: dict[str, float] = {}  # of the examples' boxes
        self._notes: list[str] = []

    def check(self, batch: Any) -> None:
        parts = self._read(batch)
        if self._sites is None and any(len(part) for part in parts):
            self._begin(batch, parts)

    def check_training_batch(self, batch: Any) -> None:
        with suppress(MissingPartError):
            self._begin(batch, self._options.read(batch))

    def add(self, batch: Any) -> None:
        parts = self._read(batch)
        count = sum(map(len, parts))
        if not count:
            return
        sites = self._sites or self._begin(batch, parts)
        groups = read_groups([converted(batch, self._options.batch_fn), batch], count)
        start = 0
        for part in self._follower.read(batch, parts):
            places = part.without_left_out(self._feed.advance(len(part)))
            self._witness.add(places, part.labels)
            ordinals = self._selection.ordinals(places)
            rows = np.flatnonzero(ordinals >= 0)
            if len(rows):
                chosen = part.take(rows)
                own_groups = None if groups is None else groups[start + rows]
                self._images.add(chosen, ordinals[rows], places[rows], own_groups, self._axes)
                self._add_cells(sites, chosen, ordinals[rows])
            start += len(part)

    def finish(self, ranks: Ranks) -> tuple[dict[str, PatternResult], list[str]]:
        own = None if self._sites is None else (self._sites.layers, self._sites.classes, self._sides)
        shared = [found for found in ranks.gather(own) if found is not None and found[2]]
        if not shared:
            raise NoImagesError
        layers, classes, sides = shared[0]
        if any(list(found[0]) != list(layers) for found in shared):
            raise ConfigurationError("The ranks chose different layers. Name some in layers=.")
        self._witness.check(len(classes), ranks)
        slopes = self._slopes(ranks)
        found = {}
        with full_precision(self._device):
            images = self._images.merged(classes, ranks)
            for layer, site in layers.items():
                cells = self._sample(layer).merged(ranks)
                analysis = LayerAnalysis(cells, images, self._options.count, self._options.seed)
                patterns = analysis.result(site.call, site.layout, classes, slopes.get(layer))
                patterns = analysis.with_examples(patterns, sides[layer], ranks)
                patterns = analysis.with_cells(patterns, slopes.get(layer), BYTES_A_SNAPSHOT // len(layers))
                found[layer] = analysis.with_names(patterns)
                if layer in slopes and patterns.pushes is None:
                    self._notes.append(f"The patterns of {layer} have no push, as that differs from image to image.")
        found = ranks.gather(found if ranks.rank == 0 else None)[0] or found
        result = PatternResult({layer: replace(own, call=self._follower.network.call) for layer, own in found.items()})
        notes = [*self._follower.closing_notes(), *self._notes, *(naming_notes(images.words) if images.words else ())]
        return {"result": result}, notes

    def close(self) -> None:
        if self._options.describer is not None:
            self._options.describer.release()

    def _read(self, batch: Any) -> list[Batch]:
        return self._options.read(self._follower.labelled(batch))

    def _begin(self, batch: Any, parts: list[Batch]) -> Sites:
        follower = self._follower
        options = self._options
        follower.begin(batch, parts)
        names = None
        with suppress(ConfigurationError):  # the outputs then go by their numbers
            names = in_words(find_class_names(self._feed.loader, follower.network.model))
        sites = choose_sites(follower, options, names, self._stages)
        layouts = {site.call: site.layout for site in sites.layers.values()}
        follower.watch(Wanted(layouts, list(layouts)))
        placed, notes = follower.network.placed(follower.example, layouts, options.layouts)
        if follower.has_windows:
            placed = {call: replace(layout, is_unordered=True) for call, layout in placed.items()}
        self._notes += notes.values()
        self._axes = next(iter(layouts.values())).inputs
        if options.describer is not None:
            images = follower.read(batch, parts)[0].images
            options.describer.learn_normalisation(images, self._axes, self._feed.loader)
        network = sites.network
        if self._keeps_weights and sites.classes:  # weight averaging swaps them before the pass ends
            network = network.with_present_weights()
        layers = {layer: replace(site, layout=placed[site.call]) for layer, site in sites.layers.items()}
        self._sites = Sites(layers, network, sites.classes)
        return self._sites

    def _sample(self, layer: str) -> CellSample:
        if layer not in self._samples:
            per_image = CELLS // (self._selection.count or self._options.most_images)
            self._samples[layer] = CellSample(per_image, self._options.seed, self._device)
        return self._samples[layer]

    def _add_cells(self, sites: Sites, batch: Batch, ordinals: Indices) -> None:
        layouts = {site.call: site.layout for site in sites.layers.values()}
        network = self._follower.network

        def features_of(rows: slice) -> dict[str, Tensor]:
            if batch.features.keys() >= layouts.keys():
                return {call: batch.features[call][rows] for call in layouts}
            with network.observing():
                return network.features(batch[rows].inputs, layouts)

        for rows, features in network.in_micro_batches(len(batch), len(batch), features_of):
            for layer, site in sites.layers.items():
                grid = tuple(features[site.call].shape[2:])
                self._sample(layer).add(features[site.call], ordinals[rows], _centres(site.layout, grid))
                self._sides.setdefault(layer, _box_side(site.layout, grid))

    def _slopes(self, ranks: Ranks) -> dict[str, Tensor]:
        """Measure them on the first rank that has had a batch. This is a collective call."""
        images = self._images.for_slopes(ranks)
        first = ranks.gather(self._sites is not None).index(True)
        slopes = {}
        sites = self._sites
        if ranks.rank == first and sites is not None and 0 < len(sites.classes) <= push.MOST_CLASSES and images:
            wanted: dict[str, PatternSite] = {layer: site for layer, site in sites.layers.items() if site.has_gradient}
            for layer, site in wanted.items():
                slopes[layer] = push.measure_slopes(sites.network, images, site, len(sites.classes))
        if ranks.size > 1:
            slopes = ranks.gather({layer: own.cpu() for layer, own in slopes.items()})[first]
        return slopes


def _centres(layout: Layout, grid: tuple[int, ...]) -> np.ndarray:
    """Where each cell of a flattened grid lies in a picture. Without maps, all lie in its middle."""
    if not layout.is_drawn or len(grid) != 2:
        return np.full((math.prod(grid), 2), 0.5)
    positions = torch.arange(math.prod(grid), device="cpu")
    return torch.stack(layout.geometry.centres(positions, grid), dim=1).numpy()


def _box_side(layout: Layout, grid: tuple[int, ...]) -> float:
    if len(grid) != 2 or grid == (1, 1):
        return 1.0
    return min(_LARGEST_BOX, max(_SMALLEST_BOX, _BOX_CELLS * layout.geometry.cell_side(grid)))


def find_patterns(
    model: nn.Module,
    loader: Iterable[Any],
    layer: str | None = None,
    count: int | None = None,
    seed: int = 0,
    *,
    progress: bool = True,
    **options: Any,
) -> Patterns:
    """Find the directions that many of a layer's cells share, and leave the model as it was.

    Args:
        model: Any network. It runs on its own device, and needs no head.
        loader: Its batches, which need no labels. It is read once.
        layer: A dotted module name; by default, the last stage.
        count: How many patterns, up to 1,024. By default one for every 125 sampled cells, and at most 256.
        seed: Fixes every random choice.
        progress: Show a progress bar.
        **options: ``max_images``, by default 2,048; and ``batch_fn``, ``logits_fn``, ``layouts``, ``names``,
            ``vocabulary``, ``language_model`` and ``normalisation``, as for `HintCallback`.

    Example:
        >>> from hint_lightning import find_patterns
        >>> from hint_lightning.synthetic import toy
        >>> images = [batch[0] for batch in toy.loader()]  # no labels
        >>> patterns = find_patterns(toy.network(), images, "colours", count=8, progress=False)
        >>> patterns
        Patterns('colours', 8 patterns)
        >>> patterns[0].agreement > 0.9
        True
    """
    if layer is not None and not isinstance(layer, str):
        raise ConfigurationError(f"layer must be one layer's name, or None; got {layer!r}.")
    settings = from_keywords(PatternOptions, {**options, "layers": layer, "count": count, "seed": seed})
    settings.check_names(model)
    if settings.describer is not None:
        settings.describer.progress = progress
    finder = Finder(Network(model), settings, Feed.alone(loader, settings.count_images))
    try:
        results, _ = run_pass(finder, loader, title="Patterns" if progress else None)
    except NotMeasuredError as error:
        raise ConfigurationError(f"{error}.") from error
    (patterns,) = results["result"].values()
    return patterns
