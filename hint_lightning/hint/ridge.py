"""Cross-validated ridge regression for many targets at once, from one eigendecomposition."""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host

RIDGES = [2.0**power for power in range(-7, 6)]  # added to the neurons' correlation matrix


def out_of_fold_scores(
    features: Tensor,
    targets: Tensor,
    folds: np.ndarray,
    *,
    judged: int,
    known: np.ndarray | None = None,
    is_clustered: bool = False,
) -> Tensor:
    """Score each row with probes that were fitted without its fold.

    Scores leave out the intercept. It falls when a fold takes a concept's images away, which would count against them.

    Args:
        features: ``(rows, neurons)``.
        targets: ``(rows, targets)``.
        folds: ``(rows,)``.
        judged: The ridge is the one with the least error on this many of the first targets.
        known: ``(rows, targets)``. Each target's probes are fitted to its known rows alone.
        is_clustered: Whether a row has near-copies in its fold. They would flatter the leave-one-out error, so the
            ridge is then judged on one whole fold.
    """
    device, (components, variances) = features.device, _principal_components(features)
    known = np.ones(targets.shape, dtype=bool) if known is None else known
    counted = from_host(known, device)
    centred = (targets - (targets * counted).sum(0) / counted.sum(0).clamp_min(1)) * counted
    wanted = centred[:, :judged] / centred[:, :judged].norm(dim=0).clamp_min(1e-12)
    if is_clustered:
        errors = _errors_on(from_host(np.flatnonzero(folds == folds[0]), device), components, variances, wanted)
    else:
        errors = _leave_one_out_errors(components, variances, wanted)
    ridge = variances.new_tensor(RIDGES).gather(0, errors.argmin()[None])
    basis = components * (variances + len(features) * ridge).rsqrt()
    basis = functional.pad(basis, (0, 1), value=len(features) ** -0.5)  # the intercept
    weights = basis.T @ centred
    residuals, scores = centred - basis @ weights, torch.zeros_like(centred)
    patterns = np.unique(np.packbits(known, axis=0), axis=1, return_inverse=True)[1].reshape(-1)
    for pattern, fold in product(np.unique(patterns), np.unique(folds)):
        alike = np.flatnonzero(patterns == pattern)
        left_out = (folds == fold) | ~known[:, alike[0]]
        if not left_out.all():
            rows, unseen = (from_host(np.flatnonzero(mask), device) for mask in (folds == fold, left_out))
            columns = from_host(alike, device)
            refitted = weights[:, columns] - _influence(basis[unseen], residuals[unseen][:, columns])
            scores[rows[:, None], columns] = basis[rows, :-1] @ refitted[:-1]
    return scores


def _influence(rows: Tensor, residuals: Tensor) -> Tensor:
    """What some rows added to the weights of the fit to all rows. It takes one solve, on the rows' shorter side."""

    def solved(product: Tensor, values: Tensor) -> Tensor:
        rest = torch.eye(len(product), dtype=torch.float64, device=product.device) - product.double()
        return torch.cholesky_solve(values.double(), torch.linalg.cholesky_ex(rest).L).float()

    if len(rows) <= rows.shape[1]:
        return rows.T @ solved(rows @ rows.T, residuals)
    return solved(rows.T @ rows, rows.T @ residuals)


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


def _leave_one_out_errors(components: Tensor, variances: Tensor, targets: Tensor) -> Tensor:
    shrinkage = 1 / (variances + len(targets) * variances.new_tensor(RIDGES)[:, None])
    leverages = shrinkage @ components.square().T + 1 / len(targets)
    products = components.T @ targets
    errors = [
        ((targets - components @ (shrink[:, None] * products)) / (1 - leverage[:, None])).square().sum()
        for shrink, leverage in zip(shrinkage, leverages, strict=True)
    ]
    return torch.stack(errors)


def _errors_on(rows: Tensor, components: Tensor, variances: Tensor, targets: Tensor) -> Tensor:
    """Each ridge's error on some rows, after a fit to the rest."""
    own, wanted = components[rows], targets[rows]
    values, vectors = (part.float() for part in torch.linalg.eigh((variances.diag() - own.T @ own).double()))
    own, products = own @ vectors, vectors.T @ (components.T @ targets - own.T @ wanted)
    fits = (own @ (products / (values.clamp_min(0) + len(targets) * ridge)[:, None]) for ridge in RIDGES)
    return torch.stack([(wanted - fit).square().sum() for fit in fits])
