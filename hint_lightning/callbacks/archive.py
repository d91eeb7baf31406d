"""Keep a callback's history in one piece across resumes, new Trainers and spawned processes."""

import multiprocessing
import os
import tempfile
import uuid
from pathlib import Path
from typing import Any, Generic, TypeVar

from hint_lightning.core.errors import warn
from hint_lightning.core.files import locate
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.store import Series

H = TypeVar("H", bound=BaseHistory[Any])


class Archive(Generic[H]):
    """Owns one callback's history."""

    def __init__(self, history_type: type[H]) -> None:
        self._history = history_type()
        self._restored: dict[str, Any] = {}
        self._owner = os.getpid()
        # ddp_spawn returns no callback state, so the worker leaves word here of where it wrote.
        self._note = Path(tempfile.gettempdir(), f"hint_lightning-{uuid.uuid4().hex}")

    @property
    def history(self) -> H:
        """The snapshots so far, including those that a spawned worker took."""
        if self._note.exists() and os.getpid() == self._owner:
            self._read_note()
            self._note.unlink()
        return self._history

    def state_dict(self) -> dict[str, Any]:
        """Say where the snapshots are, in plain values that load weights-only."""
        series = self.history.series
        return {} if series is None else {"directory": str(series.directory), "name": series.name}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Note a checkpoint's history, to be taken up if training resumes."""
        self._restored = dict(state)

    def attach(self, series: Series | None, *, resume_from: int | None) -> None:
        """Write to ``series`` from now on, after bringing the history so far there.

        Args:
            series: None on ranks that do not write.
            resume_from: The step at which training starts; None when only evaluating.
        """
        restored, self._restored = self._restored, {}
        if series is not None and self._note.exists():
            self._read_note()
        if resume_from is not None:
            if restored and series is not None:
                self._take_up(Series(locate(restored["directory"]), series.method, restored["name"]), series)
            self._history.rewind(resume_from)
        self._history.series = None  # stays so if the folder cannot be used
        if series is not None:
            self._history.move_to(series)
            if os.getpid() != self._owner and multiprocessing.parent_process() is not None:
                self._note.write_text(f"{series.name or ''}\n{series.directory}", encoding="utf-8")

    def _take_up(self, earlier: Series, current: Series) -> None:
        found = next((series for series in (earlier, current) if series.files()), None)  # the logs may have moved
        if found is None:
            warn(f"Found no earlier snapshots in {earlier.directory}, so the history starts here.")
        else:
            self._history = type(self._history).open(found)

    def _read_note(self) -> None:
        name, directory = self._note.read_text(encoding="utf-8").split("\n", 1)
        self._history = type(self._history).open(Series(locate(directory), self._history.method, name or None))
