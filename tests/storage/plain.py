"""A method with a result of a few bytes, and jobs that store it as a callback would, without a Trainer."""

from dataclasses import dataclass

import torch

from hint_lightning.callbacks.parts.archive import Archive
from hint_lightning.callbacks.parts.bookmark import Bookmark
from hint_lightning.storage.disk_space import Reserve
from hint_lightning.storage.files import locate
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record, Snapshot, Stamp
from hint_lightning.storage.store import Series


@dataclass(frozen=True)
class Word:
    text: str

    def to_record(self):
        return Record({"text": self.text}, {"values": torch.arange(1.0, 9.0)})

    @classmethod
    def from_record(cls, record):
        return cls(record.meta["text"])


class Words(BaseHistory):
    method = "words"
    result_type = Word


class Job:
    """Its snapshot of step 3 holds the word ``<letter>3``."""

    def __init__(self, letter):
        self.letter = letter
        self.archive = Archive(Words)
        self.step = 0

    def start(self, folder, checkpoint=None):
        restored = None
        if checkpoint is not None:
            self.step, state = checkpoint
            restored = Bookmark.from_state(state, "words")
        self.archive.train(Series(locate(folder), "words"), Reserve(), self.step, restored)
        return self

    def take_baseline(self):
        self.archive.history.baseline = self._snapshot()
        return self

    def train(self, steps=1):
        for _ in range(steps):
            self.step += 1
            self.archive.history.append(self._snapshot())
        return self

    def checkpoint(self):
        return self.step, self.archive.bookmark().state_dict()

    def _snapshot(self):
        word = f"{self.letter}{self.step}"
        return Snapshot({"result": Word(word)}, Stamp(self.step, self.step, "fit", notes=(word,)))


def words(history):
    """What a history holds, with its baseline first."""
    return " ".join(snapshot.result.text for snapshot in [history.baseline, *history] if snapshot)
