"""The parts of a run of any method but HINT: whatever its `Report` holds."""

from typing import Any

from hint_lightning.core.errors import StoreError
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.reporting.explorer.encoding import image_url, number
from hint_lightning.reporting.explorer.stored_run import ConfinedSeries, Part, StoredRun
from hint_lightning.reporting.methods import method_module
from hint_lightning.reporting.report import Report


class CompanionRun(StoredRun[BaseHistory[Any]]):
    """The ``overview`` has the scalars of every snapshot; a ``report`` has the pictures and tables of one."""

    parts = ("overview", "report")

    def __init__(self, series: ConfinedSeries) -> None:
        self._reporting = method_module(series.method)
        super().__init__(self._reporting.HISTORY, series)
        self._scalars: dict[tuple[int, Stamp], dict[str, float]] = {}

    def overview(self) -> Part:
        """Each scalar's value in each snapshot."""
        rows = [self._scalars_at(index) for index in range(len(self.history))]
        tags = dict.fromkeys(tag for row in rows for tag in row)
        scalars = [{"tag": tag, "values": [number(row[tag]) if tag in row else None for row in rows]} for tag in tags]
        return self.outline() | {"scalars": scalars, "snapshots": [index for index, row in enumerate(rows) if row]}

    def report(self, snapshot: Snapshot[Any]) -> Part:
        """Draw a snapshot's pictures, and write out its tables."""
        report = self._report(snapshot)
        return {
            "pictures": [
                {"tag": tag, "caption": picture.caption, "url": image_url(picture.draw(), "png", compress_level=3)}
                for tag, picture in report.pictures.items()
            ],
            "tables": [
                {"tag": tag, "caption": table.caption, "columns": list(table.columns), "rows": table.cells()}
                for tag, table in report.tables.items()
            ],
        }

    def _report(self, snapshot: Snapshot[Any]) -> Report:
        return self._reporting.report(snapshot.result) if snapshot else Report()

    def _scalars_at(self, index: int) -> dict[str, float]:
        key = index, self.history.stamps[index]
        if key not in self._scalars:
            try:
                self._scalars[key] = self._report(self.history[index]).scalars
            except StoreError as error:
                self.history.unreadable.append(str(error))
        return self._scalars.get(key, {})
