"""What a run gathers: plain tensors, of a size that is bounded whatever the number of images, and no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices, Selection, scramble
from hint_lightning.hint import gallery
from hint_lightning.hint.crops import Peaks
from hint_lightning.hint.effects import Effects
from hint_lightning.hint.gallery import KeptImage
from hint_lightning.hint.localization import Annotation
from hint_lightning.hint.moments import Moments, Statistics
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import LayerPlan, Plan
from hint_lightning.hint.pooled import MAX_IMAGES, Pooled, PooledTally
from hint_lightning.hint.regions import Regions
from hint_lightning.hint.reliance import ClassGroups, EffectSums, EffectTally
from hint_lightning.hint.samples import Rows, RowSample
from hint_lightning.hint.thumbnails import Thumbnails

COUNTS = ("probed", "not_finite", "flat", "unlabelled")
# Limits on held-out images; three fit images come with each.
_SAMPLED_IMAGES, _PICTURED_IMAGES, _ANNOTATED_IMAGES = 1024, 512, 256
_HELD_OUT_ROWS, _CUTOFF_ROWS, _FIT_ROWS = 8192, 6144, 18432
_ANNOTATED_VALUES = 2**25


@dataclass(frozen=True)
class LayerEvidence:
    """One layer's evidence. The first seven parts are of all ranks. The others are bulky, and stay with their rank.

    Attributes:
        statistics: The moments of the fit images.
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


@dataclass(frozen=True)
class Chosen:
    """The numbers of a micro-batch's images among all chosen ones, the choice that gave them, and their marks."""

    ordinals: Indices
    selection: Selection
    marks: Tensor

    @property
    def held_out(self) -> np.ndarray:
        """Which images are held out."""
        return self.selection.held_out(self.ordinals)

    def among(self, held_out: int) -> np.ndarray:
        """See `Selection.among`."""
        return self.selection.among(self.ordinals, held_out)

    @property
    def pictured(self) -> np.ndarray:
        """Which images crops may be cut from."""
        return self.among(_PICTURED_IMAGES)

    @property
    def for_gallery(self) -> np.ndarray:
        """Which images may be shown with their masks."""
        return self.held_out & self.among(gallery.CANDIDATES)


class LayerTally:
    """One rank's `LayerEvidence` while it grows."""

    def __init__(
        self, plan: LayerPlan, groups: ClassGroups, selection: Selection, options: Options, device: torch.device
    ) -> None:
        self._plan, self._device, neurons, classes = plan, device, len(plan.neurons), len(groups.of_class)
        held_out = min(_SAMPLED_IMAGES, -(-(selection.count or 2**30) // 4))
        fit_rows = _CUTOFF_ROWS if options.classifier == "least_squares" else _FIT_ROWS
        self._moments = Moments(neurons, classes, device)
        self._fit_sample = RowSample(neurons, fit_rows // (3 * held_out), options.seed, device)
        self._held_out_sample = RowSample(neurons, _HELD_OUT_ROWS // held_out, options.seed, device)
        self._pooled = PooledTally(neurons, device)
        self._effects = EffectTally(neurons, 1 + plan.layout.extra_tokens, groups)
        self._peaks = Peaks(neurons, device)
        self._counts = torch.zeros(len(COUNTS), dtype=torch.long, device=device)
        self._fit_images = torch.zeros(classes, dtype=torch.long, device=device)
        self._candidates: dict[int, KeptImage] = {}
        self._annotated: list[tuple[KeptImage, Annotation]] = []

    def update(self, features: Tensor, regions: Regions, chosen: Chosen, truths: Sequence[Annotation | None]) -> None:
        """Add a micro-batch's ``(images, channels, h, w)`` features, with the fit images first."""
        features = self._plan.select(features)
        rows, classes = features.flatten(2).mT, regions.classes
        held_out, sampled = chosen.held_out, chosen.among(_SAMPLED_IMAGES)
        fit = slice(int((~held_out).sum()))
        if fit.stop:
            signs = from_host(scramble(chosen.selection.seed, -2, chosen.ordinals[fit]) % 2 * 2 - 1, self._device)
            owners, labels = regions.owners[fit], regions.labels[fit]
            self._moments.update(rows[fit].float(), owners, labels, regions.usable[fit], signs)
            self._fit_images.index_add_(0, labels.clamp_min(0).flatten(), owners.any(2).flatten().long())
        self._fit_sample.update(rows, classes, regions.usable, chosen.ordinals, sampled & ~held_out)
        self._held_out_sample.update(rows, classes, regions.usable, chosen.ordinals, sampled & held_out)
        self._pooled.update(features, regions.labels, chosen.marks, chosen.ordinals, chosen.among(MAX_IMAGES // 4))
        pictured = regions.usable & from_host(chosen.pictured, self._device)
        if self._plan.layout.is_drawn:
            self._peaks.update(features, from_host(chosen.ordinals, self._device), pictured)
        unlabelled = (regions.labels < 0).all(1)
        self._counts += torch.stack([torch.ones_like(unlabelled), regions.not_finite, regions.flat, unlabelled]).sum(1)
        if rows.shape[1] > 1 and self._plan.layout.is_drawn:
            self._keep(features, regions, chosen, truths)

    def add_effects(self, effects: Effects, labels: Tensor) -> None:
        """Add a micro-batch's effects on the logits of its ``(images, slots)`` labels."""
        analysed = (self._plan.select(part.movedim(-1, 1)).movedim(1, -1) for part in (effects.means, effects.terms))
        self._effects.update(Effects(*analysed), labels)

    def evidence(self, ranks: Ranks) -> LayerEvidence:
        """Merge the ranks' tallies. This is a collective call."""
        statistics = self._moments.statistics(ranks)
        samples = self._fit_sample.rows(ranks), self._held_out_sample.rows(ranks)
        for rows in samples:
            rows.values.sub_(statistics.mean.float()).mul_(statistics.inverse_std.float())
        counts, fit_images = (
            dict(zip(COUNTS, ranks.sum(self._counts).tolist(), strict=True)),
            ranks.sum(self._fit_images),
        )
        merged = statistics, *samples, self._pooled.merged(ranks), counts, fit_images, self._effects.merged(ranks)
        return LayerEvidence(*merged, self._peaks, self._candidates, self._annotated)

    def _keep(self, features: Tensor, regions: Regions, chosen: Chosen, truths: Sequence[Annotation | None]) -> None:
        def kept(index: int) -> KeptImage:
            region = regions.owners[index].any(0).view(features.shape[2:])
            return KeptImage(regions.labels[index], features[index].to(torch.bfloat16, copy=True), region)

        for index in np.flatnonzero(chosen.for_gallery).tolist():
            self._candidates[int(chosen.ordinals[index])] = kept(index)
        if any(truths):
            room = _ANNOTATED_VALUES // (len(self._plan.neurons) * math.prod(self._plan.maps[1:]))
            wanted = np.flatnonzero(chosen.held_out & chosen.among(min(_ANNOTATED_IMAGES, max(16, room))))
            self._annotated += [(kept(index), truth) for index in wanted.tolist() if (truth := truths[index])]
