"""All that can be asked of a store with no daemon. The aggregator answers through the same calls."""

from functools import partial
from pathlib import Path

import msgspec

from msprof_agent.analysis.diff import diff
from msprof_agent.analysis.query import run_query
from msprof_agent.analysis.whatif import what_if
from msprof_agent.disk.listing import files_below
from msprof_agent.protocol.requests import Export, Exported, Query, WhatIf
from msprof_agent.reports.ascend import export_ascend
from msprof_agent.reports.folders import export_parquet, export_raw
from msprof_agent.reports.report_service import ReportService
from msprof_agent.reports.trace import export_trace
from msprof_agent.store.processes import Limits, isolated


class CaptureService(ReportService):
    """A store that answers every question that the command line can ask of a capture.

    An answer is the bytes that the aggregator would send, so `Remote` can stand in for this class.
    """

    def whatif(self, capture: str, question: WhatIf) -> bytes:
        with self._tables(capture) as tables:
            return msgspec.json.encode(what_if(tables, question))

    def query(self, capture: str, query: Query) -> bytes:
        self._decoded(capture)
        work = partial(run_query, self.settings, capture, query)
        return isolated(work, Limits.of_query(self.settings))

    def diff(
        self, before: str, after: str, threshold: float, job: str | None = None, after_job: str | None = None
    ) -> bytes:
        with self._tables(before) as earlier, self._tables(after) as later:
            return msgspec.json.encode(diff(earlier, later, threshold, job, after_job))

    def export(self, capture: str, request: Export, out: Path) -> Exported:
        match request.format:
            case "trace":
                with self._tables(capture) as tables:
                    note = export_trace(tables, request, out)
                return Exported(1, out.stat().st_size, note)
            case "raw":
                export_raw(
                    self._store_holding(capture), capture, self.settings.shared_store, out, self.progress
                )
            case "parquet":
                with self._tables(capture) as tables:
                    export_parquet(tables, request.job, out, self.progress)
            case "ascend":
                with self._tables(capture) as tables:
                    export_ascend(tables, request.job, out)
        out.mkdir(parents=True, exist_ok=True)
        sizes = [(out / path).stat().st_size for path in files_below(out)]
        return Exported(len(sizes), sum(sizes))
