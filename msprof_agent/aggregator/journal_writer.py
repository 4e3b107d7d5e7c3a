"""Runs the journal and the mirror beside the event loop, and says when there is room for more.

Room is counted in *weight*: an entry's bytes once they are decompressed, and a fixed amount for the entry.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import structlog

from msprof_agent import clock
from msprof_agent.disk.files import NO_SPACE
from msprof_agent.disk.log import Log
from msprof_agent.service import Wakeup
from msprof_agent.store.ingest import Ingest, Round, Session
from msprof_agent.store.layout import Store

log = structlog.get_logger()

MAX_BACKLOG_BYTES = 64 * 1024 * 1024
"""Agents are held back while entries of this weight wait for the mirror."""
CHECKPOINT_SECONDS = 5.0
"""The mirror is synced, and the journal trimmed, this often."""
_RETRY_SECONDS = 0.5
"""A full store or disk is tried again this often."""
_GATHER_SECONDS = 0.02
"""Entries that come within this time share one round, and so one new summary for each node."""


class JournalWriter:
    """Frames are appended on the event loop, synced on one thread and applied on another."""

    def __init__(self, store: Store, limit: int | None, on_round: Callable[[Round], None]) -> None:
        self.store = store
        self.journal = Log(store.disk, store.journal)
        self._limit = limit
        self._on_round = on_round
        self._ingest = Ingest(store, self.journal, clock.now)
        self.tombstones = self._ingest.tombstones
        self._mirror_thread = ThreadPoolExecutor(1, "mirror")
        self._sync_thread = ThreadPoolExecutor(1, "journal")
        """Acks wait for this thread, so it is not shared with statuses and reports."""
        self._appended = Wakeup()
        self._synced = Wakeup()
        self._applied = Wakeup()
        self._turn_to_append = asyncio.Lock()
        self.backlog = 0
        """The weight of what is journalled and not yet applied."""
        self.used = 0
        """The store's size when it was last measured, and what was admitted since."""
        self._admitted = 0
        """The weight of all that was ever admitted."""
        self._grown: set[str] = set()
        """The captures that have changed since the store was last measured."""
        self._disk_full = False
        self.recovered = asyncio.Event()
        """It is set once the journal that was found at the start has been applied."""

    @property
    def full(self) -> bool:
        return self._disk_full or (self._limit is not None and self.used >= self._limit)

    async def admit(self, session: Session, frame: bytes, weight: int) -> None:
        """Journal a frame as soon as there is room.

        Connections wait in one line, so each gets a frame in before any gets a second.
        """
        async with self._turn_to_append:
            while not self._append(session, frame):
                await self._applied.wait(_RETRY_SECONDS)
            self.backlog += weight
            self.used += weight
            self._admitted += weight
            self._appended.ring()

    async def keep_synced(self, on_synced: Callable[[], None]) -> None:
        """Sync the journal whenever it has grown, for ever."""
        while True:
            await self._appended.wait()
            await asyncio.get_running_loop().run_in_executor(self._sync_thread, self.journal.sync)
            on_synced()
            self._synced.ring()

    async def keep_applied(self) -> None:
        """Carry what is synced into the mirror, for ever."""
        saved_at = float("-inf")
        while True:
            done = Round()
            is_due = clock.now() - saved_at >= CHECKPOINT_SECONDS
            try:
                await self._on_mirror_thread(partial(self._ingest.apply, done, checkpoint=is_due))
                self._disk_full = False
                if is_due:
                    saved_at = clock.now()
            except OSError as error:
                self._note_full_disk(error)
            self.backlog = max(self.backlog - done.weight, 0)
            self._grown |= {capture for capture, _ in done.changed}
            self._applied.ring()
            self._on_round(done)
            if self._disk_full:
                await asyncio.sleep(_RETRY_SECONDS)
            elif not self._ingest.behind:
                self.recovered.set()
                await asyncio.sleep(_GATHER_SECONDS)
                await self._synced.wait(CHECKPOINT_SECONDS)

    async def remeasure(self, measure: Callable[[set[str]], int]) -> None:
        """Set `used` anew. `measure` is told which captures have grown, and returns the store's size."""
        grown = self._grown
        self._grown = set()
        applied_before = self._admitted - self.backlog
        measured = await asyncio.to_thread(measure, grown)
        perhaps_unseen = self._admitted - applied_before
        self.used = measured + perhaps_unseen

    async def delete(self, capture: str) -> None:
        await self._on_mirror_thread(partial(self._ingest.delete, capture))

    async def _on_mirror_thread(self, work: Callable[[], None]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._mirror_thread, work)

    def _append(self, session: Session, frame: bytes) -> bool:
        """Journal a frame if there is room, and say whether there was."""
        if self.full or self.backlog >= MAX_BACKLOG_BYTES:
            return False
        try:
            session.append(frame)
        except OSError as error:
            self._note_full_disk(error)
            return False
        return True

    def _note_full_disk(self, error: OSError) -> None:
        if error.errno not in NO_SPACE:
            raise error
        if not self._disk_full:
            log.warning("the store's disk is full, so agents are held back", fix="delete a capture")
        self._disk_full = True
