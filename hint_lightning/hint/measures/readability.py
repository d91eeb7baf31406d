"""Readability: how well a linear probe tells a concept's images, or its positions, from the rest.

It uses no head, no gradient and no region that a label chose, so it moves only when the layer does.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.devices import from_host
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.hint.measures.controls import Controls, control_groups
from hint_lightning.hint.measures.pooled import Pooled
from hint_lightning.hint.stats.image_scores import (
    FEWEST_IMAGES,
    ImageScores,
    by_cluster,
    delong,
    holds,
    placements,
    widening,
)
from hint_lightning.hint.stats.ridge import out_of_fold_scores
from hint_lightning.hint.stats.roc import wilson_interval

FOLDS = 5
_COIN_TOSSES = 32


@dataclass(frozen=True)
class FoldedRows:
    """The rows of a `Pooled` that a probe can use, which are those with finite features and a label, in folds.

    Attributes:
        rows: Their indices.
        own: ``(rows, concepts)``: whether a concept holds.
        known: ``(rows, concepts)``: whether that is known.
        clusters: For every row of the `Pooled`, a number that the rows of one image or group share.
        folds: ``(rows,)``. A cluster lies in one fold.
    """

    rows: Indices
    own: Tensor
    known: Tensor
    clusters: Indices
    folds: Indices

    @classmethod
    def of(cls, pooled: Pooled, truth: Tensor, seed: int) -> "FoldedRows":
        """Choose and fold the rows, given ``(rows, concepts)`` of 1, 0, or -1 for unknown."""
        rows = np.flatnonzero(pooled.features.isfinite().all(1).cpu() & (truth >= 0).any(1))
        clusters = pooled.images
        if pooled.groups is not None:
            clusters = _numbered(pooled.groups.numpy())
        numbers = clusters[rows]
        folds = (numbers + scramble(seed, -3, numbers // FOLDS)) % FOLDS  # any five neighbours go to five folds
        return cls(rows=rows, own=truth[rows] > 0, known=truth[rows] >= 0, clusters=clusters, folds=folds)

    @property
    def is_clustered(self) -> bool:
        """Whether any rows belong together."""
        return len(set(self.clusters)) < len(self.clusters)

    @property
    def cluster_numbers(self) -> Tensor | None:
        """The clusters as `ImageScores` keeps them."""
        if not self.is_clustered:
            return None
        return torch.from_numpy(_numbered(self.clusters)).int()

    @property
    def can_be_probed(self) -> Tensor:
        """``(concepts,)``: whether a concept and its absence each occur in at least two folds."""
        in_fold = torch.from_numpy(self.folds == np.arange(FOLDS)[:, None]).float()
        folds_with = (in_fold @ self.own.float() > 0).sum(0)
        folds_without = (in_fold @ (self.known & ~self.own).float() > 0).sum(0)
        return (folds_with > 1) & (folds_without > 1)

    def for_concepts(self, wanted: Tensor) -> "FoldedRows":
        """Keep the columns that a ``(concepts,)`` mask marks."""
        return replace(self, own=self.own[:, wanted], known=self.known[:, wanted])

    def noise(self, by_concept: Tensor, by_chance: Tensor) -> Tensor:
        """`ImageScores.noise`: the variance of coin tosses' scores, on the scale of each concept's errors."""
        wanted = self.own.float().where(self.known, torch.nan)
        errors = (wanted - wanted.nanmean(0) - by_concept).square().nanmean(0)
        return by_chance.square().mean() * errors / self.known.float().mean(0)  # fewer known rows leave more to chance


def readability(
    pooled: Pooled, hierarchy: ConceptHierarchy, *, seed: int, has_controls: bool = True
) -> tuple[dict[str, Tensor], ImageScores]:
    """Give the fields of `Score` that start with ``readability``, as ``(concepts,)``, and each row's scores.

    Random groups need classes that exclude each other. Where they do not, pass ``has_controls=False``.
    """
    membership = hierarchy.membership(hierarchy.concepts)
    truth = pooled.truth
    if truth is None:
        truth = holds(pooled.labels, membership).char().where((pooled.labels >= 0).any(1, keepdim=True), -1)
    folded = FoldedRows.of(pooled, truth, seed)
    labels = pooled.labels[folded.rows, 0]
    if not has_controls:
        labels = torch.full_like(labels, -1)

    by_concept, by_chance, by_class = _probe(pooled, folded, labels, seed)
    defined = folded.can_be_probed
    scores = by_concept.new_full(truth.shape, torch.nan)
    scores[folded.rows] = by_concept.where(defined & folded.known, torch.nan)
    image_scores = ImageScores(
        scores=scores.half(),
        labels=pooled.labels.int(),
        marks=pooled.marks,
        noise=folded.noise(by_concept, by_chance),
        truth=None if pooled.truth is None else truth > 0,
        weights=pooled.weights,
        clusters=folded.cluster_numbers,
    )

    overall = _areas(image_scores, hierarchy)
    among_siblings = _areas(image_scores, hierarchy, among_siblings=True)
    weights = torch.ones_like(labels).float() if pooled.weights is None else pooled.weights[folded.rows]
    controls = _controls(by_class, labels, weights, membership, seed)
    control_mean, control_high, p_value = torch.stack([controls.mean, controls.high, controls.p_value]).cpu()
    images = torch.from_numpy(_numbered(pooled.images[folded.rows]))
    found = {
        "readability": overall.area,
        "readability_low": overall.low,
        "readability_high": overall.high,
        "readability_trials": overall.trials,
        "readability_images": (by_cluster(folded.own.int(), images) > 0).sum(0),
        "readability_other_images": (by_cluster((folded.known & ~folded.own).int(), images) > 0).sum(0),
        "readability_among_siblings": among_siblings.area,
        "readability_among_siblings_low": among_siblings.low,
        "readability_among_siblings_high": among_siblings.high,
        "readability_control_mean": control_mean.where(defined, torch.nan),
        "readability_control_high": control_high.where(defined, torch.nan),
        "readability_p_value": p_value.where(defined, torch.nan),
    }
    return found, image_scores


def _probe(pooled: Pooled, folded: FoldedRows, labels: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Score the rows out of fold: for the concepts, for coin tosses, and for the classes that occur in ``labels``.

    Coin tosses measure chance, and classes add up to any random group. The classes' scores stay on the device.
    """
    device = pooled.features.device
    concepts = folded.own.shape[1]
    tosses = scramble(seed, -4, folded.clusters[folded.rows, None], np.arange(_COIN_TOSSES)) % 2 * 2 - 1
    classes = labels[:, None] == labels[labels >= 0].unique()
    scores = torch.cat([folded.own.float(), torch.from_numpy(tosses).float(), classes.float()], dim=1).to(device)
    if len(set(folded.folds)) > 1:
        known = np.pad(folded.known.numpy(), ((0, 0), (0, scores.shape[1] - concepts)), constant_values=True)
        features = pooled.features[from_host(folded.rows, device)]
        scores = out_of_fold_scores(
            features, scores, folded.folds, judged=concepts, known=known, is_clustered=folded.is_clustered
        )
    by_concept, by_chance = scores[:, : concepts + _COIN_TOSSES].cpu().split([concepts, _COIN_TOSSES], dim=1)
    return by_concept, by_chance, scores[:, concepts + _COIN_TOSSES :]


