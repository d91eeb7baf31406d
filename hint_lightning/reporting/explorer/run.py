"""What the explorer does with any method's history."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar, Generic, TypeVar

from hint_lightning.core.errors import ConfigurationError, StoreError, check_choice
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.reporting.explorer.catalogue import ConfinedSeries, Part

H = TypeVar("H", bound=BaseHistory[Any])


class Run(Generic[H]):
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

    def outline(self) -> Part:
        """Every snapshot's stamp, and a message for each file that is left out."""
        links = [f"{path.name} is a link to a file outside the log directory." for path in self._series.outside()]
        return {
            "stamps": [asdict(stamp) | {"label": stamp.label} for stamp in self.history.stamps],
            "problems": list(dict.fromkeys([*self.history.unreadable, *links])),
        }

    def _read(self, index: int) -> Snapshot[Any]:
        if self._last_read is None or self._last_read[0] != index:
            self._last_read = index, self.history[index]
        snapshot = self._last_read[1]
        if not snapshot:
            raise StoreError(f"This snapshot has no results: {snapshot.failure}")
        return snapshot
