"""The parts of a run of any method but HINT: whatever its `Report` holds."""

from dataclasses import asdict
from typing import Any

from hint_lightning.core.errors import StoreError
from hint_lightning.reporting.explorer.encoding import image_url, number
from hint_lightning.reporting.explorer.shown_run import ConfinedSeries, Part, ShownRun
from hint_lightning.reporting.methods import method_module
from hint_lightning.reporting.report import Chart, Report
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Snapshot, Stamp


class MethodRun(ShownRun[BaseHistory[Any]]):
    """The ``overview`` has every snapshot's scalars and findings; a ``report`` has one's pictures and tables."""

    parts = ("overview", "report")

    def __init__(self, series: ConfinedSeries) -> None:
        self._reporting = method_module(series.method)
        super().__init__(self._reporting.HISTORY, series)
        self._summaries: dict[tuple[int, Stamp], Report] = {}

    def overview(self) -> Part:
        """For each place on the slider, the scalars' values and the findings. ``snapshots`` are those with results."""
        timeline = self.timeline()
        summaries = [Report()] * len(timeline.stamps)
        for index in range(len(self.history)):
            summaries[timeline.place_of(index)] = self._summary_at(index)

        scalars = []
        for tag in dict.fromkeys(tag for summary in summaries for tag in summary.scalars):
            values = [number(summary.scalars.get(tag, float("nan"))) for summary in summaries]
            scalars.append({"tag": tag, "values": values})
        stamps = []
        for stamp, summary in zip(timeline.stamps, summaries, strict=True):
            replaced = {finding.replaces for finding in summary.findings}
            stamps.append(stamp | {"notes": [note for note in stamp["notes"] if note not in replaced]})
        return self.outline() | {
            "stamps": stamps,
            "scalars": scalars,
            "findings": [list(map(asdict, summary.findings)) for summary in summaries],
            "snapshots": [place for place, summary in enumerate(summaries) if summary.scalars],
        }

    def report(self, snapshot: Snapshot[Any]) -> Part:
        """Draw a snapshot's pictures, and write out its tables."""
        report = self._report(snapshot)
        pictures = []
        for tag, picture in report.pictures.items():
            is_chart = isinstance(picture, Chart)
            if is_chart or self.shows_images:
                url = image_url(picture.draw(), "png", compress_level=3)
                pictures.append({"tag": tag, "caption": picture.caption, "url": url, "is_chart": is_chart})
        return {
            "pictures": pictures,
            "tables": [
                {"tag": tag, "caption": table.caption, "columns": list(table.columns), "rows": table.cells()}
                for tag, table in report.tables.items()
            ],
        }

    def read_all(self) -> None:
        for index in range(len(self.history)):
            self._summary_at(index)

    def _report(self, snapshot: Snapshot[Any]) -> Report:
        return self._reporting.report(snapshot.result) if snapshot else Report()

    def _summary_at(self, index: int) -> Report:
        """A report without its pictures and tables, which would keep the whole result in memory."""
        key = index, self.history.stamps[index]
        if key not in self._summaries:
            try:
                report = self._report(self.history[index])
            except StoreError as error:
                self.history.note_unreadable(error)
                return Report()
            self._summaries[key] = Report(report.scalars, findings=report.findings)
        return self._summaries[key]
