"""Reliance against really replacing neurons."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from hint_lightning import ConfigurationError, HintWarning, LayerResult, load_history
from hint_lightning.hint.pictures import crops
from hint_lightning.storage.snapshot import Snapshot
from hint_lightning.storage.store import read_snapshot, write_snapshot
from tests import tiny, wired
from tests.compatibility.test_stored import STORED
from tests.project.test_extending import StrongestColour

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
IMAGES, LABELS = wired.DATA.tensors


@pytest.fixture(scope="module")
def result():
    return wired.explained(wired.network(), "colours")


def test_a_neuron_that_is_not_connected_is_readable_and_unused(result):
    assert result.top_neurons("dog", 1) == [wired.UNUSED]
    assert not result.reliance[wired.UNUSED].any()
    assert result.top_neurons("dog", 2, by="reliance") == [0, 1]
    torch.testing.assert_close(result.reliance, wired.true_reliance(wired.network(), "colours", range(8)))
    table = result.to_dataframe().set_index(["concept", "neuron"])
    assert table.loc["dog", wired.UNUSED][["rank", "reliance"]].tolist() == [1, 0]
    assert table.loc["dog", 0].reliance_rank == 1


def test_it_is_the_slope_of_the_real_effect_in_a_network_that_is_not_linear():
    model = tiny.network().double()
    found = wired.explained(model, "early", neurons=[1, 4, 6]).reliance
    torch.testing.assert_close(found, wired.true_reliance(model, "early", [1, 4, 6], share=1e-6), atol=1e-6, rtol=1e-3)
    assert found.abs().max() > 1e-3


@pytest.mark.parametrize("layout", ["tokens:1", "tokens_first:1"])
def test_a_class_token_counts_with_a_mean_of_its_own(layout):
    model = wired.Tokens(batch_first=layout == "tokens:1")
    found = wired.explained(model, "first", layouts={"first": layout})
    torch.testing.assert_close(found.reliance, wired.true_reliance(model, "first", range(5)))


@pytest.mark.parametrize("saliency", ["gradient", "smoothgrad", "integrated_gradients", lambda m, x, y, _: m[0](x)])
def test_it_does_not_depend_on_the_saliency_or_the_batches(result, saliency):
    found = wired.explained(wired.network(), "colours", batch_size=50, saliency=saliency)
    torch.testing.assert_close(found.reliance, result.reliance)


def test_lift_is_how_far_a_logit_rises_on_its_own_images(result):
    logits = wired.network()(IMAGES).detach()
    logits -= logits.mean(1, keepdim=True)  # which changes no probability
    lifts = [logits[label == LABELS, label].mean() - logits[label != LABELS, label].mean() for label in (0, 1)]
    assert float(result.use.lift[result.column("dog")]) == pytest.approx(float(sum(lifts)) / 2)


def test_labels_that_say_nothing_give_next_to_none(result):
    shuffled = LABELS[torch.randperm(len(LABELS), generator=torch.Generator().manual_seed(0))]
    found = wired.explained(wired.network(), "colours", TensorDataset(IMAGES, shuffled))
    assert found.reliance.abs().max() < 0.25 * result.reliance.max()
    assert found.use.lift.abs().max() < 0.25 * result.use.lift.max()


def test_broken_and_unlabelled_images_are_left_out(result):
    images = torch.cat([IMAGES, IMAGES[:2] * torch.nan, IMAGES[:3]])
    found = wired.explained(
        wired.network(), "colours", TensorDataset(images, torch.cat([LABELS, torch.tensor([0, 1, -1, -1, 255])]))
    )
    torch.testing.assert_close(found.reliance, result.reliance)


def test_an_image_counts_once_for_each_of_its_labels():
    second, model = (LABELS + 2) % 6, wired.network()
    hot = nn.functional.one_hot(LABELS) + nn.functional.one_hot(second)
    twice = TensorDataset(IMAGES.repeat(2, 1, 1, 1), torch.cat([LABELS, second]))
    found = wired.explained(model, "colours", TensorDataset(IMAGES, hot))
    torch.testing.assert_close(found.reliance, wired.true_reliance(model, "colours", range(8), twice))


def test_a_concept_without_images_has_none():
    found = wired.explained(wired.network(), "colours", tiny.patches(labels=torch.arange(80) % 4))
    undefined = [c for c in found.concepts if found.reliance[:, found.column(c)].isnan().all()]
    assert undefined == ["animal", "vehicle", "car", "bus"]  # there is nothing but animals to set them against
    assert found.top_neurons("car", by="reliance") == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: wired.explained(tiny.network(), "early", saliency="guided_backprop"),
        lambda: wired.explained(tiny.network(), "early", targets=StrongestColour()),
        lambda: load_history(STORED / "hint")[0].result,
    ],
    ids=["guided", "no head", "older file"],
)
def test_where_it_cannot_be_known_it_is_nan_and_says_why(make):
    found = make()
    assert found.reliance.shape == found.shapley.shape
    assert found.reliance.isnan().all()
    with pytest.warns(HintWarning, match="needs the plain gradient"):
        assert found.top_neurons(found.concepts[0], by="reliance") == []


def test_an_unknown_ranking_is_refused(result):
    with pytest.raises(ConfigurationError, match="by must be one of 'shapley', 'reliance'; got 'use'"):
        result.top_neurons("dog", by="use")


def test_every_neuron_of_a_wide_layer_has_crops_and_they_are_stored_packed(tmp_path, monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 300, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(300, 6, 1))
    write_snapshot(tmp_path / "wide", Snapshot({"0": wired.explained(model, "0")}))
    found = read_snapshot(tmp_path / "wide", LayerResult).result
    monkeypatch.setattr(crops, "MOST_UNPACKED", 300)
    exact = wired.explained(model, "0")
    assert found.reliance.equal(exact.reliance)
    assert found.crops.sheets.numel() < exact.crops.pixels.numel() / 4
    assert found.crops.pixels[299].equal(found.crops.of(299))
    for neuron in range(0, 300, 7):
        assert (found.crops.of(neuron).float() - exact.crops.of(neuron)).abs().mean() < 3
    assert len(found.crops.of(300)) == 0
