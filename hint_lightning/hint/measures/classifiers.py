"""Concept classifiers. Each maps standardised ``(..., neurons)`` rows to ``(..., concepts)`` logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import to_host

RIDGE = 0.01
LOGISTIC_PENALTY = 1e-3

Classifier = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Linear:
    """``rows @ weights + bias``, with ``(neurons, concepts)`` weights."""

    weights: Tensor
    bias: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return rows @ self.weights.to(rows) + self.bias.to(rows)


def with_ridge(correlation: Tensor) -> Tensor:
    """Add the ridge that keeps duplicate and dead neurons from making the matrix singular."""
    gram = correlation.clone()
    gram.diagonal().add_(RIDGE)
    return gram


def target_correlations(covariance: Tensor, prevalence: Tensor) -> Tensor:
    """Scale ``(neurons, concepts)`` covariances with 0/1 targets to correlations; 0 where a target is constant."""
    variance = prevalence * (1 - prevalence)
    return covariance * torch.where(variance > 1e-12, variance.rsqrt(), 0)


def discriminant_logit(fitted: Tensor, explained: Tensor, prevalence: Tensor) -> Tensor:
    """Turn a least-squares fit into the logit of linear discriminant analysis.

    Args:
        fitted: Predictions of the standardised target.
        explained: The share of the target's variance that the fit explains.
        prevalence: The share of rows in which the target is 1.
    """
    q = prevalence.clamp(1e-9, 1 - 1e-6)
    variance = q * (1 - q)
    evidence = fitted * variance.sqrt() - (1 - 2 * q) * explained / 2
    return evidence / (variance * (1 - explained)) + q.logit()


def solve(factor: Tensor, targets: Tensor) -> Tensor:
    """Solve by a Cholesky factor, without the copy of it that ``torch.cholesky_solve`` makes."""
    half = torch.linalg.solve_triangular(factor, targets.to(factor), upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True).to(targets)


def least_squares(factor: Tensor, targets: Tensor, prevalence: Tensor) -> Linear:
    """Fit every concept with one solve.

    Args:
        factor: The Cholesky factor of the neurons' correlations, with the ridge.
        targets: ``(neurons, concepts)`` correlations with each concept's 0/1 target.
        prevalence: ``(concepts,)``.
    """
    weights = solve(factor, targets)
    explained = (weights * targets).sum(0)
    bias = discriminant_logit(torch.zeros_like(explained), explained, prevalence)
    slope = discriminant_logit(torch.ones_like(explained), explained, prevalence) - bias
    return Linear(weights * slope, bias)


def logistic(rows: Tensor, targets: Tensor, weights: Tensor, factor: Tensor) -> Linear:
    """Fit the paper's equation 1 for every concept at once.

    Each concept minimises its weighted mean log loss plus ``LOGISTIC_PENALTY / 2`` times its squared coefficients.

    Args:
        rows: ``(rows, neurons)``, standardised.
        targets: ``(rows, concepts)``, boolean.
        weights: ``(rows,)``, or ``(rows, concepts)``.
        factor: As in `least_squares`. Searching in whitened coordinates takes several times fewer steps.
    """
    weights = weights.reshape(len(rows), -1)
    share = (weights / weights.sum(0).clamp_min(1e-30)).to(rows)
    wanted = targets.to(rows)
    prevalence = (share * wanted).sum(0).clamp(1e-6, 1 - 1e-6)
    step = (prevalence * (1 - prevalence) + LOGISTIC_PENALTY).rsqrt()
    # The search runs on the host, where its many small decisions need not wait for the device.
    free = torch.zeros(rows.shape[1] + 1, targets.shape[1], dtype=rows.dtype, device="cpu")
    optimizer = torch.optim.LBFGS([free], max_iter=200, history_size=20, line_search_fn="strong_wolfe")
    upper = factor.to(rows).T

    def model(point: Tensor) -> Linear:
        coefficients = torch.linalg.solve_triangular(upper, point[1:] * step, upper=True)
        return Linear(coefficients, point[0] * step + prevalence.logit())

    def loss() -> Tensor:
        point = free.to(rows.device, copy=True).requires_grad_()
        linear = model(point)
        losses = functional.binary_cross_entropy_with_logits(linear(rows), wanted, share, reduction="none")
        total = losses.sum(dtype=torch.float64) + LOGISTIC_PENALTY / 2 * linear.weights.double().square().sum()
        total, gradient = to_host([total.detach(), torch.autograd.grad(total, point)[0].double()])
        free.grad = gradient.to(free).contiguous()
        return total

    optimizer.step(loss)
    return model(free.to(rows.device))


@dataclass(frozen=True)
class Estimators:
    """One fitted scikit-learn estimator per concept; None where the rows held only one side."""

    fitted: Sequence[Any]

    @classmethod
    def fit(cls, estimator: Any, rows: Tensor, targets: Tensor, weights: Tensor, *, seed: int) -> "Estimators":
        """Fit a copy of ``estimator`` to each column of ``targets``, on the CPU."""
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        parameters = estimator.get_params()
        unseeded = [key for key in parameters if key.endswith("random_state") and parameters[key] is None]
        template = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
        takes_weights = has_fit_parameter(template, "sample_weight")
        values = rows.float().cpu().numpy()
        shares = weights.reshape(len(rows), -1).cpu().expand(targets.shape)

        def fitted(column: Tensor, share: Tensor) -> Any:
            counts = share > 0
            wanted = column[counts].long().numpy()
            if len(set(wanted)) < 2:
                return None
            options = {}
            if takes_weights:
                options["sample_weight"] = (share[counts] / share[counts].mean()).numpy()
            return clone(template).fit(values[counts], wanted, **options)

        return cls(list(map(fitted, targets.T.cpu(), shares.T)))

    def __call__(self, rows: Tensor) -> Tensor:
        values = rows.flatten(0, -2).float().cpu()
        logits = torch.stack([_estimator_logits(estimator, values) for estimator in self.fitted], dim=-1)
        return logits.reshape(*rows.shape[:-1], len(self.fitted)).to(rows)


def _estimator_logits(estimator: Any, rows: Tensor) -> Tensor:
    """The finest scores that an estimator gives, on the scale of logits."""
    if estimator is None or not len(rows):
        return rows.new_full((len(rows),), torch.nan)
    if hasattr(estimator, "decision_function"):
        return rows.new_tensor(estimator.decision_function(rows.numpy()))
    if hasattr(estimator, "predict_proba"):
        return rows.new_tensor(estimator.predict_proba(rows.numpy())[:, 1]).logit(1e-4)
    return rows.new_tensor(estimator.predict(rows.numpy())).logit(1e-4)


def fit_to_rows(kind: Any, rows: Tensor, targets: Tensor, weights: Tensor, factor: Tensor, *, seed: int) -> Classifier:
    """Fit ``"logistic"`` or a scikit-learn estimator; see `logistic` for the arguments."""
    if isinstance(kind, str):
        return logistic(rows, targets, weights, factor)
    return Estimators.fit(kind, rows, targets, weights, seed=seed)
