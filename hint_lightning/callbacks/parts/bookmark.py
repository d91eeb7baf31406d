"""What a checkpoint says about a callback's history."""

from dataclasses import dataclass
from typing import Any

from hint_lightning.core.errors import ConfigurationError, warn
from hint_lightning.storage.files import UnreachableError, list_folder, locate, share_a_store
from hint_lightning.storage.lineage import Lineage
from hint_lightning.storage.runs import read_series
from hint_lightning.storage.store import Series


@dataclass(frozen=True)
class Bookmark:
    """Where a run's snapshots were written, and which ones are its own.

    Attributes:
        series: None if nothing was written.
        lineage: None in a checkpoint that stores no identity.
        other_folders: Where else the history has files.
    """

    series: Series | None
    lineage: Lineage | None
    other_folders: tuple[str, ...] = ()

    @classmethod
    def from_state(cls, state: dict[str, Any], method: str) -> "Bookmark":
        """Read what `state_dict` gave."""
        series = Series(state["directory"], method, state["name"]) if "directory" in state else None
        lineage = Lineage.from_state(state["lineage"]) if "lineage" in state else None
        return cls(series, lineage, tuple(state.get("other_folders", ())))

    def state_dict(self) -> dict[str, Any]:
        """Plain values that load weights-only."""
        state: dict[str, Any] = {}
        if self.series is not None:
            state["directory"] = str(self.series.directory)
            state["name"] = self.series.name
        if self.lineage is not None:
            state["lineage"] = self.lineage.state_dict()
        if self.other_folders:
            state["other_folders"] = list(self.other_folders)
        return state

    def folders(self, current: Series) -> list[Series]:
        """Where to look for snapshots. The logs may have moved, so the current folder comes first."""
        folders = [current]
        if self.series is None:
            return folders
        for directory in (self.series.directory, *self.other_folders):
            try:
                folder = self.series.at(locate(directory))
                if not share_a_store(folder.directory, current.directory):  # no later snapshot should wait for it
                    list_folder(folder.directory)
                folders.append(folder)
            except (ConfigurationError, UnreachableError, PermissionError) as error:
                warn(f"The checkpoint's snapshots were in {directory}, which cannot be searched. {error}")
        return list(dict.fromkeys(folders))

    def identified(self, current: Series) -> Lineage:
        """The lineage. Without one, the run is made up of those snapshots in its folder that have none either."""
        if self.lineage is not None:
            return self.lineage
        for series in reversed(self.folders(current)):
            nameless = [file for file in read_series(series).snapshots if not file.origin.is_stored]
            if nameless:
                first, *later = nameless
                earlier = {file.origin.stretch: file.stamp.step for file in later}
                return Lineage(first.origin.run, first.origin.stretch, earlier)
        return Lineage()
