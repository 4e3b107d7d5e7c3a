"""One pass over the runs of a node that have changed."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import structlog

from msprof_agent.model.runs import RunInfo, Undecoded
from msprof_agent.protocol.ledger import Summary
from msprof_agent.readers.catalog import read_run
from msprof_agent.readers.folder import Folder, run_id_of
from msprof_agent.readers.interface import StartOver
from msprof_agent.store.allocator import keep_freed_memory
from msprof_agent.store.manifest import DecodedRun, DecoderState, Part
from msprof_agent.store.node_folder import NodeFolder
from msprof_agent.store.parts import NewParts, without_runs
from msprof_agent.store.stored_runs import stored_runs

log = structlog.get_logger()

MAX_THREADS = 2
"""Each thread holds a window of facts, so more of them would pass a gigabyte of memory."""
THREADED_RUN_BYTES = 4 * 1024 * 1024
"""Runs with fewer new bytes than this spend their time in Python itself, where threads only take turns."""


class NodePass:
    """Writes the new rows of a node's runs to new files, and brings `state` up to date with them."""

    def __init__(self, node: NodeFolder, summary: Summary, state: DecoderState) -> None:
        self._node = node
        self._summary = summary
        self._state = state
        self._is_final = summary.closed
        self._began_at = time.time()
        """All runs that have grown get this one time, or a long pass would make its first seem silent."""
        self._hosts = {run.path: run.host for run in summary.runs}
        self._free_numbers = count(max((run.number for run in state.decoded.values()), default=0) + 1)
        self._abandoned: set[int] = set()
        """The numbers of the runs whose rows are to go at the end of the pass."""

    def decode(self, cores: int) -> None:
        """Make the pass. It uses more than one core only where several runs have much that is new."""
        keep_freed_memory()
        state = self._state
        folders = self._find_runs()
        self._forget_all_but({folder.run for folder in folders})
        for folder in folders:
            if folder.run not in state.decoded:
                state.decoded[folder.run] = DecodedRun(next(self._free_numbers))
        changed = [folder for folder in folders if self._has_changed(folder)]
        self._drop_provisional_rows({state.decoded[folder.run].number for folder in changed})
        threads = min(cores, MAX_THREADS, sum(map(self._is_large, changed)))
        if threads > 1:
            state.parts += self._decode_side_by_side(changed, threads)
        else:
            state.parts += self._decode_runs(changed, NewParts(self._node.tables))
        state.parts = list(without_runs(self._node.tables, state.parts, self._abandoned))
        if self._is_final:
            # Nothing resumes from a closed node's tables, and every status would have to read past this.
            state.decoded = {}

    def _find_runs(self) -> list[Folder]:
        if self._is_final:
            # The last pass looks at every file, in case a slice has grown after its `.done` was written.
            return stored_runs(self._node, self._summary, {})
        full = {path: run.full_slices for path, run in self._state.decoded.items()}
        return stored_runs(self._node, self._summary, full)

    def _forget_all_but(self, paths: set[str]) -> None:
        """A folder can stop being a run, as when the files that come later show it to be part of one."""
        for path in self._state.decoded.keys() - paths:
            gone = self._state.decoded.pop(path)
            self._abandoned.add(gone.number)
            self._replace_infos(path, gone, [])

    def _has_changed(self, folder: Folder) -> bool:
        return self._is_final or self._state.decoded[folder.run].size != folder.size

    def _is_large(self, folder: Folder) -> bool:
        new_bytes = folder.size - (self._state.decoded[folder.run].size or 0)
        return new_bytes >= THREADED_RUN_BYTES

    def _drop_provisional_rows(self, runs: set[int]) -> None:
        """Take out these runs' provisional rows. Runs that shared a file with them get one to themselves."""
        settled = [part for part in self._state.parts if not part.provisional]
        provisional = [part for part in self._state.parts if part.provisional]
        self._state.parts = [*settled, *without_runs(self._node.tables, provisional, runs)]

    def _decode_side_by_side(self, folders: list[Folder], threads: int) -> list[Part]:
        """Deal the runs out to threads. Each writes files of its own, so the order of rows is fixed."""
        by_size = sorted(folders, key=lambda folder: folder.size)
        shares = [by_size[first::threads] for first in range(threads)]
        outputs = [NewParts(self._node.tables) for _ in shares]
        with ThreadPoolExecutor(threads) as pool:
            try:
                return [part for parts in pool.map(self._decode_runs, shares, outputs) for part in parts]
            finally:
                # After a failure or Ctrl-C, the pool waits for its threads.
                for new_parts in outputs:
                    new_parts.cancel()

    def _decode_runs(self, folders: list[Folder], new_parts: NewParts) -> list[Part]:
        for folder in folders:
            self._decode_run(folder, new_parts)
        return new_parts.close()

    def _decode_run(self, folder: Folder, new_parts: NewParts) -> None:
        run = self._state.decoded[folder.run]
        host = self._hosts.get(folder.run)
        infos = self._read(folder, run, host or self._summary.node, new_parts)
        grown_at = self._began_at
        if run.keys and run.size == folder.size:
            grown_at = self._state.runs[run.keys[0]].grown_at
        for info in infos:
            info.grown_at = grown_at
            info.node = info.node or host
        run.size = folder.size
        if not self._is_final:
            run.full_slices = folder.full_slices()
        self._replace_infos(folder.run, run, infos)

    def _read(self, folder: Folder, run: DecodedRun, host: str, new_parts: NewParts) -> list[RunInfo]:
        """Read a run, from its start again if a reader asks for that. A reader's fault harms only its run."""
        while True:
            sink = partial(new_parts.add, run.number)
            try:
                return read_run(folder, host, run.progress, sink, final=self._is_final)
            except StartOver as reason:
                log.info("run decoded again", node=self._summary.node, run=folder.run, reason=str(reason))
                self._abandon_rows(run)
            except OSError:
                raise
            except Exception as error:
                log.exception("run not decoded", node=self._summary.node, run=folder.run)
                self._abandon_rows(run)
                run.progress.states = {}
                return [self._describe_failure(folder, error)]

    def _describe_failure(self, folder: Folder, error: Exception) -> RunInfo:
        return RunInfo(
            id=run_id_of(self._summary.node, folder.run),
            name=folder.name,
            size=folder.size,
            undecoded=[Undecoded(folder.run, f"the decoder failed: {error!r}")],
            undecoded_bytes=folder.size,
        )

    def _abandon_rows(self, run: DecodedRun) -> None:
        """The run goes on under a new number, so that one rewrite serves all runs that start over."""
        self._abandoned.add(run.number)
        run.number = next(self._free_numbers)

    def _replace_infos(self, path: str, run: DecodedRun, infos: list[RunInfo]) -> None:
        for key in run.keys:
            del self._state.runs[key]
        keys = [path, *(f"{path}/{number}" for number in range(1, len(infos)))]
        run.keys = keys[: len(infos)]
        self._state.runs.update(zip(run.keys, infos, strict=True))
