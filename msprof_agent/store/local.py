"""A store used with no daemon: what is in it, and keeping its tables current. It needs no query engine."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msprof_agent.disk.folders import locked
from msprof_agent.errors import NotFound
from msprof_agent.protocol.requests import Imported
from msprof_agent.protocol.verdict import CaptureStatus, SilencePolicy
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.importing import import_runs
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from msprof_agent.store.tables import decode_node
from msprof_agent.store.workers import pool

_POOL_BYTES = 100 * 10**6
"""Less than this is decoded sooner than other processes would start."""


def _quiet(text: str) -> None:
    pass


@dataclass
class LocalStore:
    settings: AggregatorSettings
    listening_since: float | None = None
    """Set by an aggregator, which sees to the decoding itself."""
    progress: Callable[[str], None] = _quiet

    def captures(self) -> list[CaptureStatus]:
        store, found = Store.open(self.settings.store), []
        for name in store.captures():
            with suppress(NotFound):  # It is being made, or was deleted just now.
                found.append(read_status(store, name, self._silence_policy()))
        return sorted(found, key=lambda status: status.created_at)

    def status(self, capture: str) -> CaptureStatus:
        return read_status(self._decoded(capture), capture, self._silence_policy())

    def import_runs(self, capture: str, paths: Sequence[Path]) -> Imported:
        return import_runs(Store.open(self.settings.store, create=True), capture, paths, self.progress)

    def rebuild(self, capture: str) -> None:
        self._decoded(capture, rebuild=True)

    def delete(self, capture: str) -> None:
        store = self._holding(capture)
        with locked(store.root, "an aggregator; delete through it, with --server"):
            store.delete(capture)

    def _silence_policy(self) -> SilencePolicy:
        return SilencePolicy(time.time(), self.listening_since or 0, float(self.settings.silent))

    def _holding(self, capture: str) -> Store:
        store = Store.open(self.settings.store)
        store.require(capture)
        return store

    def _decoded(self, capture: str, *, rebuild: bool = False) -> Store:
        store, scheduler = self._holding(capture), self.settings.dask_scheduler
        jobs = [
            partial(decode_node, store.root, capture, node, rebuild)
            for node in (store.own_nodes(capture) if self.listening_since is None else ())
            if rebuild or store.node(capture, node).is_stale()
        ]
        if jobs and (
            scheduler
            or (min(len(jobs), self.settings.decode_workers) > 1 and store.size(capture) > _POOL_BYTES)
        ):
            with pool(self.settings.decode_workers, scheduler) as workers:
                self._follow([future.result for future in map(workers.submit, jobs)])
        else:
            self._follow(jobs)
        return store

    def _follow(self, jobs: Sequence[Callable[[], None]]) -> None:
        for number, job in enumerate(jobs, 1):
            self.progress(f"decoding node {number} of {len(jobs)}")
            job()
