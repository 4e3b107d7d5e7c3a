"""Look into a capture from Python, with no daemon.

with open_capture("./prof") as capture:
    steps = capture.frame("step_times")
    waits = capture.query("SELECT rank, sum(wait_ns) AS wait_ns FROM collectives GROUP BY rank")
"""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import msgspec
import pyarrow as pa

from msprof_agent.analysis.query import prepare_select
from msprof_agent.errors import Error, UsageError
from msprof_agent.job.tables import TABLES, CaptureTables
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.reports.report_service import ReportService
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store

if TYPE_CHECKING:
    import pandas

__all__ = ["Capture", "Error", "open_capture"]


def open_capture(path: str | Path, name: str | None = None) -> "Capture":
    """Open the capture `name` of a store, or anything that `import` takes: a folder, a file or an archive.

    The name can be left out if the store holds one capture. What is not a store is imported into a
    temporary one, which lasts until the capture is closed.
    """
    path = Path(path).expanduser()
    if (path / "format.json").exists():
        return Capture(path, name or _only_capture_in(path))
    scratch = tempfile.TemporaryDirectory(prefix="msprof-agent-")
    name = name or "imported"
    _service_for(Path(scratch.name)).import_runs(name, [path])
    return Capture(Path(scratch.name), name, scratch)


class Capture:
    """One capture's tables and report. Each call sees what the store holds at that moment."""

    tables = tuple(TABLES)
    """The names of the tables."""

    def __init__(
        self, store: Path, name: str, scratch: tempfile.TemporaryDirectory[str] | None = None
    ) -> None:
        self.name = name
        self._store = Store.open(store)
        self._store.require(name)
        self._service = _service_for(store)
        self._scratch = scratch

    def __enter__(self) -> "Capture":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the temporary store, if one was made. Tables that were fetched stay usable."""
        if self._scratch:
            self._scratch.cleanup()

    def status(self) -> CaptureStatus:
        """Return the verdict and its reasons. This also decodes whatever has no tables yet."""
        return self._service.status(self.name)

    def report(self) -> dict[str, Any]:
        """Return what `report --json` prints."""
        return msgspec.json.decode(self._service.report(self.name, HANG_SECONDS), type=dict[str, Any])

    def query(self, sql: str) -> pa.Table:
        """Run one SELECT in DuckDB's SQL. It runs in this process, with no limit on time or rows."""
        self.status()
        tables = CaptureTables(self._store, self.name)
        try:
            prepare_select(sql, tables)
            return tables.arrow(sql)
        except duckdb.Error as error:
            raise UsageError(str(error)) from None
        finally:
            tables.close()

    def table(self, name: str) -> pa.Table:
        """Return a whole table as Arrow."""
        if name not in self.tables:
            raise UsageError(f"there is no table named {name!r}; the tables are {', '.join(self.tables)}")
        return self.query(f"SELECT * FROM {name}")

    def frame(self, name: str) -> "pandas.DataFrame":
        """Return a whole table as pandas, which must be installed.

        The columns keep their Arrow types. Otherwise one null would turn a column of times into floats,
        which cannot hold a nanosecond since the epoch.
        """
        import pandas

        return self.table(name).to_pandas(types_mapper=pandas.ArrowDtype)


def _service_for(store: Path) -> ReportService:
    # A pool of processes would run the caller's script again in each of them.
    return ReportService(AggregatorSettings(store=store, decode_workers=1))


def _only_capture_in(store: Path) -> str:
    names = Store.open(store).captures()
    if len(names) != 1:
        raise UsageError(f"{store} holds {', '.join(names) or 'no capture'}; give the name of one")
    return names[0]
