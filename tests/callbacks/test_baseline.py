"""The model as fit received it, and what is judged against it."""

import copy

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch import nn
from torch.nn.utils import prune

from hint_lightning import HintWarning, load_history
from tests import tiny
from tests.callbacks.test_trainers import SORTED, Stream, explained
from tests.reporting.test_loggers import logged

VAL = tiny.loader(tiny.patches(240, seed=1), 80)


def assert_untrained(history, loader=None, **options):
    found, expected = history.baseline.result, explained(tiny.Module(), loader, **options)
    tiny.assert_same_result(found, expected, 1e-4)
    assert (history.baseline.step, history.baseline.stamp.label) == (0, "start")


def test_it_is_the_untrained_model_and_no_part_of_the_sequence(tmp_path):
    hint = tiny.hint(strict=True, every_n_epochs=2)
    trainer = tiny.fit(tmp_path, [hint], max_epochs=4)
    for history in (hint.history, load_history(tmp_path)):
        assert [snapshot.epoch for snapshot in history] == [1, 3]
        assert_untrained(history)
    trainer.save_checkpoint(tmp_path / "late.ckpt")
    assert "first_weights" not in torch.load(tmp_path / "late.ckpt")["callbacks"][hint.state_key]
    tiny.fit(tmp_path / "off", [off := tiny.hint(baseline=False)])
    assert off.history.baseline is None


def test_it_starts_the_logged_curve_which_a_checkpoint_can_monitor(tmp_path):
    hint, saver = tiny.hint(), ModelCheckpoint(monitor="hint/readability", mode="max")
    curve = logged(tmp_path, hint).Scalars("hint/net.late/readability/dog")
    assert [event.step for event in curve] == [0, 2, 5]
    expected = [snapshot.result.score("dog").readability for snapshot in (hint.history.baseline, *hint.history)]
    assert [event.value for event in curve] == pytest.approx(expected)
    tiny.fit(tmp_path / "saved", [hint := tiny.hint(), saver], enable_checkpointing=True)
    assert float(saver.best_model_score) == pytest.approx(
        max(s.result.scores["readability"].mean() for s in hint.history)
    )


@pytest.mark.parametrize("step", [1, 5], ids=["before the first validation", "after it"])
def test_it_survives_a_resume(tmp_path, step):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    tiny.fit(tmp_path / "first", [tiny.hint(), saver], enable_checkpointing=True)
    torch.load(path := tmp_path / f"step={step}.ckpt", weights_only=True)
    tiny.fit(tmp_path / "second", [tiny.hint(strict=True)], tiny.Module(tiny.network(seed=9)), ckpt_path=path)
    assert_untrained(load_history(tmp_path / "second"))


def test_a_callback_that_trains_another_model_takes_a_new_one(tmp_path):
    hint = tiny.hint(strict=True)
    tiny.fit(tmp_path, [hint], tiny.Module(tiny.network(seed=9)))
    with pytest.warns(HintWarning, match="superseded-1"):
        tiny.fit(tmp_path, [hint])
    assert_untrained(load_history(tmp_path))
    assert (
        load_history(tmp_path / "hint" / "superseded-1")
        .baseline.result.shapley.ne(hint.history.baseline.result.shapley)
        .any()
    )


@pytest.mark.parametrize("order", [1, -1])
def test_weight_averaging_does_not_reach_it(tmp_path, order):
    tiny.fit(tmp_path, [hint := tiny.hint(strict=True, max_images=70), tiny.weight_averaging()][::order])
    assert_untrained(hint.history, max_images=70)


def test_a_stream_gets_it_on_the_images_of_its_later_runs(tmp_path):
    with pytest.warns(HintWarning, match="length is unknown"):
        tiny.fit(tmp_path, [tiny.hint(max_images=120)], val=tiny.loader(Stream(SORTED)), max_epochs=3)
    assert_untrained(load_history(tmp_path), tiny.loader(SORTED), max_images=120)


def test_a_model_that_changes_its_form_gets_a_warning_and_no_wrong_baseline(tmp_path):
    pruner = LambdaCallback(on_train_epoch_start=lambda _, module: prune.identity(module.net.late[0], "weight"))
    with pytest.warns(HintWarning, match="could not take its baseline.*changed its form"):
        tiny.fit(tmp_path, [hint := tiny.hint(), pruner], max_epochs=1)
    assert hint.history.baseline is None
    assert hint.history[-1]


def test_a_frozen_layer_under_a_learning_head_does_not_change(tmp_path):
    module, hint = tiny.Module(), tiny.hint(strict=True)
    module.net[:2].requires_grad_(False).eval()
    nn.init.zeros_(module.net.head[3].weight)  # no saliency at all, at first
    tiny.fit(tmp_path, [hint], module, VAL, max_epochs=4)
    changes = hint.history.changes("net.late").values()
    assert all(change.verdict == "alike" and change.before == change.after for change in changes)
    assert {event.kind for event in hint.history.events("net.late")} == {"start"}


def test_pruning_shows_in_changes_since():
    whole = tiny.Module()
    pruned = copy.deepcopy(whole)
    pruned.net.early[0].weight.data[:, :2] = 0  # it sees only blue, the vehicles' colour
    before, after, halved = (explained(own, VAL) for own in (whole, pruned, copy.deepcopy(whole).bfloat16()))
    verdicts = {concept: change.verdict for concept, change in after.changes_since(before).items()}
    assert [verdicts[concept] for concept in ("dog", "bird", "vehicle")] == ["weaker", "weaker", "alike"]
    assert "stronger" not in verdicts.values()
    assert {change.verdict for change in halved.changes_since(before).values()} == {"alike"}
    pruned.net.early[0].weight.data[:] = 0
    assert {change.verdict for change in explained(pruned, VAL).changes_since(before).values()} == {"weaker"}
