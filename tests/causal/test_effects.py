import pytest
import torch
from torch.testing import assert_close

from hint_lightning.causal import effect, expected_effect, zeroing_effect
from hint_lightning.causal.effects import arrow_strengths
from tests.causal.graphs import confounded, enumerate_probability, random_graph

A, B = ("layer", 0), ("layer", 1)


def test_a_correlate_has_no_effect():
    graph = confounded()
    assert expected_effect(graph, A) == pytest.approx(0.45)
    assert expected_effect(graph, B) == pytest.approx(0, abs=1e-12)
    assert_close(zeroing_effect(graph, A), torch.tensor([0.45, -0.45], dtype=torch.float64))


def test_the_signed_expectation_cancels_which_is_why_sizes_are_averaged():
    graph = confounded()
    assert_close(graph.probability(A) @ effect(graph, A), torch.zeros(2, dtype=torch.float64))


def test_only_evidence_that_is_not_downstream_conditions_the_effect():
    graph, concept = random_graph(2), ("layer1", 1)
    kept = {"label": 2, ("layer0", 0): 1, ("layer1", 2): 0}
    given = {**kept, concept: 1, ("layer2", 0): 1}
    low, high = (enumerate_probability(graph, "prediction", {concept: level}, kept) for level in (0, 1))
    signed = torch.stack([low, high]) - enumerate_probability(graph, "prediction", given=kept)
    assert_close(effect(graph, concept, given=given), signed)
    assert expected_effect(graph, concept, given=given) == pytest.approx(float(signed[1].abs().sum() / 2))
    assert_close(zeroing_effect(graph, concept, given=given), low - high)


def test_arrow_strengths_equal_differences_of_interventions():
    graph = random_graph(3, (3, 2))

    def moved(child, parent):
        low, high = (enumerate_probability(graph, child, {parent: level}) for level in (0, 1))
        return float((high - low).abs().sum() / 2)

    inner = [[moved(("layer1", j), ("layer0", i)) for j in range(2)] for i in range(3)]
    last = [[moved("prediction", ("layer1", i))] for i in range(2)]
    assert_close(arrow_strengths(graph, "layer0"), torch.tensor(inner, dtype=torch.float64))
    assert_close(arrow_strengths(graph, "layer1"), torch.tensor(last, dtype=torch.float64))
