"""Runs the heavy work that requests ask for in other processes, a few at a time."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import duckdb

from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.local import LocalStore
from msprof_agent.store.processes import Limits, isolated

T = TypeVar("T")

MAX_AT_ONCE = 4
"""This many pieces of work of one kind run together. More wait their turn."""


class Computing:
    """Has a lane each for queries, reports and imports, so that one kind cannot keep another waiting."""

    def __init__(self, store: LocalStore, decoding: Decoding) -> None:
        self._store = store
        self._decoding = decoding
        self._limits = Limits.of_report(store.settings)
        self._queries = ThreadPoolExecutor(MAX_AT_ONCE)
        self._reports = ThreadPoolExecutor(MAX_AT_ONCE)
        self._imports = ThreadPoolExecutor(MAX_AT_ONCE)

    async def ready(self, capture: str) -> str:
        """Return the name once the capture can be asked about.

        A capture that has ended is answered from whole tables, and a live one from those at hand.
        """
        status = await asyncio.to_thread(self._store.status, capture)
        if status.verdict != "collecting" and not status.queryable:
            self._decoding.request_all(capture)
            await self._decoding.settled(capture)
        return status.capture

    async def query(self, work: Callable[[], T]) -> T:
        """Do a query, which starts its own process."""
        return await _in_lane(self._queries, work)

    async def apart(self, work: Callable[[], T]) -> T:
        """Do a report, a diff, an export or a view of the page in a process of its own, within the limits."""
        try:
            return await _in_lane(self._reports, partial(isolated, work, self._limits))
        except duckdb.OutOfMemoryException:
            raise self._limits.out_of_memory() from None

    async def importing(self, work: Callable[[], T]) -> T:
        """Do an import in a process of its own. The size of its upload is what bounds it."""
        return await _in_lane(self._imports, partial(isolated, work))


async def _in_lane(lane: Executor, work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(lane, work)
