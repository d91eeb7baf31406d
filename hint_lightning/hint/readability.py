"""Readability: how well a linear probe tells a concept's images from the rest, by a layer's average output.

It uses no head, no gradient and no region that a label chose, so it moves only when the layer does.
"""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.devices import from_host
from hint_lightning.core.selection import scramble
from hint_lightning.hint.controls import control_groups
from hint_lightning.hint.image_scores import ImageScores, delong, holds, placements, widening
from hint_lightning.hint.pooled import Pooled
from hint_lightning.hint.ridge import out_of_fold_scores
from hint_lightning.hint.scores import wilson_interval

FOLDS = 5
FEWEST_IMAGES = 10  # on each side, for a verdict
_COIN_TOSSES = 32


def readability(pooled: Pooled, hierarchy: ConceptHierarchy, *, seed: int) -> tuple[dict[str, Tensor], ImageScores]:
    """Give the fields of `Score` that start with ``readability``, as ``(concepts,)``, and each image's scores."""
    membership, device = hierarchy.membership(hierarchy.concepts), pooled.features.device
    rows = np.flatnonzero(pooled.features.isfinite().all(1).cpu() & (pooled.labels >= 0).any(1))
    ordinals, labels, count = pooled.ordinals.numpy()[rows], pooled.labels[rows], membership.shape[1]
    folds = (ordinals + scramble(seed, -3, ordinals // FOLDS)) % FOLDS  # any five neighbours go to five folds
    own, (seen, classes) = holds(labels, membership), labels[:, 0].unique(return_inverse=True)

    # Beside the concepts, probe for coin tosses, to measure chance; and for classes, which add up to any random group.
    tosses = torch.from_numpy(scramble(seed, -4, ordinals[:, None], np.arange(_COIN_TOSSES)) % 2 * 2 - 1)
    targets = torch.cat([part.float() for part in (own, tosses, labels[:, :1] == seen)], dim=1).to(device)
    if len(set(folds)) > 1:
        targets = out_of_fold_scores(pooled.features[from_host(rows, device)], targets, folds, judged=count)
    by_concept, by_chance = targets[:, : count + _COIN_TOSSES].cpu().split([count, _COIN_TOSSES], dim=1)
    ones = targets.new_ones(len(rows))
    controls = control_groups(
        targets[:, count + _COIN_TOSSES :].T, classes.to(device), ones, membership[seen].to(device), seed=seed
    )

    in_fold = torch.from_numpy(folds == np.arange(FOLDS)[:, None]).float()
    defined = ((in_fold @ own.float() > 0).sum(0) > 1) & ((in_fold @ (~own).float() > 0).sum(0) > 1)
    scores = by_concept.new_full((len(pooled.labels), count), torch.nan)
    scores[rows] = by_concept.where(defined, torch.nan)
    noise = by_chance.square().mean() * (own.float() - own.float().mean(0) - by_concept).square().mean(0)
    kept = ImageScores(scores.half(), pooled.labels.int(), pooled.marks, noise)

    found = _areas(kept, hierarchy) | {"_images": own.sum(0), "_other_images": (~own).sum(0)}
    inside = _areas(kept, hierarchy, among_siblings=True)
    found |= {f"_among_siblings{end}": inside[end] for end in ("", "_low", "_high")}
    for name, values in zip(
        ("_control_mean", "_control_high", "_p_value"), torch.stack([*vars(controls).values()]).cpu(), strict=True
    ):
        found[name] = values.where(defined, torch.nan)
    return {f"readability{name}": values for name, values in found.items()}, kept


def _areas(found: ImageScores, hierarchy: ConceptHierarchy, *, among_siblings: bool = False) -> dict[str, Tensor]:
    """Each concept's ROC area, with its 95% interval and effective sample size, by the suffix of their fields."""
    own, others = found.sides(hierarchy, among_siblings=among_siblings)
    area, variance = delong(placements(found.scores, own, others), own, others)
    # A few images can agree by luck, and then DeLong sees no variance. So lean towards that of scores without ties.
    size = 1 / (1 / own.sum(0).double() + 1 / others.sum(0))
    doubt = 0.1 / size
    trials = (area * (1 - area) + doubt) / (variance + doubt / (3 * size)) / widening(found, own, others)
    if among_siblings:
        area = area.where(own.sum(0).minimum(others.sum(0)) >= FEWEST_IMAGES, torch.nan)
    low, high = wilson_interval(area, trials)
    return {"": area, "_low": low, "_high": high, "_trials": trials}
