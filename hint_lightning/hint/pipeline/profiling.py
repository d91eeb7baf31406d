"""Gather each image's average output in every stage, and make a snapshot's `Profile` of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.signatures import Copies
from hint_lightning.hint.measures.layer_probe import ACCURACY, measure_for, probe_layer
from hint_lightning.hint.measures.pooled import MAX_IMAGES, Pooled, PooledTally
from hint_lightning.hint.measures.samples import evenly_by_class
from hint_lightning.hint.pipeline.evidence import Chosen
from hint_lightning.hint.regions import IGNORED, Regions
from hint_lightning.hint.result.profile import LayerProfile, Profile, ProfiledImages, packed, sampled_rows
from hint_lightning.hint.stats.image_scores import summed_marks
from hint_lightning.hint.stats.similarity import standardised

_SAMPLED_IMAGES = 512  # for segments
_SAMPLED_POSITIONS = 8192


@dataclass(frozen=True)
class ProfileEvidence:
    """All ranks' rows.

    Attributes:
        averages: By layer, a row for each image. All layers have the same images.
        positions: By layer, a sample of its positions, where the labels are segments. The probe then reads these.
        answers: ``(images,)``: the model's own answers; NaN where they are not known.
    """

    averages: Mapping[str, Pooled]
    positions: Mapping[str, Pooled] = field(default_factory=dict)
    answers: Tensor | None = None

    def by_content(self, copies: Copies, *, is_shuffled: bool) -> "ProfileEvidence":
        """See `Pooled.by_content`. A shuffled loader's images are numbered anew, in that order."""
        positions = {layer: rows.by_content(copies, is_shuffled=False) for layer, rows in self.positions.items()}
        if not is_shuffled or positions:
            averages = {layer: rows.by_content(copies, is_shuffled=False) for layer, rows in self.averages.items()}
            return replace(self, averages=averages, positions=positions)
        averages = {}
        for layer, rows in self.averages.items():
            averages[layer] = replace(rows.by_content(copies, is_shuffled=True), ordinals=rows.ordinals)
        order = next(iter(self.averages.values())).content_order(copies)
        return ProfileEvidence(averages, positions, None if self.answers is None else self.answers[order])


