"""The runs under some folders. A request names a run by an id from this list, and never by a path."""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hint_lightning.core.errors import ConfigurationError, StoreError, describe, unknown_name
from hint_lightning.reporting.explorer.links import follows_links, link_message, links_to_runs
from hint_lightning.reporting.explorer.shown_run import ConfinedSeries, Part, ShownRun
from hint_lightning.reporting.methods import METHODS
from hint_lightning.storage.store import Series, find_series

_SEED = re.compile(r"[/_,. -]*(?<![a-z0-9])(?:version|seed)[_=-]?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """One callback's results in one run.

    Attributes:
        id: The same for as long as the folder stays where it is.
        name: What the page calls it.
        folder: The same for all callbacks of one run.
        series: Its files.
        version: Changes whenever one of them does.
        modified: When the newest was written.
    """

    id: str
    name: str
    folder: str
    series: ConfinedSeries
    version: str
    modified: float

    def describe(self) -> Part:
        """For the page. Runs whose names differ only in a ``version_N`` or a ``seedN`` share a ``group``."""
        group = _SEED.sub("", self.name).strip("/_,. -") or "seeds"
        return {
            "id": self.id,
            "name": self.name,
            "folder": self.folder,
            "version": self.version,
            "method": self.series.method,
            "group": group,
        }


class Catalogue:
    """Lists runs and serves their parts. Threads may share it.

    Args:
        roots: Folders to search, each with the prefix for its runs' names.
        exact: Whether Shapley matrices get two bytes a value in place of one.
        images: Whether the parts may hold the user's images.

    Attributes:
        skipped: A message for each link to results that the last `scan` did not follow.
    """

    def __init__(self, roots: Mapping[Path, str], *, exact: bool = True, images: bool = True) -> None:
        self._roots = {root.expanduser().resolve(): prefix for root, prefix in roots.items()}
        self._exact = exact
        self._images = images
        self._entries: dict[str, Entry] = {}
        self._opened: dict[str, tuple[str, ShownRun[Any]]] = {}
        self._lock = threading.RLock()
        self._scanning = threading.Lock()  # else an earlier scan could end later, and put its findings back
        self.skipped: list[str] = []

    def scan(self) -> list[Entry]:
        """Search the folders again. The run to show first comes first: HINT's newest."""
        with self._scanning:
            return self._scan()

    def _scan(self) -> list[Entry]:
        roots = dict(self._roots)
        skipped = {}
        for root, prefix in self._roots.items():
            for link, target in links_to_runs(root, self._roots).items():
                if follows_links():
                    roots[target] = _name(link, root, prefix)
                else:
                    skipped[target] = link_message(_name(link, root, prefix))
        self.skipped = list(skipped.values())

        entries = {}
        for root, prefix in roots.items():
            for series in find_series(root):
                if series.method in METHODS:
                    entry = _entry(series, root, prefix)
                    entries[entry.id] = entry
        self._entries = _with_unique_names(entries)
        return sorted(self._entries.values(), key=lambda entry: (entry.series.method != "hint", -entry.modified))

    def listing(self) -> Part:
        """Search the folders again, and describe the runs for the page."""
        return {"runs": [entry.describe() for entry in self.scan()], "skipped": self.skipped}

    def part(self, name: str, query: Mapping[str, Any]) -> Part:
        """Make one part of the run ``query["run"]``. If that fails, the part is ``{"problem": message}``."""
        with self._lock:
            try:
                arguments = dict(query)
                run = self.open(arguments.pop("run", ""))
                if "other" in arguments:
                    arguments["other"] = self.open(arguments["other"])
                for side in arguments.keys() & {"a", "b"}:
                    arguments[side] = [self.open(run_id) for run_id in arguments[side].split(",")]
                return run.part(name, arguments)
            except (ConfigurationError, StoreError) as error:
                return {"problem": str(error)}
            except Exception as error:  # a file can be damaged in any way, and the rest must still show
                return {"problem": f"This result cannot be shown ({describe(error)})."}

    def open(self, run_id: str) -> ShownRun[Any]:
        """Give a run as it was at the last `scan`. The first call imports torch."""
        entry = self._entries.get(run_id)
        if entry is None:
            raise unknown_name("run", run_id, self._entries)
        with self._lock:
            version, run = self._opened.get(run_id) or (entry.version, self._new_run(entry.series))
            if version != entry.version:
                run.refresh()
            run.shows_images = self._images
            self._opened[run_id] = entry.version, run
            return run

    def _new_run(self, series: ConfinedSeries) -> ShownRun[Any]:
        if series.method == "hint":
            from hint_lightning.reporting.explorer.hint_run import HintRun

            return HintRun(series, exact=self._exact)
        if series.method == "patterns":
            from hint_lightning.reporting.explorer.pattern_run import PatternRun

            return PatternRun(series)
        from hint_lightning.reporting.explorer.method_run import MethodRun

        return MethodRun(series)


def _entry(found: Series, root: Path, prefix: str) -> Entry:
    series = ConfinedSeries(found.directory, found.method, found.name, root)
    folder = Path(series.directory)
    if folder != root and folder.name == series.method:  # the folder that a callback makes inside its logger's
        folder = folder.parent
    name = _name(folder, root, prefix)
    circuits = replace(series, method="circuit").files()
    files = [*series.files(), *series.baseline_files(), *circuits]
    states = [_time_and_size(Path(path)) for path in files if path]
    return Entry(
        id=_digest(found),
        name=f"{name} ({series.name})" if series.name else name,
        folder=_digest(folder),
        series=series,
        version=_digest(states),
        modified=max((modified for modified, _ in states), default=0),
    )


def _name(folder: Path, root: Path, prefix: str) -> str:
    return "/".join(filter(None, [prefix, *folder.relative_to(root).parts])) or root.name


def _with_unique_names(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Number the runs of one name and method, since a link to the page knows a run by those."""
    seen = Counter[tuple[str, str]]()
    for entry in entries.values():
        key = entry.name, entry.series.method
        seen[key] += 1
        if seen[key] > 1:
            entries[entry.id] = replace(entry, name=f"{entry.name} #{seen[key]}")
    return entries


def _time_and_size(path: Path) -> tuple[float, int]:
    try:
        status = path.stat()
    except OSError:  # a resumed run moves files
        return 0, 0
    return status.st_mtime, status.st_size


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
