"""Each image's score from the readability probes, and ROC areas with DeLong's variance."""

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.concepts import ConceptHierarchy

FEWEST_IMAGES = 10  # on each side, for a verdict


@dataclass(frozen=True)
class ImageScores:
    """What a snapshot keeps so that it can be compared with another. A row is an image, or one of its positions.

    Attributes:
        scores: ``(rows, concepts)``, from probes that never saw the image; NaN where it was left out.
        labels: ``(rows, slots)`` class indices, padded with -1.
        marks: ``(rows, 8)``: a few of each image's input values, or ``(rows, 2)``: two sums of them.
        noise: ``(concepts,)``: the variance that fitting to chance patterns gives a score.
        truth: ``(rows, concepts)``: whether each concept holds, where the labels do not tell.
        weights: ``(rows,)``: how many positions a row stands for; by default one.
        clusters: ``(rows,)``: a number from 0, shared by the rows of one image or group; by default all are apart.
    """

    scores: Tensor
    labels: Tensor
    marks: Tensor
    noise: Tensor
    truth: Tensor | None = None
    weights: Tensor | None = None
    clusters: Tensor | None = None

    def without_input_values(self) -> "ImageScores":
        """Keep only the `summed_marks`."""
        return replace(self, marks=summed_marks(self.marks))

    def sides(self, hierarchy: ConceptHierarchy, *, among_siblings: bool = False) -> tuple[Tensor, Tensor]:
        """Weigh, as ``(rows, concepts)``, the scored rows of each concept and those that it is told from."""
        own = self.truth
        if own is None:
            own = holds(self.labels, hierarchy.membership(hierarchy.concepts))
        scored = ~self.scores.isnan()
        if among_siblings:
            scored &= own[:, parent_columns(hierarchy)]
        weights = scored.double()
        if self.weights is not None:
            weights *= self.weights[:, None].double()
        return weights * own, weights * ~own

    def count(self, side: Tensor) -> Tensor:
        """``(concepts,)``: how many independent images or groups one of `sides` rests on."""
        return (by_cluster(side, self.clusters) > 0).sum(0)


class Images(Protocol):
    """What tells a snapshot's images from others. The fields are those of `ImageScores`."""

    @property
    def labels(self) -> Tensor: ...
    @property
    def marks(self) -> Tensor: ...


def have_same_images(one: Images, other: Images) -> bool:
    """Say whether both saw the same inputs in the same order, give or take 16-bit rounding."""
    if not one.labels.equal(other.labels):
        return False
    mine = one.marks.float().nan_to_num(0, 0, 0)
    theirs = other.marks.float().nan_to_num(0, 0, 0)
    if mine.shape != theirs.shape:
        mine = summed_marks(mine)
        theirs = summed_marks(theirs)
    return bool((mine - theirs).norm() <= 0.02 * theirs.norm())


def summed_marks(marks: Tensor) -> Tensor:
    """Two sums of each image's marks. They still tell images apart, but give no pixel away."""
    if marks.shape[1] == 2:
        return marks
    values = marks.float().nan_to_num(0, 0, 0)
    return torch.stack([values[:, ::2].sum(1), values[:, 1::2].sum(1)], dim=1)


def are_paired(one: Images, other: Images) -> bool:
    """Say whether each row has the same label in both, as where a loader augments the same images in the same order."""
    if not one.labels.equal(other.labels):
        return False
    if not isinstance(one, ImageScores) or not isinstance(other, ImageScores):
        return True
    if one.truth is None or other.truth is None or one.truth.shape != other.truth.shape:
        return True
    return one.truth.equal(other.truth)


def holds(labels: Tensor, membership: Tensor) -> Tensor:
    """``(rows, concepts)``: whether any of a row's ``(rows, slots)`` labels lies under a concept."""
    return (membership[labels.long()] & (labels >= 0)[:, :, None]).any(1)


def parent_columns(hierarchy: ConceptHierarchy) -> list[int]:
    """The column of the smallest concept above each; without one, its own."""
    columns = {name: column for column, name in enumerate(hierarchy.concepts)}

    def size(concept: str) -> int:
        return len(hierarchy.classes_of(concept))

    return [columns[min(hierarchy.parents(name), key=size, default=name)] for name in hierarchy.concepts]


def by_cluster(values: Tensor, clusters: Tensor | None) -> Tensor:
    """Add up the rows of each cluster."""
    if clusters is None or not len(clusters):
        return values
    return values.new_zeros(int(clusters.max()) + 1, values.shape[1]).index_add_(0, clusters, values)


def placements(scores: Tensor, own: Tensor, others: Tensor) -> Tensor:
    """For each row, the share of the other side that it is ranked rightly against. All are ``(rows, concepts)``.

    Their mean over either side is the ROC area (DeLong, DeLong and Clarke-Pearson, 1988).
    """
    ranked, order = scores.T.float().nan_to_num(0).contiguous().sort(1)
    # For each value, how many are lower, and how many are not higher.
    count = ranked.shape[1]
    rises = ranked[:, 1:] != ranked[:, :-1]
    steps = torch.arange(1, max(1, count), device=scores.device)
    lower = functional.pad(steps * rises, (1, 0)).cummax(1).values
    higher = functional.pad(steps * rises.flip(1), (1, 0)).cummax(1).values.flip(1)
    first = torch.empty_like(order).scatter_(1, order, lower)
    last = torch.empty_like(order).scatter_(1, order, count - higher)

    def share_below(side: Tensor) -> Tensor:
        below = functional.pad(side.T.gather(1, order).cumsum(1), (1, 0))
        return (below.gather(1, first) + below.gather(1, last)).T / (2 * side.sum(0))

    return torch.where(own > 0, share_below(others), 1 - share_below(own))


def delong(places: Tensor, own: Tensor, others: Tensor, clusters: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The ROC area and its variance. Given two snapshots' difference in `placements`, those of the difference.

    The rows of a cluster are alike, so their errors are added up before they are squared (Obuchowski, 1997).
    """

    def errors(side: Tensor) -> Tensor:
        count = (by_cluster(side, clusters) > 0).sum(0).double()
        return by_cluster(side * (places - _mean(places, side)), clusters) / side.sum(0) * (count / (count - 1)).sqrt()

    return _mean(places, own), (errors(own) + errors(others)).square().sum(0)


def widening(found: ImageScores, own: Tensor, others: Tensor) -> Tensor:
    """By what factor cross-validation raises an area's variance above DeLong's: near 1 if it is high, 2 at chance.

    DeLong takes the scores as given. But each image also helps to fit the probes that score the rest, so a chance
    likeness of two images counts twice. The share of the scores' variance that comes from such chance is added again.
    """
    scores = found.scores.double().nan_to_num(0)
    deviations = scores - torch.where(own > 0, _mean(scores, own), _mean(scores, others))
    return 1 + (found.noise / _mean(deviations.square(), own + others)).nan_to_num(0).clamp(0, 2)


def _mean(values: Tensor, side: Tensor) -> Tensor:
    return (values * side).sum(0) / side.sum(0)
