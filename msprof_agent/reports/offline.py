"""All that can be asked of a store with no daemon. The aggregator answers through the same calls."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from msprof_agent.analysis.diff import diff
from msprof_agent.analysis.merge import COMMON, TABLES, Merged
from msprof_agent.analysis.query import run_query
from msprof_agent.disk.folders import locked
from msprof_agent.disk.runs import files_below
from msprof_agent.errors import Error
from msprof_agent.protocol.requests import Export, Exported, Imported, Query, QueryLimits
from msprof_agent.protocol.verdict import SILENT_SECONDS, CaptureStatus, Patience
from msprof_agent.records.streams import latest_first
from msprof_agent.reports.ascend import export_ascend
from msprof_agent.reports.html import render_html
from msprof_agent.reports.report import Report, build_report
from msprof_agent.reports.trace import export_trace
from msprof_agent.reports.views import timeline
from msprof_agent.store.importing import import_runs
from msprof_agent.store.layout import Store
from msprof_agent.store.shared import SharedStore
from msprof_agent.store.tables import decode_node
from msprof_agent.store.workers import isolated, pool

_POOL_BYTES = 100 * 10**6
"""Less than this is decoded sooner than other processes would start."""


def _quiet(text: str) -> None:
    pass


@dataclass
class Offline:
    root: Path
    limits: QueryLimits
    shared_store: str | None = None
    workers: int = 0
    """For decoding what is out of date; 0 if the caller sees to that."""
    dask_scheduler: str | None = None
    listening_since: float = 0.0
    silent_seconds: float = SILENT_SECONDS
    progress: Callable[[str], None] = _quiet

    def captures(self) -> list[CaptureStatus]:
        store = Store.open(self.root)
        present = (name for name in store.captures() if store.disk.names(store.folder(name)))
        return sorted((store.status(name, self._patience()) for name in present), key=lambda s: s.created_at)

    def status(self, capture: str) -> CaptureStatus:
        return self._decoded(capture).status(capture, self._patience())

    def report(self, capture: str, hang_seconds: float, *, heat: bool = False) -> bytes:
        return msgspec.json.encode(self._report(self._merged(capture), hang_seconds, heat=heat))

    def html(self, capture: str, hang_seconds: float) -> bytes:
        return render_html(merged := self._merged(capture), self._report(merged, hang_seconds, heat=True))

    def timeline(self, capture: str, group_id: str, seq: int) -> bytes:
        return msgspec.json.encode(timeline(self._merged(capture), group_id, seq))

    def query(self, capture: str, query: Query) -> bytes:
        self._decoded(capture)
        work = partial(run_query, self.root, capture, query, self.limits)
        return isolated(work, self.limits.seconds, self.limits.memory)

    def diff(self, before: str, after: str, threshold: float) -> bytes:
        return msgspec.json.encode(diff(self._merged(before), self._merged(after), threshold))

    def export(self, capture: str, request: Export, out: Path) -> Exported:
        if request.format == "trace":
            note = export_trace(self._merged(capture), request, out)
            return Exported(1, out.stat().st_size, note)
        writers = {"raw": self._export_raw, "parquet": self._export_parquet, "ascend": self._export_ascend}
        writers[request.format](capture, out)
        out.mkdir(parents=True, exist_ok=True)
        sizes = [(out / path).stat().st_size for path in files_below(out)]
        return Exported(len(sizes), sum(sizes))

    def import_runs(self, capture: str, paths: Sequence[Path]) -> Imported:
        return import_runs(Store.open(self.root, create=True), capture, paths, self.progress)

    def rebuild(self, capture: str) -> None:
        self._decoded(capture, rebuild=True)

    def delete(self, capture: str) -> None:
        store = Store.open(self.root)
        store.require(capture)
        with locked(self.root, "an aggregator; delete through it, with --server"):
            store.delete(capture)

    def _report(self, merged: Merged, hang_seconds: float, *, heat: bool) -> Report:
        return build_report(
            merged, merged.store.status(merged.capture, self._patience()), hang_seconds, heat=heat
        )

    def _patience(self) -> Patience:
        return Patience(time.time(), self.listening_since, self.silent_seconds)

    def _merged(self, capture: str) -> Merged:
        return Merged(self._decoded(capture), capture)

    def _decoded(self, capture: str, *, rebuild: bool = False) -> Store:
        store = Store.open(self.root)
        store.require(capture)
        nodes = store.own_nodes(capture) if self.workers else []
        jobs = [
            partial(decode_node, self.root, capture, node, rebuild)
            for node in nodes
            if rebuild or store.node(capture, node).is_stale()
        ]
        if jobs and (self.dask_scheduler or (len(jobs) > 1 and store.size(capture) > _POOL_BYTES)):
            with pool(self.workers, self.dask_scheduler) as workers:
                self._follow([future.result for future in map(workers.submit, jobs)])
        else:
            self._follow(jobs)
        return store

    def _follow(self, jobs: Sequence[Callable[[], None]]) -> None:
        for number, job in enumerate(jobs, 1):
            self.progress(f"decoding node {number} of {len(jobs)}")
            job()

    def _export_raw(self, capture: str, out: Path) -> None:
        store = Store.open(self.root)
        store.require(capture)
        for node, (folder, _) in store.nodes(capture).items():
            self.progress(f"copying {node}")
            if folder.peer and not self.shared_store:
                raise Error(f"{node}'s files are with the aggregator {folder.peer}; export with --server")
            if folder.peer:
                shared = SharedStore(store, str(self.shared_store), "")
                places = dict(shared.fetch_raw(capture, folder))
                for shown, kept in latest_first(places).items():
                    shared.download(places[kept], out / node / shown)
                continue
            for shown, kept in latest_first(files_below(folder.raw, depth=64)).items():
                (out / node / shown).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder.raw / kept, out / node / shown)

    def _export_parquet(self, capture: str, out: Path) -> None:
        merged = self._merged(capture)
        out.mkdir(parents=True, exist_ok=True)
        for table in TABLES:
            self.progress(f"writing {table}")
            if table in COMMON or merged.rows(f"SELECT 1 FROM {table} LIMIT 1"):
                merged.execute(f"COPY (FROM {table}) TO ? (COMPRESSION zstd)", str(out / f"{table}.parquet"))

    def _export_ascend(self, capture: str, out: Path) -> None:
        export_ascend(self._merged(capture), out)
