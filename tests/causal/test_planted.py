"""A network uses patch A, while patch B is 90% correlated with it."""

import pytest
import torch
from torch.utils.data import DataLoader

from hint_lightning.causal import explain_causes
from hint_lightning.demos import causal as demo
from hint_lightning.synthetic.patches import Patches, WiredPatchNet


def check_learned(result, model, data, layer):
    top, *others = (entry for entry in result.ranking if entry.concept[0] == layer)
    on_a, on_b = demo.share_on_patches(result, model, data, top.concept)
    assert result.agreement >= 0.95
    assert top.effect > 0.4
    assert top.favours == "with A"
    assert on_a > 0.9
    assert on_b < 0.01
    on_b = [entry for entry in others if demo.share_on_patches(result, model, data, entry.concept)[1] > 0.5]
    assert all(max(entry.effect, entry.measured) < 0.05 for entry in on_b)
    return on_b


def test_the_planted_truth(patches):
    assert torch.corrcoef(Patches.generate(4000).present.T.float())[0, 1] == pytest.approx(0.9, abs=0.02)
    assert torch.equal(WiredPatchNet()(patches.images).argmax(dim=1), patches.present[:, 0].long())
    assert demo.erasing_flips(WiredPatchNet(), patches, 0) == patches.present[:, 0].float().mean()
    assert demo.erasing_flips(WiredPatchNet(), patches, 1) == 0


def test_a_ranks_first_and_b_has_no_effect_although_it_predicts(wired):
    assert list(wired.layers) == ["colours", "parts"]
    assert {entry.concept for entry in wired.ranking[:2]} == {("colours", 0), ("parts", 0)}
    for layer in wired.layers:
        a, b = wired.effect((layer, 0)), wired.effect((layer, 1))
        assert (a.effect, a.predicted, a.measured) == pytest.approx((0.5, 0.5, 0.5), abs=0.08)
        assert b.effect < 0.05
        assert b.measured == b.flips == 0
        assert wired.graph.probability("prediction", given={b.concept: 1})[1] > 0.9
    assert (wired.agreement, wired.notes) == (1, ())


def test_the_graph_follows_the_wiring(wired):
    assert wired.layers["colours"].arrows.round().tolist() == torch.eye(3).tolist()
    assert wired.layers["parts"].arrows.round().tolist() == [[1], [0], [0]]


def test_learned_concepts_separate_the_cause_from_its_correlate(learned, patches):
    assert check_learned(learned, WiredPatchNet(), patches, "parts"), "B should have a concept too"


@pytest.mark.release
@pytest.mark.parametrize("seed", range(1, 6))
def test_that_holds_for_other_seeds(seed):
    data = Patches.generate(1024, seed=seed)
    result = explain_causes(WiredPatchNet(), DataLoader(data, 64), layers="parts", seed=seed)
    assert check_learned(result, WiredPatchNet(), data, "parts")


@pytest.mark.release
@pytest.mark.parametrize("seed", [1, 2])
def test_and_at_both_layers_of_a_trained_network(seed, tmp_path):
    data = Patches.generate(1024, seed=2 * seed + 1)
    model, result = demo.train(tmp_path, data, epochs=demo.EPOCHS, seed=seed)
    assert demo.erasing_flips(model, data, 1) == 0
    for layer in result.layers:
        check_learned(result, model, data, layer)
