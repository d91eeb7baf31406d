"""A run's snapshots in order. They stay on disk until asked for."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self, overload

from hint_lightning.core.errors import StoreError, warn
from hint_lightning.core.files import Place, inside, locate, move, name_of, open_file, walk, write_atomically
from hint_lightning.core.snapshot import R, Snapshot, Stamp
from hint_lightning.core.store import SUPERSEDED, Series, only_series, read_snapshot, read_stamp, write_snapshot


class BaseHistory(Sequence[Snapshot[R]]):
    """A sequence of snapshots. Each method has a subclass that sets ``method`` and ``result_type``.

    Attributes:
        series: Where new snapshots are written; None keeps only the newest one's results, in memory.
        stamps: Every snapshot's stamp, available without reading its results.
        unreadable: A message for each file that was left out.
    """

    method: ClassVar[str]
    result_type: type[R]

    def __init__(self) -> None:
        self.series: Series | None = None
        self.stamps: list[Stamp] = []
        self.unreadable: list[str] = []
        self._files: list[Place | None] = []
        self._newest: Snapshot[R] | None = None
        self._baseline: Snapshot[R] | None = None
        self._baseline_file: Place | None = None

    @classmethod
    def open(cls, series: Series) -> Self:
        """List a series' snapshots, noting in ``unreadable`` those that are damaged or too new."""
        history = cls()
        history.series = series
        history.refresh()
        return history

    def refresh(self) -> None:
        """List the files again, to follow a run that is still going on."""
        if self.series is None:
            return
        self.stamps, self.unreadable, self._files, self._newest = [], [], [], None
        self._baseline, self._baseline_file = None, self.series.baseline_file()
        for path in self.series.files():
            try:
                self.stamps.append(read_stamp(path))
                self._files.append(path)
            except StoreError as error:
                self.unreadable.append(str(error))

    @classmethod
    def load(cls, path: Place, *, name: str | None = None) -> Self:
        """Open the one run in or below a folder, with a warning for each file that cannot be read."""
        history = cls.open(only_series(path, cls.method, name))
        if not history:
            raise StoreError(" ".join(history.unreadable))
        _ = history.baseline  # so that a damaged one is told of
        for message in history.unreadable:
            warn(message)
        return history

    @property
    def baseline(self) -> Snapshot[R] | None:
        """The model as ``fit`` received it, if that was measured. It is not part of the sequence."""
        if self._baseline is None and self._baseline_file is not None:
            try:
                self._baseline = read_snapshot(self._baseline_file, self.result_type)
            except StoreError as error:
                self.unreadable += {str(error)} - set(self.unreadable)
        return self._baseline

    @baseline.setter
    def baseline(self, snapshot: Snapshot[R] | None) -> None:
        """It is written together with the next snapshot."""
        self._baseline, self._baseline_file = snapshot, None

    def append(self, snapshot: Snapshot[R]) -> None:
        """Add a snapshot and write it. If writing raises, the snapshot is still there until the next one comes."""
        self.stamps.append(snapshot.stamp)
        self._files.append(None)
        self._newest = snapshot
        if self.series is not None:
            path = self.series.next_file()
            write_snapshot(path, snapshot)
            self._files[-1] = path
            if self._baseline is not None and self._baseline_file is None:
                write_snapshot(path := self.series.place_of("baseline"), self._baseline)
                self._baseline_file = path

    def rewind(self, step: int) -> None:
        """Forget the snapshots taken after a step. Their files stay."""
        if self.baseline is not None and self.baseline.step >= step:  # it is this fit's to take
            self.baseline = None
        kept = next((index for index, stamp in enumerate(self.stamps) if stamp.step > step), len(self))
        if kept < len(self):
            del self.stamps[kept:], self._files[kept:]
            self._newest = None

    def move_to(self, series: Series) -> None:
        """Make ``series`` hold this history, and write there from now on.

        Snapshots stored elsewhere are copied. Files of another history go into a folder beside them, with a warning.
        """
        own = {locate(path) for path in [*self._files, self._baseline_file] if path}
        if others := [path for path in [*series.files(), series.baseline_file()] if path and locate(path) not in own]:
            taken, names = next(walk(series.directory))[1], (f"{SUPERSEDED}-{n}" for n in itertools.count(1))
            folder = inside(series.directory, next(name for name in names if name not in taken))
            for path in others:
                move(path, inside(folder, name_of(path)))
            warn(f"{series.directory} held {len(others)} snapshots that are not of this run. They are now in {folder}.")
        self.series = series
        present = set(map(locate, series.files()))
        for index, source in enumerate(self._files):
            if source and locate(source) not in present:
                with open_file(source) as file:
                    write_atomically(target := series.next_file(), file.read())
                self._files[index] = target
        if self.baseline is not None and series.baseline_file() is None:
            write_snapshot(path := series.place_of("baseline"), self.baseline)
            self._baseline_file = path

    @overload
    def __getitem__(self, index: int) -> Snapshot[R]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Snapshot[R]]: ...
    def __getitem__(self, index: int | slice) -> Snapshot[R] | list[Snapshot[R]]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        stamp, path = self.stamps[index], self._files[index]
        if self._newest is not None and index in (-1, len(self) - 1):
            return self._newest
        if path is None:
            return Snapshot({}, replace(stamp, failure=stamp.failure or "it was not written to disk"))
        return read_snapshot(path, self.result_type)

    def __len__(self) -> int:
        return len(self.stamps)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} snapshots)"
