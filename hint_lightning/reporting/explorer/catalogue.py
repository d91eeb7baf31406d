"""The runs under some folders. A request names a run by an id from this list, and never by a path."""

import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hint_lightning.core.errors import ConfigurationError, StoreError, describe, unknown_name
from hint_lightning.core.store import Series, find_series
from hint_lightning.reporting.explorer.stored_run import ConfinedSeries, Part, StoredRun
from hint_lightning.reporting.methods import METHODS


@dataclass(frozen=True)
class Entry:
    """One callback's results in one run.

    Attributes:
        id: The same for as long as the folder stays where it is.
        name: What the page calls it.
        series: Its files.
        version: Changes whenever one of them does.
        modified: When the newest was written.
    """

    id: str
    name: str
    series: ConfinedSeries
    version: str
    modified: float


class Catalogue:
    """Lists runs and serves their parts. Threads may share it.

    Args:
        roots: Folders to search, each with the prefix for its runs' names.
        exact: Whether Shapley matrices get two bytes a value in place of one.
    """

    def __init__(self, roots: Mapping[Path, str], *, exact: bool = True) -> None:
        self._roots = {root.expanduser().resolve(): prefix for root, prefix in roots.items()}
        self._exact = exact
        self._entries: dict[str, Entry] = {}
        self._opened: dict[str, tuple[str, StoredRun[Any]]] = {}
        self._lock = threading.RLock()

    def scan(self) -> list[Entry]:
        """Search the folders again. The run to show first comes first: HINT's newest."""
        found = (_entry(series, root, prefix) for root, prefix in self._roots.items() for series in find_series(root))
        self._entries = {entry.id: entry for entry in found if entry.series.method in METHODS}
        return sorted(self._entries.values(), key=lambda entry: (entry.series.method != "hint", -entry.modified))

    def listing(self) -> Part:
        """Search the folders again, and describe the runs for the page."""
        return {
            "runs": [{"id": e.id, "name": e.name, "method": e.series.method, "version": e.version} for e in self.scan()]
        }

    def part(self, name: str, query: Mapping[str, Any]) -> Part:
        """Make one part of the run ``query["run"]``. If that fails, the part is ``{"problem": message}``."""
        with self._lock:
            try:
                arguments = dict(query)
                run = self.open(arguments.pop("run", ""))
                if "other" in arguments:
                    arguments["other"] = self.open(arguments["other"])
                return run.part(name, arguments)
            except (ConfigurationError, StoreError) as error:
                return {"problem": str(error)}
            except Exception as error:  # a file can be damaged in any way, and the rest must still show
                return {"problem": f"This result cannot be shown ({describe(error)})."}

    def open(self, run_id: str) -> StoredRun[Any]:
        """Give a run as it was at the last `scan`. The first call imports torch."""
        entry = self._entries.get(run_id)
        if entry is None:
            raise unknown_name("run", run_id, self._entries)
        with self._lock:
            version, run = self._opened.get(run_id) or (entry.version, self._new_run(entry.series))
            if version != entry.version:
                run.refresh()
            self._opened[run_id] = entry.version, run
            return run

    def _new_run(self, series: ConfinedSeries) -> StoredRun[Any]:
        if series.method == "hint":
            from hint_lightning.reporting.explorer.hint_run import HintRun

            return HintRun(series, exact=self._exact)
        from hint_lightning.reporting.explorer.companion_run import CompanionRun

        return CompanionRun(series)


def _entry(found: Series, root: Path, prefix: str) -> Entry:
    series = ConfinedSeries(found.directory, found.method, found.name, root)
    folders = list(Path(series.directory).relative_to(root).parts)
    if folders[-1:] == [series.method]:  # the folder that a callback makes inside its logger's
        folders.pop()
    name = "/".join(filter(None, [prefix, *folders])) or root.name
    states = [_state(Path(path)) for path in [*series.files(), series.baseline_file()] if path]
    return Entry(
        id=_digest(found),
        name=f"{name} ({series.name})" if series.name else name,
        series=series,
        version=_digest(states),
        modified=max((modified for modified, _ in states), default=0),
    )


def _state(path: Path) -> tuple[float, int]:
    try:
        status = path.stat()
    except OSError:  # a resumed run moves files
        return 0, 0
    return status.st_mtime, status.st_size


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
