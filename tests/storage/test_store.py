import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from hint_lightning import HintWarning, StoreError, load_history
from tests import tiny


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tiny.fit(folder := tmp_path_factory.mktemp("run"), [tiny.hint()], max_epochs=3)
    return folder


@pytest.fixture
def files(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    return sorted((tmp_path / "run" / "hint").iterdir())


def make_newer(path):
    with safe_open(path, "pt") as file:
        header = file.metadata()
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(tensors, path, header | {"format_version": "99"})


def zero_a_block(path):
    content = path.read_bytes()
    path.write_bytes(content[:-60_000] + bytes(4096) + content[-60_000 + 4096 :])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: save_file({"other": torch.ones(1)}, path), "damaged"),
        (zero_a_block, "damaged.*checksum"),
        (make_newer, "format version 99.*Upgrade"),
    ],
)
def test_one_bad_file_costs_only_itself(files, tmp_path, harm, message):
    harm(files[1])
    with pytest.warns(HintWarning, match=f"hint-000001.*{message}"):
        history = load_history(tmp_path)
    assert [snapshot.epoch for snapshot in history] == [0, 2]
    assert len(history.curves("net.late").stamps) == 2


def test_the_folder_must_hold_one_run(files, tmp_path):
    assert len(load_history(files[0].parent)) == len(load_history(tmp_path)) == 3
    with pytest.raises(StoreError, match="Found no causal results"):
        load_history(tmp_path, "causal")
    tiny.fit(tmp_path / "other", [tiny.hint()], max_epochs=1)
    with pytest.raises(StoreError, match=r"several runs.*other.*run"):
        load_history(tmp_path)


def test_a_new_run_in_the_same_folder_destroys_nothing(files, tmp_path):
    before = [path.read_bytes() for path in files]
    with pytest.warns(HintWarning, match="superseded-1"):
        tiny.fit(tmp_path / "run", [tiny.hint()], max_epochs=1)
    assert len(load_history(tmp_path)) == 1
    assert [(path.parent / "superseded-1" / path.name).read_bytes() for path in files] == before
    assert len(load_history(files[0].parent / "superseded-1")) == 3


def test_a_run_killed_while_writing_loses_that_snapshot_only(tmp_path, monkeypatch):
    """A kill leaves what the folder holds at that moment, so the folder is copied in the middle of each write."""
    copies = iter(["first", "second", "third"])
    monkeypatch.setattr("os.fsync", lambda descriptor: shutil.copytree(tmp_path / "run", tmp_path / next(copies)))
    tiny.fit(tmp_path / "run", [tiny.hint()])
    for copy, files in (("second", 2), ("third", 3)):  # the baseline is written second
        (snapshot,) = history = load_history(tmp_path / copy)
        assert (snapshot.epoch, history.unreadable, history.baseline is None) == (0, [], copy == "second")
        assert len(list((tmp_path / copy / "hint").iterdir())) == files
