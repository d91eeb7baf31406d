"""Verdicts on whole layers: the probe, similarity and their tests, on outputs that are planted directly."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from torch.nn import functional

from hint_lightning.hint.history.layer_changes import layer_changes_between
from hint_lightning.hint.measures.pooled import Pooled
from hint_lightning.hint.pipeline.profiling import ProfileEvidence, make_profile
from hint_lightning.hint.result.profile import Profile
from hint_lightning.hint.stats.paired import paired_difference
from hint_lightning.hint.stats.roc import precision_influence
from hint_lightning.hint.stats.similarity import narrowed, similarity, standardised
from hint_lightning.storage.snapshot import Snapshot, lightened


def profile(labels, groups=None, **layers):
    """``labels`` are class indices, or a table of attributes."""
    count = len(labels)
    truth = labels.char() if labels.ndim == 2 else None
    slots = labels[:, None] if truth is None else torch.zeros(count, 1, dtype=torch.long)
    rows = {
        name: Pooled(torch.arange(count), features, slots, torch.ones(count, 8), truth=truth, groups=groups)
        for name, features in layers.items()
    }
    return make_profile(ProfileEvidence(rows), [], seed=0)


def change(labels, before, after, groups=None):
    return layer_changes_between(profile(labels, groups, layer=before), profile(labels, groups, layer=after))["layer"]


def holding(labels, strength, neurons=16):
    """Noise, in which each class or attribute raises a neuron of its own."""
    table = labels.float().clamp_min(0) if labels.ndim == 2 else functional.one_hot(labels).float()
    return strength * functional.pad(table, (0, neurons - table.shape[1])) + torch.randn(len(labels), neurons)


CLASSES = torch.arange(600) % 6


def attributes(count=600):
    return (torch.rand(count, 4) < 0.3).long()


@pytest.mark.parametrize("shares", [[1] * 6, [20, 5, 2, 1, 1, 1]], ids=["balanced", "skewed"])
def test_the_accuracy_is_scikit_learns(shares):
    labels = torch.multinomial(torch.tensor(shares).float(), 900, replacement=True)
    features = holding(labels, 1.5)
    theirs = cross_val_predict(RidgeClassifierCV(), features.numpy(), labels.numpy()) == labels.numpy()
    assert profile(labels, layer=features).layers["layer"].score == pytest.approx(theirs.mean(), abs=0.02)


def test_the_mean_average_precision_is_scikit_learns():
    labels = attributes(900)
    features = holding(labels, 1.5)
    theirs = []
    for column in labels.T.numpy():
        scores = cross_val_predict(RidgeClassifierCV(), features.numpy(), column, method="decision_function")
        theirs.append(average_precision_score(column, scores))
    found = profile(labels, layer=features)
    assert found.measure == "mean average precision"
    assert found.layers["layer"].score == pytest.approx(np.mean(theirs), abs=0.02)


def test_an_images_influence_is_what_leaving_it_out_changes():
    truth = torch.rand(60, 1) < 0.3
    scores = (truth + torch.randn(60, 1)).round(decimals=1)  # with ties
    precision, influence = precision_influence(scores, truth, torch.ones(60))
    without = [average_precision_score(np.delete(truth, row, 0), np.delete(scores, row, 0)) for row in range(60)]
    assert float(precision) == pytest.approx(average_precision_score(truth, scores))
    np.testing.assert_allclose(influence[:, 0], float(precision) - np.array(without), atol=1e-9)


def test_the_margin_of_average_precision_is_a_paired_bootstraps():
    truth = torch.rand(400, 1) < 0.3
    first = 1.5 * truth + torch.randn(400, 1)
    second = first + torch.randn(400, 1)
    credits = [399 * precision_influence(scores, truth, torch.ones(400))[1][:, 0] for scores in (first, second)]
    draws = [
        average_precision_score(truth[rows], second[rows]) - average_precision_score(truth[rows], first[rows])
        for rows in torch.randint(400, (200, 400))
    ]
    assert paired_difference(*credits, None).margin == pytest.approx(1.96 * np.std(draws), rel=0.2)


def test_rights_and_wrongs_get_mcnemars_test():
    before = torch.tensor([1.0] * 40 + [0.0] * 18 + [1.0] * 142)
    after = torch.tensor([0.0] * 40 + [1.0] * 18 + [1.0] * 142)
    found = paired_difference(before, after, None)
    assert found.moved == pytest.approx(-0.11)
    assert found.p_value == pytest.approx(stats.chi2.sf((40 - 18 - 1) ** 2 / 58, 1))


@pytest.mark.parametrize("make_labels", [lambda: CLASSES, attributes], ids=["classes", "attributes"])
def test_planted_changes_get_their_verdicts(make_labels):
    labels = make_labels()
    clear = holding(labels, 2)
    blurred = clear + torch.randn_like(clear)
    before = profile(labels, gains=blurred, loses=clear, stays=clear, turns=clear)
    after = profile(labels, gains=clear, loses=blurred, stays=clear, turns=3 * clear.flip(1) + 1)
    changes = layer_changes_between(before, after)
    assert [found.verdict for found in changes.values()] == ["stronger", "weaker", "alike", "alike"]
    assert changes["loses"].before == changes["gains"].after > changes["loses"].after + 0.1
    assert changes["turns"].similarity == pytest.approx(1, abs=1e-4)


def _noise():
    labels = CLASSES[:300]
    return labels, holding(labels, 1.5), holding(labels, 1.5)


def _shuffled():
    return torch.randint(2, (200,)), torch.randn(200, 16), torch.randn(200, 16)


def _attributes():
    labels = attributes(200)
    return labels, holding(labels, 1), holding(labels, 1)


def _copies():
    """Ten near-copies of each of 30 images count as 30."""
    groups = torch.arange(300) // 10
    features = [holding(CLASSES[:30], 1)[groups] + 0.1 * torch.randn(300, 16) for _ in range(2)]
    return CLASSES[:30][groups], *features, groups


@pytest.mark.parametrize("null", [_noise, _shuffled, _attributes, _copies])
@pytest.mark.parametrize("runs", [40, pytest.param(200, marks=pytest.mark.release)])
def test_chance_seldom_gives_a_verdict(null, runs):
    verdicts = [change(*null()).verdict for _ in range(runs)]
    assert verdicts.count("stronger") + verdicts.count("weaker") <= 0.05 * runs


def test_a_small_change_is_alike_however_sure():
    labels = torch.arange(6000) % 2
    before = holding(labels, 20)
    after = before.clone()
    after[:60, :2] = before[:60, :2].flip(1)
    found = change(labels, before, after)
    assert (found.verdict, found.p_value < 1e-6) == ("alike", True)


def test_a_change_that_one_of_many_layers_may_show_by_chance_is_not_blamed_on_the_images():
    labels = torch.arange(200) % 2
    clear = holding(labels, 20)
    harmed = clear.clone()
    harmed[:9, :2] = clear[:9, :2].flip(1)
    others = {f"layer {number}": clear for number in range(9)}
    assert change(labels, clear, harmed).verdict == "weaker"
    found = layer_changes_between(profile(labels, own=clear, **others), profile(labels, own=harmed, **others))["own"]
    assert found.verdict == "unknown"
    assert "one of 10 layers" in found.reason
    assert "too few" not in found.reason


@pytest.mark.parametrize("labels", [torch.arange(50), torch.zeros(50).long(), CLASSES[:8]], ids=["once", "one", "few"])
def test_labels_that_no_probe_can_learn_give_no_verdict(labels):
    features = torch.randn(len(labels), 8)
    found = change(labels, features, features)
    assert (found.verdict, found.reason.startswith("too few images")) == ("unknown", True)


def test_similarity_is_linear_cka_of_standardised_neurons():
    one = torch.randn(500, 10)
    other = (one @ torch.randn(10, 6) + 3 * torch.randn(500, 6)) * torch.logspace(0, 3, 6)
    x, y = (stats.zscore(own.numpy()) for own in (one, other))
    plain = np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y)
    assert change(CLASSES[:500], one, other).similarity == pytest.approx(plain, abs=0.02)


def test_a_light_snapshot_keeps_the_verdict_and_nearly_the_similarity():
    clear = holding(CLASSES, 2) @ torch.randn(16, 600)
    before = profile(CLASSES, layer=clear)
    after = profile(CLASSES, layer=clear + torch.randn(600, 16) @ torch.randn(16, 600))
    record = lightened(Snapshot({}, shared=after.to_record())).shared
    assert sum(tensor.nbytes for tensor in record.tensors.values()) < 30_000
    full = layer_changes_between(before, after)["layer"]
    light = layer_changes_between(before, Profile.of(Snapshot({}, shared=record)))["layer"]
    assert (light.verdict, light.after, light.p_value) == (full.verdict, full.after, full.p_value)
    assert light.similarity == pytest.approx(full.similarity, abs=0.05)


def test_unrelated_wide_layers_are_not_similar_on_few_images():
    """Plain CKA gives these 0.95."""
    one, other = (standardised(torch.randn(50, 1000)) for _ in range(2))
    assert similarity(one, other) < 0.1
    assert similarity(narrowed(one), one) == pytest.approx(1)


def test_dead_neurons_and_a_collapse_need_no_labels():
    nothing = torch.full((200,), -1)
    before = torch.randn(200, 32)
    before[:, 0] = 0
    dying = before.clone()
    dying[:, :6] = 0.3
    died = change(nothing, before, dying)
    assert (died.died, died.has_collapsed, died.verdict, math.isnan(died.after)) == (5, False, "unknown", True)
    assert "no labels" in died.reason
    collapsed = change(nothing, before, before[:, 1:3] @ torch.randn(2, 32))
    assert (collapsed.died, collapsed.has_collapsed) == (0, True)
    assert change(nothing, before, torch.ones(200, 32)).similarity == 0


def test_a_few_overflows_are_left_out_and_many_are_a_divergence():
    features = holding(CLASSES, 3)
    broken = features.clone()
    broken[:3] = torch.inf
    assert change(CLASSES, features, broken).verdict == "alike"
    broken[:300] = torch.nan
    found = change(CLASSES, features, broken)
    assert (found.verdict, math.isnan(found.after), math.isnan(found.similarity)) == ("unknown", True, True)
    assert "NaN" in found.reason
