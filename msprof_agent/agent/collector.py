"""Moves entries from captures into the spool, and writes the state that says how far they got.

The state is encoded first, then the spool is synced, then the state is written. So a saved cursor never
passes what is on disk. It may lag, and what is then read twice is dropped by the aggregator.
"""

import asyncio
import time
from collections.abc import Callable

import msgspec
import structlog

from msprof_agent.agent.capture import Capture
from msprof_agent.agent.entry_builder import Batch
from msprof_agent.agent.spool import Spool
from msprof_agent.agent.state import StateFolder
from msprof_agent.agent.throttle import Throttle
from msprof_agent.disk.files import NO_SPACE
from msprof_agent.protocol.status import Counters
from msprof_agent.service import Wakeup

log = structlog.get_logger()

CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_SHARE = 0.003
_SLICE_SECONDS = 0.005
_SYNC_BYTES = 2 * 1024 * 1024
"""The spool is synced after each turn, and within one whenever this much waits."""


class Collector:
    def __init__(self, spool: Spool, state: StateFolder, poll_seconds: float) -> None:
        self.spool, self.state, self._poll_seconds = spool, state, poll_seconds
        self.captures: dict[str, Capture] = {}
        """Oldest first."""
        self.counters = Counters(spool_limit=int(spool.limit))
        self.wakeup = Wakeup()
        self._unsynced = Wakeup()
        self._syncing, self._saving = asyncio.Lock(), asyncio.Lock()
        self._checkpoints = Throttle(_CHECKPOINT_SHARE)

    def put(self, batch: Batch) -> None:
        if batch:
            self.spool.put(batch)
            if self.spool.log.end - self.spool.log.synced >= _SYNC_BYTES:
                self._unsynced.ring()

    def note_everywhere(self, text: str) -> None:
        for capture in self.captures.values():
            if capture.running:
                capture.note(text)

    async def collect(self, each_turn: Callable[[], None]) -> None:
        saved_at = time.monotonic()
        while True:
            each_turn()
            self.spool.put()
            checkpoint = time.monotonic() - saved_at > CHECKPOINT_SECONDS and self._checkpoints.due
            saved_at = time.monotonic() if checkpoint else saved_at
            for capture in list(self.captures.values()):
                if capture.armed:
                    await self._step(capture)
                    if capture.must_save or checkpoint:
                        await self.try_to_save(capture)
            self._unsynced.ring()
            if self.spool.full or not any(capture.hurry for capture in self.captures.values()):
                await self.wakeup.wait(self._poll_seconds if self.captures else None)
            else:
                await asyncio.sleep(0)

    async def keep_synced(self, on_synced: Callable[[], None]) -> None:
        while True:
            await self._unsynced.wait()
            await self._sync()
            on_synced()

    async def save(self, capture: Capture) -> None:
        async with self._saving:
            capture.must_save, ended = False, capture.saved.phase == "ended"
            with self._checkpoints.running():
                content = msgspec.json.encode(capture.saved)
            if not self.spool.put():
                raise OSError(NO_SPACE[0], "No space left on device")
            await self._sync()
            await asyncio.to_thread(self.state.retire if ended else self.state.save, capture.name, content)
            if ended and capture.saved.phase == "ended":
                self.captures.pop(capture.name, None)
                log.info("capture closed", capture=capture.name, records=capture.saved.records)
                self.wakeup.ring()

    async def try_to_save(self, capture: Capture) -> None:
        """On a full disk, carry on from memory: acks will make room."""
        try:
            await self.save(capture)
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
            capture.must_save, capture.hurry = True, False

    async def _step(self, capture: Capture) -> None:
        if capture.must_save:
            return
        batches, yielded_at = capture.step(time.time()), time.monotonic()
        while not self.spool.full and (batch := next(batches, None)) is not None:
            self.put(batch)
            if time.monotonic() - yielded_at > _SLICE_SECONDS:
                await asyncio.sleep(0)
                yielded_at = time.monotonic()

    async def _sync(self) -> None:
        async with self._syncing:
            if self.spool.log.synced < self.spool.log.end:
                await asyncio.to_thread(self.spool.log.sync)
