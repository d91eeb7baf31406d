"""`explain` from end to end."""

import math
from collections import OrderedDict

import pandas
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.utils.data import TensorDataset

from hint_lightning import ConceptHierarchy, ConfigurationError, HintWarning, LayerResult, ablate, explain
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.boxes import boxes_to_masks
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.metrics import BoxAccuracy, PointingGame
from hint_lightning.storage.snapshot import Snapshot
from hint_lightning.storage.store import read_snapshot, write_snapshot
from tests import tiny

DATA = tiny.patches(240, seed=1, size=(16, 20))
PLANTED = {"husky": 3, "pug": 17, "robin": 8, "owl": 21, "car": 0, "bus": 12}
GROUP_NEURONS = {"dog": 5, "vehicle": 14}
SHARED, DEAD = 19, 2


class Planted(nn.Module):
    """One neuron for each class's colour, two for groups, one for two unrelated classes, a dead one, and noise."""

    def forward(self, images):
        near = (images[:, None] - tiny.COLOURS[:, :, None, None]).square().sum(2).neg().exp()
        features = 0.3 * (images.sum(1, keepdim=True) * torch.arange(100, 124)[:, None, None]).sin().abs()
        features[:, list(PLANTED.values())] = near
        features[:, 5], features[:, 14] = (near[:, :2].sum(1) * 9).tanh(), (near[:, 4:].sum(1) * 9).tanh()
        features[:, SHARED], features[:, DEAD] = near[:, 2] + near[:, 4], 0
        return features


@pytest.fixture(scope="module")
def model():
    head = nn.Linear(24, 6, bias=False)
    head.weight.data = torch.eye(24)[list(PLANTED.values())]
    return nn.Sequential(OrderedDict(layer=Planted(), pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), head=head))


def run(model, data=DATA, batch_size=32, **options):
    options = {"layers": ["layer"], "hierarchy": tiny.HIERARCHY, "progress": False, "permutations": 16, **options}
    return explain(model, tiny.loader(data, batch_size), **options).result


@pytest.fixture(scope="module")
def result(model):
    return run(model)


def test_planted_neurons_come_out_on_top(result):
    assert result.concepts == ["animal", "dog", "husky", "pug", "bird", "robin", "owl", "vehicle", "car", "bus"]
    assert result.shapley.shape == (24, 10)
    for name, neuron in PLANTED.items():
        assert result.top_neurons(name, 1) == [neuron]
    assert set(result.top_neurons("dog", 3)) == {5, 3, 17}
    assert result.shapley[DEAD].abs().max() == 0
    assert min(result.score(concept).selectivity for concept in result.concepts) > 0.99


def test_associations_run_both_ways(result):
    assert {link.concept for link in result.concepts_of(SHARED, k=3) if link.sign > 0} >= {"robin", "car"}
    shared = {item.neuron: item for item in result.multimodal_neurons(k=3)}
    assert shared[SHARED].unrelated
    assert {"dog", "husky", "pug"} <= set(shared[5].concepts)
    assert not shared[5].unrelated


@pytest.mark.parametrize("top", [None, 3, 0.25, [3, 17]])
def test_maps_and_boxes_lie_on_the_concept(model, result, top):
    images, labels = DATA[:60]
    dogs, truth = labels < 2, DATA.boxes[:60]
    maps = result.concept_maps(model, images, "dog", top)
    assert maps.shape == (60, 16, 20)
    assert 0 <= maps.min() <= maps.max() <= 1
    assert PointingGame()(maps[dogs], boxes_to_masks(truth[dogs, None], (16, 20))) == 1
    assert (maps[~dogs] > 0.5).float().mean() < 0.005
    assert BoxAccuracy()(result.locate(model, images[dogs], "dog", top), truth[dogs]) > 0.9


