"""Is the hierarchy learned, or only its classes? Compare each concept with random groups of as many classes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.data.selection import scramble

SHUFFLES = 99
_BINS = 128
_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True)
class Controls:
    """Each is ``(concepts,)``, and NaN where a concept or its complement has fewer than two classes in the data.

    Attributes:
        mean: The random groups' mean ROC area.
        high: Its 95th percentile.
        p_value: The chance that the best of all concepts stands out this far from its controls in a random hierarchy.
    """

    mean: Tensor
    high: Tensor
    p_value: Tensor


def control_groups(
    class_logits: Tensor, classes: Tensor, weights: Tensor, membership: Tensor, *, seed: int
) -> Controls:
    """Shuffle the classes under the same hierarchy, and score every concept each time.

    The p-value comes from the largest standardised ROC area of each shuffle (Westfall and Young), which corrects
    for the number of concepts, however they overlap.

    Args:
        class_logits: ``(classes, rows)``, by least squares, so that a group's are the sum of its classes'.
        classes: ``(rows,)``: the true ones.
        weights: ``(rows,)``.
        membership: ``(classes, concepts)``, boolean, for the classes that occur in the data.
        seed: Fixes the shuffles.
    """
    result = class_logits.new_full((3, membership.shape[1]), torch.nan, dtype=torch.float64)
    has_both_sides = (membership.sum(0) > 1) & ((~membership).sum(0) > 1)
    tested = has_both_sides.nonzero()[:, 0]  # one wait for the device, and not one for each use
    if len(classes) and len(tested):
        orders = scramble(seed, np.arange(SHUFFLES + 1)[:, None], np.arange(len(membership))).argsort(1)
        orders[0] = np.arange(len(membership))  # the first is the true hierarchy
        areas = _shuffled_areas(class_logits, classes, weights, membership[:, tested], torch.from_numpy(orders))
        deviation = areas - areas.nanmean(0)
        z_scores = deviation / deviation.square().nanmean(0).sqrt().clamp_min(1e-6)
        best = z_scores.nan_to_num(-torch.inf).amax(1, keepdim=True)
        p_value = torch.where(areas[0].isnan(), torch.nan, (best >= z_scores[0] - 1e-6).double().mean(0))
        result[:, tested] = torch.stack([areas[1:].nanmean(0), areas[1:].nanquantile(0.95, dim=0), p_value])
    return Controls(*result)


def _shuffled_areas(class_logits: Tensor, classes: Tensor, weights: Tensor, groups: Tensor, orders: Tensor) -> Tensor:
    """``(orders, groups)``: each group's ROC area once the classes are put in each order."""
    class_logits = class_logits - class_logits.mean(1, keepdim=True)
    areas = []
    orders_at_once = max(1, _VALUES_AT_ONCE // (len(classes) * groups.shape[1]))
    for chunk in orders.to(groups.device).split(orders_at_once):
        shuffled = groups[chunk].mT.flatten(0, 1)
        areas.append(_binned_areas(shuffled.to(class_logits) @ class_logits, shuffled[:, classes], weights))
    return torch.cat(areas).view(len(orders), -1)


def _binned_areas(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """ROC areas of centred ``(groups, rows)`` logits from histograms, which is ten times faster than sorting."""
    spread = logits.norm(dim=1, keepdim=True).clamp_min(1e-30) / logits.shape[1] ** 0.5
    bins = logits.mul_(_BINS / 6 / spread).add_(_BINS / 2).clamp_(0, _BINS - 1)  # three deviations each way
    bins = bins.add_(targets, alpha=_BINS).long()  # a group's own rows go into a second histogram
    counts = weights.new_zeros(len(bins), 2 * _BINS).scatter_add_(1, bins, weights.expand_as(bins))
    negative, positive = counts.double().view(-1, 2, _BINS).unbind(1)
    return (positive * (negative.cumsum(1) - negative / 2)).sum(1) / (positive.sum(1) * negative.sum(1))
