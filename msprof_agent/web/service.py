"""What the page asks of a store, beside all that the command line does."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from msprof_agent.analysis.kept import kept
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.reports.capture_service import CaptureService
from msprof_agent.web.analysis import Analysis, analysis_of
from msprof_agent.web.comparison import BaselineChoice, comparison_of
from msprof_agent.web.memory import RankChoice, memory_curve
from msprof_agent.web.standalone import ReportFile, render_html
from msprof_agent.web.timeline.collective import CollectiveChoice, collective_of
from msprof_agent.web.timeline.outline import Outline, outline_of, step_spans
from msprof_agent.web.timeline.picture import JobView
from msprof_agent.web.timeline.sheets import SheetIndex, SheetKey, write_sheet


class PageService(CaptureService):
    """A store that also answers the page's views.

    The aggregator calls these methods in other processes, so each answer is bytes or plain data.
    """

    def html(self, capture: str, hang_seconds: float, job: str | None = None) -> bytes:
        return render_html(ReportFile(self.status(capture), self._analysis(capture, hang_seconds, job)))

    def analysis(self, capture: str) -> bytes:
        return msgspec.json.encode(self._analysis(capture, HANG_SECONDS, None))

    def comparison(self, capture: str, choice: BaselineChoice) -> bytes:
        with self._tables(choice.baseline) as baseline, self._tables(capture) as tables:
            return msgspec.json.encode(comparison_of(baseline, tables, choice))

    def memory(self, capture: str, choice: RankChoice) -> bytes:
        with self._tables(capture) as tables:
            return msgspec.json.encode(memory_curve(tables, choice))

    def outline(self, capture: str, job: str | None) -> bytes:
        with self._tables(capture) as tables:
            outline = kept(tables, f"outline of {job!r}", Outline, lambda: outline_of(tables, job))
        return msgspec.json.encode(outline)

    def step_spans(self, capture: str, view: JobView) -> bytes:
        with self._tables(capture) as tables:
            return msgspec.json.encode(step_spans(tables, view.job, view.origin_ns))

    def collective(self, capture: str, choice: CollectiveChoice) -> bytes:
        with self._tables(capture) as tables:
            return msgspec.json.encode(collective_of(tables, choice))

    def write_sheets(self, capture: str, files: Mapping[SheetKey, Path]) -> dict[SheetKey, SheetIndex]:
        with self._tables(capture) as tables:
            return {key: write_sheet(tables, key, file) for key, file in files.items()}

    def _analysis(self, capture: str, hang_seconds: float, job: str | None) -> Analysis:
        with self._tables(capture) as tables:
            return analysis_of(tables, self._report(tables, hang_seconds, job))
