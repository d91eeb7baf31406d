"""What every callback in the package promises. A new callback needs a file in `cases`."""

import importlib
import pickle
import pkgutil
import random
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hint_lightning.callbacks
from hint_lightning import ConfigurationError, HintWarning, load_history
from hint_lightning.callbacks.base import ObservingCallback
from tests import tiny
from tests.contract.conftest import NAMES, Case


def test_every_callback_in_the_package_has_a_case(tmp_path):
    package = hint_lightning.callbacks
    modules = [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]
    found = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Callback) and hasattr(value, "history_type")
    }
    assert found == {Case(name, tmp_path).source.CALLBACK for name in NAMES}
    assert all(issubclass(callback, ObservingCallback) for callback in found)
    assert {callback.__name__ for callback in found} <= set(hint_lightning.__all__)


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@pytest.mark.parametrize("options", [{}, {"accumulate_grad_batches": 3, "val_check_interval": 2, "max_epochs": 1}])
def test_training_is_bit_identical(case, options):
    np.random.seed(0)
    random.seed(0)
    plain, expected = case.fit(**options).lightning_module, random_states()
    np.random.seed(0)
    random.seed(0)
    callback = case.callback(strict=True)
    watched = case.fit(callback, **options).lightning_module
    tiny.assert_same_weights(plain, watched)
    assert random_states() == expected
    assert [bool(snapshot) for snapshot in callback.history] == [True, True]
    assert tiny.hooks_on(watched) == tiny.hooks_on(plain)
    assert [m.training for m in watched.modules()] == [m.training for m in plain.modules()]
    assert [p.requires_grad for p in watched.parameters()] == [p.requires_grad for p in plain.parameters()]


def run_out_of_memory(*args, **kwargs):
    raise torch.OutOfMemoryError("no memory left")


@pytest.mark.parametrize("step", ["observer", "add", "finish"])
def test_a_failure_warns_and_is_recorded_and_training_goes_on(case, monkeypatch, step):
    callback = case.callback()
    tiny.break_at(monkeypatch, callback, step, run_out_of_memory)
    with pytest.warns(HintWarning, match="no memory left"):
        watched = case.fit(callback).lightning_module
    tiny.assert_same_weights(case.fit().lightning_module, watched)
    assert [s.failure for s in load_history(case.folder, case.method)] == ["OutOfMemoryError: no memory left"] * 2


def test_strict_raises(case, monkeypatch):
    callback = case.callback(strict=True)
    tiny.break_at(monkeypatch, callback, "finish", run_out_of_memory)
    with pytest.raises(torch.OutOfMemoryError):
        case.fit(callback)


def test_a_full_disk_loses_the_files_only(case, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    callback = case.callback()
    with pytest.warns(HintWarning, match="No space left"):
        trainer = case.fit(callback)
    assert trainer.current_epoch == 2
    assert callback.history[-1]
    assert not list(case.folder.rglob("*safetensors*"))


def test_validate_and_test_work_before_and_after_fit(case):
    callback, module, (train, val) = case.callback(strict=True), case.module(), case.loaders()
    trainer = tiny.trainer(case.folder, [callback], max_epochs=1, limit_train_batches=2)
    trainer.validate(module, val, verbose=False)
    trainer.fit(module, train, val)
    trainer.test(module, val, verbose=False)
    stored = load_history(case.folder, case.method)
    assert [stamp.stage for stamp in stored.stamps] == ["validate", "fit", "test"]
    in_fit, in_test = (snapshot.result.to_record() for snapshot in stored[1:])
    kept = callback.history[-1].result.to_record()
    torch.testing.assert_close(in_test.tensors, kept.tensors, rtol=0, atol=0, equal_nan=True)
    assert in_fit.tensors.keys() <= in_test.tensors.keys()


def test_resuming_continues_the_history_and_the_checkpoint_needs_no_package(case):
    saver = ModelCheckpoint(case.folder / "checkpoints", "{epoch}", save_top_k=-1)
    case.fit(case.callback(), saver, enable_checkpointing=True)
    checkpoint, resumed = case.folder / "checkpoints" / "epoch=0.ckpt", case.callback()
    with pytest.warns(HintWarning, match="not of this run"):
        case.fit(resumed, ckpt_path=checkpoint, max_epochs=3)
    assert [snapshot.epoch for snapshot in load_history(case.folder, case.method)] == [0, 1, 2]
    assert [snapshot.epoch for snapshot in resumed.history] == [0, 1, 2]
    assert "callbacks" in torch.load(checkpoint, weights_only=True)


def test_loggers_get_tags_under_the_methods_name(case):
    loggers = [TensorBoardLogger(case.folder, default_hp_metric=False), CSVLogger(case.folder, "csv")]
    case.fit(case.callback(strict=True), logger=loggers, max_epochs=1)
    tags = EventAccumulator(loggers[0].log_dir).Reload().Tags()
    assert f"{case.method}/seconds" in tags["scalars"]
    assert tags["images"]
    assert all(tag.startswith(f"{case.method}/") for tag in tags["images"] + tags["tensors"])
    assert f"{case.method}/seconds" in (case.folder / "csv/version_0/metrics.csv").read_text()
    assert len(load_history(loggers[0].log_dir, case.method)) == 1


def test_every_n_epochs_dirpath_and_two_instances(case):
    every, second = case.callback(dirpath=case.folder / "own"), case.callback(every_n_epochs=2, name="rare")
    case.fit(every, second, limit_train_batches=1)
    assert [snapshot.epoch for snapshot in load_history(case.folder / "own", case.method)] == [0, 1]
    assert [snapshot.epoch for snapshot in load_history(case.folder, case.method, name="rare")] == [1]


def test_fast_dev_run_writes_nothing(case):
    callback = case.callback()
    assert case.fit(callback, fast_dev_run=True).global_step >= 1
    assert len(callback.history) == 1
    assert not list(case.folder.rglob("*.safetensors"))


def test_no_validation_warns(case):
    with pytest.warns(HintWarning, match="has none"):
        case.fit(case.callback(), limit_val_batches=0, max_epochs=1)


def test_it_pickles_and_has_a_stable_key(case):
    assert pickle.loads(pickle.dumps(case.callback())).state_key == case.callback().state_key


def test_the_key_is_worked_out_once(case):
    callback = case.callback()
    with mock.patch.object(callback, "identity", wraps=callback.identity) as identity:
        case.fit(callback, max_epochs=1)
    assert identity.call_count == 1


@pytest.mark.parametrize("option", [{"every_n_epochs": -1}, {"name": "../up"}, {"dataloader_idx": "first"}])
def test_wrong_shared_options_raise_at_once(case, option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        case.callback(**option)


@pytest.mark.slow
def test_two_processes_train_as_without_it_and_one_writes(tmp_path, request):
    """One test for all cases, as starting the processes takes most of the time."""
    command = [sys.executable, "-m", "tests.contract.two_processes", str(tmp_path)]
    subprocess.run(command, check=True, timeout=900, cwd=request.config.rootpath)
    for case in (Case(name, tmp_path / name) for name in NAMES):
        plain, watched = (torch.load(case.folder / f"{name}.pt") for name in ("plain", "watched"))
        torch.testing.assert_close(plain, watched, rtol=0, atol=0)
        histories = [load_history(case.folder / part, case.method) for part in ("fit", "inference")]
        assert [[bool(snapshot) for snapshot in history] for history in histories] == [[True, True], [True]]
