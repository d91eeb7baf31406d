"""From the record of an experiment to the graph's tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from hint_lightning.causal.graph import CausalGraph, all_levels, states_of
from hint_lightning.data.otsu import otsu_thresholds

_PRIOR_ROWS = 2.0  # the weight of add-one smoothing in a table of two values
_FLOOR = 1e-6  # keeps every value possible, so that any new image can serve as evidence
_NEGLIGIBLE_SPREAD = 0.01


@dataclass(frozen=True)
class Trials:
    """Passes through the autoencoded network with random concept maps zeroed, one row for each pass of an image.

    Attributes:
        labels: ``(rows,)``.
        levels: By layer in forward order, whether each concept is high after zeroing, ``(rows, concepts)``.
        zeroed: By layer, whether each concept was zeroed, ``(rows, concepts)``.
        predictions: ``(rows,)``.
    """

    labels: Tensor
    levels: Mapping[str, Tensor]
    zeroed: Mapping[str, Tensor]
    predictions: Tensor


def fit_thresholds(strengths: Tensor) -> Tensor:
    """Split each concept's strengths into low and high so that the two groups are tightest (Otsu's rule).

    The split is made on square roots: strengths have a long tail, which would leave "low" far from zero, and the
    graph would then understate the effect of zeroing. A concept that hardly varies is not split: it is
    high unless it is zero. Zero is always low.

    Args:
        strengths: Non-negative, from passes without interventions, ``(images, concepts)``.

    Returns:
        ``(concepts,)``; a concept is high above its threshold.
    """
    roots = strengths.double().sqrt()
    constant = roots.std(dim=0) <= _NEGLIGIBLE_SPREAD * roots.mean(dim=0)
    return torch.where(constant, roots.amin(dim=0) / 2, otsu_thresholds(roots.T)).square().float()


def fit_graph(trials: Trials, classes: int) -> CausalGraph:
    """Estimate every table. A zeroed concept ignored its parents, so that row stays out of its own table."""
    prior = torch.bincount(trials.labels, minlength=classes).float() + 1
    parents = trials.labels
    features = sparse.identity(classes, format="csr")
    tables = {}
    for layer, levels in trials.levels.items():
        columns = []
        for level, is_free in zip(levels.T, ~trials.zeroed[layer].T, strict=True):
            table = _table(parents[is_free], level[is_free].long(), features, size=2)
            columns.append(table[:, 1])
        tables[layer] = torch.stack(columns, dim=1).clamp(_FLOOR, 1 - _FLOOR)
        parents = states_of(levels)
        features = all_levels(levels.shape[1]).double().numpy()
    outcome = _table(parents, trials.predictions, features, size=classes)
    return CausalGraph(prior / prior.sum(), tables, outcome)


def _table(parents: Tensor, values: Tensor, features: Any, size: int) -> Tensor:
    """P(value | parents' state) from counts, ``(states, size)``.

    Most states of a dozen parents are never seen. Smoothing towards a logistic model, not towards equal odds, fills
    those rows, while rows with data keep interactions that the model cannot express.

    Args:
        parents: Each row's state, ``(rows,)``.
        values: Each row's value, below ``size``.
        features: What the logistic model reads in each state, ``(states, features)``, dense or sparse.
        size: The number of values.
    """
    counts = torch.bincount(parents * size + values, minlength=features.shape[0] * size).reshape(-1, size)
    smoothed = counts + _PRIOR_ROWS * _logistic_table(counts, features)
    return (smoothed / smoothed.sum(dim=1, keepdim=True)).float()


def _logistic_table(counts: Tensor, features: Any) -> Tensor:
    """What a logistic model of the ``(states, values)`` counts predicts in every state."""
    table = torch.full(counts.shape, _FLOOR, dtype=torch.float64, device="cpu")
    states, values = counts.nonzero(as_tuple=True)
    seen = values.unique()
    if len(seen) < 2:
        table[:, seen] = 1.0
        return table
    model = LogisticRegression(max_iter=1000)
    model.fit(features[states.numpy()], values.numpy(), sample_weight=counts[states, values].numpy())
    table[:, seen] += torch.from_numpy(model.predict_proba(features))
    return table