def test_refitting_equals_analysing_those_neurons_alone(model, result):
    neurons = [3, 5, 9, 17]
    alone = run(model, neurons=neurons)
    assert alone.neurons == tuple(neurons)
    assert alone.top_neurons("pug", 1) == [17]
    torch.testing.assert_close(
        result.refit("dog", neurons).logits.weights.float(), alone.refit("dog").logits.weights, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("batch_size", [1, 7, 500])
def test_the_batch_size_makes_no_difference(model, batch_size):
    tiny.assert_same_result(run(model, max_images=100, batch_size=batch_size), run(model, max_images=100), 1e-4)


OTHER_OPTIONS = [
    {"classifier": "logistic"},
    {"classifier": DecisionTreeClassifier(max_depth=3)},
    {"shapley": "paper"},
    {"ablation": 3},
]


@pytest.mark.parametrize("options", OTHER_OPTIONS, ids=str)
def test_other_options_find_the_same_and_survive_the_disk(model, options, tmp_path):
    found, images = run(model, max_images=120, **options), DATA.tensors[0][:6]
    assert found.top_neurons("pug", 1) == [17]
    assert found.score("dog").selectivity > 0.95
    write_snapshot(tmp_path / "stored", Snapshot({"layer": found}))
    stored = read_snapshot(tmp_path / "stored", LayerResult).result
    assert stored.ablations == found.ablations
    for top in (None, 4):
        maps = stored.concept_maps(model, images, "dog", top)
        torch.testing.assert_close(maps, found.concept_maps(model, images, "dog", top))
        assert (maps > 0.5).flatten(1).sum(1).gt(5).tolist() == [True, True, False, False, False, False]


def test_ablation_equals_zeroing_the_neurons_by_hand(model, result):
    found = ablate(model, tiny.loader(DATA), result, "bird", top=3, progress=False)["bird"]
    images, labels = DATA.tensors
    features = model.layer(images)
    before = model[1:](features).argmax(1) == labels
    chances = model[1:](features).softmax(1)
    features[:, list(found.neurons)] = 0
    lost, birds = before.float() - (model[1:](features).argmax(1) == labels).float(), labels // 2 == 1
    assert (found.images, found.lost, found.lost_on_others) == pytest.approx(
        (80, float(lost[birds].mean()), float(lost[~birds].mean()))
    )
    drop = (chances - model[1:](features).softmax(1)).gather(1, labels[:, None]).detach()
    assert found.probability_lost == pytest.approx(float(drop[birds].mean()), abs=1e-6)
    assert found.lost > 0.9 > 0.5 > found.random_lost


def test_boxes_and_masks_in_the_batches_are_scored(model):
    masks = boxes_to_masks(DATA.boxes[:, None], (16, 20))
    score = run(model, TensorDataset(*DATA.tensors, DATA.boxes, masks)).score("dog")
    assert min(score.box_accuracy, score.pointing_game) > 0.9
    assert score.mask_iou > 0.6
    wrong = run(model, TensorDataset(*DATA.tensors, DATA.boxes.roll(1, 0))).score("dog")
    assert wrong.box_accuracy < 0.3
    assert math.isnan(wrong.mask_iou)


def test_crops_show_what_a_neuron_answers_to(result):
    red, _, blue = (result.crops.of(neuron).float().mean((0, 2, 3)) for neuron in (3, 8, 0))
    assert (red.argmax(), blue.argmax()) == (0, 2)
    assert len(result.crops.of(3)) == 4


def test_the_gallery_undoes_normalisation(model):
    images = (DATA.tensors[0] / 3).clamp(0, 1)
    mean, std = torch.tensor([0.5, 0.4, 0.3])[:, None, None], torch.tensor([0.2, 0.3, 0.25])[:, None, None]
    gallery = run(tiny.network(), TensorDataset((images - mean) / std, DATA.tensors[1]), layers="late").gallery
    errors = (gallery.images[:, None] - 255 * images).abs().amax((2, 3, 4))
    assert errors.amin(1).max() <= 2
    assert gallery.labels.tolist() == DATA.tensors[1][errors.argmin(1)].tolist()


def test_export_keeps_names_as_text(model, tmp_path):
    names = ["=1+1", 'a,"b"', "naïve", "x/y", "<b>", "6"]
    found = run(model, TensorDataset(*DATA.tensors), hierarchy=ConceptHierarchy.flat(names))
    found.to_csv(tmp_path / "links.csv", k=2)
    table = pandas.read_csv(tmp_path / "links.csv")
    assert table.concept.unique().tolist() == ["'=1+1", *names[1:]]
    assert table[table["rank"] == 1].neuron.tolist() == list(PLANTED.values())
    assert found.to_dataframe().shapley.sum() == pytest.approx(float(found.shapley.sum()))


def test_a_concept_without_images_is_undefined_and_says_why(model):
    with pytest.warns(HintWarning, match="'vehicle', 'car', 'bus'"):
        found = run(model, tiny.patches(labels=torch.arange(80) % 4))
    score = found.score("vehicle")
    assert all(map(math.isnan, (score.selectivity, score.f1, score.average_precision)))
    assert "no fit image" in score.reason
    assert found.top_neurons("vehicle") == []
    assert found.score("dog").reason is None
    with pytest.raises(ConfigurationError, match="has no classifier"):
        found.locate(model, DATA.tensors[0], "vehicle")


def test_no_tensor_is_made_without_a_device(model):
    """With the default device set to meta, such a tensor would fail to mix with the model's."""
    batches, network = list(tiny.loader(TensorDataset(*DATA.tensors, DATA.boxes), 64)), tiny.network()
    options = {"layers": "late", "hierarchy": tiny.HIERARCHY, "progress": False, "ablation": 2}
    expected = explain(network, batches, **options).result
    with torch.device("meta"):
        found = explain(network, batches, **options).result
    tiny.assert_same_result(found, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", [{}, *OTHER_OPTIONS], ids=str)
def test_a_gpu_agrees_with_the_cpu(options):
    on_cpu, on_gpu = (run(tiny.network().double().to(device), layers="late", **options) for device in ("cpu", "cuda"))
    tiny.assert_same_result(on_cpu, on_gpu, 1e-2)


WRONG = [
    ({"layers": ["layr"]}, "Nearest names: 'layer'"),
    ({"concepts": ["dogg"]}, "Nearest names: 'dog'"),
    ({"saliancy": "gradient"}, "Nearest names: 'saliency'"),
    ({"saliency": "gradcam"}, "'gradient_x_input'"),
    ({"aggregation": "mean"}, "'abs_sum'"),
    ({"classifier": DecisionTreeClassifier}, "instance of a scikit-learn estimator"),
    ({"shapley": "exact"}, "'variance', 'paper'"),
    ({"threshold": 50}, "at most 1"),
    ({"permutations": 0}, "at least 1"),
    ({"max_images": 0.5}, "whole number"),
    ({"neurons": [24]}, "has neurons 0 to 23"),
    ({"layers": []}, "a list of names"),
    ({"layouts": {"layer": "tokens:1"}}, "does not fit"),
    ({"hierarchy": ConceptHierarchy.flat(["a", "b", "c"])}, "has 3 classes, and the model has outputs for 6"),
    ({"data": TensorDataset(DATA.tensors[0], DATA.tensors[1] + 1)}, "Label 6 is out of range"),
    ({"data": []}, "gave no images"),
]


@pytest.mark.parametrize(("options", "message"), WRONG)
def test_wrong_input_names_its_cause(model, options, message):
    with pytest.raises(ConfigurationError, match=message):
        run(model, **options)


def test_too_many_neurons_are_refused():
    wide = nn.Sequential(nn.Conv2d(3, 16385, 1), nn.AdaptiveAvgPool2d(1), nn.Conv2d(16385, 6, 1))
    with pytest.raises(ConfigurationError, match="the limit is 8192"):
        run(wide, layers="0")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_collecting_never_waits_for_the_gpu():
    loader = tiny.loader(tiny.patches(200))
    first, *batches = ([part.cuda() for part in batch] for batch in loader)
    options = Options(layers=["early", "late"], hierarchy=tiny.HIERARCHY, max_images=150)
    accumulator = tiny.accumulator(tiny.network().cuda(), loader, options)
    accumulator.add(first)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches:
            accumulator.add(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert accumulator.finish(Ranks())[0]["late"].counts["probed"] == 150
