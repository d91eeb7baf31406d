"""What the explorer does with any method's history."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from hint_lightning.core.errors import ConfigurationError, StoreError, check_choice
from hint_lightning.reporting.explorer.links import follows_links
from hint_lightning.reporting.explorer.timeline import Timeline
from hint_lightning.storage.files import Place, name_of
from hint_lightning.storage.history import FIRST_IN_FULL, BaseHistory
from hint_lightning.storage.snapshot import Snapshot, without_images
from hint_lightning.storage.store import Series

H = TypeVar("H", bound=BaseHistory[Any])
Part = dict[str, Any]


@dataclass(frozen=True)
class ConfinedSeries(Series):
    """A local series without the files that lie outside ``root``, or are links to there."""

    root: Path = Path()

    def files(self) -> list[Place]:
        return [path for path in super().files() if self._inside(path)]

    def baseline_files(self) -> list[Place]:
        return [path for path in super().baseline_files() if self._inside(path)]

    def outside(self) -> list[Place]:
        """The files that are left out."""
        return [path for path in super().files() if not self._inside(path)]

    def _inside(self, path: Place) -> bool:
        return follows_links() or Path(os.path.realpath(path)).is_relative_to(self.root)


class ShownRun(Generic[H]):
    """One history, cut into the parts that the page asks for. Each name in ``parts`` is a method.

    Wherever a part or a request names a snapshot, it does so by its place in the `Timeline`.

    Attributes:
        shows_images: False keeps the user's images out of every part.
    """

    parts: ClassVar[tuple[str, ...]]

    def __init__(self, history_type: type[H], series: ConfinedSeries) -> None:
        self.history = history_type.open(series)
        self.shows_images = True
        self._series = series
        self._last_read: tuple[int, Snapshot[Any]] | None = None
        self._timeline: Timeline | None = None
        self._overview: Part | None = None

    def refresh(self) -> None:
        """Take in the files that have changed."""
        self.history.refresh()
        self._last_read = None
        self._timeline = None
        self._overview = None

    def overview(self) -> Part:
        """The part that spans the run, with which the page opens."""
        raise NotImplementedError

    def read_all(self) -> None:
        """Read every snapshot once, so that ``history.unreadable`` also names those that are damaged inside."""
        raise NotImplementedError

    def timeline(self) -> Timeline:
        """The snapshots, with the gaps among them."""
        if self._timeline is None:
            self.read_all()
            self._timeline = Timeline(self.history.stamps, self._left_out(), self._damaged())
        return self._timeline

    def part(self, name: str, arguments: Mapping[str, Any]) -> Part:
        """Make a part. One that is of a snapshot says of which."""
        check_choice("part", name, self.parts)
        if name == "overview":  # its paired tests take seconds on a long run, so it is kept
            self._overview = self._overview or self.overview()
            return self._overview
        if "snapshot" not in arguments:
            return getattr(self, name)(**arguments)
        place = str(arguments["snapshot"])
        index = self.timeline().index_at(int(place)) if place.isdecimal() else None
        if index is None:
            raise ConfigurationError(f"This run has no snapshot {place!r}.")
        part = getattr(self, name)(**{**arguments, "snapshot": self._read(index)})
        return part | {"snapshot": int(place), "why_no_images": self._why_no_images(index)}

    def outline(self, problems: Sequence[str] = ()) -> Part:
        """Every snapshot's stamp, and a message for each file that is left out."""
        timeline = self.timeline()
        unreadable = map(timeline.dated, self.history.unreadable)
        links = [f"{name_of(path)} is a link to a file outside the log directory." for path in self._series.outside()]
        return {"stamps": timeline.stamps, "problems": list(dict.fromkeys([*unreadable, *links, *problems]))}

    def _read(self, index: int) -> Snapshot[Any]:
        if self._last_read is None or self._last_read[0] != index:
            self._last_read = index, self.history[index]
        snapshot = self._last_read[1]
        if not snapshot:
            raise StoreError(f"This snapshot has no results: {snapshot.failure}")
        if not self.shows_images and hasattr(self.history.result_type, "without_images"):
            return without_images(snapshot)
        return snapshot

    def _why_no_images(self, index: int) -> str | None:
        file = self.history.file_of(index)
        if file is not None and not file.allows_images:
            return 'This run stores no images, as it has show_images="nowhere".'
        if not self.shows_images:
            return "This report was made without images."
        if file is not None and file.is_light:
            return f"A long run keeps images for its first {FIRST_IN_FULL} snapshots and its last."
        return None

    def _left_out(self) -> dict[int, list[str]]:
        """The message of each file that the history could not list, by the index that it would come before."""
        left_out: dict[int, list[str]] = defaultdict(list)
        if not self.history.unreadable:
            return left_out
        indices = {path: index for index, path in enumerate(self.history.paths)}
        files = self._series.files()
        # A resumed run's earlier snapshots may lie in other folders.
        index = next((indices[path] for path in files if path in indices), len(self.history))
        for path in files:
            if path in indices:
                index = indices[path] + 1
            else:
                left_out[index] += self._messages_about(path)[:1]
        return left_out

    def _damaged(self) -> dict[int, str]:
        """The message of each snapshot that is listed and yet cannot be read, by its index."""
        damaged = {}
        for index, path in enumerate(self.history.paths):
            if path and self._messages_about(path):  # they may be about its namesake in another folder
                try:
                    self.history[index]
                except StoreError as error:
                    damaged[index] = str(error)
        return damaged

    def _messages_about(self, path: Place) -> list[str]:
        return [message for message in self.history.unreadable if name_of(path) in message]
