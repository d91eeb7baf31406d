"""What a checkpoint says about a callback's history, and how to find the snapshots by it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from hint_lightning.core.errors import StoreError
from hint_lightning.core.files import Place, locate
from hint_lightning.core.lineage import Lineage
from hint_lightning.core.store import Series, StoredFile


@dataclass(frozen=True)
class Bookmark:
    """Where a run's snapshots were written, and which ones are its own.

    Attributes:
        series: None if nothing was written.
        lineage: None in a checkpoint of a release that stored no identity.
    """

    series: Series | None
    lineage: Lineage | None

    @classmethod
    def from_state(cls, state: dict[str, Any], method: str) -> "Bookmark":
        """Read what `state_dict` gave."""
        series = Series(state["directory"], method, state["name"]) if "directory" in state else None
        return cls(series, Lineage(**state["lineage"]) if "lineage" in state else None)

    def state_dict(self) -> dict[str, Any]:
        """Plain values that load weights-only."""
        place = {} if self.series is None else {"directory": str(self.series.directory), "name": self.series.name}
        return place | ({} if self.lineage is None else {"lineage": asdict(self.lineage)})

    def folders(self, current: Series) -> list[Series]:
        """Where to look, as the logs may have moved. The current folder comes first: its files need no copying."""
        earlier = [] if self.series is None else [replace(self.series, directory=locate(self.series.directory))]
        return list(dict.fromkeys([current, *earlier]))

    def identified(self, current: Series) -> Lineage:
        """The lineage. Without one, the run is made up of those snapshots in its folder that have none either."""
        if self.lineage is not None:
            return self.lineage
        for series in reversed(self.folders(current)):
            if unmarked := [file for file in readable(series.files()) if not file.origin.written]:
                first = unmarked[0].origin
                return Lineage(first.run, first.leg, {file.origin.leg: file.stamp.step for file in unmarked[1:]})
        return Lineage()


def gather(lineage: Lineage, folders: Iterable[Series]) -> tuple[list[StoredFile], Place | None]:
    """Find a lineage's snapshots, in the order of training, and its baseline, even where they were set aside."""
    found: dict[object, StoredFile] = {}
    baselines: list[Place] = []
    for series in (series for folder in folders for series in (folder, *folder.superseded())):
        own = [file for file in readable(series.files()) if lineage.holds(file.origin, file.stamp)]
        for file in own:
            found.setdefault(file.origin, file)
        for file in readable(filter(None, [series.baseline_file()])):
            if lineage.is_related(file.origin) or (own and not file.origin.written):
                baselines.append(file.path)
    return sorted(found.values(), key=lambda file: (file.stamp.step, file.origin.written)), next(iter(baselines), None)


def home_of(lineage: Lineage, folder: Series) -> Series | None:
    """The series that holds a run's snapshots: the folder's own, or one that was set aside from it."""
    for series in (folder, *folder.superseded()):
        if any(lineage.is_related(file.origin) for file in readable(series.files())):
            return series
    return None


def readable(paths: Iterable[Place]) -> list[StoredFile]:
    """Read the headers of the files that are not damaged."""
    files = []
    for path in paths:
        with suppress(StoreError):
            files.append(StoredFile.read(path))
    return files
