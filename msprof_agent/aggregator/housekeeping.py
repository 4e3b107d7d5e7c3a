"""The store's size, retention, deletion, and the exchange with a shared store."""

import asyncio
import shutil
import time
from contextlib import suppress

import structlog

from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.plans import Plans
from msprof_agent.errors import Error, NotFound
from msprof_agent.protocol.names import EVERY_NODE
from msprof_agent.reports.capture_service import CaptureService
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Key
from msprof_agent.store.shared import SharedStore
from msprof_agent.store.status import read_status
from msprof_agent.store.tables import RETIRED_SECONDS, sweep_later

log = structlog.get_logger()

TURN_SECONDS = 1.0
_SCRATCH_SECONDS = 86_400


class Housekeeping:
    def __init__(
        self,
        settings: AggregatorSettings,
        service: CaptureService,
        journal_writer: JournalWriter,
        decoding: Decoding,
        plans: Plans,
    ) -> None:
        self._settings, self._service, self._store = settings, service, Store.open(settings.store)
        self._journal_writer, self._decoding, self._plans = journal_writer, decoding, plans
        self._shared = (
            SharedStore(self._store, settings.shared_store, settings.name) if settings.shared_store else None
        )
        self._sizes: dict[str, int] = {}
        self._created: dict[str, float] = {}
        stored = self._store.captures()
        self._unswept = {
            (capture, node): 0.0 for capture in stored for node in self._store.own_nodes(capture)
        }
        self._unshared: set[Key] = {*self._unswept, *((capture, EVERY_NODE) for capture in stored)}
        self._sharing = asyncio.Lock()

    async def delete(self, capture: str) -> None:
        if (await asyncio.to_thread(self._service.status, capture)).verdict == "collecting":
            raise Error(f"{capture} is still collecting; stop it first")
        async with self._sharing:
            if self._shared:
                await asyncio.to_thread(self._shared.delete, capture)
            await self._delete_here(capture)

    async def keep_bounds(self) -> None:
        await asyncio.to_thread(self._clear_scratch)
        while True:
            decoded, self._decoding.changed = self._decoding.changed, set()
            self._unshared |= decoded
            self._unswept |= dict.fromkeys(decoded, time.monotonic() + RETIRED_SECONDS + 1)
            with suppress(FileNotFoundError, NotFound):  # It was deleted meanwhile.
                for capture, _ in decoded:
                    self._sizes.pop(capture, None)
                await self._journal_writer.remeasure(self._measure)
                await self._apply_retention()
                for key in [key for key, due in self._unswept.items() if due < time.monotonic()]:
                    del self._unswept[key]
                    await asyncio.to_thread(sweep_later, self._store.node(*key))
            await asyncio.sleep(TURN_SECONDS)

    def outdate(self, capture: str) -> None:
        self._sizes.pop(capture, None)
        self._unshared.add((capture, EVERY_NODE))

    async def keep_shared(self) -> None:
        """The shared store may be away for a while: collection goes on, on this aggregator's own disk."""
        claimed, last_problem = False, ""
        while self._shared:
            try:
                async with self._sharing:
                    if not claimed:
                        await asyncio.to_thread(self._shared.claim)
                    claimed = True
                    await self._exchange(self._shared)
                last_problem = ""
            except OSError as error:
                if str(error) != last_problem:
                    log.warning("the shared store failed; trying again", reason=(last_problem := str(error)))
            await asyncio.sleep(TURN_SECONDS)
        await asyncio.Event().wait()

    async def _exchange(self, shared: SharedStore) -> None:
        for capture, deleted_at in (await asyncio.to_thread(shared.deleted)).items():
            if self._created.get(capture, deleted_at) < deleted_at:
                with suppress(Error):  # It is still being decoded, and is tried again at the next turn.
                    await self._delete_here(capture)
        self._unshared |= {(capture, EVERY_NODE) for capture in self._plans.changed}
        self._plans.changed.clear()
        for key in sorted(self._unshared):
            self._unshared.discard(key)
            try:
                await asyncio.to_thread(shared.push, *key)
            except OSError:
                self._unshared.add(key)
                raise
        for capture in await asyncio.to_thread(shared.pull):
            self._sizes.pop(capture, None)

    async def _delete_here(self, capture: str) -> None:
        await self._decoding.cancel(capture)
        self._plans.forget(capture)
        await self._journal_writer.delete(capture)
        self._journal_writer.used -= self._sizes.pop(capture, 0)
        self._created.pop(capture, None)
        log.info("capture deleted", capture=capture)

    def _measure(self, changed: set[str]) -> int:
        stored = self._store.captures()
        known = {name: size for name, size in dict(self._sizes).items() if name not in changed}
        self._sizes = {name: known[name] if name in known else self._store.size(name) for name in stored}
        self._created = {
            name: self._created.get(name) or read_status(self._store, name).created_at for name in stored
        }
        return sum(self._sizes.values())

    async def _apply_retention(self) -> None:
        """The oldest go first. The newest is never deleted for size, nor one that is collecting."""
        age, size = self._settings.keep_age, self._settings.keep_size
        by_age = sorted(self._created, key=self._created.__getitem__)
        for name in by_age:
            too_old = age is not None and time.time() - self._created.get(name, time.time()) > age
            if too_old or (size is not None and sum(self._sizes.values()) > size and name != by_age[-1]):
                with suppress(Error, OSError):
                    await self.delete(name)

    def _clear_scratch(self) -> None:
        for folder in self._store.root.glob("scratch/*"):
            if time.time() - folder.stat().st_mtime > _SCRATCH_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
