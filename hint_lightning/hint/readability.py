"""Readability: how well a linear probe tells a concept's images, or its positions, from the rest.

It uses no head, no gradient and no region that a label chose, so it moves only when the layer does.
"""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.devices import from_host
from hint_lightning.core.selection import Indices, scramble
from hint_lightning.hint.controls import control_groups
from hint_lightning.hint.image_scores import ImageScores, by_cluster, delong, holds, placements, widening
from hint_lightning.hint.pooled import Pooled
from hint_lightning.hint.ridge import out_of_fold_scores
from hint_lightning.hint.scores import wilson_interval

FOLDS = 5
FEWEST_IMAGES = 10  # on each side, for a verdict
_COIN_TOSSES = 32


def readability(
    pooled: Pooled, hierarchy: ConceptHierarchy, *, seed: int, has_controls: bool = True
) -> tuple[dict[str, Tensor], ImageScores]:
    """Give the fields of `Score` that start with ``readability``, as ``(concepts,)``, and each row's scores.

    Random groups need classes that exclude each other. Where they do not, pass ``has_controls=False``.
    """
    membership, device = hierarchy.membership(hierarchy.concepts), pooled.features.device
    truth = pooled.truth
    if truth is None:
        truth = holds(pooled.labels, membership).char().where((pooled.labels >= 0).any(1, keepdim=True), -1)
    rows = np.flatnonzero(pooled.features.isfinite().all(1).cpu() & (truth >= 0).any(1))
    clusters = pooled.ordinals.numpy() if pooled.groups is None else _numbered(pooled.groups.numpy())
    is_clustered, numbers = len(set(clusters)) < len(clusters), clusters[rows]
    folds = (numbers + scramble(seed, -3, numbers // FOLDS)) % FOLDS  # any five neighbours go to five folds
    own, known, count = truth[rows] > 0, truth[rows] >= 0, membership.shape[1]
    labels = pooled.labels[rows, 0].where(torch.tensor(has_controls, device="cpu"), -1)
    seen = labels[labels >= 0].unique()

    # Beside the concepts, probe for coin tosses, to measure chance; and for classes, which add up to any random group.
    tosses = torch.from_numpy(scramble(seed, -4, numbers[:, None], np.arange(_COIN_TOSSES)) % 2 * 2 - 1)
    targets = torch.cat([part.float() for part in (own, tosses, labels[:, None] == seen)], dim=1).to(device)
    if len(set(folds)) > 1:
        counted = np.pad(known.numpy(), ((0, 0), (0, targets.shape[1] - count)), constant_values=True)
        features = pooled.features[from_host(rows, device)]
        targets = out_of_fold_scores(features, targets, folds, judged=count, known=counted, is_clustered=is_clustered)
    by_concept, by_chance = targets[:, : count + _COIN_TOSSES].cpu().split([count, _COIN_TOSSES], dim=1)
    weights = torch.ones_like(labels).float() if pooled.weights is None else pooled.weights[rows]
    classed = torch.searchsorted(seen, labels.contiguous()) * (labels >= 0), weights * (labels >= 0), membership[seen]
    controls = control_groups(targets[:, count + _COIN_TOSSES :].T, *(part.to(device) for part in classed), seed=seed)

    in_fold = torch.from_numpy(folds == np.arange(FOLDS)[:, None]).float()
    defined = ((in_fold @ own.float() > 0).sum(0) > 1) & ((in_fold @ (known & ~own).float() > 0).sum(0) > 1)
    scores = by_concept.new_full((len(truth), count), torch.nan)
    scores[rows] = by_concept.where(defined & known, torch.nan)
    share = own.float().where(known, torch.nan)
    errors = (share - share.nanmean(0) - by_concept).square().nanmean(0)
    kept = ImageScores(
        scores.half(),
        pooled.labels.int(),
        pooled.marks,
        noise=by_chance.square().mean() * errors / known.float().mean(0),  # fewer known rows leave more to chance
        truth=None if pooled.truth is None else truth > 0,
        weights=pooled.weights,
        clusters=torch.from_numpy(_numbered(clusters)).int() if is_clustered else None,
    )

    images = torch.from_numpy(_numbered(pooled.ordinals.numpy()[rows]))
    sides = {"_images": own, "_other_images": known & ~own}
    found = {name: (by_cluster(side.int(), images) > 0).sum(0) for name, side in sides.items()}
    found = _areas(kept, hierarchy) | found
    inside = _areas(kept, hierarchy, among_siblings=True)
    found |= {f"_among_siblings{end}": inside[end] for end in ("", "_low", "_high")}
    for name, values in zip(
        ("_control_mean", "_control_high", "_p_value"), torch.stack([*vars(controls).values()]).cpu(), strict=True
    ):
        found[name] = values.where(defined, torch.nan)
    return {f"readability{name}": values for name, values in found.items()}, kept


def _numbered(keys: Indices) -> Indices:
    """Number the distinct keys from 0, in the order in which they first come."""
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[numbers]


def _areas(found: ImageScores, hierarchy: ConceptHierarchy, *, among_siblings: bool = False) -> dict[str, Tensor]:
    """Each concept's ROC area, with its 95% interval and effective sample size, by the suffix of their fields."""
    own, others = found.sides(hierarchy, among_siblings=among_siblings)
    area, variance = delong(placements(found.scores, own, others), own, others, found.clusters)
    counts = found.count(own).double(), found.count(others).double()
    # A few images can agree by luck, and then DeLong sees no variance. So lean towards that of scores without ties.
    size = 1 / (1 / counts[0] + 1 / counts[1])
    doubt = 0.1 / size
    trials = (area * (1 - area) + doubt) / (variance + doubt / (3 * size)) / widening(found, own, others)
    if among_siblings:
        area = area.where(torch.minimum(*counts) >= FEWEST_IMAGES, torch.nan)
    low, high = wilson_interval(area, trials)
    return {"": area, "_low": low, "_high": high, "_trials": trials}