class ProfileTally:
    """One rank's `ProfileEvidence` while it grows. It never waits for the device.

    Args:
        layers: Their names.
        classes: How many classes there are.
        device: Where to keep the rows.
    """

    def __init__(self, layers: Sequence[str], classes: int, device: torch.device) -> None:
        self._layers = list(layers)
        self._classes = classes
        self._device = device
        # A row holds every layer's averages side by side, and then the model's answer.
        self._images = PooledTally(0, device)
        self._widths: list[int] = []
        self._positions = {layer: PooledTally(0, device) for layer in layers}

    def add_images(
        self, averages: Mapping[str, Tensor], regions: Regions | None, logits: Tensor | None, chosen: Chosen
    ) -> None:
        """Add a micro-batch.

        Args:
            averages: By layer, ``(images, neurons)``.
            regions: Any one layer's, for the images' labels. None if they have none, or one for each position.
            logits: The model's, if they are those of the classes.
            chosen: The images' numbers.
        """
        parts = [averages[layer].to(self._device).float() for layer in self._layers]
        self._widths = [part.shape[1] for part in parts]
        answers = parts[0].new_full((len(parts[0]), 1), torch.nan)
        if logits is not None:
            logits = logits.to(self._device)
            answers = logits.argmax(1, keepdim=True).float().where(logits.amax(1, keepdim=True).isfinite(), torch.nan)
        labels = torch.full_like(answers, -1, dtype=torch.long) if regions is None else regions.labels
        presence = None if regions is None else regions.in_image
        rows = Pooled(
            ordinals=torch.from_numpy(chosen.ordinals),
            features=torch.cat([*parts, answers], dim=1),
            labels=labels if presence is None else labels[:, :1],
            marks=chosen.marks,
            truth=presence,
            groups=None if chosen.groups is None else torch.from_numpy(chosen.groups),
        )
        self._images.update(rows.take(np.flatnonzero(chosen.among(MAX_IMAGES // 4))))

    def add_positions(self, layer: str, features: Tensor, regions: Regions, chosen: Chosen) -> None:
        """Add a few positions of each segment, from a layer's ``(images, neurons, h, w)`` features."""
        images = np.flatnonzero(chosen.among(_SAMPLED_IMAGES // 4))
        if not len(images):
            return
        quota = _SAMPLED_POSITIONS // min(chosen.selection.count or _SAMPLED_IMAGES, _SAMPLED_IMAGES)
        wanted = from_host(images, self._device)
        classes = regions.classes[wanted]
        positions, weights = evenly_by_class(classes, quota, chosen.selection.seed, chosen.ordinals[images])
        labels = classes.gather(1, positions).view(-1, 1)
        truth = (labels == torch.arange(self._classes, device=self._device)).char().masked_fill(labels == IGNORED, -1)
        of_row = chosen.take(np.repeat(images, positions.shape[1]))
        rows = Pooled(
            ordinals=torch.from_numpy(of_row.ordinals),
            features=features.flatten(2).mT[wanted[:, None], positions].flatten(0, 1).float(),
            labels=labels.clamp_min(-1),
            marks=of_row.marks,
            truth=truth,
            weights=weights.flatten(),
            groups=None if of_row.groups is None else torch.from_numpy(of_row.groups),
        )
        self._positions[layer].update(rows)

    def evidence(self, ranks: Ranks, *, by_position: bool) -> ProfileEvidence | None:
        """Merge the ranks' rows; None if there are none. This is a collective call."""
        widths = max(ranks.gather(self._widths), key=len)  # a rank may have had no batch
        if not widths:
            return None
        images = self._images.merged(ranks)
        *parts, answers = images.features.split([*widths, 1], dim=1)
        averages = {layer: replace(images, features=part) for layer, part in zip(self._layers, parts, strict=True)}
        positions = {}
        if by_position:
            positions = {layer: tally.merged(ranks) for layer, tally in self._positions.items()}
        return ProfileEvidence(averages=averages, positions=positions, answers=answers[:, 0].cpu())


def make_profile(evidence: ProfileEvidence, class_names: Sequence[str], *, seed: int) -> Profile:
    """Probe every layer, and keep what a comparison with another snapshot needs."""
    images = next(iter(evidence.averages.values()))
    probed = {name: evidence.positions.get(name, averages) for name, averages in evidence.averages.items()}
    measure = None
    if any(_has_labels(rows) for rows in probed.values()):
        measure = measure_for(next(iter(evidence.positions.values()), images))
    layers = {name: _layer_profile(evidence.averages[name], rows, seed) for name, rows in probed.items()}
    clusters = None
    units = images.copies if images.groups is None else images.groups
    if units is not None and len(units.unique()) < len(units):
        clusters = units.unique(return_inverse=True)[1].int()
    kept = ProfiledImages(labels=images.labels.int(), marks=summed_marks(images.marks), clusters=clusters)
    names = {}
    if measure == ACCURACY and evidence.answers is not None and not evidence.answers.isnan().all():
        labels = images.labels[:, 0]
        kept = replace(kept, model_credit=(evidence.answers == labels).float().where(labels >= 0, torch.nan))
        names = {label: class_names[label] for label in labels[labels >= 0].unique().tolist()}
    return Profile(layers=layers, images=kept, measure=measure, class_names=names)


def _has_labels(rows: Pooled) -> bool:
    labels = rows.labels if rows.truth is None else rows.truth
    return bool((labels >= 0).any())


def _layer_profile(averages: Pooled, probed: Pooled, seed: int) -> LayerProfile:
    score = probe_layer(probed, averages.ordinals, seed=seed)
    is_finite = averages.features.isfinite().all(1)
    outputs = torch.zeros_like(averages.features)
    finite = is_finite.nonzero()[:, 0]  # one wait for the device, and not one for each use
    if len(finite):
        outputs[finite] = standardised(averages.features[finite])
    rows = from_host(sampled_rows(len(outputs)).numpy(), outputs.device)
    is_finite, is_dead, codes, scales = to_host([is_finite, ~outputs.any(0), *packed(outputs[rows])])
    return LayerProfile(
        credit=score.credit,
        widening=torch.tensor(score.widening, device="cpu"),
        is_finite=is_finite,
        is_dead=is_dead,
        codes=codes,
        scales=scales,
    )
