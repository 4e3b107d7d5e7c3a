"""Deleting captures, and the chores that keep a store within its bounds."""

import asyncio
from contextlib import suppress

import structlog

from msprof_agent import clock
from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.plans import Plans
from msprof_agent.aggregator.retention import Retention
from msprof_agent.aggregator.sharing import Sharing
from msprof_agent.errors import Error
from msprof_agent.local import LocalStore
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.mirror import Key
from msprof_agent.store.tables import RETIRED_SECONDS, sweep_later

log = structlog.get_logger()

TURN_SECONDS = 1.0
_MEASURING_SHARE = 0.05
"""A large capture is measured less often, so that this takes no more of the time."""
_LONGEST_TURN_SECONDS = 10.0


class Housekeeping:
    """Does the chores. One that fails for a capture is tried again at the next turn, and the others go on."""

    def __init__(
        self,
        settings: AggregatorSettings,
        service: LocalStore,
        journal_writer: JournalWriter,
        decoding: Decoding,
        plans: Plans,
    ) -> None:
        self._service = service
        self._store = journal_writer.store
        self._journal_writer = journal_writer
        self._decoding = decoding
        self._plans = plans
        self._retention = Retention(self._store, settings.keep_age, settings.keep_size)
        self._sharing = Sharing(settings, self._store, plans, self._retention, self._delete_here)
        self._sweep_at: dict[Key, float] = {
            (capture, node): 0.0
            for capture in self._store.captures()
            for node in self._store.own_nodes(capture)
        }

    async def delete(self, capture: str) -> None:
        status = await asyncio.to_thread(self._service.status, capture)
        if status.phase == "stopping":
            raise Error(
                f"{capture} is stopping, and its nodes' last data is awaited; delete it when it has ended"
            )
        if status.phase == "running":
            raise Error(f"{capture} is still collecting; stop it first")
        await self._sharing.delete_everywhere(capture)

    def outdate(self, capture: str) -> None:
        """Take note that a capture has changed other than through the data port."""
        self._retention.outdate(capture)
        self._sharing.publish_plan(capture)

    async def keep_bounds(self) -> None:
        await asyncio.to_thread(self._store.clear_scratch)
        while True:
            decoded = self._decoding.changed
            self._decoding.changed = set()
            self._sharing.publish_nodes(decoded)
            for key in decoded:
                self._retention.outdate(key[0])
                self._sweep_at[key] = clock.now() + RETIRED_SECONDS + 1
            began = clock.now()
            await self._journal_writer.remeasure(self._retention.measure)
            pause = max(TURN_SECONDS, (clock.now() - began) / _MEASURING_SHARE)
            for capture in self._retention.surplus():
                with suppress(Error, OSError):
                    await self.delete(capture)
            await self._sweep()
            await asyncio.sleep(min(pause, _LONGEST_TURN_SECONDS))

    async def keep_shared(self) -> None:
        await self._sharing.run()

    async def _sweep(self) -> None:
        """Delete the tables' files that a node's last pass replaced, once no query can be reading them."""
        for key in [key for key, due in self._sweep_at.items() if due < clock.now()]:
            del self._sweep_at[key]
            with suppress(OSError):
                await asyncio.to_thread(sweep_later, self._store.node(*key))

    async def _delete_here(self, capture: str) -> None:
        await self._decoding.cancel(capture)
        await self._plans.forget_and_settle(capture)
        await self._journal_writer.delete(capture)
        self._journal_writer.used -= self._retention.forget(capture)
        log.info("capture deleted", capture=capture)
