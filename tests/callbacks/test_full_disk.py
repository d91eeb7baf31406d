"""A disk that fills costs snapshots and pictures, and never the user's training, checkpoints or logs."""

import os
import shutil
from types import SimpleNamespace

import pytest
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.tensorflow_stub.io.gfile import GFile

from hint_lightning import HintWarning
from hint_lightning.storage.disk_space import FOR_LOGS, SPARE_FILES
from tests import tiny
from tests.contract.conftest import NAMES, Case


@pytest.mark.parametrize("name", NAMES)
def test_the_room_for_checkpoints_and_logs_is_left(name, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=2**40, free=FOR_LOGS + 100))
    case, loggers = Case(name, tmp_path), [TensorBoardLogger(tmp_path), CSVLogger(tmp_path, "csv")]
    with pytest.warns(HintWarning, match="nearly full.*dirpath="):
        case.fit(callback := case.callback(), logger=loggers, enable_checkpointing=True, max_epochs=1)
    assert callback.history[-1]
    assert [path.suffix for path in tmp_path.rglob("*") if path.suffix in (".ckpt", ".safetensors")] == [".ckpt"]
    assert not any(f"{case.method}/".encode() in path.read_bytes() for path in tmp_path.rglob("*.*") if is_log(path))


@pytest.mark.parametrize(("inodes", "is_limited"), [(SPARE_FILES + 6, True), (0, False)])
def test_the_last_inodes_are_left_too(tmp_path, monkeypatch, recwarn, inodes, is_limited):
    """A disk that reports no inodes at all has no such limit."""
    real = os.statvfs(tmp_path)

    def statvfs(path):
        free = max(0, inodes - len(list(tmp_path.rglob("*"))))
        return os.statvfs_result([*real[:5], inodes, free, free, *real[8:]])

    monkeypatch.setattr(os, "statvfs", statvfs)
    tiny.fit(tmp_path, [tiny.hint()], max_epochs=6, limit_train_batches=1, enable_checkpointing=True)
    assert len(list(tmp_path.rglob("*.safetensors"))) == (3 if is_limited else 7)
    assert any("inodes left" in str(warning.message) for warning in recwarn) == is_limited


def is_log(path):
    return path.suffix == ".csv" or "tfevents" in path.name


@pytest.mark.parametrize(("checkpoints", "is_written"), [(1, False), (30, True)])
def test_that_room_grows_with_the_model(tmp_path, monkeypatch, checkpoints, is_written, recwarn):
    module = tiny.Module()
    module.spare = tiny.nn.Linear(512, 512)  # a MiB
    room = SimpleNamespace(total=2**40, free=FOR_LOGS + checkpoints * 3 * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: room)
    tiny.fit(tmp_path, [tiny.hint(baseline=False)], module, max_epochs=1, enable_checkpointing=True)
    assert any(tmp_path.rglob("*.safetensors")) == is_written


@pytest.mark.parametrize("refused", [b"hint/seconds", b"hint/net.late/masks", b"hint/net.late/top_neurons"])
def test_a_write_that_breaks_off_leaves_tensorboard_working(tmp_path, monkeypatch, refused):
    """A quota gives no sign beforehand."""
    write = GFile.write

    def write_half(file, content):
        write(file, content[: len(content) // 2] if refused in content else content)
        if refused in content:
            raise OSError(122, "Disk quota exceeded")

    monkeypatch.setattr(GFile, "write", write_half)
    with pytest.warns(HintWarning, match="Disk quota exceeded"):
        tiny.fit(tmp_path, [tiny.hint(baseline=False)], logger=(logger := TensorBoardLogger(tmp_path)))
    assert [event.step for event in EventAccumulator(logger.log_dir).Reload().Scalars("loss")] == list(range(6))
    assert len(list(tmp_path.rglob("*tfevents*"))) == 1


def test_a_limit_on_file_size_is_left_to_the_users_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("resource"), "getrlimit", lambda kind: (20_000, 20_000))
    with pytest.warns(HintWarning, match="ulimit -f"):
        tiny.fit(tmp_path, [tiny.hint()], logger=TensorBoardLogger(tmp_path))
    assert next(tmp_path.rglob("*tfevents*")).stat().st_size < 12_000
