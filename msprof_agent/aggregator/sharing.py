"""The exchange with a shared store. That may be away for a while: collection goes on, on the local disk."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import structlog

from msprof_agent import clock
from msprof_agent.aggregator.plans import Plans
from msprof_agent.aggregator.retention import Retention
from msprof_agent.disk.files import Damaged
from msprof_agent.errors import Error
from msprof_agent.protocol.names import EVERY_NODE
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Key
from msprof_agent.store.shared import SharedStore
from msprof_agent.store.tables import RETIRED_SECONDS

log = structlog.get_logger()

TURN_SECONDS = 1.0


class Sharing:
    """Uploads what has changed, and copies what the others announce. Without a shared store it idles."""

    def __init__(
        self,
        settings: AggregatorSettings,
        store: Store,
        plans: Plans,
        retention: Retention,
        delete_here: Callable[[str], Awaitable[None]],
    ) -> None:
        self._plans = plans
        self._retention = retention
        self._delete_here = delete_here
        self._exchanging = asyncio.Lock()
        self._unpublished: set[Key] = set()
        self._untidy: dict[Key, float] = {}
        """The nodes whose uploads include retired tables, each with the time at which those may go."""
        self._shared: SharedStore | None = None
        if settings.shared_store:
            self._shared = SharedStore(store, settings.shared_store, settings.name)
            for capture in store.captures():
                self.publish_nodes((capture, node) for node in store.own_nodes(capture))
                self.publish_plan(capture)

    def publish_nodes(self, keys: Iterable[Key]) -> None:
        if self._shared:
            self._unpublished.update(keys)

    def publish_plan(self, capture: str) -> None:
        self.publish_nodes([(capture, EVERY_NODE)])

    async def delete_everywhere(self, capture: str) -> None:
        async with self._exchanging:
            if self._shared:
                await asyncio.to_thread(self._shared.delete, capture)
            await self._delete_here(capture)

    async def run(self) -> None:
        is_claimed = False
        last_failure = ""
        while self._shared:
            try:
                async with self._exchanging:
                    if not is_claimed:
                        await asyncio.to_thread(self._shared.claim)
                        is_claimed = True
                    await self._exchange(self._shared)
                last_failure = ""
            except (OSError, Damaged) as error:
                if str(error) != last_failure:
                    last_failure = str(error)
                    log.warning("the shared store failed; trying again", reason=last_failure)
            await asyncio.sleep(TURN_SECONDS)
        await asyncio.Event().wait()

    async def _exchange(self, shared: SharedStore) -> None:
        for capture, deleted_at in (await asyncio.to_thread(shared.deleted)).items():
            if self._retention.created_at.get(capture, deleted_at) < deleted_at:
                with suppress(Error):  # It is still being decoded, and is tried again at the next turn.
                    await self._delete_here(capture)
        while self._plans.changed:
            self.publish_plan(self._plans.changed.pop())
        for key in [key for key, due_at in self._untidy.items() if due_at < clock.now()]:
            del self._untidy[key]
            self._unpublished.add(key)
        for key in sorted(self._unpublished):
            self._unpublished.discard(key)
            try:
                await self._push(shared, *key)
            except OSError:
                self._unpublished.add(key)
                raise
        for capture in await asyncio.to_thread(shared.pull):
            self._retention.outdate(capture)

    async def _push(self, shared: SharedStore, capture: str, node: str) -> None:
        if node == EVERY_NODE:
            await asyncio.to_thread(shared.push_plan, capture)
        elif await asyncio.to_thread(shared.push_node, capture, node):
            self._untidy[capture, node] = clock.now() + RETIRED_SECONDS
