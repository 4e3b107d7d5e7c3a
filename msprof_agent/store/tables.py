"""Brings one node's tables up to date with its mirror. It needs only folders, so any process can run it."""

import time
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import structlog

from msprof_agent.disk.folders import locked
from msprof_agent.disk.runs import find_runs
from msprof_agent.model.runs import RunInfo, Undecoded
from msprof_agent.protocol.ledger import Summary
from msprof_agent.readers.catalog import read_run
from msprof_agent.readers.folder import Folder, run_id_of
from msprof_agent.readers.interface import DECODER_VERSION, StartOver
from msprof_agent.store.checking import damaged_raw_files, has_damaged_tables
from msprof_agent.store.layout import NodeFolder, Store
from msprof_agent.store.manifest import DecodedRun, DecoderState, Stamp
from msprof_agent.store.parts import PartWriter, merge_some, without_runs

log = structlog.get_logger()

RETIRED_SECONDS = 120
"""How long a query may go on reading a file that the manifest no longer lists."""


def decode_node(root: Path, capture: str, node: str, rebuild: bool = False) -> None:
    """Decode what is new in a node's mirror, or with `rebuild` all of it."""
    folder = Store.open(root).node(capture, node)
    if not folder.path.is_dir():
        return
    with locked(folder.path):
        summary = folder.summary()
        rebuild = rebuild or has_damaged_tables(folder)
        if summary is None or not (rebuild or folder.is_stale()):
            return
        folder.tables.mkdir(exist_ok=True)
        old = folder.disk.load(folder.manifest_file, DecoderState, disposable=True) or DecoderState(0)
        known = {part.file for part in old.parts}
        stamp = Stamp.of(summary)
        resumes = not rebuild and old.decoder == DECODER_VERSION and old.stamp.leads_to(stamp)
        state = old if resumes else DecoderState()
        state.stamp = stamp
        state.damage = damaged_raw_files(folder, thorough=rebuild) if summary.closed else []
        _NodePass(folder, summary, state).decode()
        state.parts = merge_some(folder.tables, state.parts)
        state.retired = sweep(folder, {part.file for part in state.parts}, old.retired)
        folder.disk.sync(folder.tables / part.file for part in state.parts if part.file not in known)
        folder.disk.save(folder.manifest_file, state)


def sweep(folder: NodeFolder, listed: set[str], retired: dict[str, float]) -> dict[str, float]:
    """Delete files that have been unlisted for long, and say since when the others have."""
    now = time.time()
    waiting = {}
    for name in folder.disk.names(folder.tables):
        if name.endswith(".parquet") and name not in listed:
            since = retired.get(name, now)
            if now - since > RETIRED_SECONDS:
                folder.disk.remove(folder.tables / name)
            else:
                waiting[name] = since
    return waiting


def sweep_later(folder: NodeFolder) -> None:
    """Delete what a node's last pass retired, since no pass follows that one."""
    with locked(folder.path):
        if state := folder.disk.load(folder.manifest_file, DecoderState, disposable=True):
            sweep(folder, {part.file for part in state.parts}, state.retired)


class _NodePass:
    """One pass over the runs of a node that have changed. Their new rows share one file for each table."""

    def __init__(self, folder: NodeFolder, summary: Summary, state: DecoderState) -> None:
        self._folder = folder
        self._summary = summary
        self._node = summary.node
        self._state = state
        self._writers: dict[tuple[str, bool], PartWriter] = {}
        self._free_numbers = count(max((run.number for run in state.decoded.values()), default=0) + 1)
        self._abandoned: set[int] = set()
        """The numbers of runs whose rows are to go at the end of the pass."""

    def decode(self) -> None:
        state = self._state
        folders = self._find_runs()
        for path in state.decoded.keys() - folders.keys():
            gone = state.decoded.pop(path)
            self._abandoned.add(gone.number)
            self._replace_infos(path, gone, [])
        for path in folders:
            if path not in state.decoded:
                state.decoded[path] = DecodedRun(next(self._free_numbers))
        changed = [
            path
            for path, folder in folders.items()
            if state.stamp.closed or state.decoded[path].size != folder.size
        ]
        self._drop_provisional_rows({state.decoded[path].number for path in changed})
        for path in changed:
            self._decode_run(folders[path], state.decoded[path])
        state.parts += (writer.close() for writer in self._writers.values())
        state.parts = list(without_runs(self._folder.tables, state.parts, self._abandoned))

    def _find_runs(self) -> dict[str, Folder]:
        raw = self._folder.raw
        roots = self._folder.disk.folders(raw)
        paths = (f"{root}/{run}".rstrip("/") for root in roots for run in find_runs(raw / root))
        repeats = {run.path for run in self._summary.runs if run.is_repeat}
        return {path: Folder(raw, path, self._summary.superseded) for path in paths if path not in repeats}

    def _decode_run(self, folder: Folder, run: DecodedRun) -> None:
        host = next((held.host for held in self._summary.runs if held.path == folder.run), None)
        infos = self._read(folder, run, host or self._node)
        grown_at = time.time()
        if run.keys and run.size == folder.size:
            grown_at = self._state.runs[run.keys[0]].grown_at
        for info in infos:
            info.grown_at = grown_at
            info.node = info.node or host
        run.size = folder.size
        self._replace_infos(folder.run, run, infos)

    def _read(self, folder: Folder, run: DecodedRun, node: str) -> list[RunInfo]:
        while True:
            sink = partial(self._write, run.number)
            try:
                return read_run(folder, node, run.progress, sink, final=self._state.stamp.closed)
            except StartOver as reason:
                log.info("run decoded again", node=self._node, run=folder.run, reason=str(reason))
                self._abandon_rows(run)
            except OSError:
                raise
            except Exception as error:
                log.exception("run not decoded", node=self._node, run=folder.run)
                self._abandon_rows(run)
                run.progress.states = {}
                info = RunInfo(run_id_of(self._node, folder.run), folder.name, folder.size)
                info.undecoded = [Undecoded(folder.run, f"the decoder failed: {error!r}")]
                info.undecoded_bytes = folder.size
                return [info]

    def _write(self, run: int, table: str, rows: pa.Table, settled: bool) -> None:
        if not len(rows):
            return
        if (table, settled) not in self._writers:
            self._writers[table, settled] = PartWriter(self._folder.tables, table, provisional=not settled)
        self._writers[table, settled].add(run, rows)

    def _abandon_rows(self, run: DecodedRun) -> None:
        """The run goes on under a new number, so that one rewrite serves all runs that start over."""
        self._abandoned.add(run.number)
        run.number = next(self._free_numbers)

    def _drop_provisional_rows(self, runs: set[int]) -> None:
        """Runs that only shared a file with these are left with a file apart, and then rest."""
        settled = [part for part in self._state.parts if not part.provisional]
        provisional = [part for part in self._state.parts if part.provisional]
        self._state.parts = [*settled, *without_runs(self._folder.tables, provisional, runs)]

    def _replace_infos(self, path: str, run: DecodedRun, infos: list[RunInfo]) -> None:
        for key in run.keys:
            del self._state.runs[key]
        run.keys = [f"{path}/{number}" if number else path for number in range(len(infos))]
        self._state.runs.update(zip(run.keys, infos, strict=True))
