"""Each image's score from the readability probes, and ROC areas with DeLong's variance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy


@dataclass(frozen=True)
class ImageScores:
    """What a snapshot keeps so that it can be compared with another, image by image.

    Attributes:
        scores: ``(images, concepts)``, from probes that never saw the image; NaN where it was left out.
        labels: ``(images, slots)`` class indices, padded with -1.
        marks: ``(images, 8)``: a few of each image's input values.
        noise: ``(concepts,)``: the variance that fitting to chance patterns gives a score.
    """

    scores: Tensor
    labels: Tensor
    marks: Tensor
    noise: Tensor

    def has_the_images_of(self, other: "ImageScores") -> bool:
        """Say whether both saw the same inputs in the same order, give or take 16-bit rounding."""
        if not self.labels.equal(other.labels):
            return False
        mine, theirs = (own.marks.float().nan_to_num(0, 0, 0) for own in (self, other))
        return bool((mine - theirs).norm() <= 0.02 * mine.norm())

    def sides(self, hierarchy: ConceptHierarchy, *, among_siblings: bool = False) -> tuple[Tensor, Tensor]:
        """Mark, as ``(images, concepts)``, the scored images of each concept and those that it is told from."""
        scored = ~self.scores.isnan()
        own = holds(self.labels, hierarchy.membership(hierarchy.concepts))
        if among_siblings:
            scored &= holds(self.labels, families(hierarchy))
        return own & scored, ~own & scored


def holds(labels: Tensor, membership: Tensor) -> Tensor:
    """``(images, concepts)``: whether any of an image's ``(images, slots)`` labels lies under a concept."""
    return (membership[labels.long()] & (labels >= 0)[:, :, None]).any(1)


def families(hierarchy: ConceptHierarchy) -> Tensor:
    """``(classes, concepts)``: the classes of the smallest concept above each; without one, its own."""
    return hierarchy.membership(
        min(hierarchy.parents(name), key=lambda parent: len(hierarchy.classes_of(parent)), default=name)
        for name in hierarchy.concepts
    )


def placements(scores: Tensor, own: Tensor, others: Tensor) -> Tensor:
    """For each image, the share of the other side that it is ranked rightly against. All are ``(images, concepts)``.

    Their mean over either side is the ROC area (DeLong, DeLong and Clarke-Pearson, 1988).
    """
    values = scores.T.float().nan_to_num(0).contiguous()

    def share_below(side: Tensor) -> Tensor:
        ranked = values.masked_fill(~side.T, torch.inf).sort(1).values
        below = torch.searchsorted(ranked, values) + torch.searchsorted(ranked, values, right=True)
        return below.T.double() / (2 * side.sum(0))

    return torch.where(own, share_below(others), 1 - share_below(own))


def delong(places: Tensor, own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The ROC area and its variance. Given two snapshots' difference in `placements`, those of the difference."""
    (area, variance), (_, other_variance) = _moments(places, own), _moments(places, others)
    return area, variance / own.sum(0) + other_variance / others.sum(0)


def widening(found: ImageScores, own: Tensor, others: Tensor) -> Tensor:
    """By what factor cross-validation raises an area's variance above DeLong's: near 1 if it is high, 2 at chance.

    DeLong takes the scores as given. But each image also helps to fit the probes that score the rest, so a chance
    likeness of two images counts twice. The share of the scores' variance that comes from such chance is added again.
    """
    sides = [(_moments(found.scores.double(), side)[1], side.sum(0)) for side in (own, others)]
    within = sum(variance * count for variance, count in sides) / (own | others).sum(0)
    return 1 + (found.noise / within).nan_to_num(0).clamp(0, 2)


def _moments(values: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
    count = side.sum(0)
    mean = values.where(side, 0).sum(0) / count
    return mean, (values - mean).where(side, 0).square().sum(0) / (count - 1)
