"""Brings one node's tables up to date with its mirror. It needs only folders, so any process can run it."""

import logging
import time
from pathlib import Path

import pyarrow as pa

from msprof_agent.disk.folders import locked
from msprof_agent.disk.runs import find_runs
from msprof_agent.readers.raw.folder import Folder
from msprof_agent.readers.raw.progress import DECODER_VERSION, RunInfo, RunProgress, StartOver, Undecoded
from msprof_agent.readers.raw.run import RunPass
from msprof_agent.records.sidecars import name_hash
from msprof_agent.store.layout import NodeFolder, Store
from msprof_agent.store.manifest import DecoderState, Stamp
from msprof_agent.store.parts import PartWriter, merge_some

log = logging.getLogger(__name__)

RETIRED_SECONDS = 120


def decode_node(root: Path, capture: str, node: str, rebuild: bool = False) -> None:
    folder = Store.open(root).node(capture, node)
    if not folder.path.is_dir():
        return
    with locked(folder.path):
        summary = folder.summary()
        if summary is None or not (rebuild or folder.is_stale()):
            return
        folder.tables.mkdir(exist_ok=True)
        old = folder.disk.load(folder.manifest_file, DecoderState, disposable=True) or DecoderState(0)
        stamp = Stamp.of(summary)
        resumes = not rebuild and old.decoder == DECODER_VERSION and old.stamp.leads_to(stamp)
        state = _Decoding(folder, node, stamp).run(old if resumes else DecoderState())
        state.parts = merge_some(folder.tables, state.parts)
        state.retired = sweep(folder, {part.file for part in state.parts}, old.retired)
        known = {part.file for part in old.parts}
        folder.disk.sync(folder.tables / part.file for part in state.parts if part.file not in known)
        folder.disk.save(folder.manifest_file, state)


def sweep(folder: NodeFolder, listed: set[str], retired: dict[str, float]) -> dict[str, float]:
    """Delete files that have been unlisted for long, and say since when the others have."""
    now, waiting = time.time(), {}
    for name in folder.disk.names(folder.tables):
        if name.endswith(".parquet") and name not in listed:
            if now - retired.get(name, now) > RETIRED_SECONDS:
                folder.disk.remove(folder.tables / name)
            else:
                waiting[name] = retired.get(name, now)
    return waiting


def sweep_later(folder: NodeFolder) -> None:
    """No pass follows a node's last, so what that one retired is deleted by this."""
    with locked(folder.path):
        if state := folder.disk.load(folder.manifest_file, DecoderState, disposable=True):
            sweep(folder, {part.file for part in state.parts}, state.retired)


class _Decoding:
    def __init__(self, folder: NodeFolder, node: str, stamp: Stamp) -> None:
        self._folder, self._node, self._stamp = folder, node, stamp
        roots = folder.disk.names(folder.raw)
        runs = (f"{root}/{run}".rstrip("/") for root in roots for run in find_runs(folder.raw / root))
        self._folders = {run: Folder(folder.raw, run) for run in runs}
        self._failed: dict[str, str] = {}
        self._writers: dict[tuple[str, tuple[str, ...]], PartWriter] = {}

    def run(self, state: DecoderState) -> DecoderState:
        while True:
            try:
                return self._attempt(state)
            except StartOver as reason:
                log.warning("decoding %s from the start again: %s", self._node, reason)
                for writer in self._writers.values():
                    self._folder.disk.remove(self._folder.tables / writer.close().file)
                self._writers.clear()
                margins = {run: RunProgress(progress.margin_ns) for run, progress in state.progress.items()}
                state = DecoderState(progress=margins)

    def _attempt(self, state: DecoderState) -> DecoderState:
        """Runs that only shared a provisional file with a changed one get a file apart, and then rest."""
        changed = tuple(
            run
            for run, folder in self._folders.items()
            if self._stamp.closed or run not in state.runs or state.runs[run].size != folder.size
        )
        if state.runs.keys() - self._folders.keys():
            raise StartOver("a run is gone")
        outdated = [part for part in state.parts if not set(changed).isdisjoint(part.provisional_for)]
        resting = tuple(sorted({run for part in outdated for run in part.provisional_for} - set(changed)))
        for company in (changed, resting):
            for run in company:
                before, info = state.runs.get(run), self._decode(run, company, state)
                info.grown_at = before.grown_at if before and before.size == info.size else time.time()
                state.runs[run] = info
        redone = {*changed, *resting}
        state.parts = [part for part in state.parts if redone.isdisjoint(part.provisional_for)]
        state.parts += (writer.close() for writer in self._writers.values())
        state.stamp = self._stamp
        return state

    def _decode(self, run: str, company: tuple[str, ...], state: DecoderState) -> RunInfo:
        folder = self._folders[run]
        if run in self._failed:
            failure = [Undecoded(run, f"the decoder failed: {self._failed[run]}")]
            identity = name_hash(f"{self._node}/{run}")
            return RunInfo(identity, folder.name, folder.size, undecoded=failure, undecoded_bytes=folder.size)

        def sink(table: str, rows: pa.Table, settled: bool) -> None:
            key = table, () if settled else company
            if len(rows) and key not in self._writers:
                self._writers[key] = PartWriter(self._folder.tables, table)
                self._writers[key].part.provisional_for = list(key[1])
            if len(rows):
                self._writers[key].add(rows)

        progress = state.progress.setdefault(run, RunProgress())
        try:
            return RunPass(folder, self._node, progress, sink, final=self._stamp.closed).decode()
        except (StartOver, OSError):
            raise
        except Exception as error:
            log.exception("the run %r could not be decoded; the others go on", run)
            self._failed[run] = repr(error)
            raise StartOver("a run is left out") from None
