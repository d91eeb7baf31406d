"""The parts of a run of one of the three companion methods: whatever its `Report` holds."""

from importlib import import_module
from typing import Any

from hint_lightning.core.errors import StoreError
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.reporting.explorer.catalogue import ConfinedSeries, Part
from hint_lightning.reporting.explorer.encoding import image_url, number
from hint_lightning.reporting.explorer.run import Run
from hint_lightning.reporting.methods import HISTORIES
from hint_lightning.reporting.report import Report


class CompanionRun(Run[BaseHistory[Any]]):
    """The ``overview`` has the scalars of every snapshot; a ``report`` has the pictures and tables of one."""

    parts = ("overview", "report")

    def __init__(self, series: ConfinedSeries) -> None:
        super().__init__(HISTORIES[series.method], series)
        self._reporting = import_module(f"hint_lightning.reporting.{series.method}")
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
