"""A store's reports. They stand apart from `CaptureService`, so that a report loads nothing else."""

from contextlib import closing

import msgspec

from msprof_agent.job.tables import CaptureTables
from msprof_agent.local import LocalStore
from msprof_agent.reports.report import Report, build_report
from msprof_agent.store.status import read_status


class ReportService(LocalStore):
    """A store that can also report on its captures."""

    def report(self, capture: str, hang_seconds: float, job: str | None = None) -> bytes:
        """Return the `Report` as JSON."""
        with self._tables(capture) as tables:
            return msgspec.json.encode(self._report(tables, hang_seconds, job))

    def _report(self, tables: CaptureTables, hang_seconds: float, job: str | None) -> Report:
        status = read_status(tables.store, tables.capture, self._silence_policy())
        return build_report(tables, status, hang_seconds, job)

    def _tables(self, capture: str) -> "closing[CaptureTables]":
        """Give a `with` block a capture's tables, after decoding whatever has none yet."""
        return closing(CaptureTables(self._decoded(capture), capture))
