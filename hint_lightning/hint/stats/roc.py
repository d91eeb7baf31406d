"""Weighted scores of every concept's classifier at once.

Logits and targets are ``(rows, concepts)``. Weights are the same, or ``(rows,)``.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

Z_95 = 1.959964


class _Ranking:
    """Rows sorted by each concept's logit, with the weight that lies below each row. Ties are kept together."""

    def __init__(self, logits: Tensor, targets: Tensor, weights: Tensor) -> None:
        self.logits, self.order = logits.T.contiguous().sort(dim=1)
        weights = weights.double()
        if weights.ndim == 1:
            weights = weights[:, None].expand_as(logits)
        weights = weights.T.gather(1, self.order)
        self.positive = weights * targets.T.gather(1, self.order)
        self.negative = weights - self.positive
        edge = torch.ones_like(self.logits[:, :1], dtype=torch.bool)
        changes = self.logits[:, 1:] != self.logits[:, :-1]
        self._starts = torch.cat([edge, changes], dim=1)  # of each run of ties
        self._ends = torch.cat([changes, edge], dim=1)

    def below(self, weights: Tensor) -> Tensor:
        """The weight of the rows with a lower logit."""
        return torch.where(self._starts, weights.cumsum(1) - weights, 0).cummax(1).values

    def above(self, weights: Tensor) -> Tensor:
        """The weight of the rows with a higher logit."""
        flipped = weights.flip(1)
        return torch.where(self._ends.flip(1), flipped.cumsum(1) - flipped, 0).cummax(1).values.flip(1)

    def from_here(self, weights: Tensor) -> Tensor:
        """The weight of the rows whose logit is at least as high."""
        return weights.sum(1, keepdim=True) - self.below(weights)

    def up_to_here(self, weights: Tensor) -> Tensor:
        """The weight of the rows whose logit is no higher."""
        return weights.sum(1, keepdim=True) - self.above(weights)


