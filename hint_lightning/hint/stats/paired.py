"""Tests of two scores that are each a mean over images, such as two accuracies."""

import math
from dataclasses import dataclass

import torch
from scipy import special
from torch import Tensor

from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES, by_cluster
from hint_lightning.hint.stats.roc import Z_95


@dataclass(frozen=True)
class Difference:
    """How far a mean moved.

    Attributes:
        moved: The later mean less the earlier.
        margin: Half the width of its 95% interval.
        p_value: Two-sided; NaN with fewer than `FEWEST_IMAGES` units.
        units: How many independent images or groups it rests on.
    """

    moved: float
    margin: float
    p_value: float
    units: int


def paired_difference(before: Tensor, after: Tensor, clusters: Tensor | None, *, widening: float = 1) -> Difference:
    """Compare each image's credit before and after. For rights and wrongs, this is McNemar's test.

    Args:
        before: ``(images,)``; an image with NaN on either side is left out.
        after: The same.
        clusters: ``(images,)``: a number that the images of one group share. Their differences are added up first.
        widening: The factor by which the variance exceeds that of independent images.
    """
    steps = (after - before).double()
    counts = ~steps.isnan()
    steps = steps[counts]
    if clusters is not None:
        clusters = clusters[counts].unique(return_inverse=True)[1]
    by_unit = by_cluster(steps[:, None], clusters)[:, 0]
    units = len(by_unit)
    if units < FEWEST_IMAGES:
        return Difference(moved=float(steps.mean()), margin=torch.nan, p_value=torch.nan, units=units)
    total = by_unit.sum()
    error = (widening * by_unit.square().sum()).sqrt()
    one_image = min(1.0, float(steps.abs().max()))  # the correction for continuity
    distance = ((total.abs() - one_image).clamp_min(0) / error).nan_to_num(0)
    # Where no image moved, a share of 3 / units still might (the rule of three).
    margin = max(Z_95 * float(error) / len(steps), 3 / units)
    p_value = float(2 * special.ndtr(-float(distance)))
    return Difference(moved=float(total) / len(steps), margin=margin, p_value=p_value, units=units)


def unpaired_difference(
    before: Tensor, after: Tensor, clusters: tuple[Tensor | None, Tensor | None], *, widening: float = 1
) -> Difference:
    """`paired_difference` for other images on each side, with each side's ``clusters``."""
    earlier, earlier_variance, earlier_units = _mean_with_variance(before, clusters[0])
    later, later_variance, later_units = _mean_with_variance(after, clusters[1])
    moved = later - earlier
    units = min(earlier_units, later_units)
    if units < FEWEST_IMAGES:
        return Difference(moved=moved, margin=torch.nan, p_value=torch.nan, units=units)
    error = max(math.sqrt(widening * (earlier_variance + later_variance)), 1 / units)
    p_value = float(2 * special.stdtr(units - 1, -abs(moved) / error))
    return Difference(moved=moved, margin=max(Z_95 * error, 3 / units), p_value=p_value, units=units)


def _mean_with_variance(credit: Tensor, clusters: Tensor | None) -> tuple[float, float, int]:
    counts = ~credit.isnan()
    values = credit[counts].double()
    if clusters is not None:
        clusters = clusters[counts].unique(return_inverse=True)[1]
    by_unit = by_cluster((values - values.mean())[:, None], clusters)
    return float(values.mean()), float(by_unit.square().sum()) / max(1, len(values)) ** 2, len(by_unit)
