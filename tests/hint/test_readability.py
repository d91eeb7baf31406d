"""The probe, its interval and the paired test, against scikit-learn, brute force and simulation."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

from hint_lightning import ConceptHierarchy
from hint_lightning.hint.measures.pooled import Pooled
from hint_lightning.hint.measures.readability import readability
from hint_lightning.hint.stats import ridge
from hint_lightning.hint.stats.changes import changes_between, discoveries
from hint_lightning.hint.stats.image_scores import ImageScores

TEN = ConceptHierarchy.flat(list("0123456789"))


def probed(features, labels, hierarchy=TEN):
    pooled = Pooled(torch.arange(len(labels)), features, labels[:, None], torch.zeros(len(labels), 8))
    scores, kept = readability(pooled, hierarchy, seed=0)
    return SimpleNamespace(**scores, hierarchy=hierarchy, image_scores=kept, counts={"not_finite": 0})


def planted(labels, neurons, strength, generator):
    return torch.randn(len(labels), neurons, generator=generator) + strength * torch.eye(neurons)[labels]


@pytest.mark.parametrize("neurons", [7, 150])
def test_scores_are_those_of_refitting_without_each_fold(neurons, monkeypatch):
    monkeypatch.setattr(ridge, "RIDGES", [0.5])
    generator, folds = torch.Generator().manual_seed(0), np.arange(60) % 5
    features, targets = (torch.randn(60, width, generator=generator) for width in (neurons, 3))
    found, rows = ridge.out_of_fold_scores(1000 + features, targets, folds, judged=3), scale(features.double().numpy())
    for fold in range(5):
        fitted = Ridge(0.5 * 60).fit(rows[folds != fold], targets[folds != fold])
        np.testing.assert_allclose(found[folds == fold], rows[folds == fold] @ fitted.coef_.T, atol=1e-3)


@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize("strength", [1, 4])
def test_the_ridge_is_the_one_that_scikit_learn_chooses(strength, is_clustered, monkeypatch):
    labels, folds = torch.arange(120) % 3, np.arange(120) % 5
    features, targets = planted(labels, 40, strength, torch.Generator().manual_seed(0)), torch.eye(3)[labels]
    found = ridge.out_of_fold_scores(features, targets, folds, judged=3, is_clustered=is_clustered)
    split = PredefinedSplit(folds) if is_clustered else None
    search = RidgeCV(
        120 * np.array(ridge.RIDGES), fit_intercept=not is_clustered, cv=split, scoring="neg_mean_squared_error"
    )
    best = search.fit(scale(features.double().numpy()), scale(targets.double().numpy())).alpha_ / 120
    assert ridge.RIDGES[0] < best < ridge.RIDGES[-1]
    monkeypatch.setattr(ridge, "RIDGES", [best])
    torch.testing.assert_close(found, ridge.out_of_fold_scores(features, targets, folds, judged=3))


def test_siblings_are_the_rest_of_the_smallest_concept_above():
    groups = {"even": list("02468"), "low": list("012"), "square": list("0149")}
    labels, hierarchy = torch.arange(300) % 10, ConceptHierarchy.from_dict(groups, classes=TEN.classes)
    found = probed(planted(labels, 10, 1, torch.Generator().manual_seed(0)), labels, hierarchy)
    for label, parent in ((0, "low"), (4, "square"), (6, "even")):
        column, rows = hierarchy.concepts.index(str(label)), np.isin(labels, list(map(int, groups[parent])))
        expected = roc_auc_score(labels[rows] == label, found.image_scores.scores[rows, column].float())
        assert float(found.readability_among_siblings[column]) == pytest.approx(expected)


def test_it_reads_digits_as_well_as_a_logistic_probe():
    pixels, digits = (part[:900] for part in load_digits(return_X_y=True))
    rows = scale(pixels + np.random.default_rng(0).normal(0, 6, pixels.shape))
    found = probed(torch.tensor(rows).float(), torch.tensor(digits))
    folds = PredefinedSplit(np.arange(900) % 5)
    probe = OneVsRestClassifier(LogisticRegression(C=0.1))
    margins = cross_val_predict(probe, rows, digits, cv=folds, method="decision_function")
    assert float(found.readability.mean()) == pytest.approx(roc_auc_score(np.eye(10)[digits], margins), abs=0.015)
    stored = roc_auc_score(np.eye(10)[digits], found.image_scores.scores.float(), average=None)
    np.testing.assert_allclose(found.readability, stored, atol=1e-9)


def test_intervals_cover_the_truth_95_times_in_100():
    """With one neuron for each class and plenty of images, the probe nears the best area, which is known."""
    generator, labels, covered = torch.Generator().manual_seed(0), torch.arange(600) % 2, []
    for distance in torch.linspace(0.5, 2.5, 600).tolist():
        found = probed(planted(labels, 2, distance / 2**0.5, generator), labels, ConceptHierarchy.flat(["a", "b"]))
        covered.append(found.readability_low[0] < stats.norm.cdf(distance / 2**0.5) < found.readability_high[0])
    assert 0.93 <= np.mean(covered) <= 0.97


def test_shuffled_labels_are_at_chance_and_do_not_change():
    generator, labels, covered, means, alarms = torch.Generator().manual_seed(0), torch.arange(300) % 10, [], [], []
    for _ in range(100):
        shuffled = labels[torch.randperm(300, generator=generator)]
        before, after = (probed(planted(labels, 40, 3, generator), shuffled) for _ in range(2))
        covered += [(found.readability_low < 0.5) & (found.readability_high > 0.5) for found in (before, after)]
        means.append(after.readability.mean())
        alarms.append(any(c.verdict in ("stronger", "weaker") for c in changes_between(before, after).values()))
    assert np.mean(means) == pytest.approx(0.5, abs=0.01)
    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean(alarms) <= 0.05


def test_a_dead_layer_is_at_chance_and_broken_images_are_left_out():
    labels, features = torch.arange(200) % 10, torch.full((200, 5), 0.3)
    features[:10, 0] = torch.nan
    found = probed(features, labels)
    assert (found.readability.tolist(), found.readability_images.tolist()) == ([0.5] * 10, [19] * 10)


def delong_by_the_paper(first, second, truth):
    """Every pair of a positive and a negative image, and the covariance matrices of the paper's equations 4 to 6."""
    wins = np.stack([(np.sign(s[truth, None] - s[None, ~truth]) + 1) / 2 for s in (first, second)], dtype=float)
    covariance = np.cov(wins.mean(2)) / truth.sum() + np.cov(wins.mean(1)) / (~truth).sum()
    areas, contrast = wins.mean((1, 2)), np.array([-1, 1])
    return *areas, abs(contrast @ areas) / np.sqrt(contrast @ covariance @ contrast)


