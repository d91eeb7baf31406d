"""A run's snapshots in order. They stay on disk until asked for."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self, overload

from hint_lightning.core.errors import StoreError, warn
from hint_lightning.storage.disk_space import Reserve
from hint_lightning.storage.files import (
    Place,
    UnreachableError,
    folder_of,
    hard_link,
    inside,
    locate,
    move,
    name_of,
    read_file,
    share_a_store,
    way_to,
)
from hint_lightning.storage.lineage import Lineage, Origin, Past
from hint_lightning.storage.runs import Found, StoredRun, gather, only_run, read_series, runs_in, short_identity
from hint_lightning.storage.snapshot import R, Record, Snapshot, Stamp
from hint_lightning.storage.store import (
    SUPERSEDED,
    Series,
    StoredFile,
    encode_snapshot,
    read_digests,
    read_snapshot,
    write_file,
)

# A long run stores its first snapshots in full, and its last. The others are light.
FIRST_IN_FULL = 30


class BaseHistory(Sequence[Snapshot[R]]):
    """A sequence of snapshots. Each method has a subclass that sets ``method`` and ``result_type``.

    Attributes:
        series: Where new snapshots are written; None keeps only the newest one's results, in memory.
        stamps: Every snapshot's stamp, available without reading its results.
        unreadable: A message for each file that was left out.
        lineage: Gives new snapshots their identity. ``lineage.run`` is the run's.
        reserve: The space on the disk that new snapshots must leave free.
        allows_images: Whether new files may hold input pixels.
    """

    method: ClassVar[str]
    result_type: type[R]

    def __init__(self) -> None:
        self.series: Series | None = None
        self.stamps: list[Stamp] = []
        self.unreadable: list[str] = []
        self.lineage = Lineage()
        self.reserve: Reserve | None = None
        self.allows_images = True
        self.without_shared: set[Stamp] = set()  # of snapshots that were read, and had no shared record
        self._files: list[StoredFile | None] = []  # None for a snapshot that could not be written
        self._newest: Snapshot[R] | None = None
        self._baseline: Snapshot[R] | None = None
        self._baseline_file: StoredFile | None = None
        self._last_if_light: Snapshot[R] | None = None
        # What is left to do while the storage does not answer. Each new snapshot tries again.
        self._folders_to_search: list[Series] = []
        self._must_move_in = False

    # Reading

    @classmethod
    def load(cls, path: Place, *, name: str | None = None, run: str | None = None) -> Self:
        """Open the one run in or below a folder, with a warning for each file that cannot be read."""
        stored = only_run(path, cls.method, name, run)
        history = cls()
        history.series = stored.series
        history._hold_run(stored)
        history._leave_out_damaged()
        if not history:
            raise StoreError(" ".join(history.unreadable))
        _ = history.baseline  # so that a damaged one is told of
        for message in history.unreadable:
            warn(message)
        return history

    @classmethod
    def open(cls, series: Series, lineage: Lineage | None = None) -> Self:
        """List a folder's snapshots, noting in ``unreadable`` those that are damaged or too new.

        If it holds several runs, this is the lineage's, or else the newest.
        """
        history = cls()
        history.series = series
        history.lineage = lineage or history.lineage
        history.refresh()
        return history

    def refresh(self) -> None:
        """List the files again, to follow a run that is still going on."""
        if self.series is None:
            return
        runs, problems = runs_in(self.series)
        if not runs:
            self._hold(Found(problems=problems))
            return
        own = [run for run in runs if run.lineage.stretch == self.lineage.stretch]
        related = [run for run in runs if self.lineage.is_related(run.newest.origin)]
        chosen = [*own, *related, *runs][0]
        self._hold_run(chosen)
        for run in runs:
            if run is not chosen:
                self.unreadable.append(
                    f"Another run wrote to this folder at the same time, and is left out. Open it with "
                    f"load_history(folder, run={short_identity(run, runs)!r}), and give each run a dirpath= of its own."
                )

    @property
    def baseline(self) -> Snapshot[R] | None:
        """The model as ``fit`` received it, if that was measured. It is not part of the sequence."""
        if self._baseline is None and self._baseline_file is not None:
            try:
                self._baseline = self._read(self._baseline_file)
            except StoreError as error:
                self.note_unreadable(error)
        return self._baseline

    @baseline.setter
    def baseline(self, snapshot: Snapshot[R] | None) -> None:
        """It is written together with the next snapshot."""
        self._baseline = snapshot
        self._baseline_file = None

    @property
    def paths(self) -> list[Place | None]:
        """Where each snapshot is stored; None for one that could not be written."""
        return [None if file is None else file.path for file in self._files]

    def file_of(self, index: int) -> StoredFile | None:
        """A snapshot's file, unless it could not be written."""
        return self._files[index]

    def note_unreadable(self, error: StoreError) -> bool:
        """Add an error to ``unreadable``, and say whether it is new."""
        is_new = str(error) not in self.unreadable
        if is_new:
            self.unreadable.append(str(error))
        return is_new

    @overload
    def __getitem__(self, index: int) -> Snapshot[R]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Snapshot[R]]: ...
    def __getitem__(self, index: int | slice) -> Snapshot[R] | list[Snapshot[R]]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        stamp = self.stamps[index]
        file = self._files[index]
        newest = self._newest  # the thread that logs may ask while the training adds the next one
        if newest is not None and index in (-1, len(self) - 1) and newest.stamp == stamp:
            return newest
        if file is None:
            return Snapshot({}, replace(stamp, failure=stamp.failure or "it was not written to disk"))
        return self._read(file)

    def __len__(self) -> int:
        return len(self.stamps)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} snapshots)"

    def _read(self, file: StoredFile) -> Snapshot[R]:
        snapshot = read_snapshot(file.path, self.result_type)
        self._note_read(file, snapshot.stamp, has_shared=snapshot.shared is not None)
        return snapshot

    def _digests_to_store(self, snapshot: Snapshot[R]) -> dict[str, Record]:
        """Small records that a file also holds, and that can be read without the rest. A subclass may have some."""
        return {}

    def _stored_digests(self, index: int) -> dict[str, Record] | None:
        """What `_digests_to_store` gave, if the snapshot's file holds it."""
        file = self._files[index]
        if file is None or not file.has_digests:
            return None
        digests = read_digests(file.path)
        self._note_read(file, digests.stamp, has_shared=digests.has_shared)
        return digests.records

    def _note_read(self, file: StoredFile, stamp: Stamp, *, has_shared: bool) -> None:
        if stamp != file.stamp:
            raise StoreError(
                f"Another run has taken the place of {file.path}. This one's files are in a {SUPERSEDED}-N beside it."
            )
        if not has_shared and self.stamps.count(stamp) == 1:
            self.without_shared.add(stamp)

    def _hold_run(self, run: StoredRun) -> None:
        self._hold(run.found)
        self.lineage = run.lineage

    def _hold(self, found: Found) -> None:
        self._set_entries([(file.stamp, file) for file in found.snapshots])
        self._baseline = None
        self._baseline_file = found.baseline
        self.unreadable = list(dict.fromkeys(map(str, found.problems)))

    def _entries(self) -> list[tuple[Stamp, StoredFile | None]]:
        return list(zip(self.stamps, self._files, strict=True))

    def _set_entries(self, entries: Sequence[tuple[Stamp, StoredFile | None]]) -> None:
        self.stamps = [stamp for stamp, _ in entries]
        self._files = [file for _, file in entries]
        if self._newest is not None and self.stamps[-1:] != [self._newest.stamp]:
            self._newest = None

    def _stored(self) -> list[StoredFile]:
        return [file for file in self._files if file is not None]

    def _leave_out_damaged(self) -> None:
        """Check every local file. A remote one is checked when it is fetched."""
        whole = []
        for file in self._stored():
            try:
                if isinstance(file.path, Path):
                    file.check()
                whole.append((file.stamp, file))
            except StoreError as error:
                self.note_unreadable(error)
        self._set_entries(whole)

    # Writing

    def append(self, snapshot: Snapshot[R]) -> None:
        """Add a snapshot and write it. If writing raises, the snapshot is still there until the next one comes."""
        if self.series is not None:
            with suppress(StoreError, OSError):  # the file will say where the rest is, so it need not wait
                self._catch_up(self.series)
        self.stamps.append(snapshot.stamp)
        self._files.append(None)
        self._newest = snapshot
        if self.series is None:
            return
        is_light = self._is_light(snapshot)
        self._files[-1] = self._write(self.series, snapshot, self.lineage.origin(), is_light=is_light)
        if not snapshot.is_empty:
            self._last_if_light = snapshot if is_light else None
        self._write_baseline(self.series)

    def store_last_in_full(self) -> None:
        """Write the last snapshot once more, in full, if its file is light. Call it when training ends."""
        snapshot = self._last_if_light
        self._last_if_light = None
        if snapshot is None or self.series is None:
            return
        for index, file in enumerate(self._files):
            if file is not None and file.stamp == snapshot.stamp:
                self._files[index] = self._write(self.series, snapshot, file.origin, is_light=False)

    def _is_light(self, snapshot: Snapshot[R]) -> bool:
        if snapshot.stamp.stage != "fit" or snapshot.is_empty or not hasattr(self.result_type, "lightened"):
            return False
        return sum(stamp.stage == "fit" for stamp in self.stamps) > FIRST_IN_FULL

    def _write(self, series: Series, snapshot: Snapshot[R], origin: Origin, *, is_light: bool) -> StoredFile:
        trained = [file for file in self._stored() if file.stamp.stage == "fit" and file.origin != origin]
        ways = [way_to(folder.directory, series.home().directory) for folder in self.other_folders()]
        past = Past(stretches=self.lineage.earlier, snapshots=len(trained), folders=ways)
        digests = self._digests_to_store(snapshot)
        content = encode_snapshot(snapshot, origin, past, digests, is_light=is_light, allows_images=self.allows_images)
        path = self._add_file(series, content, is_baseline=False)
        return StoredFile(path, snapshot.stamp, origin, past, is_light=is_light, allows_images=self.allows_images)

    def _write_baseline(self, series: Series) -> None:
        if self._baseline is None or self._baseline_file is not None:
            return
        origin = self.lineage.origin()
        content = encode_snapshot(self._baseline, origin, allows_images=self.allows_images)
        path = self._add_file(series, content, is_baseline=True)
        self._baseline_file = StoredFile(path, self._baseline.stamp, origin, allows_images=self.allows_images)

    def _add_file(self, series: Series, content: bytes, *, is_baseline: bool) -> Place:
        return series.add(partial(write_file, content=content, reserve=self.reserve), is_baseline=is_baseline)

    # Resuming

    def is_in_place(self) -> bool:
        """Say whether the files are still this history's. Another run in the same folder sets them aside."""
        try:
            return all(StoredFile.read(file.path).stamp == file.stamp for file in self._stored()[-1:])
        except StoreError:
            return False

    def other_folders(self) -> list[Series]:
        """The folders in its store, besides that of ``series``, in which the history has or may have files."""
        if self.series is None:
            return []
        folders = [folder.directory for folder in self._folders_to_search]
        for file in filter(None, [*self._files, self._baseline_file]):
            if folder_of(file.path) != self.series.directory:
                folders.append(folder_of(file.path))
        homes = dict.fromkeys(self.series.at(folder).home() for folder in folders)
        return [home for home in homes if share_a_store(home.directory, self.series.directory)]

    def search(self, folders: Sequence[Series]) -> None:
        """Take in the lineage's snapshots from some folders. If one does not answer, the next snapshot asks again."""
        found = gather(self.lineage, folders)
        files = {file.stamp: file for file in found.snapshots}
        entries: list[tuple[Stamp, StoredFile | None]] = [(file.stamp, file) for file in found.snapshots]
        entries += [(stamp, file) for stamp, file in self._entries() if stamp not in files]
        self._set_entries(sorted(entries, key=lambda entry: entry[0].step))
        if found.baseline is not None and self._is_true_baseline(found.baseline):
            self._baseline = None
            self._baseline_file = found.baseline
        self._folders_to_search = list(folders) if found.problems else []
        found.raise_if_unreachable()

    def rewind(self, step: int) -> None:
        """Go back to a step, and forget the snapshots taken after it. Their files stay."""
        if self.baseline is not None and self.baseline.step >= step:  # it is this fit's to take
            self.baseline = None
        entries = [(stamp, file) for stamp, file in self._entries() if stamp.step <= step]
        self._set_entries(sorted(entries, key=lambda entry: entry[0].step))

    def move_to(self, series: Series) -> None:
        """Write to ``series`` from now on. Files of another history go into a folder beside them, with a warning.

        Earlier snapshots in the same store are not copied. They get hard links, or else later files name their folder.
        """
        self.series = series.at(locate(series.directory))
        self._must_move_in = True
        self._move_in(self.series)

    def _is_true_baseline(self, file: StoredFile) -> bool:
        """A resumed run that could not see its baseline has taken one of later weights."""
        return self._baseline is None or file.stamp == self._baseline.stamp or file.stamp.step < self._baseline.step

    def _catch_up(self, series: Series) -> None:
        """Do what the storage did not allow before, and find the files again if another job has set them aside."""
        with suppress(UnreachableError):
            if self._folders_to_search:
                self.search(self._folders_to_search)
            elif not self.is_in_place():
                self.search([series.home(), *self.other_folders()])
        if self._must_move_in:
            self._move_in(series)

    def _move_in(self, series: Series) -> None:
        self._set_others_aside(series)
        for index, file in enumerate(self._files):
            if file is not None:
                self._files[index] = self._bring(file, series)
        if self._baseline_file is not None:
            self._baseline_file = self._bring(self._baseline_file, series, is_baseline=True)
        self._write_baseline(series)
        self._must_move_in = False

    def _set_others_aside(self, series: Series) -> None:
        own = list(filter(None, [*self._files, self._baseline_file]))
        own_paths = {file.path for file in own}
        others = [path for path in [*series.files(), *series.baseline_files()] if path not in own_paths]
        if others:
            kept = self._also_own(series, {file.origin for file in own})
            others = [path for path in others if path not in kept]
        if not others:
            return
        taken = {name_of(aside.directory) for aside in series.superseded()}
        names = (f"{SUPERSEDED}-{number}" for number in itertools.count(1))
        folder = inside(series.directory, next(name for name in names if name not in taken))
        for path in others:
            move(path, inside(folder, name_of(path)))
        warn(f"{series.directory} held {len(others)} snapshots that are not of this run. They are now in {folder}.")

    def _also_own(self, series: Series, origins: set[Origin]) -> set[Place]:
        """The files of a folder that are this history's, though it reads others or has not found them yet."""
        content = read_series(series)
        content.raise_if_unreachable()
        if self._folders_to_search:
            origins |= {file.origin for file in content.snapshots if self.lineage.holds(file.origin, file.stamp)}
        own = {file.path for file in content.snapshots if file.origin in origins}
        if self._baseline_file is not None or self._folders_to_search:
            own |= {file.path for file in content.baselines if self.lineage.is_related(file.origin)}
        return own

    def _bring(self, file: StoredFile, series: Series, *, is_baseline: bool = False) -> StoredFile:
        """Give a file a name in the folder, unless that would take a second copy in the same store."""
        if folder_of(file.path) == series.directory:
            return file
        if file.allows_images and not self.allows_images:
            try:
                snapshot = self._read(file)
            except StoreError:  # it is damaged, or out of reach, and stays where it is
                return file
            content = encode_snapshot(snapshot, file.origin, file.past, is_light=file.is_light, allows_images=False)
            return replace(file, path=self._add_file(series, content, is_baseline=is_baseline), allows_images=False)
        if not share_a_store(file.path, series.directory):
            content = read_file(file.path, lambda source: source.read())
            return replace(file, path=self._add_file(series, content, is_baseline=is_baseline))
        if not isinstance(file.path, Path):
            return file
        try:
            if self.reserve is not None:
                self.reserve.check(series.directory, 0)
            return replace(file, path=series.add(partial(hard_link, file.path), is_baseline=is_baseline))
        except OSError:  # this disk has no hard links
            return file
