"""Keep each snapshot with its own run, across resumes, new Trainers, reused folders and spawned processes."""

import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any, Generic, TypeVar

from lightning.pytorch.utilities import rank_zero_info

from hint_lightning.callbacks.bookmark import Bookmark, gather, home_of
from hint_lightning.core.errors import warn
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.lineage import Lineage, new_identity
from hint_lightning.core.room import Reserve
from hint_lightning.core.store import Series

H = TypeVar("H", bound=BaseHistory[Any])


class Archive(Generic[H]):
    """Owns one callback's history.

    Attributes:
        lineage: That of the weights in training. The history's differs while an earlier checkpoint is evaluated.
    """

    def __init__(self, history_type: type[H]) -> None:
        self._history = history_type()
        self.lineage = self._history.lineage
        self._owner = os.getpid()
        # ddp_spawn returns no callback state, so the worker leaves word here of where it wrote.
        self._note = Path(tempfile.gettempdir(), f"hint_lightning-{new_identity()}")

    @property
    def history(self) -> H:
        """The snapshots so far, including those that a spawned worker took."""
        if self._note.exists() and os.getpid() == self._owner:
            self._read_note()
            self._note.unlink()
        return self._history

    def bookmark(self) -> Bookmark:
        """What a checkpoint needs to find the history again."""
        return Bookmark(self.history.series, self.lineage)

    def catch_up(self) -> None:
        """Take over what an earlier spawned worker has written."""
        if self._note.exists():
            self._read_note()

    def begin(self) -> None:
        """Start another run. The snapshots so far stay where they are."""
        if self._history:
            rank_zero_info(
                f"A new run begins, without the {len(self._history)} {self._history.method} snapshots so far."
            )
            self._history = type(self._history)()
        self._history.baseline = None
        self.lineage = Lineage()

    def train(self, series: Series | None, reserve: Reserve, step: int, restored: Bookmark | None) -> None:
        """Train on from a step, of a checkpoint's run or else of the current one, and write to ``series``."""
        if restored is None:
            self.lineage = self.lineage.resumed(step)
            self._recover(series)
        else:
            self._history = type(self._history)()
            self.lineage = (restored.lineage or Lineage()).resumed(step)
            if series is not None:
                self.lineage = restored.identified(series).resumed(step)
                self._history = self._gathered(restored.folders(series))
                self._tell_of_resuming(restored, step)
        self._history.rewind(step)
        self._write_to(series, reserve, self.lineage)

    def evaluate(self, series: Series | None, reserve: Reserve, restored: Bookmark | None) -> None:
        """Add evaluations to a checkpoint's run, or else to the current one. No snapshot of that run is displaced."""
        lineage = self.lineage
        if restored is not None:
            lineage = (restored.lineage or lineage) if series is None else restored.identified(series)
        if lineage.run != self.lineage.run:
            self._history, self.lineage = type(self._history)(), lineage
        is_at_hand = bool(self._history) and self._history.is_in_place()
        home = None if series is None or is_at_hand else home_of(lineage, series)
        if series is not None and home is not None:
            self._history = type(self._history).open(home)
            self._history.lineage, self._history.reserve = lineage, reserve
            if home != series:
                warn(f"{series.directory} holds another run, so this evaluation joins its own in {home.directory}.")
            self._leave_note(home)
        elif series is not None and is_at_hand and self._history.series in series.superseded():
            self._history.lineage = lineage
        else:
            self._recover(series)
            self._write_to(series, reserve, lineage)

    def follow(self, lineage: Lineage) -> None:
        """On a rank that does not write, take on the first rank's lineage."""
        self.lineage = self._history.lineage = lineage

    def _recover(self, series: Series | None) -> None:
        """Find the history's files again if another run has set them aside since."""
        if series is not None and not self._history.is_in_place():
            self._history = self._gathered(self.bookmark().folders(series))

    def _gathered(self, folders: list[Series]) -> H:
        return type(self._history).of_files(*gather(self.lineage, folders))

    def _tell_of_resuming(self, restored: Bookmark, step: int) -> None:
        if self._history:
            known = " The checkpoint names no run, so they were chosen by their folder." * (restored.lineage is None)
            rank_zero_info(
                f"Resuming at step {step} with {len(self._history)} {self._history.method} snapshots.{known}"
            )
        elif restored.series is not None:
            warn(f"Found no earlier snapshots of this run in {restored.series.directory}, so the history starts here.")

    def _write_to(self, series: Series | None, reserve: Reserve, lineage: Lineage) -> None:
        self._history.lineage, self._history.reserve = lineage, reserve
        self._history.series = None  # stays so if the folder cannot be used
        if series is not None:
            self._history.move_to(series)
            self._leave_note(series)

    def _leave_note(self, series: Series) -> None:
        if os.getpid() != self._owner and multiprocessing.parent_process() is not None:
            self._note.write_text(json.dumps(Bookmark(series, self.lineage).state_dict()), encoding="utf-8")

    def _read_note(self) -> None:
        note = Bookmark.from_state(json.loads(self._note.read_text(encoding="utf-8")), self._history.method)
        if note.series is not None and note.lineage is not None:
            self._history = type(self._history).open(note.series)
            self.lineage = self._history.lineage = note.lineage
