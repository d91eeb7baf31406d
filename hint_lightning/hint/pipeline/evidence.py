"""What a run gathers: plain tensors, of a size that is bounded whatever the number of images, and no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import Indices, Selection, scramble
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.hint.measures.effects import Effects
from hint_lightning.hint.measures.localization import Annotation
from hint_lightning.hint.measures.moments import Moments, Statistics
from hint_lightning.hint.measures.pooled import MAX_IMAGES, Pooled, PooledTally
from hint_lightning.hint.measures.reliance import ClassGroups, EffectSums, EffectTally
from hint_lightning.hint.measures.samples import Rows, RowSample, evenly_by_class, half_responsible
from hint_lightning.hint.pictures import gallery
from hint_lightning.hint.pictures.crops import Peaks
from hint_lightning.hint.pictures.gallery import KeptImage
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.plan import LayerPlan, Plan
from hint_lightning.hint.regions import IGNORED, Regions
from hint_lightning.hint.targets.base import Targets
from hint_lightning.language.naming.evidence import NameEvidence
from hint_lightning.model.layout.layouts import Layout

COUNTS = ("probed", "not_finite", "flat", "unlabelled")
# Limits on held-out images; three fit images come with each.
_SAMPLED_IMAGES = 1024
_PICTURED_IMAGES = 512
_ANNOTATED_IMAGES = 256
# Limits on what is kept of them.
_HELD_OUT_ROWS = 8192
_CUTOFF_ROWS = 6144
_FIT_ROWS = 18432
_ANNOTATED_VALUES = 2**25
# For readability by position.
_READ_IMAGES = 512
_READ_ROWS = 16384


@dataclass(frozen=True)
class LayerEvidence:
    """One layer's evidence. The first seven parts are of all ranks. The others are bulky, and stay with their rank.

    Attributes:
        statistics: The moments of the fit images. Where classes overlap, the moments' classes are the concepts where
            they hold, followed by the concepts where they are known.
        fit_rows: A standardised sample of their rows.
        held_out_rows: The same of the held-out images.
        pooled: Each image's average output.
        counts: How many images there were of each of `COUNTS`.
        fit_images: ``(classes,)``: how many fit images have a region of each class.
        effects: The sums behind reliance, if the targets give any.
        peaks: Where each neuron is most active.
        candidates: Whole feature maps of the images that the gallery may show, by number.
        annotated: Those of held-out images with true boxes or masks.
    """

    statistics: Statistics
    fit_rows: Rows
    held_out_rows: Rows
    pooled: Pooled
    counts: dict[str, int]
    fit_images: Tensor
    effects: EffectSums | None
    peaks: Peaks
    candidates: dict[int, KeptImage]
    annotated: list[tuple[KeptImage, Annotation]]


@dataclass(frozen=True)
class RunEvidence:
    """All that `analyse` needs. ``is_partial`` says that the pass stopped before the loader's end."""

    plan: Plan
    layers: dict[str, LayerEvidence]
    thumbnails: Thumbnails | None
    notes: list[str]
    is_partial: bool
    names: NameEvidence | None = None


@dataclass(frozen=True)
class Chosen:
    """The numbers of a micro-batch's images among all chosen ones, the choice that gave them, marks and groups."""

    ordinals: Indices
    selection: Selection
    marks: Tensor
    groups: Indices | None = None

    @property
    def held_out(self) -> np.ndarray:
        """Which images are held out: all of a group, or none."""
        return self.selection.held_out(self.ordinals if self.groups is None else self.groups)

    def take(self, rows: Indices) -> "Chosen":
        """Keep some of the images."""
        marks = self.marks[from_host(rows, self.marks.device)]
        groups = None if self.groups is None else self.groups[rows]
        return Chosen(self.ordinals[rows], self.selection, marks, groups)

    def among(self, held_out: int) -> np.ndarray:
        """See `Selection.among`."""
        return self.selection.among(self.ordinals, held_out)

    @property
    def pictured(self) -> np.ndarray:
        """Which images crops may be cut from."""
        return self.among(_PICTURED_IMAGES)

    @property
    def for_annotations(self) -> np.ndarray:
        """Which images may be scored against their true boxes and masks."""
        return self.held_out & self.among(_ANNOTATED_IMAGES)

    @property
    def for_gallery(self) -> np.ndarray:
        """Which images may be shown with their masks."""
        return self.held_out & self.among(gallery.CANDIDATES)


