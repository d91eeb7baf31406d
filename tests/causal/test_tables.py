import torch
from torch.testing import assert_close

from hint_lightning.causal.graph import all_levels, states_of
from hint_lightning.causal.tables import Trials, fit_graph, fit_thresholds
from tests.causal.graphs import random_graph


def simulate(graph, rows, zeroing):
    generator = torch.Generator().manual_seed(0)
    labels = state = torch.multinomial(graph.prior, rows, replacement=True, generator=generator)
    levels, zeroed = {}, {}
    for layer, table in graph.tables.items():
        natural, chance = torch.rand(2, rows, table.shape[1], generator=generator)
        zeroed[layer] = chance < zeroing
        levels[layer] = (natural < table[state]) & ~zeroed[layer]
        state = states_of(levels[layer])
    return Trials(labels, levels, zeroed, torch.multinomial(graph.outcome[state], 1, generator=generator)[:, 0])


def test_the_tables_of_a_known_graph_are_recovered_despite_zeroing():
    truth = random_graph(0, (2, 2))
    fitted = fit_graph(simulate(truth, 200_000, zeroing=0.3), classes=3)
    assert_close(fitted.prior.double(), truth.prior, rtol=0, atol=0.01)
    assert_close({k: t.double() for k, t in fitted.tables.items()}, truth.tables, rtol=0, atol=0.02)
    assert_close(fitted.outcome.double(), truth.outcome, rtol=0, atol=0.02)


def fit_outcome(levels, predictions, classes=2):
    zeroed = torch.zeros_like(levels, dtype=torch.bool)
    return fit_graph(Trials(predictions, {"a": levels}, {"a": zeroed}, predictions), classes).outcome


def test_counts_keep_an_interaction_that_a_logistic_model_cannot():
    levels = all_levels(2).repeat(100, 1)
    outcome = fit_outcome(levels, levels[:, 0] ^ levels[:, 1])
    assert_close(outcome[:, 1], torch.tensor([0.0, 1, 1, 0]), rtol=0, atol=0.011)


def test_states_never_seen_follow_the_trend():
    levels = torch.randint(2, (300, 12), generator=torch.Generator().manual_seed(0))
    outcome = fit_outcome(levels, levels[:, 4])
    assert (outcome[:, 1] - all_levels(12)[:, 4]).abs().max() < 0.1


def test_a_constant_prediction_gives_a_proper_table():
    outcome = fit_outcome(all_levels(2), torch.full((4,), 2), classes=3)
    assert_close(outcome, torch.tensor([[0.0, 0, 1]]).expand(4, 3))
    assert (outcome > 0).all()


def test_thresholds_give_the_tightest_two_groups():
    strengths = torch.rand(60, 5, generator=torch.Generator().manual_seed(0)) ** 3

    def scatter(values, high):
        return sum(part.var(correction=0) * len(part) for part in (values[high].sqrt(), values[~high].sqrt()))

    for values, threshold in zip(strengths.T, fit_thresholds(strengths), strict=True):
        assert_close(
            scatter(values, values > threshold), min(scatter(values, values > v) for v in values.sort()[0][:-1])
        )


def test_zero_is_low_and_a_steady_concept_is_high():
    strengths = torch.tensor([[0.0, 5.0, 0.0], [0.0, 5.001, 0.0], [0.0, 5.002, 0.0], [0.0, 5.0, 9.0]])
    thresholds = fit_thresholds(strengths)
    assert (thresholds >= 0).all()
    assert (strengths > thresholds).sum(dim=0).tolist() == [0, 4, 1]
