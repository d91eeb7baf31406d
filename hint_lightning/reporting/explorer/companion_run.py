"""The parts of a run of any method but HINT: whatever its `Report` holds."""

from dataclasses import asdict
from typing import Any

from hint_lightning.core.errors import StoreError
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.reporting.explorer.encoding import image_url, number
from hint_lightning.reporting.explorer.stored_run import ConfinedSeries, Part, StoredRun
from hint_lightning.reporting.methods import method_module
from hint_lightning.reporting.report import Conclusion, Report


class CompanionRun(StoredRun[BaseHistory[Any]]):
    """The ``overview`` has every snapshot's scalars and findings; a ``report`` has one's pictures and tables."""

    parts = ("overview", "report")

    def __init__(self, series: ConfinedSeries) -> None:
        self._reporting = method_module(series.method)
        super().__init__(self._reporting.HISTORY, series)
        self._summaries: dict[tuple[int, Stamp], tuple[dict[str, float], list[Conclusion]]] = {}

    def overview(self) -> Part:
        """Each scalar's value in each snapshot, and each finding as it was last made."""
        summaries = [self._summary_at(index) for index in range(len(self.history))]
        rows = [scalars for scalars, _ in summaries]
        findings = {
            (finding.kind, finding.subject): asdict(finding) | {"snapshot": index}
            for index, (_, found) in enumerate(summaries)
            for finding in found
        }
        tags = dict.fromkeys(tag for row in rows for tag in row)
        scalars = [{"tag": tag, "values": [number(row[tag]) if tag in row else None for row in rows]} for tag in tags]
        snapshots = [index for index, row in enumerate(rows) if row]
        return self.outline() | {"scalars": scalars, "snapshots": snapshots, "findings": list(findings.values())}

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

    def _summary_at(self, index: int) -> tuple[dict[str, float], list[Conclusion]]:
        key = index, self.history.stamps[index]
        if key not in self._summaries:
            try:
                report = self._report(self.history[index])
                self._summaries[key] = report.scalars, report.findings
            except StoreError as error:
                self.history.unreadable.append(str(error))
        return self._summaries.get(key, ({}, []))
