"""From saliency to responsible regions: the positions that an image's label depends on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.hint.saliency import LayerSaliency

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
    """

    owners: Tensor
    labels: Tensor
    not_finite: Tensor
    flat: Tensor
    usable: Tensor

    @property
    def classes(self) -> Tensor:
        """``(images, positions)``: each position's class, or -1 for background."""
        return (self.owners * (self.labels[:, :, None] + 1)).sum(1) - 1


def scale_maps(maps: Tensor) -> Tensor:
    """Scale each map, along the last axis, from its minimum to its 99th percentile, and clip it to [0, 1].

    Where that percentile is the minimum, the maximum stands in for it. A flat map gives NaN.
    """
    ordered = maps.sort(dim=-1).values
    place = 0.99 * (maps.shape[-1] - 1)
    below, above = ordered[..., int(place)], ordered[..., min(int(place) + 1, maps.shape[-1] - 1)]
    low, percentile, high = ordered[..., 0], below.lerp(above, place % 1), ordered[..., -1]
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
    finite = probed.features.sum((1, 2, 3), dtype=torch.float32).isfinite() & (maps.isfinite() | ~present).all((1, 2))
    if maps.shape[-1] == 1:
        strength, threshold = maps, -torch.inf
    else:
        strength = scale_maps(maps)
    eligible = present & ~strength.isnan() & finite[:, None, None]
    winner = torch.where(eligible, strength, -torch.inf).argmax(1, keepdim=True)
    owners = eligible & (strength >= threshold) & (winner == torch.arange(labels.shape[1], device=maps.device)[:, None])
    usable = eligible.any((1, 2))
    return Regions(owners, labels, ~finite, finite & present.any((1, 2)) & ~usable, usable)
