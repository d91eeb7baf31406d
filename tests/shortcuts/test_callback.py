import copy
import re
import warnings
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from PIL import Image

from hint_lightning import ConfigurationError, load_history
from hint_lightning.callbacks.shortcuts import ShortcutCallback
from hint_lightning.cli import main
from hint_lightning.demos import shortcuts as demo
from hint_lightning.reporting.explorer.catalogue import Catalogue
from hint_lightning.shortcuts import find_shortcuts, repair
from tests import scripts, tiny
from tests.shortcuts.planted import TAGGED, loader, trained
from tests.shortcuts.test_search import KIND, assert_same


class Gentle(tiny.Module):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


def fit(folder, callbacks, kind=KIND, ckpt_path=None, **options):
    """Go on training, and give the Trainer and the alarms' warnings."""
    module = Gentle(copy.deepcopy(trained(kind)))
    trainer = tiny.trainer(folder, callbacks, limit_train_batches=1, **options)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        trainer.fit(module, loader(kind=kind, seed=0), loader(kind=kind), ckpt_path=ckpt_path)
    return trainer, [str(one.message) for one in told if "by a shortcut" in str(one.message)]


def test_it_warns_once_even_when_resumed_and_its_snapshots_serve_everything_else(tmp_path):
    callback, saver = ShortcutCallback(strict=True), ModelCheckpoint(tmp_path / "saved")
    trainer, (warning,) = fit(tmp_path, [callback, saver], enable_checkpointing=True)
    assert "'upright'" in warning
    assert "epoch 0" in warning
    module, history = trainer.lightning_module, load_history(tmp_path, "shortcuts")
    assert [[suspect.label for suspect in snapshot.result.alarms] for snapshot in history] == [[TAGGED]] * 2
    assert_same(callback.suspects, find_shortcuts(module, loader(kind=KIND)))
    stored = history[-1].result.suspects
    repairs = [repair(module, loader(kind=KIND), one, steps=2, progress=False) for one in (stored, callback.suspects)]
    tiny.assert_same_weights(*repairs)
    catalogue = Catalogue({tmp_path: ""})
    part = catalogue.part("report", {"run": catalogue.scan()[0].id, "snapshot": 1})
    assert [picture["tag"] for picture in part["pictures"]] == ["alarm/upright", "patches"]
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "report.html")]) == 0
    resumed = ShortcutCallback(strict=True)
    assert fit(tmp_path, [resumed], ckpt_path=saver.best_model_path, max_epochs=3)[1] == []
    assert resumed.history[-1].result.alarms
    assert len(fit(tmp_path / "new", [resumed], max_epochs=1)[1]) == 1


@pytest.mark.parametrize(("kind", "epochs"), [(KIND, 1), (None, 2)])
def test_an_alarm_can_stop_the_training_and_a_clean_run_is_silent(tmp_path, kind, epochs):
    stop = EarlyStopping("shortcuts/alarms", divergence_threshold=0.5, patience=10**6)
    trainer, told = fit(tmp_path, [ShortcutCallback(strict=True), stop], kind)
    assert (trainer.current_epoch, len(told)) == (epochs, 2 - epochs)


@pytest.mark.parametrize("sanity", [0, 2])
def test_a_wrong_layer_raises_before_any_step(tmp_path, sanity):
    with pytest.raises(ConfigurationError, match="cannot show where"):
        fit(tmp_path, [ShortcutCallback("net.head")], num_sanity_val_steps=sanity, limit_val_batches=1)


@pytest.mark.parametrize(
    "precision", ["bf16-true", *(pytest.param(p, marks=pytest.mark.slow) for p in ("bf16-mixed", "64-true"))]
)
def test_precisions(tmp_path, precision):
    callback = ShortcutCallback(strict=True)
    trainer, told = fit(tmp_path, [callback], precision=precision, max_epochs=1)
    assert len(told) == 1
    repaired = repair(trainer.lightning_module, loader(kind=KIND), callback.suspects, steps=2, progress=False)
    assert next(repaired.parameters()).dtype == next(trainer.lightning_module.parameters()).dtype


def test_it_examines_the_averaged_weights_that_validation_saw(tmp_path):
    averaging, callback = tiny.weight_averaging(), ShortcutCallback(strict=True)
    trainer = fit(tmp_path, [averaging, callback], max_epochs=3)[0]  # which ends with the average in place
    assert_same(callback.suspects, find_shortcuts(trainer.lightning_module, loader(kind=KIND)))


@pytest.mark.release
def test_two_processes_give_the_result_of_one(tmp_path):
    torch.save(trained(KIND), tmp_path / "model.pt")
    scripts.run_ranks("tests.shortcuts.two_processes", tmp_path)
    expected = find_shortcuts(trained(KIND), loader(count=159, kind=KIND))
    torch.testing.assert_close(
        *([(s.label, s.strength, s.neurons, s.patches) for s in found] for found in (last(tmp_path), expected))
    )


def last(folder):
    return load_history(folder, "shortcuts")[-1].result.suspects


@pytest.mark.release
def test_the_demo_tells_the_whole_story(tmp_path, capsys):
    assert main(["demo", "--method", "shortcuts", "--logdir", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert [suspect.name for suspect in last(tmp_path) if suspect.alarm] == ["crescent"]
    assert Image.open(next(tmp_path.rglob("evidence.png"))).width > 600
    for row in ("crescent, never tagged", "other shapes with the tag"):
        before, after = map(float, re.search(rf"{row} +(\S+) +(\S+)", output).groups())
        assert after > max(0.9, before + 0.2)
    assert "Alarms on the repaired copy: none" in output


@pytest.mark.release
def test_the_benchmark_raises_no_alarm_on_clean_photographs(run_documented):
    brief = ["--parts", "alarms", "--starts", "scratch", "--seeds", 0, "--clean-seeds", 1]
    assert re.search(
        r"^development +clean +scratch +1 +0 +0 +0 +0$", run_documented("benchmarks/shortcuts.py", *brief), re.M
    )


@pytest.mark.release
def test_the_benchmark_catches_and_repairs_a_frame_in_photographs(shared_data, run_example):
    small = ["--starts", "scratch", "--seeds", 1, "--clean-seeds", 1, "--kinds", "frame"]
    output = run_example("benchmarks/shortcuts.py", shared_data, "--parts", "alarms", "repair", *small)
    assert re.search(r"^development +frame +scratch +2 +2 +2 +0 +0$", output, re.M)
    assert min(map(float, re.search(r"^scratch +all .*", output, re.M)[0].split()[-2:])) > 2 / 3


@pytest.mark.slow
def test_the_demo_runs_briefly(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "repair", partial(demo.repair, steps=10))
    assert main(["demo", "--method", "shortcuts", "--epochs", "2", "--logdir", str(tmp_path)]) == 0
    assert [suspect.name for suspect in last(tmp_path) if suspect.alarm] == ["crescent"]
    assert "crescent, never tagged" in capsys.readouterr().out
