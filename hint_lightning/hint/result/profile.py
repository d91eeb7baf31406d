"""The little that a snapshot keeps of every layer, so that whole layers can be compared with another snapshot's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hint_lightning.hint.result.records import part_from, tensors_of
from hint_lightning.hint.stats.similarity import narrowed
from hint_lightning.storage.snapshot import Record, Snapshot

SAMPLED_IMAGES = 384
_LIGHT_IMAGES = 128  # in most snapshots of a long run


def sampled_rows(images: int) -> Tensor:
    """The rows of the images that similarity is measured on. They are spread evenly, as a data set may be sorted."""
    count = min(images, SAMPLED_IMAGES)
    return torch.from_numpy(np.arange(count) * images // max(1, count))


def packed(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Give ``(images, neurons)`` outputs as bytes and each column's scale, after rotating a wide layer's into fewer."""
    outputs = narrowed(outputs)
    scales = outputs.abs().amax(0).clamp_min(1e-30) / 127
    return (outputs / scales).round().char(), scales


@dataclass(frozen=True)
class LayerProfile:
    """One layer, by each image's average output.

    Attributes:
        credit: ``(images,)``, as in `ProbeScore`.
        widening: A single number, as in `ProbeScore`.
        is_finite: ``(images,)``: whether the layer's output was free of NaN and infinity.
        is_dead: ``(neurons,)``: whether a neuron's average is the same on all images.
        codes: The standardised outputs of the `sampled_rows`, as `packed` gives them.
        scales: Likewise.
    """

    credit: Tensor
    widening: Tensor
    is_finite: Tensor
    is_dead: Tensor
    codes: Tensor
    scales: Tensor

    @property
    def sample(self) -> Tensor:
        """Undo `packed`, but for its rotation."""
        return self.codes * self.scales

    @property
    def score(self) -> float:
        """The probe's accuracy or mean average precision; NaN if it has none."""
        return float(self.credit.double().nanmean().clamp(0, 1))

    def finite_samples(self, other: "LayerProfile") -> tuple[Tensor, Tensor]:
        """The rows of ``sample`` that this and another profile of the same images both have, and have as numbers."""
        is_finite = (self.is_finite & other.is_finite)[sampled_rows(len(self.is_finite))]
        mine = self.sample
        theirs = other.sample
        if min(len(mine), len(theirs)) < len(is_finite):
            is_finite = _few(is_finite)
            mine = _few(mine)
            theirs = _few(theirs)
        return mine[is_finite], theirs[is_finite]

    def lightened(self) -> "LayerProfile":
        """Keep the outputs of fewer images."""
        codes, scales = packed(_few(self.sample))
        return replace(self, codes=codes, scales=scales)


def _few(rows: Tensor) -> Tensor:
    return rows[:: math.ceil(len(rows) / _LIGHT_IMAGES)]


@dataclass(frozen=True)
class ProfiledImages:
    """The images behind a profile.

    Attributes:
        labels: ``(images, slots)`` class indices, padded with -1.
        marks: Their `summed_marks`.
        clusters: As in `ImageScores`.
        model_credit: ``(images,)``: 1 where the model's own answer is right, 0 where not, and NaN without a label.
    """

    labels: Tensor
    marks: Tensor
    clusters: Tensor | None = None
    model_credit: Tensor | None = None


@dataclass(frozen=True)
class Profile:
    """All stages of a network, or the layers that were named, at one moment.

    Attributes:
        layers: In the order in which they run.
        images: What they were measured on.
        measure: ``"accuracy"`` or ``"mean average precision"``; None without labels.
        class_names: By label, for the classes that occur, if the model's own answers are known.
    """

    layers: Mapping[str, LayerProfile]
    images: ProfiledImages
    measure: str | None
    class_names: Mapping[int, str]

    @classmethod
    def of(cls, snapshot: Snapshot[Any] | None) -> Self | None:
        """A snapshot's profile. A failed one has none, nor has one that was stored before there were profiles."""
        if snapshot is None or snapshot.shared is None:
            return None
        meta = snapshot.shared.meta
        tensors = snapshot.shared.tensors
        return cls(
            layers={name: part_from(tensors, str(place), LayerProfile) for place, name in enumerate(meta["layers"])},
            images=part_from(tensors, "images", ProfiledImages),
            measure=meta["measure"],
            class_names=dict(meta["class_names"]),
        )

    def to_record(self) -> Record:
        """Take the profile apart, as `Snapshot.shared` holds it."""
        meta = {"layers": list(self.layers), "measure": self.measure, "class_names": list(self.class_names.items())}
        in_full = tensors_of(self.images, "images")
        light = dict(in_full)
        for place, layer in enumerate(self.layers.values()):
            in_full |= tensors_of(layer, str(place))
            light |= tensors_of(layer.lightened(), str(place))
        return Record(meta, in_full, lighter=Record(meta, light))

    @property
    def model_accuracy(self) -> float:
        """The accuracy of the model's own answers on these images; NaN if they are not known."""
        if self.images.model_credit is None:
            return math.nan
        return float(self.images.model_credit.double().nanmean())
