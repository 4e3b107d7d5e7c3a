"""A store used with no daemon: what is in it, and keeping its tables current.

The importer and the decoder are slow to load, and a status or a report of current tables needs neither.
So they are imported when they are called. They are also the only work here that logs.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msprof_agent import clock
from msprof_agent.disk.folders import locked
from msprof_agent.errors import NotFound
from msprof_agent.protocol.names import check_name
from msprof_agent.protocol.requests import Imported
from msprof_agent.protocol.verdict import CaptureStatus, SilencePolicy
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.checking import damaged_tables, has_damaged_tables
from msprof_agent.store.layout import Store
from msprof_agent.store.processes import pool
from msprof_agent.store.status import read_status
from msprof_agent.store.tombstones import Tombstones

_POOL_BYTES = 100 * 10**6
"""Less than this is decoded sooner than other processes would start."""


def _do_nothing(*_: object) -> None:
    pass


@dataclass
class LocalStore:
    """The commands that work on a store's folder. An aggregator answers through them too."""

    settings: AggregatorSettings
    listening_since: float | None = None
    """An aggregator sets it, and then sees to the decoding itself."""
    progress: Callable[[str], None] = _do_nothing
    prepare_logs: Callable[[], None] = _do_nothing
    """It is called before work that may log. By default the caller's way of logging is left alone."""
    now: Callable[[], float] = clock.now
    """The clock goes along when the work is done in another process."""

    def captures(self) -> list[CaptureStatus]:
        store = Store.open(self.settings.store)
        found = []
        for name in store.captures():
            with suppress(NotFound):  # It is being made, or was deleted just now.
                found.append(read_status(store, name, self._silence_policy()))
        return sorted(found, key=lambda status: status.created_at)

    def status(self, capture: str) -> CaptureStatus:
        store = self._store_holding(capture)
        self._decode(store, capture, self._stale_nodes(store, capture))
        return read_status(store, capture, self._silence_policy())

    def import_runs(self, capture: str, paths: Sequence[Path]) -> Imported:
        from msprof_agent.store.importing import import_runs

        self.prepare_logs()
        return import_runs(Store.open(self.settings.store, create=True), capture, paths, self.progress)

    def rebuild(self, capture: str) -> None:
        store = self._store_holding(capture)
        self._decode(store, capture, store.own_nodes(capture), rebuild=True)

    def delete(self, capture: str) -> None:
        store = self._store_holding(capture)
        with locked(store.root, "an aggregator; delete through it, with --server"):
            status = read_status(store, capture)
            store.delete(capture)
            Tombstones(store).erect(status, self.now())

    def _silence_policy(self) -> SilencePolicy:
        return SilencePolicy(self.now(), self.listening_since or 0, float(self.settings.silent))

    def _store_holding(self, capture: str) -> Store:
        store = Store.open(self.settings.store)
        store.require(capture)
        return store

    def _decoded(self, capture: str) -> Store:
        """Return the store, with a capture's tables fit to be read. Damaged ones are made or fetched anew."""
        store = self._store_holding(capture)
        nodes = set(self._stale_nodes(store, capture))
        nodes.update(folder.path.name for folder in store.node_folders(capture) if has_damaged_tables(folder))
        for peer in filter(None, store.holders(capture)):
            for folder in store.node_folders(capture, peer):
                for part in damaged_tables(folder):
                    store.disk.remove(folder.tables / check_name(part.file))
        self._decode(store, capture, sorted(nodes))
        return store

    def _stale_nodes(self, store: Store, capture: str) -> list[str]:
        if self.listening_since is not None:
            return []
        return [folder.path.name for folder in store.node_folders(capture) if folder.is_stale()]

    def _decode(self, store: Store, capture: str, nodes: list[str], *, rebuild: bool = False) -> None:
        if not nodes:
            return
        from msprof_agent.rank.decoding import decode_and_reduce

        self.prepare_logs()
        cores = max(self.settings.decode_workers // len(nodes), 1)
        jobs = [partial(decode_and_reduce, store.root, capture, node, rebuild, cores) for node in nodes]
        scheduler = self.settings.dask_scheduler
        is_parallel = min(len(jobs), self.settings.decode_workers) > 1 and store.size(capture) > _POOL_BYTES
        if scheduler or is_parallel:
            with pool(self.settings) as workers:
                self._run_with_progress([future.result for future in map(workers.submit, jobs)])
        else:
            self._run_with_progress(jobs)

    def _run_with_progress(self, jobs: Sequence[Callable[[], None]]) -> None:
        for number, job in enumerate(jobs, 1):
            self.progress(f"decoding node {number} of {len(jobs)}")
            job()
