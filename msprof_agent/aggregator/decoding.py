"""Keeps the tables in step with the mirror, on other processes or on Dask."""

import asyncio
import time
from concurrent.futures import BrokenExecutor
from functools import partial

import structlog

from msprof_agent.errors import Error
from msprof_agent.rank.decoding import decode_and_reduce
from msprof_agent.service import Background, Wakeup, together
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Key
from msprof_agent.store.processes import pool

log = structlog.get_logger()

PAUSE_SECONDS = 0.05
"""The pause between two passes over one node, so that each has something to do."""
CANCEL_SECONDS = 30.0
"""A delete waits this long for the passes that are running."""
_SETTLE_SECONDS = 600.0
"""A request waits this long for a capture's tables."""
_RETRY_SECONDS = 3.0
"""The pause after a pass that failed, so that a full disk is not tried without rest."""


class Decoding:
    """The queue of nodes whose tables are behind. Each node has one pass at a time."""

    def __init__(self, settings: AggregatorSettings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._pool = pool(settings)
        self._waiting: dict[Key, bool] = {}
        """The nodes that wait for a pass, oldest first, each with whether that is a rebuild."""
        self._running: set[Key] = set()
        self._searches: list[str] = []
        """The captures whose nodes are being searched for those that are behind, once for each search."""
        self._cancelled: set[str] = set()
        self._wakeup = Wakeup()
        self._jobs = Background()
        self.changed: set[Key] = set()
        """Nodes whose tables were written since the caller last cleared this."""

    def __len__(self) -> int:
        return len(self._waiting.keys() | self._running)

    def request(self, key: Key, *, rebuild: bool = False) -> None:
        self._waiting[key] = rebuild or self._waiting.get(key, False)
        self._wakeup.ring()

    def request_all(self, capture: str, *, rebuild: bool = False) -> None:
        """Ask for a pass over each node of a capture that is behind. The search is left to a thread."""
        self._searches.append(capture)
        self._jobs.start(self._search(capture, rebuild))

    async def cancel(self, capture: str) -> None:
        """Drop a capture's waiting passes, and wait for those that run: they would write into its folder."""
        self._cancelled.add(capture)
        try:
            await self.settled(capture, CANCEL_SECONDS)
        finally:
            self._cancelled.discard(capture)

    async def settled(self, capture: str, seconds: float = _SETTLE_SECONDS) -> None:
        """Wait until no pass over this capture runs or waits."""
        deadline = time.monotonic() + seconds
        while self._is_busy_with(capture):
            if time.monotonic() > deadline:
                raise Error(f"{capture} is still being decoded; try again, or see the aggregator's log")
            await asyncio.sleep(PAUSE_SECONDS)

    async def run(self, recovered: asyncio.Event) -> None:
        """Make passes for ever. They wait for the journal's replay, before which bytes may be torn."""
        try:
            await recovered.wait()
            for capture in await asyncio.to_thread(self._store.captures):
                self.request_all(capture)
            await together(self._dispatch(), self._jobs.run())
        finally:
            self._pool.shutdown(wait=False)

    def _is_busy_with(self, capture: str) -> bool:
        if capture in self._searches:
            return True
        return any(name == capture for name, _ in (*self._waiting, *self._running))

    async def _search(self, capture: str, rebuild: bool) -> None:
        try:
            for node in await asyncio.to_thread(self._nodes_behind, capture, rebuild):
                self.request((capture, node), rebuild=rebuild)
        except OSError as error:
            log.warning("a capture's nodes cannot be read", capture=capture, reason=repr(error))
        finally:
            self._searches.remove(capture)

    def _nodes_behind(self, capture: str, rebuild: bool) -> list[str]:
        nodes = self._store.own_nodes(capture)
        return [node for node in nodes if rebuild or self._store.node(capture, node).is_stale()]

    async def _dispatch(self) -> None:
        while True:
            for key in [key for key in self._waiting if key not in self._running]:
                self._running.add(key)
                self._jobs.start(self._decode(key, self._waiting.pop(key)))
            await self._wakeup.wait()

    async def _decode(self, key: Key, rebuild: bool) -> None:
        """Make one pass over a node. If it fails and the node has not been deleted, ask for it again."""
        capture, node = key
        workers = self._pool
        folder = self._store.node(capture, node)
        try:
            if capture not in self._cancelled and (rebuild or await asyncio.to_thread(folder.is_stale)):
                cores = max(self._settings.decode_workers // len(self._running), 1)
                work = partial(decode_and_reduce, self._store.root, capture, node, rebuild, cores)
                # The first piece of work waits for the workers to start, which takes seconds.
                await asyncio.wrap_future(await asyncio.to_thread(workers.submit, work))
            self.changed.add(key)
            await asyncio.sleep(PAUSE_SECONDS)
        except Exception as error:
            if folder.path.exists():
                log.warning("decoding failed; trying again", capture=capture, node=node, reason=repr(error))
                # A killed worker breaks the whole pool, which the first pass to learn of it replaces.
                if isinstance(error, BrokenExecutor) and workers is self._pool:
                    self._pool = pool(self._settings)
                await asyncio.sleep(_RETRY_SECONDS)
                self.request(key, rebuild=rebuild)
        finally:
            self._running.discard(key)
            self._wakeup.ring()
