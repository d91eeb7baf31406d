import numpy as np
import pytest
import torch
from sklearn.feature_selection import r_regression
from sklearn.linear_model import LinearRegression

from hint_lightning.language.naming.evidence import NameEvidence
from hint_lightning.language.naming.fitting import fit_names

TERMS = tuple(f"term {number}" for number in range(300))


def draw(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def named(presence, activity, units=None):
    units = np.arange(len(activity)) if units is None else units
    evidence = NameEvidence(TERMS[: presence.shape[1]], presence, units, {"layer": activity})
    return list(fit_names(evidence, "layer", range(activity.shape[1])).values())


def test_a_planted_sum_is_found_with_the_weights_of_least_squares():
    presence = draw(600, 300).exp()
    presence[:, 8] += presence[:, 7]  # related terms, so that a weight is not just a correlation
    activity = 5 + 3 * presence[:, 8] + 3 * presence[:, 7] + 4 * presence[:, 90] + draw(600, seed=1)
    (name,) = named(presence, activity[:, None])
    assert sorted(name.terms) == ["term 7", "term 8", "term 90"]
    assert name.terms[0] == TERMS[r_regression(presence, activity).argmax()]
    columns = presence[:, [TERMS.index(term) for term in name.terms]]
    expected = LinearRegression().fit(columns / columns.std(0), activity / activity.std()).coef_
    assert name.weights == pytest.approx(expected, abs=1e-3)
    assert name.is_clear


def test_a_synonym_or_a_term_that_adds_little_is_left_out():
    presence = draw(600, 300).exp()
    presence[:, 1] = presence[:, 0] + 0.3 * draw(600, seed=2)
    (name,) = named(presence, (presence[:, 0] + 0.1 * presence[:, 5])[:, None])
    assert name.terms == ("term 0",)


def test_a_neuron_is_not_named_after_what_silences_it():
    presence = draw(600, 300).exp()
    (name,) = named(presence, -presence[:, :1])
    assert "term 0" not in name.terms
    assert name.text == "no clear name"


def test_the_stated_correlation_is_a_little_below_the_one_on_new_images():
    """Below, because each fold's name is chosen on only three quarters of the images."""
    presence = draw(5000, 300).abs()
    activity = presence[:, :100] + 1.2 * draw(5000, 100, seed=1)
    names = named(presence[:400], activity[:400])
    true = [
        np.corrcoef(presence[400:, [TERMS.index(t) for t in name.terms]] @ torch.tensor(name.weights), own)[0, 1]
        for name, own in zip(names, activity[400:].T, strict=True)
    ]
    assert -0.04 < np.mean([name.correlation for name in names]) - np.mean(true) < 0


def test_noise_gets_no_name_even_where_a_few_images_stand_far_out():
    names = named(draw(200, 300).mul(3).exp(), draw(200, 2000, seed=1).mul(3).exp())
    assert not any(name.is_clear for name in names)
    assert abs(np.mean([name.correlation for name in names])) < 0.03


def test_two_images_are_not_enough_for_a_clear_name():
    presence, activity = draw(400, 50).abs(), draw(400, 1, seed=1)
    presence[[0, 1], 3] = activity[[0, 1], 0] = 100
    (name,) = named(presence, activity)
    assert name.terms[0] == "term 3"
    assert name.correlation > 0.9
    assert not name.is_clear


def test_near_copies_do_not_vouch_for_each_other_once_they_are_grouped():
    presence, activity = (part.repeat_interleave(20, 0) for part in (draw(24, 300).exp(), draw(24, 200, seed=1)))
    assert sum(name.is_clear for name in named(presence, activity)) > 150
    assert sum(name.is_clear for name in named(presence, activity, np.arange(480) // 20)) <= 2


def test_dead_neurons_and_broken_images_are_no_trouble():
    presence = draw(300, 20).exp()
    activity = torch.stack([presence[:, 2], torch.zeros(300), torch.full((300,), 0.1)], dim=1)
    activity[5, 0] = torch.nan
    good, *dead = named(presence, activity)
    assert (good.text, good.correlation) == ("term 2", pytest.approx(1, abs=0.01))
    assert all(own.terms == () and np.isnan(own.correlation) and not own.is_clear for own in dead)


@pytest.mark.parametrize("usable", [0, 1, 2])
def test_next_to_no_images_give_no_name(usable):
    activity = draw(4, 3)
    activity[usable:] = torch.nan
    assert [name.text for name in named(draw(4, 5).exp(), activity)] == ["no clear name"] * 3
