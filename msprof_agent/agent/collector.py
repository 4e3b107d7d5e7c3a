"""Gives each capture its turns, and writes the state that says how far they got.

The state is encoded first, then the spool is synced, then the state is written. So a saved cursor never
passes what is on disk. It may lag, and what is then read twice is dropped by the aggregator.
"""

import asyncio
import errno
from collections.abc import Callable

import msgspec
import structlog

from msprof_agent import clock
from msprof_agent.agent.bidding import BidLine
from msprof_agent.agent.capture import ActiveCapture, Services
from msprof_agent.agent.file_worker import FileWorker
from msprof_agent.agent.spool import Spool
from msprof_agent.agent.state import StateFolder
from msprof_agent.agent.throttle import Throttle
from msprof_agent.disk.files import NO_SPACE
from msprof_agent.protocol.entries import Ack, Award, Entry, Want
from msprof_agent.protocol.status import Counters
from msprof_agent.service import Wakeup

log = structlog.get_logger()

CHECKPOINT_SECONDS = 2.0
"""The state is written this often. What was read since is read again after a crash."""
_CHECKPOINT_SHARE = 0.003
"""The share of a core for encoding the state."""
_SYNC_BYTES = 2 * 1024 * 1024
"""The spool is synced after each turn, and within one whenever this much waits."""


class Collector:
    """It owns the spool's writing end and the active captures."""

    def __init__(self, spool: Spool, state: StateFolder, poll_seconds: float) -> None:
        self.spool = spool
        self.state = state
        self.captures: dict[str, ActiveCapture] = {}
        """The active captures, oldest first."""
        self.counters = Counters(spool_limit=int(spool.limit))
        self.bid_line = BidLine()
        self.services = Services(self.put, lambda: spool.full, self.counters, FileWorker(), self.bid_line)
        self.wakeup = Wakeup()
        self._poll_seconds = poll_seconds
        self._unsynced = Wakeup()
        self._syncing = asyncio.Lock()
        self._saving = asyncio.Lock()
        self._checkpoints = Throttle(_CHECKPOINT_SHARE)

    def put(self, entry: Entry) -> None:
        self.spool.put(entry)
        if self.spool.log.end - self.spool.log.synced >= _SYNC_BYTES:
            self._unsynced.ring()

    def hear(self, message: Ack | Want | Award) -> None:
        """Pass on a message from the aggregator. An ack makes room for a capture that waits."""
        if isinstance(message, Ack):
            if any(capture.hurry for capture in self.captures.values()):
                self.wakeup.ring()
        elif capture := self.captures.get(message.capture):
            capture.hear(message)
            self.wakeup.ring()

    def note_everywhere(self, text: str) -> None:
        for capture in self.captures.values():
            if capture.running:
                capture.note(text)

    async def collect(self, each_turn: Callable[[], None]) -> None:
        """Give every capture a turn at each poll, for ever. `each_turn` is called before each round."""
        saved_at = clock.now()
        while True:
            each_turn()
            self.spool.flush()
            is_checkpoint = clock.now() - saved_at > CHECKPOINT_SECONDS and self._checkpoints.due
            if is_checkpoint:
                saved_at = clock.now()
            for capture in list(self.captures.values()):
                if capture.armed:
                    await self.step(capture, clock.now())
                    if capture.must_save or is_checkpoint:
                        await self.try_to_save(capture)
            self.spool.flush()
            self._unsynced.ring()
            if self.spool.full or not any(capture.hurry for capture in self.captures.values()):
                await self._rest()
            else:
                await asyncio.sleep(0)

    async def _rest(self) -> None:
        if self.captures:
            await self.wakeup.wait(self._poll_seconds)
        else:
            await self.wakeup.wait()

    async def step(self, capture: ActiveCapture, now: float) -> None:
        """Give a capture one turn, unless it must wait for room or for its state to be written."""
        if self.spool.full:
            capture.hurry = True
        elif not capture.must_save:
            await capture.step(now)

    async def keep_synced(self, on_synced: Callable[[], None]) -> None:
        while True:
            await self._unsynced.wait()
            await self._sync()
            on_synced()

    async def save(self, capture: ActiveCapture) -> None:
        """Write a capture's state. One that has ended is moved to the ended ones."""
        async with self._saving:
            capture.must_save = False
            has_ended = capture.saved.phase == "ended"
            with self._checkpoints.running():
                content = msgspec.json.encode(capture.saved)
            if not self.spool.flush():
                raise OSError(errno.ENOSPC, "No space left on device")
            await self._sync()
            write = self.state.retire if has_ended else self.state.save
            await asyncio.to_thread(write, capture.name, content)
            # A resend may have opened it again meanwhile.
            if has_ended and capture.saved.phase == "ended":
                self.captures.pop(capture.name, None)
                log.info("capture closed", capture=capture.name, records=capture.saved.records)
                self.wakeup.ring()

    async def try_to_save(self, capture: ActiveCapture) -> None:
        """Save a capture, or on a full disk carry on from memory, since acks will make room."""
        try:
            await self.save(capture)
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
            capture.must_save = True
            capture.hurry = False

    async def _sync(self) -> None:
        async with self._syncing:
            if self.spool.log.synced < self.spool.log.end:
                await asyncio.to_thread(self.spool.log.sync)
