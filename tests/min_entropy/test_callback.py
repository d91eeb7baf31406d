import math

import pytest
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from sklearn.metrics import average_precision_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader
from torchvision.ops import box_iou

from hint_lightning.callbacks.min_entropy import RegionEntropyCallback
from hint_lightning.core.errors import ConfigurationError, HintWarning
from hint_lightning.min_entropy import MinEntropyClassifier, RegionHistory, collate_regions
from hint_lightning.reporting.min_entropy import report
from hint_lightning.synthetic.scenes import PatternScenes

LEFT, RIGHT, WHOLE = [0.0, 0, 8, 8], [24.0, 0, 32, 8], [0.0, 0, 32, 8]


@pytest.fixture
def wired():
    """Class 0 is wherever channel 0 is lit, and class 1 wherever channel 1 is."""
    model = MinEntropyClassifier(
        nn.Identity(), ["a", "b"], channels=2, proposals=lambda _: [LEFT, RIGHT, WHOLE], local_weight=0, extent=0
    )
    model.head.score.weight.data = 20 * torch.eye(2).repeat(2, 1)
    model.head.class_bias.data.fill_(-10)
    return model


@pytest.fixture
def measure(trainer):
    def measure(model, items, batch_size=4, **options):
        callback = RegionEntropyCallback(strict=True, **options)
        trainer(callback).validate(model, DataLoader(items, batch_size, collate_fn=collate_regions), verbose=False)
        return callback.history[-1].result

    return measure


def lit(channel, label, *boxes, **rest):
    """An image that is lit on the left."""
    image = torch.zeros(2, 8, 32)
    image[channel, :, :8] = 1
    return {"image": image, "label": torch.tensor(label), "boxes": torch.tensor(boxes).reshape(-1, 4), **rest}


class Swapping(MinEntropyClassifier):
    def validation_step(self, batch, batch_idx):
        return super().validation_step(batch | {"image": batch["image"].flip(1)}, batch_idx)


class Enlarging(MinEntropyClassifier):
    def validation_step(self, batch, batch_idx):
        return super().validation_step(batch | {"image": batch["image"].repeat(1, 1, 2, 2)}, batch_idx)


class Idle(MinEntropyClassifier):
    def validation_step(self, batch, batch_idx):
        pass


@pytest.mark.parametrize(("kind", "accuracy"), [(MinEntropyClassifier, 1), (Swapping, 0), (Idle, 1)])
def test_the_regions_are_those_of_the_step_and_the_model_runs_once(wired, measure, kind, accuracy):
    wired.__class__, passes = kind, []
    wired.backbone.register_forward_hook(lambda *_: passes.append(1))
    assert measure(wired, [lit(0, 0, LEFT), lit(1, 1, LEFT)]).metrics["accuracy"] == accuracy
    assert len(passes) <= 1


def test_a_step_that_resizes_gets_no_numbers(wired, trainer):
    wired.__class__, callback = Enlarging, RegionEntropyCallback(strict=True)
    with pytest.warns(HintWarning, match="batch_fn"):
        trainer(callback).validate(wired, DataLoader([lit(0, 0, LEFT)], collate_fn=collate_regions), verbose=False)
    assert not any(callback.history)


def test_metrics_by_hand(wired, measure):
    # Class a is right in both images and located in one; class b is located in one of three, and once has no box.
    items = [lit(0, 0, LEFT), lit(0, 0, RIGHT), lit(1, 1, LEFT, RIGHT), lit(1, 1, WHOLE), lit(1, 1, RIGHT), lit(0, 1)]
    result = measure(wired, [*items, lit(0, -1, LEFT)])
    assert result.per_class["images"].tolist() == [2, 4]
    assert result.per_class["corloc"].tolist() == pytest.approx([1 / 2, 1 / 3])
    expected = {
        "accuracy": 5 / 6,
        "corloc": (1 / 2 + 1 / 3) / 2,
        "corloc_whole_image": (0 + 1 / 3) / 2,
        "corloc_random_proposal": (1 / 3 + 4 / 9) / 2,
        "corloc_best_proposal": 1,
        "global_entropy": (0 + math.log(1 + 1 / (1 + math.exp(-5))) / 4) / 2,  # b, unlit: two regions nearly tie
        "regions_needed": (1 + 5 / 4) / 2,
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert all(math.isnan(result.metrics[name]) for name in ("movement", "local_entropy", "corloc_localization_branch"))


@pytest.mark.parametrize(("difficult", "expected"), [(False, 51 / 101), (True, 1)])
def test_a_missed_object_costs_map_unless_it_is_difficult(wired, measure, difficult, expected):
    result = measure(wired, [lit(0, 0, LEFT, RIGHT, difficult=torch.tensor([False, difficult]))])
    assert result.metrics["map_50"] == pytest.approx(expected)


def test_a_difficult_object_is_neither_a_hit_nor_a_miss(wired, measure):
    """The model always picks the left box. Two images count: a hit and a miss."""
    hard, easy = torch.tensor([True]), torch.tensor([False])
    counted = [lit(0, 0, LEFT, difficult=easy), lit(0, 0, RIGHT, difficult=easy)]
    ignored = [lit(0, 0, LEFT, difficult=hard), lit(0, 0, RIGHT, difficult=hard), lit(0, 0, RIGHT, difficult=hard)]
    found_instead = lit(0, 0, LEFT, RIGHT, difficult=torch.tensor([True, False]))
    metrics = measure(wired, [*counted, *ignored, found_instead]).metrics
    assert metrics["corloc"] == 1 / 2
    assert metrics["corloc_random_proposal"] == pytest.approx((1 / 3 + 1 / 3 + 1 / 2) / 3)


@pytest.mark.parametrize(("hard", "expected"), [(LEFT, 1), (WHOLE, 1 / 2)], ids=["found", "merely around it"])
def test_only_a_detection_that_finds_a_difficult_object_is_excused(wired, measure, hard, expected):
    """The first image's detection has the higher score, so as a false one it halves the precision."""
    second = lit(0, 0, LEFT, difficult=torch.tensor([False]))
    second["image"] *= 0.7
    result = measure(wired, [lit(0, 0, hard, difficult=torch.tensor([True])), second])
    assert result.metrics["map_50"] == pytest.approx(expected)


def test_another_classs_box_is_no_hit(wired, measure):
    result = measure(wired, [lit(0, [1, 1], LEFT, RIGHT, box_labels=torch.tensor([1, 0]))])
    assert result.per_class["corloc"][0] == 0
    with pytest.warns(HintWarning, match="without box_labels"):
        result = measure(wired, [lit(0, [1, 1], LEFT, RIGHT)])
    assert result.per_class["corloc"][0] == 1
    assert math.isnan(result.metrics["map_50"])


def test_true_boxes_are_clipped_and_those_outside_are_counted(wired, measure):
    with pytest.warns(HintWarning, match="1 true boxes lie wholly outside"):
        result = measure(wired, [lit(0, 0, [-50.0, -50, 8, 50]), lit(0, 0, [40.0, 0, 50, 8])])
    assert result.metrics["corloc"] == 1


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (lit(0, 0, [0.1, 0.1, 0.5, 0.9]), "boxes must be in pixels"),
        (lit(0, 0, [24.0, 0, 8, 8]), "box_convert"),
        (lit(1, 1, LEFT, box_labels=torch.tensor([2])), "count the 2 classes from 0.*got 2"),
        (lit(0, 0, LEFT, box_labels=torch.tensor([0, 1])), "one entry for each box"),
    ],
)
def test_true_boxes_in_another_convention_are_refused(wired, measure, item, message):
    with pytest.raises(ConfigurationError, match=message):
        measure(wired, [item])