@pytest.mark.parametrize("seed", range(3))
def test_the_paired_test_is_delongs(seed):
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(170) % 10
    first = planted(labels, 10, 1, generator).round(decimals=1)  # with ties
    second = first + planted(labels, 10, 0.5, generator)
    kept = (ImageScores(scores, labels[:, None], torch.ones(170, 8), torch.zeros(10)) for scores in (first, second))
    counts = {"not_finite": 0}
    found = changes_between(*(SimpleNamespace(hierarchy=TEN, image_scores=own, counts=counts) for own in kept))
    for label, change in enumerate(found.values()):
        expected = delong_by_the_paper(first[:, label].numpy(), second[:, label].numpy(), (labels == label).numpy())
        assert (change.before, change.after, stats.t.isf(change.p_value / 2, 17 - 1)) == pytest.approx(
            expected, rel=1e-6
        )


@pytest.mark.parametrize("seed", range(5))
def test_discoveries_are_scipys(seed):
    p_values = torch.rand(30, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) ** (1 + seed)
    found = discoveries(torch.cat([p_values, torch.tensor([torch.nan])]))
    assert found.tolist() == [*(stats.false_discovery_control(p_values) <= 0.05), False]


@pytest.mark.parametrize("rank", range(1, 6))
def test_a_discovery_needs_its_own_ranks_share_of_the_rate(rank):
    """Of five tests, the k-th smallest must be at most k / 100, and then takes the smaller ones with it."""
    for margin in (-1e-4, 1e-4):
        p_values = torch.tensor([0.9] * (5 - rank) + [torch.nan] + [rank / 100 + margin] * rank)
        assert discoveries(p_values).tolist() == [False] * (6 - rank) + [margin < 0] * rank


@pytest.mark.parametrize(("shared", "beaten"), [(2.0, True), (0.0, False)])
def test_controls_tell_a_learned_group_from_learned_classes(shared, beaten):
    labels = torch.arange(2000) % 10
    features = planted(labels, 11, 2, torch.Generator().manual_seed(0))
    features[:, 10] += shared * (labels < 4)
    found = probed(features, labels, ConceptHierarchy.from_dict({"group": list("0123")}, classes=TEN.classes))
    assert (found.readability_p_value[0] <= 0.05) == beaten
    assert (found.readability[0] > found.readability_control_high[0] + 0.02) == beaten
