import numpy as np
import pytest
import torch
from scipy.stats import binomtest, norm
from sklearn import metrics

from hint_lightning.hint.measures.controls import control_groups
from hint_lightning.hint.stats import roc as scores


@pytest.fixture
def sample():
    generator = torch.Generator().manual_seed(0)
    targets = torch.rand(300, 3, generator=generator) < 0.3
    logits = (targets + torch.randn(300, 3, generator=generator)).mul(4).round() / 4 - 0.6  # with ties
    return logits, targets, torch.rand(300, generator=generator) + 0.1


def test_scores_equal_scikit_learns(sample):
    logits, targets, weights = sample
    area, cutoffs = scores.roc_area(*sample, torch.arange(300) // 5).area, scores.best_cutoffs(*sample)
    for c, (x, y) in enumerate(zip(logits.T, targets.T, strict=True)):
        assert area[c] == pytest.approx(metrics.roc_auc_score(y, x, sample_weight=weights))
        assert scores.f1(*sample)[c] == pytest.approx(metrics.f1_score(y, x > 0, sample_weight=weights))
        precision = metrics.average_precision_score(y, x, sample_weight=weights)
        assert scores.average_precision(*sample)[c] == pytest.approx(precision)
        best = max(metrics.f1_score(y, x >= cut, sample_weight=weights) for cut in x.unique())
        assert metrics.f1_score(y, x > cutoffs[c], sample_weight=weights) == pytest.approx(best)


def test_a_concept_without_rows_is_undefined(sample):
    logits, targets, weights = sample
    targets[:, 0] = False
    for score in (scores.f1, scores.average_precision, scores.best_cutoffs):
        assert score(logits, targets, weights).isnan().tolist() == [True, False, False]
    assert scores.roc_area(logits, targets, weights, torch.arange(300)).area[0].isnan()


@pytest.mark.parametrize("is_mixed", [False, True], ids=["one class an image", "several"])
def test_the_trials_follow_from_scoring_again_without_each_image(sample, is_mixed):
    logits, targets, weights = (part.numpy() for part in sample)
    y, x, fewest = targets[:, 1], logits[:, 1], 12 if is_mixed else 6
    images = np.arange(300) % 12 if is_mixed else np.arange(300) % 6 + 6 * y
    area, *without = (
        metrics.roc_auc_score(y[rows], x[rows], sample_weight=weights[rows])
        for rows in (images != image for image in range(-1, 12))
    )
    variance, doubt = 11 * np.var(without), 0.25 / fewest
    found = scores.roc_area(*sample, torch.tensor(images))
    assert found.images[1] == found.other_images[1] == fewest
    assert float(found.trials[1]) == pytest.approx((area * (1 - area) + doubt) / (variance + doubt / fewest))


def test_wilson_interval_equals_scipys():
    found = scores.wilson_interval(torch.tensor(0.8).double(), torch.tensor(40.0).double())
    np.testing.assert_allclose(found, binomtest(32, 40).proportion_ci(method="wilson"), atol=1e-6)


def test_intervals_cover_the_truth_although_the_rows_of_an_image_are_near_copies():
    generator, images = torch.Generator().manual_seed(0), torch.arange(80).repeat_interleave(8)
    targets = (images < 20)[:, None].expand(-1, 500)
    noise = 0.95 * torch.randn(80, 500, generator=generator)[images] + 0.312 * torch.randn(
        640, 500, generator=generator
    )
    roc = scores.roc_area(targets + noise, targets, torch.ones(640), images)
    (low, high), truth = scores.wilson_interval(roc.area, roc.trials), norm.cdf(1 / 2**0.5)
    assert 0.92 <= ((low < truth) & (truth < high)).float().mean() <= 0.99
    assert (roc.images[0], roc.other_images[0]) == (20, 60)


def controls_for(class_means, membership, seed):
    generator, classes = torch.Generator().manual_seed(seed), torch.arange(480) % len(class_means)
    fit, values = (class_means[classes] + torch.randn(480, class_means.shape[1], generator=generator) for _ in range(2))
    targets = torch.eye(len(class_means))[classes]
    weights = torch.linalg.lstsq(fit - fit.mean(0), targets - targets.mean(0)).solution
    return control_groups(((values - fit.mean(0)) @ weights).T, classes, torch.ones(480), membership, seed=seed)


GROUPS = torch.arange(16)[:, None] // 4 == torch.arange(4)


def test_only_a_group_whose_classes_lie_together_beats_its_controls():
    means = torch.cat([1.5 * torch.eye(16), 3.0 * GROUPS[:, :1]], dim=1)
    found = controls_for(means, torch.cat([GROUPS, torch.eye(16).bool()[:, :1]], dim=1), seed=0)
    assert (found.p_value <= 0.05).tolist() == [True, False, False, False, False]
    assert found.mean[:4].min() > 0.7  # any union of learned classes is separable
    assert found.p_value[4].isnan()  # one class is no group


def test_controls_hold_the_error_rate_over_all_concepts():
    alarms = [bool((controls_for(1.5 * torch.eye(16), GROUPS, seed).p_value <= 0.05).any()) for seed in range(60)]
    assert binomtest(sum(alarms), 60, 0.05, alternative="greater").pvalue > 0.05
