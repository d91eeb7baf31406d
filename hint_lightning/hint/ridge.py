"""Cross-validated ridge regression for many targets at once, from one eigendecomposition."""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host

RIDGES = [2.0**power for power in range(-7, 6)]  # added to the neurons' correlation matrix


def out_of_fold_scores(features: Tensor, targets: Tensor, folds: np.ndarray, *, judged: int) -> Tensor:
    """Score each image with probes that were fitted without its fold.

    Scores leave out the intercept. It falls when a fold takes a concept's images away, which would count against them.

    Args:
        features: ``(images, neurons)``.
        targets: ``(images, targets)``.
        folds: ``(images,)``.
        judged: The ridge is the one with the least leave-one-out error on this many of the first targets.
    """
    components, variances = _principal_components(features)
    centred = targets - targets.mean(0)
    basis = components * (variances + len(features) * _best_ridge(components, variances, centred[:, :judged])).rsqrt()
    weights = basis.T @ centred
    residuals, scores = centred - basis @ weights, torch.zeros_like(centred)
    for fold in np.unique(folds):
        rows = from_host(np.flatnonzero(folds == fold), features.device)
        # A fold's errors under the fit to all images give its errors under the fit to the rest, by one small solve.
        own = basis[rows]
        influence = (own @ own.T).double() + 1 / len(features)
        identity = torch.eye(len(rows), dtype=torch.float64, device=features.device)
        unseen = torch.cholesky_solve(residuals[rows].double(), torch.linalg.cholesky_ex(identity - influence).L)
        scores[rows] = own @ (weights - own.T @ unseen.float())
    return scores


def _principal_components(features: Tensor) -> tuple[Tensor, Tensor]:
    """Standardise the neurons, and rotate them to uncorrelated columns. Also give each column's sum of squares."""
    variance, mean = torch.var_mean(features.double(), dim=0, correction=0)
    rows = ((features - mean) * torch.where(variance > 1e-12 * mean.square(), variance.rsqrt(), 0)).float()
    is_wide = rows.shape[1] > len(rows)
    values, vectors = (
        part.float() for part in torch.linalg.eigh((rows @ rows.T if is_wide else rows.T @ rows).double())
    )
    values = values.clamp_min(0)
    return vectors * values.sqrt() if is_wide else rows @ vectors, values


def _best_ridge(components: Tensor, variances: Tensor, targets: Tensor) -> Tensor:
    ridges = variances.new_tensor(RIDGES)
    shrinkage = 1 / (variances + len(targets) * ridges[:, None])
    leverages = shrinkage @ components.square().T + 1 / len(targets)
    targets = targets / targets.norm(dim=0).clamp_min(1e-12)
    products = components.T @ targets
    errors = [
        ((targets - components @ (shrink[:, None] * products)) / (1 - leverage[:, None])).square().sum()
        for shrink, leverage in zip(shrinkage, leverages, strict=True)
    ]
    return ridges.gather(0, torch.stack(errors).argmin()[None])
