"""A store that fails costs the snapshot that is being written, and no other."""

from contextlib import suppress

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from hint_lightning import StoreError
from hint_lightning.storage.store import find_series
from tests.storage.plain import Job, Words, words

pytestmark = pytest.mark.filterwarnings("ignore")
ROOT = "memory://failing/widths=[8,16]"
CALLS = {MemoryFileSystem: ["ls", "info", "_open", "makedirs", "cp_file", "rm_file"], MemoryFile: ["write", "read"]}


class OwnError(Exception):
    """As a store's library has them: no `OSError`."""


class Faults:
    """Counts the calls to the store, and fails some. A late fault comes after the store has done the work."""

    def __init__(self, monkeypatch):
        self.reset()
        self._depth = 0
        for owner, names in CALLS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._wrapped(getattr(owner, name)), raising=False)

    def reset(self, failing=(), is_late=False):
        self.failing = failing
        self.is_late = is_late
        self.calls = 0
        self.raised = 0

    def _wrapped(self, method):
        def call(*args, **kwargs):
            fails = self._depth == 0 and self.calls in self.failing
            self.calls += self._depth == 0
            self._depth += 1
            try:
                result = None if fails and not self.is_late else method(*args, **kwargs)
            finally:
                self._depth -= 1
            if fails:
                self.raised += 1
                raise OwnError("503 Slow Down")
            return result

        return call


def empty_the_store():
    with suppress(FileNotFoundError):
        fsspec.filesystem("memory").rm("/failing", recursive=True)


def story(faults, failing=(), is_late=False):
    """A run takes over a used folder, is resumed there from an earlier step, and then in another folder.

    Gives the last job, and the words that were being written when a fault came.
    """
    faults.reset()
    empty_the_store()
    Job("x").start(f"{ROOT}/first").take_baseline().train(2)
    faults.reset(failing, is_late)
    at_risk = set()
    checkpoint = None
    for letter, folder, steps in (("a", "first", 3), ("b", "first", 2), ("c", "second", 3)):
        job = Job(letter)
        with suppress(StoreError, OwnError):  # a callback warns
            job.start(f"{ROOT}/{folder}", checkpoint)
        if checkpoint is None:
            job.take_baseline()
        for count in range(steps):
            before = faults.raised
            with suppress(StoreError, OwnError):
                job.train()
            if faults.raised > before:
                at_risk.add(f"{letter}{job.step}")
            if count == 1:
                checkpoint = job.checkpoint()
    if {"a1", "a2", "a3"} <= at_risk:  # the baseline is written with the first that can be
        at_risk.add("a0")
    faults.failing = ()
    return job, at_risk


def stored_anywhere():
    system = fsspec.filesystem("memory")
    return b"".join(system.store[path].getvalue() for path in system.store if path.startswith("/failing"))


@pytest.mark.parametrize(
    ("length", "is_late"),
    [(1, False), *(pytest.param(*more, marks=pytest.mark.release) for more in [(1, True), (2, False), (7, False)])],
)
def test_each_call_fails_in_turn(monkeypatch, length, is_late):
    faults = Faults(monkeypatch)
    story(faults)
    calls = faults.calls
    expected = words(Words.load(ROOT)).split()
    assert expected == ["a0", "a1", "a2", "b3", "b4", "c5", "c6", "c7"]
    assert calls > 100
    for first in range(0, calls, 1 if length < 3 else 3):
        job, at_risk = story(faults, range(first, first + length), is_late)
        if length == 1:
            at_risk = set()  # every request is made once more
        for history in (Words.load(ROOT), job.archive.history):
            found = words(history).split()
            assert [word for word in expected if word in found] == found, first
            assert set(expected) - set(found) <= at_risk, first
        assert all(f'"{word}'.encode() in stored_anywhere() for word in {"x0", "x1", "x2", "a3"} - at_risk), first
    empty_the_store()


def test_a_failed_listing_is_not_an_empty_folder(monkeypatch):
    empty_the_store()
    Job("a").start(ROOT).train(1)
    Faults(monkeypatch).reset(range(100))
    for look in (find_series, Words.load):
        with pytest.raises(StoreError, match=r"Cannot reach.*503"):
            look(ROOT)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_listing_that_lags_overwrites_nothing(tmp_path, monkeypatch, is_local):
    empty_the_store()
    folder = tmp_path if is_local else ROOT
    job = Job("a").start(folder).train(2)
    with monkeypatch.context() as patch:
        patch.setattr("hint_lightning.storage.store.list_folder", lambda folder: ([], []))
        job.train(2)
    assert words(Words.load(folder)) == "a1 a2 a3 a4"


def test_a_resume_while_the_store_is_down_finds_its_history_later(monkeypatch):
    empty_the_store()
    checkpoint = Job("a").start(f"{ROOT}/first").take_baseline().train(2).checkpoint()
    faults = Faults(monkeypatch)
    faults.reset(range(1000))
    job = Job("b")
    with pytest.raises(StoreError, match="Cannot reach"):
        job.start(f"{ROOT}/second", checkpoint)
    job.take_baseline()  # as a callback does that finds no history
    faults.reset()
    job.train(1)
    assert words(job.archive.history) == words(Words.load(ROOT)) == "a0 a1 a2 b3"


def test_every_byte_of_a_file_is_guarded(tmp_path):
    Job("a").start(tmp_path).train(2)
    path = tmp_path / "words-000001.safetensors"
    whole = path.read_bytes()
    name_of_checksum = range(whole.index(b"checksum"), whole.index(b"checksum") + 8)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        if place not in name_of_checksum:
            with pytest.warns(UserWarning, match="words-000001"):
                assert words(Words.load(tmp_path)) == "a1", place
