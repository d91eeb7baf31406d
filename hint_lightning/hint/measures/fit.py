"""A layer's fitted classifiers, kept in a form that can be stored and refitted on fewer neurons."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.hint.measures.classifiers import Classifier, Linear, fit_to_rows, least_squares
from hint_lightning.hint.measures.samples import Rows
from hint_lightning.hint.stats.roc import best_cutoffs


@dataclass(frozen=True)
class ConceptClassifier:
    """Finds concepts at each position of a layer, from some of its neurons. `LayerResult.refit` makes one.

    Attributes:
        neurons: The neurons that it reads.
        mean: ``(neurons,)``: their means, to standardise them.
        inverse_std: ``(neurons,)``: one over their standard deviations.
        logits: Takes standardised rows to one logit per concept.
        cutoffs: ``(concepts,)``: the logit above which a position counts as the concept.
        priors: ``(concepts,)``: the logit at which the evidence for and against the concept is even.

    Example:
        >>> from hint_lightning import explain
        >>> from hint_lightning.synthetic import toy
        >>> model, loader = toy.network(), toy.loader()
        >>> result = explain(model, loader, layers="colours", hierarchy=toy.HIERARCHY, progress=False)["colours"]
        >>> classifier = result.refit("warm", top=1)
        >>> classifier.neurons
        [4]
        >>> images, labels = loader.dataset[:4]  # red, yellow, cyan, blue
        >>> (classifier(model.colours(images)) > 0).flatten(1).any(1).tolist()
        [True, True, False, False]
    """

    neurons: Sequence[int]
    mean: Tensor
    inverse_std: Tensor
    logits: Classifier
    cutoffs: Tensor
    priors: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Map a layer's ``(images, channels, h, w)`` features to ``(images, concepts, h, w)`` logits less cut-offs."""
        return self.margins(features[:, list(self.neurons)])

    def margins(self, selected: Tensor) -> Tensor:
        """Do what a call does, for ``(images, neurons, h, w)`` features that hold only its own neurons."""
        rows = self.standardised(selected).permute(0, 2, 3, 1)
        return (self.logits(rows) - self.cutoffs.to(rows)).permute(0, 3, 1, 2)

    def standardised(self, selected: Tensor) -> Tensor:
        """Standardise ``(images, neurons, h, w)`` features that hold only its own neurons."""
        values = selected.float()
        return (values - self.mean.to(values)[:, None, None]) * self.inverse_std.to(values)[:, None, None]


@dataclass(frozen=True)
class Fit:
    """All that refitting needs.

    Attributes:
        mean: ``(neurons,)``.
        inverse_std: ``(neurons,)``.
        triangle: The lower triangle, row by row, of the neurons' correlations with the ridge.
        targets: ``(neurons, concepts)``: correlations with each concept's 0/1 target.
        prevalence: ``(concepts,)``: the share of rows that is responsible for each.
        weights: ``(neurons, concepts)``: the logistic classifiers' if those were chosen, else those of least squares.
        bias: ``(concepts,)``.
        cutoffs: ``(concepts,)``, of the chosen classifiers; NaN for a concept without fit rows.
    """

    mean: Tensor
    inverse_std: Tensor
    triangle: Tensor
    targets: Tensor
    prevalence: Tensor
    weights: Tensor
    bias: Tensor
    cutoffs: Tensor

    def factor(self, rows: Tensor) -> Tensor:
        """The Cholesky factor of some neurons' correlations."""
        later = torch.maximum(rows[:, None], rows)
        earlier = torch.minimum(rows[:, None], rows)
        return torch.linalg.cholesky(self.triangle[later * (later + 1) // 2 + earlier].double())

    def stored(self, column: int) -> tuple[Classifier, Tensor]:
        """One concept's classifier on all neurons, and its cut-off."""
        return Linear(self.weights[:, column, None], self.bias[column, None]), self.cutoffs[column, None]

    def refit_least_squares(self, column: int, rows: Tensor) -> tuple[Classifier, Tensor]:
        """Refit one concept on some neurons. The cut-off stays as many standard deviations above the mean logit."""
        targets = self.targets[:, column, None].double()
        linear = least_squares(self.factor(rows), targets[rows], self.prevalence[column, None].double())
        # A least-squares prediction's spread follows from its covariance with the target.
        spread = _spread(linear.weights, targets[rows], self.prevalence[column])
        full_spread = _spread(self.weights[:, column, None].double(), targets, self.prevalence[column])
        return linear, linear.bias + (self.cutoffs[column] - self.bias[column]) * spread / full_spread.clamp_min(1e-30)

    def refit_to_rows(
        self, kind: Any, sample: Rows, membership: Tensor, column: int, rows: Tensor, seed: int
    ) -> tuple[Classifier, Tensor]:
        """Refit ``"logistic"`` or an estimator for one concept on some neurons."""
        values = sample.values[:, rows].float()
        targets = sample.targets(membership)[:, column, None]
        weights = sample.weights_for(membership.shape[1])[:, column]
        with torch.inference_mode(False):
            logits = fit_to_rows(kind, values.clone(), targets.clone(), weights.clone(), self.factor(rows), seed=seed)
        return logits, best_cutoffs(logits(values), targets, weights)


def _spread(weights: Tensor, targets: Tensor, prevalence: Tensor) -> Tensor:
    """The logit's standard deviation. Its covariance with the target is ``v / (sqrt(q (1 - q)) (1 - v))``."""
    scale = (prevalence * (1 - prevalence)).sqrt()
    odds = (weights * targets).sum(0) * scale
    return (odds * (1 + odds)).sqrt() / scale


def pack_triangle(matrix: Tensor) -> Tensor:
    """Flatten a symmetric matrix for `Fit`."""
    return torch.from_numpy(matrix.float().cpu().numpy()[np.tri(len(matrix), dtype=bool)])


def prior_logits(kind: Any, prevalence: Tensor, cutoffs: Tensor) -> Tensor:
    """See `ConceptClassifier`. An estimator's scores need not be logits, so its cut-offs stand in."""
    if not isinstance(kind, str):
        return cutoffs
    return prevalence.to(cutoffs).logit(1e-9).minimum(cutoffs)


def describe_classifier(classifier: Any) -> str | dict[str, Any]:
    """Write the ``classifier`` option as JSON, without pickling anything."""
    if isinstance(classifier, str):
        return classifier
    try:
        parameters = json.loads(json.dumps(classifier.get_params(deep=False)))
    except TypeError:
        parameters = None
    return {"estimator": type(classifier).__name__, "parameters": parameters}


def rebuild_classifier(description: str | dict[str, Any]) -> Any:
    """Undo `describe_classifier`, for scikit-learn's own estimators."""
    if isinstance(description, str):
        return description
    from sklearn.utils import all_estimators

    estimator = dict(all_estimators("classifier")).get(description["estimator"])
    if estimator is None or description["parameters"] is None:
        raise ConfigurationError(
            f"A stored result cannot rebuild a {description['estimator']}. Use result.with_classifier(estimator)."
        )
    return estimator(**description["parameters"])
