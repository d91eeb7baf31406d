"""A run's snapshots in order. They stay on disk until asked for."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self, overload

from hint_lightning.core.errors import StoreError, warn
from hint_lightning.core.files import Place, inside, locate, move, name_of, walk
from hint_lightning.core.lineage import Lineage
from hint_lightning.core.room import Reserve
from hint_lightning.core.snapshot import R, Snapshot, Stamp
from hint_lightning.core.store import (
    SUPERSEDED,
    Series,
    StoredFile,
    copy_snapshot,
    only_series,
    read_snapshot,
    write_snapshot,
)


class BaseHistory(Sequence[Snapshot[R]]):
    """A sequence of snapshots. Each method has a subclass that sets ``method`` and ``result_type``.

    Attributes:
        series: Where new snapshots are written; None keeps only the newest one's results, in memory.
        stamps: Every snapshot's stamp, available without reading its results.
        unreadable: A message for each file that was left out.
        lineage: Marks new snapshots. ``lineage.run`` is the run's identity.
        reserve: The room on the disk that new snapshots must leave free.
    """

    method: ClassVar[str]
    result_type: type[R]

    def __init__(self) -> None:
        self.series: Series | None = None
        self.stamps: list[Stamp] = []
        self.unreadable: list[str] = []
        self.lineage = Lineage()
        self.reserve: Reserve | None = None
        self._runs: set[str] = set()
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
        found, self.unreadable = [], []
        for path in self.series.files():
            try:
                found.append(StoredFile.read(path))
            except StoreError as error:
                self.unreadable.append(str(error))
        self._hold(found, self.series.baseline_file())
        if found:
            self.lineage = Lineage(found[-1].origin.run, found[-1].origin.leg)

    @classmethod
    def of_files(cls, files: Sequence[StoredFile], baseline: Place | None) -> Self:
        """Put a history together from files that may lie in several folders. `move_to` brings them into one."""
        history = cls()
        history._hold(files, baseline)
        return history

    def _hold(self, files: Sequence[StoredFile], baseline: Place | None) -> None:
        self.stamps, self._files = [file.stamp for file in files], [file.path for file in files]
        self._runs = {file.origin.run for file in files if file.origin.written}
        self._newest, self._baseline, self._baseline_file = None, None, baseline

    def is_in_place(self) -> bool:
        """Say whether the files are still this history's. Another run in the same folder sets them aside."""
        written = [(path, stamp) for path, stamp in zip(self._files, self.stamps, strict=True) if path]
        try:
            return all(StoredFile.read(path).stamp == stamp for path, stamp in written[-1:])
        except StoreError:
            return False

    @classmethod
    def load(cls, path: Place, *, name: str | None = None) -> Self:
        """Open the one run in or below a folder, with a warning for each file that cannot be read."""
        history = cls.open(only_series(path, cls.method, name))
        if not history:
            raise StoreError(" ".join(history.unreadable))
        _ = history.baseline  # so that a damaged one is told of
        for message in history.unreadable:
            warn(message)
        if len(history._runs) > 1:
            warn(f"{len(history._runs)} runs wrote to {path} at the same time. Give each run a dirpath= of its own.")
        return history

    @property
    def baseline(self) -> Snapshot[R] | None:
        """The model as ``fit`` received it, if that was measured. It is not part of the sequence."""
        if self._baseline is None and self._baseline_file is not None:
            try:
                if not self.is_in_place():
                    raise _taken_over(self._baseline_file)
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
            write_snapshot(path, snapshot, self.lineage.origin(), self.reserve)
            self._files[-1] = path
            if self._baseline is not None and self._baseline_file is None:
                self._write_baseline(self.series, self._baseline)

    def _write_baseline(self, series: Series, baseline: Snapshot[R]) -> None:
        write_snapshot(path := series.place_of("baseline"), baseline, self.lineage.origin(), self.reserve)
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
        baseline = self.baseline
        own = {locate(path) for path in [*self._files, self._baseline_file] if path}
        if others := [path for path in [*series.files(), series.baseline_file()] if path and locate(path) not in own]:
            taken, names = next(walk(series.directory))[1], (f"{SUPERSEDED}-{n}" for n in itertools.count(1))
            folder = inside(series.directory, next(name for name in names if name not in taken))
            for path in others:
                move(path, inside(folder, name_of(path)))
            warn(f"{series.directory} held {len(others)} snapshots that are not of this run. They are now in {folder}.")
        self.series = series
        places, last = {locate(path): place for place, path in enumerate(series.files())}, -1.0
        for index, source in enumerate(self._files):
            if source is None:
                continue
            if places.get(locate(source), -1) > last:
                last = places[locate(source)]
                continue
            target, last = series.next_file(), math.inf  # all later ones follow it, as readers go by the numbers
            if locate(source) in places:
                move(source, target)
            else:
                copy_snapshot(source, target, self.reserve)
            self._files[index] = target
        if baseline is not None and series.baseline_file() is None:
            self._write_baseline(series, baseline)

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
        snapshot = read_snapshot(path, self.result_type)
        if snapshot.stamp != stamp:
            raise _taken_over(path)
        return snapshot

    def __len__(self) -> int:
        return len(self.stamps)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} snapshots)"


def _taken_over(path: Place) -> StoreError:
    return StoreError(f"Another run has taken the place of {path}. This one's files are in a {SUPERSEDED}-N beside it.")
