"""Runs the heavy work that requests ask for in other processes, a few at a time."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.store.local import LocalStore
from msprof_agent.store.workers import isolated

T = TypeVar("T")

MAX_AT_ONCE = 4
"""This many queries, reports and exports run together. More wait their turn."""


class Computing:
    """Shared by all routes, so that the limit holds for them together."""

    def __init__(self, store: LocalStore, decoding: Decoding) -> None:
        self._store = store
        self._decoding = decoding
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)

    async def ready(self, capture: str) -> str:
        """Return the name once the capture can be asked about.

        A capture that has ended is answered from whole tables, and a live one from those at hand.
        """
        status = await asyncio.to_thread(self._store.status, capture)
        if status.verdict != "collecting" and not status.queryable:
            self._decoding.request_all(capture)
            await self._decoding.settled(capture)
        return status.capture

    async def apart(self, work: Callable[[], T]) -> T:
        """Do the work in a process of its own, so that its memory and its faults stay there."""
        return await self.in_turn(lambda: isolated(work))

    async def in_turn(self, work: Callable[[], T]) -> T:
        """Do work that starts its own process."""
        async with self._turns:
            return await asyncio.to_thread(work)