def _controls(by_class: Tensor, labels: Tensor, weights: Tensor, membership: Tensor, seed: int) -> Controls:
    """Score random groups of the classes that occur. A row with a label of -1 does not count."""
    device = by_class.device
    is_labelled = labels >= 0
    seen = labels[is_labelled].unique()
    columns = torch.searchsorted(seen, labels.contiguous()) * is_labelled
    weights = weights * is_labelled
    return control_groups(by_class.T, columns.to(device), weights.to(device), membership[seen].to(device), seed=seed)


def _numbered(keys: Indices) -> Indices:
    """Number the distinct keys from 0, in the order in which they first come."""
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[numbers]


@dataclass(frozen=True)
class _Areas:
    """Each concept's ROC area, its 95% interval, and the effective sample size behind that."""

    area: Tensor
    low: Tensor
    high: Tensor
    trials: Tensor


def _areas(found: ImageScores, hierarchy: ConceptHierarchy, *, among_siblings: bool = False) -> _Areas:
    own, others = found.sides(hierarchy, among_siblings=among_siblings)
    area, variance = delong(placements(found.scores, own, others), own, others, found.clusters)
    own_count = found.count(own).double()
    other_count = found.count(others).double()
    # A few images can agree by luck, and then DeLong sees no variance. So lean towards that of scores without ties.
    size = 1 / (1 / own_count + 1 / other_count)
    doubt = 0.1 / size
    trials = (area * (1 - area) + doubt) / (variance + doubt / (3 * size)) / widening(found, own, others)
    if among_siblings:
        area = area.where(own_count.minimum(other_count) >= FEWEST_IMAGES, torch.nan)
    low, high = wilson_interval(area, trials)
    return _Areas(area=area, low=low, high=high, trials=trials)