class LayerTally:
    """One rank's `LayerEvidence` while it grows."""

    def __init__(
        self, plan: LayerPlan, targets: Targets, groups: ClassGroups, selection: Selection, options: Options
    ) -> None:
        device = groups.of_class.device
        neurons = len(plan.neurons)
        self._plan = plan
        self._groups = groups
        self._device = device
        self._by_position = targets.by_position
        classes = 2 * groups.membership.shape[1] if targets.overlap else len(groups.of_class)
        draw = evenly_by_class if targets.by_position else half_responsible
        self._positions = _READ_ROWS // min(selection.count or _READ_IMAGES, _READ_IMAGES)
        held_out = min(_SAMPLED_IMAGES, math.ceil((selection.count or 2**30) / 4))
        fit_rows = _CUTOFF_ROWS if options.classifier == "least_squares" else _FIT_ROWS
        self._moments = Moments(neurons, classes, device)
        self._fit_sample = RowSample(neurons, fit_rows // (3 * held_out), options.seed, device, draw)
        self._held_out_sample = RowSample(neurons, _HELD_OUT_ROWS // held_out, options.seed, device, draw)
        self._pooled = PooledTally(neurons, device)
        self._effects = EffectTally(neurons, 1 + plan.layout.extra_tokens, groups)
        self._peaks = Peaks(neurons, device)
        self._counts = torch.zeros(len(COUNTS), dtype=torch.long, device=device)
        self._fit_images = torch.zeros(classes, dtype=torch.long, device=device)
        self._candidates: dict[int, KeptImage] = {}
        self._annotated: list[tuple[KeptImage, Annotation]] = []

    def update(
        self,
        features: Tensor,
        regions: Regions,
        chosen: Chosen,
        truths: Sequence[Annotation | None],
        layout: Layout,
        averages: Tensor | None = None,
    ) -> None:
        """Add a micro-batch's ``(images, channels, h, w)`` features, with the fit images first.

        ``layout`` holds their geometry. ``averages`` are the ``(images, channels)`` means over all views, where the
        features are of one of several.
        """
        features = self._plan.select(features)
        rows = features.flatten(2).mT
        classes = regions.classes
        held_out = chosen.held_out
        sampled = chosen.among(_SAMPLED_IMAGES)
        truth = None if regions.presence is None else self._truth(regions.presence)
        if not held_out.all():
            self._add_fit_images(rows, regions, truth, chosen)
        for sample, wanted in ((self._fit_sample, sampled & ~held_out), (self._held_out_sample, sampled & held_out)):
            sample.update(rows, classes, regions.usable, chosen.ordinals, wanted, truth)
        if self._by_position:
            self._pooled.update(self._some_positions(rows, classes, chosen))
        else:
            means = features.mean((2, 3), dtype=torch.float32) if averages is None else self._plan.select(averages)
            in_image = truth if regions.multi_hot is None else self._truth(regions.multi_hot)
            self._pooled.update(self._averages(means.to(self._device), regions, in_image, chosen))
        pictured = regions.usable & from_host(chosen.pictured, self._device)
        if layout.is_drawn:
            self._peaks.update(features, from_host(chosen.ordinals, self._device), pictured, layout.geometry)
        unlabelled = ((regions.labels if regions.in_image is None else regions.in_image) < 0).all(1)
        unlabelled = unlabelled if regions.labelled is None else ~regions.labelled.any(1)
        self._counts += torch.stack([torch.ones_like(unlabelled), regions.not_finite, regions.flat, unlabelled]).sum(1)
        if rows.shape[1] > 1 and layout.is_drawn:
            self._keep(features, regions, chosen, truths, layout)

    def add_effects(self, effects: Effects, labels: Tensor) -> None:
        """Add a micro-batch's effects on the logits of its ``(images, slots)`` labels."""
        means, terms = (self._plan.select(own.movedim(-1, 1)).movedim(1, -1) for own in (effects.means, effects.terms))
        self._effects.update(Effects(means, terms, effects.logits), labels)

    def evidence(self, ranks: Ranks) -> LayerEvidence:
        """Merge the ranks' tallies. This is a collective call."""
        statistics = self._moments.statistics(ranks)
        fit_rows = self._fit_sample.rows(ranks)
        held_out_rows = self._held_out_sample.rows(ranks)
        for rows in (fit_rows, held_out_rows):
            rows.values.sub_(statistics.mean.float()).mul_(statistics.inverse_std.float())
        return LayerEvidence(
            statistics=statistics,
            fit_rows=fit_rows,
            held_out_rows=held_out_rows,
            pooled=self._pooled.merged(ranks),
            counts=dict(zip(COUNTS, ranks.sum(self._counts).tolist(), strict=True)),
            fit_images=ranks.sum(self._fit_images),
            effects=self._effects.merged(ranks),
            peaks=self._peaks,
            candidates=self._candidates,
            annotated=self._annotated,
        )

    def _add_fit_images(self, rows: Tensor, regions: Regions, truth: Tensor | None, chosen: Chosen) -> None:
        fit = slice(int((~chosen.held_out).sum()))
        units = chosen.ordinals if chosen.groups is None else chosen.groups
        signs = from_host(scramble(chosen.selection.seed, -2, units[fit]) % 2 * 2 - 1, self._device)
        owners = regions.owners[fit]
        labels = regions.labels[fit]
        usable = regions.usable
        if regions.labelled is not None:
            usable = usable[:, None] & regions.labelled
        if truth is None:
            self._fit_images.index_add_(0, labels.clamp_min(0).flatten(), owners.any(2).flatten().long())
        else:  # a concept holds in the region alone, and is known in the background too
            labels = torch.cat([truth[fit] > 0, truth[fit] >= 0], dim=1) & regions.usable[fit, None]
            self._fit_images += labels.sum(0)
        self._moments.update(rows[fit].float(), owners, labels, usable[fit], signs)

    def _truth(self, presence: Tensor) -> Tensor:
        """A concept holds if any of its classes does. Otherwise it is unknown if any of them is."""
        membership = self._groups.class_membership
        holds, unknown = (side.float() @ membership > 0 for side in (presence > 0, presence < 0))
        return holds.char().masked_fill(unknown & ~holds, -1)

    def _averages(self, means: Tensor, regions: Regions, truth: Tensor | None, chosen: Chosen) -> Pooled:
        labels = regions.labels if truth is None else regions.labels[:, :1]
        groups = None if chosen.groups is None else torch.from_numpy(chosen.groups)
        whole = Pooled(torch.from_numpy(chosen.ordinals), means, labels, chosen.marks, truth, groups=groups)
        return whole.take(np.flatnonzero(chosen.among(MAX_IMAGES // 4)))

    def _some_positions(self, rows: Tensor, classes: Tensor, chosen: Chosen) -> Pooled:
        positions, weights = evenly_by_class(classes, self._positions, chosen.selection.seed, chosen.ordinals)
        images = np.flatnonzero(chosen.among(_READ_IMAGES // 4))
        places = np.repeat(images, positions.shape[1])
        wanted = from_host(images, self._device)
        image = from_host(places, self._device)
        positions = positions[wanted].flatten()
        labels = classes[image, positions][:, None]
        holds = self._groups.membership[self._groups.of_class[labels[:, 0].clamp_min(0)]] & (labels >= 0)
        return Pooled(
            ordinals=torch.from_numpy(chosen.ordinals[places]),
            features=rows[image, positions].float(),
            labels=labels.clamp_min(-1),
            marks=chosen.marks[image],
            truth=holds.char().masked_fill(labels == IGNORED, -1),
            weights=weights[wanted].flatten(),
            groups=None if chosen.groups is None else torch.from_numpy(chosen.groups[places]),
        )

    def _keep(
        self, features: Tensor, regions: Regions, chosen: Chosen, truths: Sequence[Annotation | None], layout: Layout
    ) -> None:
        def kept(index: int) -> KeptImage:
            region = regions.owners[index].any(0).view(features.shape[2:])
            own = features[index].to(torch.bfloat16, copy=True)
            return KeptImage(regions.labels[index], own, region, layout.geometry)

        for index in np.flatnonzero(chosen.for_gallery).tolist():
            self._candidates[int(chosen.ordinals[index])] = kept(index)
        if any(truths):
            room = _ANNOTATED_VALUES // (len(self._plan.neurons) * math.prod(self._plan.maps[1:]))
            wanted = np.flatnonzero(chosen.for_annotations & chosen.among(max(16, room)))
            self._annotated += [(kept(index), truth) for index in wanted.tolist() if (truth := truths[index])]
