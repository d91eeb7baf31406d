"""From saliency to responsible regions: the positions that an image's label depends on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hint_lightning.hint.saliency import LayerSaliency

MOST_POSITIONS = 4096
IGNORED = -2  # the class of a position without a label

# Each takes (images, neurons, h, w) to (images, h, w).
AGGREGATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "norm": lambda saliency: saliency.square().sum(1).sqrt(),
    "filter_norm": lambda saliency: saliency.clamp_min(0).square().sum(1).sqrt(),
    "max": lambda saliency: saliency.amax(1),
    "abs_max": lambda saliency: saliency.abs().amax(1),
    "abs_sum": lambda saliency: saliency.abs().sum(1),
    "sum": lambda saliency: saliency.sum(1),
}


@dataclass(frozen=True)
class Regions:
    """The responsible regions of a batch.

    Attributes:
        owners: ``(images, slots, positions)``: whether a position is responsible for the label in that slot.
            A position has at most one owner, and one without any is background.
        labels: ``(images, slots)`` class indices, padded with -1.
        not_finite: ``(images,)``: whether features or saliency hold NaN or infinity.
        flat: ``(images,)``: whether the saliency is the same everywhere.
        usable: ``(images,)``: whether the image has a label and neither fault. The others have no owners.
        labelled: ``(images, positions)``, if some positions have no label. Those are left out, and are no background.
        presence: ``(images, classes)``: 1, 0, or -1 for unknown, from targets whose classes overlap. All of an image's
            classes then share one region, the only slot of ``owners``.
        multi_hot: The same, from multi-hot labels that each have a region of their own. An image with none of the
            classes has no region, but still speaks against them all.
    """

    owners: Tensor
    labels: Tensor
    not_finite: Tensor
    flat: Tensor
    usable: Tensor
    labelled: Tensor | None = None
    presence: Tensor | None = None
    multi_hot: Tensor | None = None

    @property
    def in_image(self) -> Tensor | None:
        """``(images, classes)``: which classes hold in each image, where the labels alone do not tell."""
        return self.multi_hot if self.presence is None else self.presence

    @classmethod
    def everywhere(cls, features: Tensor, labels: Tensor) -> "Regions":
        """Give every position of ``(images, neurons, h, w)`` features to the image's ``(images, 1)`` label."""
        finite = are_finite(features)
        usable = finite & (labels >= 0).any(1)
        owners = usable[:, None, None].expand(-1, 1, features[0, 0].numel())
        return cls(owners, labels, ~finite, torch.zeros_like(finite), usable)

    def shared_by(self, presence: Tensor) -> "Regions":
        """Let an image's whole region stand for each of the classes that are present in it."""
        present, classes = (presence > 0).byte().sort(dim=1, descending=True, stable=True)
        usable = self.usable & (presence >= 0).any(1)
        owners = self.owners.any(1, keepdim=True) & usable[:, None, None]
        labels = classes.where(present > 0, -1)
        return replace(self, owners=owners, labels=labels, usable=usable, presence=presence)

    def to(self, device: torch.device) -> "Regions":
        """Move the regions."""
        return replace(self, **{name: part.to(device) for name, part in vars(self).items() if part is not None})

    @property
    def classes(self) -> Tensor:
        """``(images, positions)``: the class, -1 for background, or `IGNORED`. With ``presence``, 0 or -1."""
        if self.presence is not None:
            return self.owners[:, 0].long() - 1
        owned, slot = self.owners.byte().max(1)
        classes = self.labels.gather(1, slot).where(owned > 0, -1)
        return classes if self.labelled is None else classes.where(self.labelled, IGNORED)


def thinned(maps: Tensor) -> Tensor:
    """Keep every n-th row and column of maps with more than `MOST_POSITIONS`, such as a U-Net's.

    The step is odd, so that it does not follow the pattern that upsampling leaves.
    """
    sides = [side for side in maps.shape[2:] if side > 1]
    step = math.ceil((math.prod(sides) / MOST_POSITIONS) ** (1 / max(1, len(sides)))) // 2 * 2 + 1
    rows, columns = (slice(min(step // 2, side - 1), None, step) for side in maps.shape[2:])
    return maps[:, :, rows, columns]


def are_finite(features: Tensor) -> Tensor:
    """``(images,)``: whether ``(images, neurons, h, w)`` features are free of NaN and infinity."""
    return features.sum((1, 2, 3), dtype=torch.float32).isfinite()


def scale_maps(maps: Tensor) -> Tensor:
    """Scale each map, along the last axis, from its minimum to its 99th percentile, and clip it to [0, 1].

    Where that percentile is the minimum, the maximum stands in for it. A flat map gives NaN.
    """
    ordered = maps.sort(dim=-1).values
    place = 0.99 * (maps.shape[-1] - 1)
    below = ordered[..., int(place)]
    above = ordered[..., min(int(place) + 1, maps.shape[-1] - 1)]
    low = ordered[..., 0]
    percentile = below.lerp(above, place % 1)
    high = ordered[..., -1]
    span = torch.where(percentile > low, percentile, high) - low
    span = torch.where(high - low > 1e-5 * high.abs(), span, torch.nan)  # smaller differences are rounding
    return ((maps - low[..., None]) / span[..., None]).clamp(0, 1)


def responsible_regions(probed: LayerSaliency, labels: Tensor, *, aggregation: str, threshold: float) -> Regions:
    """Cut each label's scaled saliency at ``threshold``; a position goes to the label that is most salient there.

    A layer with one position has no background: that position belongs to the image's most salient label.

    Args:
        probed: The layer's features and saliency.
        labels: ``(images, slots)`` class indices, padded with -1.
        aggregation: One of `AGGREGATIONS`.
        threshold: The paper's ``t``.
    """
    maps = torch.stack([AGGREGATIONS[aggregation](slot.float()).flatten(1) for slot in probed.saliency], dim=1)
    present = (labels >= 0)[:, :, None]
    finite = are_finite(probed.features) & (maps.isfinite() | ~present).all((1, 2))
    if maps.shape[-1] == 1:
        strength = maps
        threshold = -torch.inf
    else:
        strength = scale_maps(maps)
    eligible = present & ~strength.isnan() & finite[:, None, None]
    winner = torch.where(eligible, strength, -torch.inf).argmax(1, keepdim=True)
    owners = eligible & (strength >= threshold) & (winner == torch.arange(labels.shape[1], device=maps.device)[:, None])
    usable = eligible.any((1, 2))
    return Regions(owners, labels, ~finite, finite & present.any((1, 2)) & ~usable, usable)