def test_no_positive_label_and_no_boxes(wired, measure):
    result = measure(wired, [{"image": torch.zeros(2, 8, 32), "label": torch.zeros(2)}])
    assert {name: value for name, value in result.metrics.items() if not math.isnan(value)} == {"accuracy": 1}
    assert all(picture.draw().width > 100 for picture in report(result).pictures.values())


def test_images_with_nan_scores_are_counted(wired, measure):
    broken = lit(0, 0, RIGHT)
    broken["image"][0, 0, 0] = torch.nan
    with pytest.warns(HintWarning, match="1 of 2 images have NaN"):
        assert measure(wired, [lit(0, 0, LEFT), broken]).metrics["corloc"] == 1


def test_multilabel_metrics_match_an_independent_count_at_any_batch_size(build, measure):
    scenes, model = PatternScenes(20, multilabel=True), build().eval()
    batch, result = collate_regions(list(scenes)), measure(model, scenes, 3)
    logits = model(batch["image"]).detach()
    assert result.metrics["average_precision"] == pytest.approx(average_precision_score(batch["label"], logits))
    assert result.metrics["accuracy"] == pytest.approx(((logits > 0) == batch["label"]).all(1).float().mean().item())
    assert measure(model, scenes, 20).metrics == pytest.approx(result.metrics, nan_ok=True, rel=1e-5)


def test_movement_is_measured_on_the_same_images_only(build, trainer):
    model, callback, scenes = build(), RegionEntropyCallback(strict=True), PatternScenes(8)
    own, loader = trainer(callback), DataLoader(scenes, 4)

    def chosen():
        return torch.stack([model.explain(s["image"][None], int(s["label"]))[0].boxes[0] for s in scenes])

    before = chosen()
    own.validate(model, loader, verbose=False)
    own.test(model, DataLoader(PatternScenes(8, seed=1), 4), verbose=False)
    own.fit(model, loader, loader)
    own.validate(model, DataLoader(PatternScenes(8, seed=2), 4), verbose=False)
    expected = 1 - box_iou(before, chosen()).diag().mean().item()
    assert expected > 0
    movements = [snapshot.result.metrics["movement"] for snapshot in callback.history]
    assert movements == pytest.approx([math.nan, math.nan, expected, math.nan], nan_ok=True, abs=1e-6)
    result = callback.history[2].result
    assert result.runs == ["start", "0"]
    torch.testing.assert_close(48 * result.examples[5].trail, torch.stack([before[5], chosen()[5]]))


def test_everything_reaches_tensorboard_and_the_disk(build, trainer, tmp_path):
    callback, loader = RegionEntropyCallback(max_images=8, examples=3), DataLoader(PatternScenes(16), 8)
    own = trainer(callback, logger=TensorBoardLogger(tmp_path), max_epochs=2)
    own.fit(build(), loader, loader)
    events, result = EventAccumulator(own.logger.log_dir).Reload(), RegionHistory.load(tmp_path)[-1].result
    for name in ("accuracy", "corloc", "map_50", "global_entropy", "local_entropy", "movement"):
        assert events.Scalars(f"min_entropy/{name}")[-1].value == pytest.approx(result.metrics[name])
        assert own.callback_metrics[f"min_entropy/{name}"] == pytest.approx(result.metrics[name])
    assert set(events.Tags()["images"]) == {"min_entropy/ranked_regions", "min_entropy/chosen_region_history"}
    assert (result.per_class["images"].sum(), len(result.examples)) == (8, 3)
    for tag, picture in report(callback.history[-1].result).pictures.items():
        assert report(result).pictures[tag].draw() == picture.draw()


def test_another_kind_of_module_is_refused():
    with pytest.raises(ConfigurationError, match="watches a MinEntropyClassifier; got a LightningModule"):
        RegionEntropyCallback().check(LightningModule())
