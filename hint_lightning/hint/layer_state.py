"""What is gathered for one layer during a run. Its size is bounded, whatever the number of images."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.precision import from_host, working_dtype
from hint_lightning.core.selection import Indices, Selection, scramble
from hint_lightning.hint import gallery
from hint_lightning.hint.crops import Peaks
from hint_lightning.hint.gallery import KeptImage
from hint_lightning.hint.localization import Annotation
from hint_lightning.hint.moments import Moments
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import LayerPlan
from hint_lightning.hint.regions import Regions
from hint_lightning.hint.samples import RowSample

COUNTS = ("probed", "not_finite", "flat", "unlabelled")
SAMPLED_FOURS = 1024
PICTURED_FOURS = 512
_HELD_OUT_ROWS, _CUTOFF_ROWS, _FIT_ROWS = 8192, 6144, 18432
_ANNOTATED_IMAGES, _ANNOTATED_VALUES = 256, 2**25


@dataclass(frozen=True)
class Chosen:
    """The numbers of a micro-batch's images among all chosen ones, and the choice that gave them."""

    ordinals: Indices
    selection: Selection

    @property
    def held_out(self) -> np.ndarray:
        """Which images are held out."""
        return self.selection.held_out(self.ordinals)

    def among(self, fours: int) -> np.ndarray:
        """See `Selection.among`."""
        return self.selection.among(self.ordinals, fours)

    @property
    def for_gallery(self) -> np.ndarray:
        """Which images may be shown with their masks."""
        return self.held_out & self.among(gallery.CANDIDATES)


class LayerState:
    """Moments of the fit images, sampled rows of both parts, peaks for crops, and a few whole feature maps."""

    def __init__(
        self, plan: LayerPlan, classes: int, selection: Selection, options: Options, device: torch.device
    ) -> None:
        self.plan, self.device, neurons = plan, device, len(plan.neurons)
        fours = min(SAMPLED_FOURS, -(-(selection.count or 2**30) // 4))
        fit_rows = _CUTOFF_ROWS if options.classifier == "least_squares" else _FIT_ROWS
        self.moments = Moments(neurons, classes, device)
        self.fit_sample = RowSample(neurons, fit_rows // (3 * fours), options.seed, device)
        self.held_out_sample = RowSample(neurons, _HELD_OUT_ROWS // fours, options.seed, device)
        self.peaks = Peaks(neurons, device)
        self.counts = torch.zeros(len(COUNTS), dtype=torch.long, device=device)
        self.fit_images = torch.zeros(classes, dtype=torch.long, device=device)
        self.candidates: dict[int, KeptImage] = {}
        self.annotated: list[tuple[KeptImage, Annotation]] = []

    def update(self, features: Tensor, regions: Regions, chosen: Chosen, annotations: list[Annotation]) -> None:
        """Add a micro-batch's ``(images, channels, h, w)`` features, with the fit images first."""
        features = self.plan.select(features)
        rows, classes = features.flatten(2).mT, regions.classes
        held_out, sampled = chosen.held_out, chosen.among(SAMPLED_FOURS)
        fit = slice(int((~held_out).sum()))
        if fit.stop:
            signs = from_host(scramble(chosen.selection.seed, -2, chosen.ordinals[fit]) % 2 * 2 - 1, self.device)
            owners, labels = regions.owners[fit], regions.labels[fit]
            self.moments.update(rows[fit].to(working_dtype()), owners, labels, regions.usable[fit], signs)
            self.fit_images.index_add_(0, labels.clamp_min(0).flatten(), owners.any(2).flatten().long())
        self.fit_sample.update(rows, classes, regions.usable, chosen.ordinals, sampled & ~held_out)
        self.held_out_sample.update(rows, classes, regions.usable, chosen.ordinals, sampled & held_out)
        pictured = regions.usable & from_host(chosen.among(PICTURED_FOURS), self.device)
        self.peaks.update(features, from_host(chosen.ordinals, self.device), pictured)
        unlabelled = (regions.labels < 0).all(1)
        self.counts += torch.stack([torch.ones_like(unlabelled), regions.not_finite, regions.flat, unlabelled]).sum(1)
        if rows.shape[1] > 1:
            self._keep(features, regions, chosen, annotations)

    def _keep(self, features: Tensor, regions: Regions, chosen: Chosen, annotations: list[Annotation]) -> None:
        def kept(index: int) -> KeptImage:
            region = regions.owners[index].any(0).view(features.shape[2:])
            return KeptImage(regions.labels[index], features[index].to(torch.bfloat16, copy=True), region)

        for index in np.flatnonzero(chosen.for_gallery).tolist():
            self.candidates[int(chosen.ordinals[index])] = kept(index)
        if annotations:
            room = _ANNOTATED_VALUES // (len(self.plan.neurons) * self.plan.maps[1] * self.plan.maps[2])
            wanted = chosen.held_out & chosen.among(min(_ANNOTATED_IMAGES, max(16, room)))
            for index in np.flatnonzero(wanted).tolist():
                self.annotated.append((kept(index), annotations[index]))
