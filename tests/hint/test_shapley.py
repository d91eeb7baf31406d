"""Shapley values against enumeration, with every subset refitted by scikit-learn."""

import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.measures import paper_shapley as paper
from hint_lightning.hint.measures import shapley
from hint_lightning.hint.measures.classifiers import RIDGE, with_ridge


def problem(neurons, rows=400, concepts=2, seed=0):
    """Standardised correlated rows, and 0/1 targets that depend on the first few neurons."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, neurons)) + generator.normal(size=(rows, 3)) @ generator.normal(size=(3, neurons))
    x = (x - x.mean(0)) / x.std(0)
    weights = generator.normal(size=(neurons, concepts)) / (1 + np.arange(neurons))[:, None]
    return x, (x @ weights + 0.5 * generator.normal(size=(rows, concepts)) > 0.4).astype(float)


def moments(x, y):
    gram = torch.tensor(x.T @ x / len(x)).fill_diagonal_(1)
    return gram, torch.tensor(x.T @ ((y - y.mean(0)) / y.std(0)) / len(x))


def estimate(x, y, permutations=64, seed=0):
    gram, targets = moments(x, y)
    return shapley.variance_shapley(with_ridge(gram), targets, permutations=permutations, seed=seed, ranks=Ranks())


def explained(x, y, subset):
    if not subset:
        return np.zeros(y.shape[1])
    fitted = Ridge(alpha=RIDGE * len(x)).fit(x[:, subset], y).predict(x[:, subset])
    return ((fitted - y.mean(0)) * (y - y.mean(0))).mean(0) / y.var(0)


def enumerate_values(neurons, value):
    subsets = [s for size in range(neurons + 1) for s in itertools.combinations(range(neurons), size)]
    worth = {subset: value(list(subset)) for subset in subsets}
    return np.stack(
        [
            sum(
                (worth[tuple(sorted((*s, neuron)))] - worth[s]) / neurons / math.comb(neurons - 1, len(s))
                for s in subsets
                if neuron not in s
            )
            for neuron in range(neurons)
        ]
    )


@pytest.mark.parametrize("neurons", [1, 3, 8])
def test_values_equal_enumeration(neurons):
    x, y = problem(neurons)
    expected = enumerate_values(neurons, lambda subset: explained(x, y, subset))
    np.testing.assert_allclose(estimate(x, y).values, expected, atol=1e-9)


def test_sampling_converges_to_enumeration_within_its_errors(monkeypatch):
    x, y = problem(8)
    expected = enumerate_values(8, lambda subset: explained(x, y, subset))
    monkeypatch.setattr(shapley, "EXACT_UP_TO", 0)
    found = estimate(x, y, permutations=1024)
    np.testing.assert_allclose(found.values, expected, rtol=0.08, atol=5e-4)
    assert (np.abs(found.values.numpy() - expected) < 4 * found.errors.numpy()).all()


def test_standard_errors_match_the_spread_over_seeds():
    x, y = problem(60)
    runs = [estimate(x, y, permutations=16, seed=seed) for seed in range(20)]
    spread = torch.stack([run.values for run in runs]).std(0)
    claimed = torch.stack([run.errors for run in runs]).square().mean(0).sqrt()
    assert 0.75 < (spread / claimed).median() < 1.25


@pytest.mark.parametrize("neurons", [6, 50])
def test_values_sum_to_the_whole_duplicates_share_and_dead_neurons_get_nothing(neurons):
    x, y = problem(neurons)
    x[:, 1], x[:, 2] = x[:, 0], 0
    values = estimate(x, y).values
    np.testing.assert_allclose(values.sum(0), explained(x, y, list(range(neurons))), atol=1e-9)
    torch.testing.assert_close(values[0], values[1])
    assert values[0].min() > 0
    assert values[2].abs().max() == 0
    assert values.min() >= 0


@pytest.fixture
def equation_two():
    """The inputs of `paper_shapley`, and equation 2 from a discriminant refitted on every subset."""
    x, y = problem(8, concepts=1)

    def probability(subset):
        if not subset:
            return np.full(len(x), y.mean())
        return LinearDiscriminantAnalysis(solver="lsqr").fit(x[:, subset], y[:, 0]).predict_proba(x[:, subset])[:, 1]

    inputs = *moments(x, y), torch.tensor(y.mean(0)), torch.tensor(x), torch.ones(len(x))
    return inputs, np.abs(enumerate_values(8, probability)).mean(1)


def test_equation_two_equals_enumeration(equation_two):
    inputs, expected = equation_two
    found = paper.paper_shapley(*inputs, permutations=8, seed=0, ranks=Ranks())
    np.testing.assert_allclose(found.values[:, 0], expected, atol=1e-7)


def test_sampled_equation_two_converges_to_enumeration(equation_two, monkeypatch):
    inputs, expected = equation_two
    monkeypatch.setattr(paper, "EXACT_UP_TO", 0)
    found = paper.paper_shapley(*inputs, permutations=1024, seed=0, ranks=Ranks())
    np.testing.assert_allclose(found.values[:, 0], expected, rtol=0.1, atol=2e-3)
