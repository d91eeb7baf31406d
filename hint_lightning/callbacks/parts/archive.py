"""Keep each snapshot with its own run, across resumes, new Trainers, reused folders and spawned processes."""

import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any, Generic, TypeVar

from lightning.pytorch.utilities import rank_zero_info

from hint_lightning.callbacks.parts.bookmark import Bookmark
from hint_lightning.core.errors import warn
from hint_lightning.storage.disk_space import Reserve
from hint_lightning.storage.files import locate
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.lineage import Lineage, new_identity
from hint_lightning.storage.runs import read_series
from hint_lightning.storage.store import Series

H = TypeVar("H", bound=BaseHistory[Any])


class Archive(Generic[H]):
    """Owns one callback's history.

    Attributes:
        lineage: That of the weights in training. The history's differs while an earlier checkpoint is evaluated.
    """

    def __init__(self, history_type: type[H], *, allows_images: bool = True) -> None:
        self._allows_images = allows_images
        self._history_type = history_type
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
        self._history.allows_images = self._allows_images
        return self._history

    def bookmark(self) -> Bookmark:
        """What a checkpoint needs to find the history again."""
        other_folders = tuple(str(folder.directory) for folder in self.history.other_folders())
        return Bookmark(self.history.series, self.lineage, other_folders)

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
            self._history = self._history_type()
        self._history.baseline = None
        self.lineage = Lineage()

    def train(self, series: Series | None, reserve: Reserve, step: int, restored: Bookmark | None) -> None:
        """Train on from a step, of a checkpoint's run or else of the current one, and write to ``series``."""
        try:
            if restored is None:
                self.lineage = self.lineage.resumed(step)
                self._find_again(series)
            else:
                self._resume(restored, series, step)
        finally:  # a store that does not answer now must not cost the snapshots to come
            self._history.rewind(step)
            self._write_to(series, reserve, self.lineage)

    def evaluate(self, series: Series | None, reserve: Reserve, restored: Bookmark | None) -> None:
        """Add evaluations to a checkpoint's run, or else to the current one. No snapshot of that run is displaced."""
        lineage = self._lineage_of(restored, series)
        if lineage.run != self.lineage.run:
            self._history = self._history_type()
            self.lineage = lineage
        if series is None:
            self._write_to(None, reserve, lineage)
            return
        if self._history and self._history.is_in_place():
            if self._history.series in series.superseded():
                self._history.lineage = lineage
            else:
                self._write_to(series, reserve, lineage)
            return
        home = _home_of(lineage, series)
        if home is None:
            self._find_again(series)
            self._write_to(series, reserve, lineage)
            return
        self._history = self._history_type.open(home, lineage)
        self._history.lineage = lineage
        self._history.reserve = reserve
        if home != series:
            warn(f"{series.directory} holds another run, so this evaluation joins its own in {home.directory}.")
        self._leave_note(home)

    def follow(self, lineage: Lineage) -> None:
        """On a rank that does not write, take on the first rank's lineage."""
        self.lineage = lineage
        self._history.lineage = lineage

    def _lineage_of(self, restored: Bookmark | None, series: Series | None) -> Lineage:
        if restored is None:
            return self.lineage
        if series is None:
            return restored.lineage or self.lineage
        return restored.identified(series)

    def _resume(self, restored: Bookmark, series: Series | None, step: int) -> None:
        self._history = self._history_type()
        self.lineage = (restored.lineage or Lineage()).resumed(step)
        if series is None:
            return
        self.lineage = restored.identified(series).resumed(step)
        self._search(restored.folders(series))
        if self._history:
            message = f"Resuming at step {step} with {len(self._history)} {self._history.method} snapshots."
            if restored.lineage is None:
                message += " The checkpoint names no run, so they were chosen by their folder."
            rank_zero_info(message)
        elif restored.series is not None:
            warn(f"Found no earlier snapshots of this run in {restored.series.directory}, so the history starts here.")

    def _find_again(self, series: Series | None) -> None:
        """Look for the history's files if another run has set them aside since."""
        if series is not None and not self._history.is_in_place():
            folders = self.bookmark().folders(series)
            self._history = self._history_type()
            self._search(folders)

    def _search(self, folders: list[Series]) -> None:
        self._history.lineage = self.lineage
        self._history.search(folders)

    def _write_to(self, series: Series | None, reserve: Reserve, lineage: Lineage) -> None:
        self._history.lineage = lineage
        self._history.reserve = reserve
        if series is None:
            self._history.series = None
            return
        self._leave_note(series)
        self.history.move_to(series)

    def _leave_note(self, series: Series) -> None:
        if os.getpid() != self._owner and multiprocessing.parent_process() is not None:
            self._note.write_text(json.dumps(Bookmark(series, self.lineage).state_dict()), encoding="utf-8")

    def _read_note(self) -> None:
        note = Bookmark.from_state(json.loads(self._note.read_text(encoding="utf-8")), self._history.method)
        if note.series is not None and note.lineage is not None:
            series = note.series.at(locate(note.series.directory))
            self._history = self._history_type.open(series, note.lineage)
            self.follow(note.lineage)


def _home_of(lineage: Lineage, folder: Series) -> Series | None:
    """The series that holds a run's snapshots: the folder's own, or one that was set aside from it."""
    for series in (folder, *folder.superseded()):
        content = read_series(series)
        content.raise_if_unreachable()
        if any(lineage.is_related(file.origin) for file in content.snapshots):
            return series
    return None
