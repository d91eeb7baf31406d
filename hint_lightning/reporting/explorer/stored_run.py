"""What the explorer does with any method's history."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from hint_lightning.core.errors import ConfigurationError, StoreError, check_choice
from hint_lightning.core.files import Place, name_of
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.core.store import Series
from hint_lightning.reporting.explorer.links import follows_links
from hint_lightning.reporting.moments import apart_from_training, moments

H = TypeVar("H", bound=BaseHistory[Any])
Part = dict[str, Any]


@dataclass(frozen=True)
class ConfinedSeries(Series):
    """A local series without the files that are links to somewhere outside ``root``."""

    root: Path = Path()

    def files(self) -> list[Place]:
        return [path for path in super().files() if self._inside(path)]

    def baseline_file(self) -> Place | None:
        return path if (path := super().baseline_file()) and self._inside(path) else None

    def outside(self) -> list[Place]:
        """The files that are left out."""
        return [path for path in super().files() if not self._inside(path)]

    def _inside(self, path: Place) -> bool:
        is_free = follows_links() or not Path(path).is_symlink()
        return is_free or Path(os.path.realpath(path)).is_relative_to(self.root)


class StoredRun(Generic[H]):
    """One history, cut into the parts that the page asks for. Each name in ``parts`` is a method."""

    parts: ClassVar[tuple[str, ...]]

    def __init__(self, history_type: type[H], series: ConfinedSeries) -> None:
        self.history = history_type.open(series)
        self._series = series
        self._last_read: tuple[int, Snapshot[Any]] | None = None

    def refresh(self) -> None:
        """Take in the files that have changed."""
        self.history.refresh()
        self._last_read = None

    def part(self, name: str, arguments: Mapping[str, Any]) -> Part:
        """Make a part. One that is of a snapshot says of which."""
        check_choice("part", name, self.parts)
        if "snapshot" not in arguments:
            return getattr(self, name)(**arguments)
        index = str(arguments["snapshot"])
        if not index.isdecimal() or int(index) >= len(self.history):
            raise ConfigurationError(f"This run has no snapshot {index!r}.")
        return getattr(self, name)(**{**arguments, "snapshot": self._read(int(index))}) | {"snapshot": int(index)}

    def outline(self, problems: Sequence[str] = ()) -> Part:
        """Every snapshot's stamp, and a message for each file that is left out."""
        links = [f"{name_of(path)} is a link to a file outside the log directory." for path in self._series.outside()]
        return {
            "stamps": _described(self.history.stamps),
            "problems": list(dict.fromkeys([*self.history.unreadable, *links, *problems])),
        }

    def _read(self, index: int) -> Snapshot[Any]:
        if self._last_read is None or self._last_read[0] != index:
            self._last_read = index, self.history[index]
        snapshot = self._last_read[1]
        if not snapshot:
            raise StoreError(f"This snapshot has no results: {snapshot.failure}")
        return snapshot


def _described(stamps: Sequence[Stamp]) -> list[Part]:
    """Add each one's name in a sentence, on an axis and in a link. The ``key`` stays as the run goes on."""
    described, seen = [], Counter[str]()
    for stamp, moment, is_apart in zip(stamps, moments(stamps), apart_from_training(stamps), strict=True):
        label = moment.partition(" ")[0] if is_apart else stamp.label
        seen[label] += 1
        key = label if seen[label] == 1 else f"{label}.{seen[label]}"
        described.append(asdict(stamp) | {"label": label, "moment": moment, "key": key, "is_apart": is_apart})
    return described
