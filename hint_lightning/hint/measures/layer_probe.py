"""One score for a whole layer: how well a linear probe reads all the labels from it at once.

With one class an image, the score is the probe's accuracy. Otherwise it is its mean average precision. Either is kept
as each image's *credit*, whose mean is the score, so that two snapshots can be compared image by image. For accuracy,
the credit is 1 or 0. For average precision, it is the jackknife's pseudo-value: the score, plus what the score would
lose without the image, times the number of images. That gives a paired bootstrap's variance, without its draws.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.selection import scramble
from hint_lightning.hint.measures.pooled import Pooled
from hint_lightning.hint.measures.readability import FoldedRows
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES, by_cluster
from hint_lightning.hint.stats.ridge import out_of_fold_scores
from hint_lightning.hint.stats.roc import precision_influence

ACCURACY = "accuracy"
AVERAGE_PRECISION = "mean average precision"
_COIN_TOSSES = 8
_MOST_JUDGED = 64  # targets by which the ridge is chosen


@dataclass(frozen=True)
class ProbeScore:
    """A probe's outcome on one layer.

    Attributes:
        credit: ``(images,)``; NaN for an image that was not scored.
        widening: By what factor cross-validation raises the score's variance; see `image_scores.widening`.
    """

    credit: Tensor
    widening: float = 1.0


def measure_for(rows: Pooled) -> str:
    """The score that suits these rows' labels."""
    if rows.truth is None and not ((rows.labels >= 0).sum(1) > 1).any():
        return ACCURACY
    return AVERAGE_PRECISION


def probe_layer(rows: Pooled, images: Tensor, *, seed: int) -> ProbeScore:
    """Fit ridge regression to all classes, and score each image by a probe that never saw its fold.

    Args:
        rows: Images or positions. Their ``truth``, if they have one, has a column for each class.
        images: ``(images,)``: the sorted numbers of the images that get a credit.
        seed: Fixes the folds.
    """
    credit = torch.full((len(images),), torch.nan, device="cpu")
    is_accuracy = measure_for(rows) == ACCURACY
    folded = FoldedRows.of(rows, _truth(rows), seed)
    folded = folded.for_concepts(_usable_classes(folded, is_accuracy))
    if not folded.own.numel():
        return ProbeScore(credit)
    scores, noise_share = _scores(rows, folded, seed)
    places = torch.searchsorted(images, rows.ordinals[folded.rows])

    if is_accuracy:
        guesses = (scores + folded.own.float().mean(0)).argmax(1, keepdim=True)  # the scores lack the intercept
        is_learnable = folded.own.any(1)
        right = folded.own.gather(1, guesses)[is_learnable, 0].float()
        credit[places[is_learnable]] = right
        return ProbeScore(credit, 1 + noise_share * _linear_share(float(right.mean())))

    weights = folded.known.double()
    if rows.weights is not None:
        weights *= rows.weights[folded.rows, None]
    precision, influence = precision_influence(scores, folded.own, weights)
    scored, numbers = places.unique(return_inverse=True)
    by_image = by_cluster(influence.mean(1, keepdim=True), numbers)[:, 0]
    credit[scored] = (precision.mean() + (len(scored) - 1) * (by_image - by_image.mean())).float()
    return ProbeScore(credit, 1 + noise_share)


def _truth(rows: Pooled) -> Tensor:
    """``(rows, classes)`` of 1, 0, or -1 for unknown. Of class labels, only those that occur get a column."""
    if rows.truth is not None:
        return rows.truth
    is_label = rows.labels >= 0
    seen, columns = rows.labels[is_label].unique(return_inverse=True)
    truth = torch.zeros(len(is_label), len(seen), dtype=torch.int8, device="cpu")
    truth[is_label.nonzero()[:, 0], columns] = 1
    return truth.where(is_label.any(1, keepdim=True), -1)


def _usable_classes(folded: FoldedRows, is_accuracy: bool) -> Tensor:
    """A class can be learned if it lies in two folds. Its average precision needs enough images on each side too."""
    if is_accuracy:
        return folded.can_be_probed
    clusters = torch.from_numpy(folded.clusters[folded.rows])
    with_it = (by_cluster(folded.own.int(), clusters) > 0).sum(0)
    without = (by_cluster((folded.known & ~folded.own).int(), clusters) > 0).sum(0)
    return folded.can_be_probed & (with_it.minimum(without) >= FEWEST_IMAGES)


def _scores(rows: Pooled, folded: FoldedRows, seed: int) -> tuple[Tensor, float]:
    """The ``(rows, classes)`` scores, and the share of their variance within a class that fitting to chance gives."""
    device = rows.features.device
    classes = folded.own.shape[1]
    tosses = scramble(seed, -4, folded.clusters[folded.rows, None], np.arange(_COIN_TOSSES)) % 2 * 2 - 1
    targets = torch.cat([folded.own.float(), torch.from_numpy(tosses).float()], dim=1)
    found = out_of_fold_scores(
        rows.features[from_host(folded.rows, device)],
        targets.to(device),
        folded.folds,
        judged=min(classes, _MOST_JUDGED),
        known=np.pad(folded.known.numpy(), ((0, 0), (0, _COIN_TOSSES)), constant_values=True),
        is_clustered=folded.is_clustered,
    )
    scores, by_chance = found.cpu().split([classes, _COIN_TOSSES], dim=1)
    own_mean = scores.where(folded.own, torch.nan).nanmean(0)
    other_mean = scores.where(folded.known & ~folded.own, torch.nan).nanmean(0)
    deviations = (scores - torch.where(folded.own, own_mean, other_mean)).where(folded.known, torch.nan)
    share = folded.noise(scores, by_chance).sum() / deviations.square().nanmean(0).sum()
    return scores, float(share.nan_to_num(0).clamp(0, 2))


def _linear_share(accuracy: float) -> float:
    """How much of the variance of being right follows the score in a straight line. Only that part is widened."""
    if not 0 < accuracy < 1:
        return 0.0
    density = math.exp(-(NormalDist().inv_cdf(accuracy) ** 2) / 2) / math.sqrt(2 * math.pi)
    return density**2 / (accuracy * (1 - accuracy))