def best_cutoffs(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Find the logit above which each concept's F1 is highest; NaN for a concept with no rows."""
    if not len(logits):
        return logits.new_full(logits.shape[1:], torch.nan)
    ranking = _Ranking(logits, targets, weights)
    found = ranking.from_here(ranking.positive)
    false = ranking.from_here(ranking.negative)
    best = (found / (found + false + found[:, :1])).nan_to_num(0).argmax(1, keepdim=True)
    lowest_found = ranking.logits.gather(1, best)
    highest_missed = torch.where(best > 0, ranking.logits.gather(1, (best - 1).clamp_min(0)), lowest_found - 1)
    return torch.where(targets.any(0), (lowest_found + highest_missed)[:, 0] / 2, torch.nan)


def f1(margins: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The F1 of ``margins > 0``; NaN for a concept with no rows."""
    found = margins > 0
    weights = weights.double()
    if weights.ndim == 1:
        weights = weights[:, None]
    score = 2 * (weights * (found & targets)).sum(0) / (weights * (found.double() + targets)).sum(0)
    return torch.where(targets.any(0), score, torch.nan)


def average_precision(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean precision at each of a concept's rows; NaN if it has none."""
    ranking = _Ranking(logits, targets, weights)
    found = ranking.from_here(ranking.positive)
    precision = found / (found + ranking.from_here(ranking.negative))
    return (ranking.positive * precision.nan_to_num(0)).sum(1) / ranking.positive.sum(1)


def precision_influence(logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Give `average_precision`, and as ``(rows, concepts)`` what it would lose without each row.

    That is exact for rows of one weight. Otherwise, each row that a removal affects stands in for the removed one.
    """
    ranking = _Ranking(logits, targets, weights)
    weights = ranking.positive + ranking.negative
    all_positive = ranking.positive.sum(1, keepdim=True)
    reached = ranking.from_here(weights)
    precision = ranking.from_here(ranking.positive) / reached.clamp_min(1e-30)
    average = (ranking.positive * precision).sum(1, keepdim=True) / all_positive
    # A row takes part in the precision of each of the concept's other rows that is not above it.
    leverage = torch.where(reached > 1.001 * weights, ranking.positive / (reached - weights), 0)
    raises = leverage * (1 - precision)
    lowers = leverage * precision
    if_positive = precision - average + ranking.up_to_here(raises) - raises
    influence = ranking.positive * if_positive - ranking.negative * ranking.up_to_here(lowers)
    influence /= (all_positive - ranking.positive).clamp_min(1e-30)
    return average[:, 0], torch.zeros_like(influence).scatter_(1, ranking.order, influence).T


@dataclass(frozen=True)
class RocArea:
    """ROC areas and how far to trust them, each ``(concepts,)``.

    Attributes:
        area: NaN unless both sides have rows.
        trials: The number of coin tosses whose share of heads would be as uncertain; see `wilson_interval`.
        images: Images with a row of the concept.
        other_images: Images with a row of another class.
    """

    area: Tensor
    trials: Tensor
    images: Tensor
    other_images: Tensor


def roc_area(logits: Tensor, targets: Tensor, weights: Tensor, images: Tensor) -> RocArea:
    """Compute ROC areas, and their variance from leaving out one image at a time (the jackknife).

    Args:
        logits: ``(rows, concepts)``.
        targets: ``(rows, concepts)``, boolean.
        weights: ``(rows,)``, or ``(rows, concepts)``.
        images: ``(rows,)``; rows of one image are near-copies, so they are left out together.
    """
    ranking = _Ranking(logits, targets, weights)
    numbers, image = images.unique(return_inverse=True)

    def per_image(values: Tensor) -> Tensor:
        return values.new_zeros(len(values), len(numbers)).scatter_add_(1, image[ranking.order], values)

    positive = per_image(ranking.positive)
    negative = per_image(ranking.negative)
    all_positive = positive.sum(1, keepdim=True)
    all_negative = negative.sum(1, keepdim=True)
    beats = (all_negative + ranking.below(ranking.negative) - ranking.above(ranking.negative)) / 2
    beaten = (all_positive + ranking.above(ranking.positive) - ranking.below(ranking.positive)) / 2
    wins = per_image(ranking.positive * beats + ranking.negative * beaten)
    all_wins = wins.sum(1, keepdim=True) / 2
    area = (all_wins / (all_positive * all_negative))[:, 0].clamp(0, 1)
    if (positive * negative).any():  # a pair of rows inside one image is in its wins twice
        wins = wins - _wins_inside_images(ranking, image, positive, negative)
    without = (all_wins - wins) / ((all_positive - positive) * (all_negative - negative))
    variance = (without - without.mean(1, keepdim=True)).square().sum(1) * (1 - 1 / max(1, len(numbers)))

    own_images = (positive > 0).sum(1)
    other_images = (negative > 0).sum(1)
    fewest = own_images.minimum(other_images).double()
    doubt = 0.25 / fewest  # a few images can agree by luck, and then the jackknife sees no variance
    trials = torch.where(fewest > 1, (area * (1 - area) + doubt) / (variance + doubt / fewest), fewest)
    return RocArea(area=area, trials=trials, images=own_images, other_images=other_images)


def _wins_inside_images(ranking: _Ranking, image: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """``(concepts, images)``: the weight of the pairs within each image that are ranked rightly. A tie counts half."""
    places = torch.searchsorted(ranking.logits, ranking.logits)
    images = image[ranking.order]
    by_image_then_logit = images * len(image) + places
    inner = _Ranking(by_image_then_logit.T, (ranking.positive > 0).T, (ranking.positive + ranking.negative).T)
    beats = (negative.sum(1, keepdim=True) + inner.below(inner.negative) - inner.above(inner.negative)) / 2
    wins = torch.zeros_like(positive).scatter_add_(1, images.gather(1, inner.order), inner.positive * beats)
    return wins - positive * (negative.cumsum(1) - negative)  # less those over the images before it


def wilson_interval(share: Tensor, trials: Tensor, z: float = Z_95) -> tuple[Tensor, Tensor]:
    """Bound a share by ``z`` standard errors, staying inside [0, 1]."""
    spread = z**2 / trials
    centre = (share + spread / 2) / (1 + spread)
    half = (spread * share * (1 - share) + spread**2 / 4).sqrt() / (1 + spread)
    return torch.minimum(centre - half, share).clamp_min(0), torch.maximum(centre + half, share).clamp_max(1)
