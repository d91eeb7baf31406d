"""Cross-validated ridge regression for many targets at once, from one eigendecomposition."""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host
from hint_lightning.hint.stats.similarity import standardised

RIDGES = [2.0**power for power in range(-7, 6)]  # added to the neurons' correlation matrix
_WIDEST_FOR_ALL_FOLDS = 512  # each fold costs an eigendecomposition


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
            ridge is then judged on whole folds: on all, or on one for a wide layer.
    """
    device = features.device
    components, variances = _principal_components(features)
    if known is None:
        known = np.ones(targets.shape, dtype=bool)
    counted = from_host(known, device)
    centred = (targets - (targets * counted).sum(0) / counted.sum(0).clamp_min(1)) * counted
    wanted = centred[:, :judged] / centred[:, :judged].norm(dim=0).clamp_min(1e-12)
    if is_clustered:
        judges = np.unique(folds) if components.shape[1] <= _WIDEST_FOR_ALL_FOLDS else folds[:1]
        held_out = [from_host(np.flatnonzero(folds == fold), device) for fold in judges]
        errors = torch.stack([_errors_on(rows, components, variances, wanted) for rows in held_out]).sum(0)
    else:
        errors = _leave_one_out_errors(components, variances, wanted)
    ridge = variances.new_tensor(RIDGES).gather(0, errors.argmin()[None])
    basis = components * (variances + len(features) * ridge).rsqrt()
    basis = functional.pad(basis, (0, 1), value=len(features) ** -0.5)  # the intercept
    weights = basis.T @ centred
    residuals = centred - basis @ weights
    scores = torch.zeros_like(centred)
    # Targets that are known on the same rows share a solve.
    patterns = np.unique(np.packbits(known, axis=0), axis=1, return_inverse=True)[1].reshape(-1)
    for pattern, fold in product(np.unique(patterns), np.unique(folds)):
        alike = np.flatnonzero(patterns == pattern)
        left_out = (folds == fold) | ~known[:, alike[0]]
        if not left_out.all():
            rows = from_host(np.flatnonzero(folds == fold), device)
            unseen = from_host(np.flatnonzero(left_out), device)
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
    rows = standardised(features)
    if rows.shape[1] > len(rows):
        values, vectors = _eigenvectors(rows @ rows.T)
        return vectors * values.sqrt(), values
    values, vectors = _eigenvectors(rows.T @ rows)
    return rows @ vectors, values


def _eigenvectors(gram: Tensor) -> tuple[Tensor, Tensor]:
    """A Gram matrix's eigenvalues, which rounding must not make negative, and its eigenvectors."""
    values, vectors = torch.linalg.eigh(gram.double())
    return values.float().clamp_min(0), vectors.float()


def _leave_one_out_errors(components: Tensor, variances: Tensor, targets: Tensor) -> Tensor:
    """Each ridge's squared error on the rows, if each were left out of the fit in turn."""
    shrinkage = 1 / (variances + len(targets) * variances.new_tensor(RIDGES)[:, None])
    leverages = shrinkage @ components.square().T + 1 / len(targets)
    products = components.T @ targets
    errors = []
    for shrink, leverage in zip(shrinkage, leverages, strict=True):
        residuals = targets - components @ (shrink[:, None] * products)
        errors.append((residuals / (1 - leverage[:, None])).square().sum())
    return torch.stack(errors)


def _errors_on(rows: Tensor, components: Tensor, variances: Tensor, targets: Tensor) -> Tensor:
    """Each ridge's error on some rows, after a fit to the rest."""
    own = components[rows]
    wanted = targets[rows]
    values, vectors = _eigenvectors(variances.diag() - own.T @ own)
    products = vectors.T @ (components.T @ targets - own.T @ wanted)
    rotated = own @ vectors
    errors = []
    for ridge in RIDGES:
        fitted = rotated @ (products / (values + len(targets) * ridge)[:, None])
        errors.append((wanted - fitted).square().sum())
    return torch.stack(errors)
