"""Every look at a watched folder is made on another thread, since a mount can hang for good.

A thread that hangs is left behind, and its place is not tried again until it has come back.
"""

import asyncio
import errno
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

HUNG_SECONDS = 3.0
"""A call that takes this long is given up. Its files wait, and are tried again when it has returned."""
_ALSO_HUNG_SECONDS = 0.5
"""While one place hangs, others are likely on the same mount, and waiting long for each would add up."""
_BLOCKING_SECONDS = 0.005
"""The event loop is held for at most this long. Most calls end sooner, and then cost no turn of it."""
_POLL_SECONDS = 0.005
_LONGEST_LAP_SECONDS = 0.4
"""This is more than a usual turn of the agent, and less than `_ALSO_HUNG_SECONDS`."""


def hung(place: str | Path) -> OSError:
    """Return the error for a place whose file system does not answer."""
    return OSError(errno.ETIMEDOUT, "its file system does not answer", str(place))


class HangTimer:
    """It adds up how long a call has been waited for, leaving out times when the whole agent stood still.

    An agent on an overloaded node can go seconds without a core, and so can the thread that it waits for.
    That says nothing about the file system.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, _LONGEST_LAP_SECONDS)
        self._read_at = now
        return self._seconds


class FileWorker:
    """A pool of threads that are started as they are needed, and do not keep the process from exiting."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._stuck: dict[str | Path, Future[Any]] = {}
        self._yielded_at = 0.0

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if not self._idle_threads.acquire(blocking=False):
            threading.Thread(target=self._serve, name="files", daemon=True).start()
        self._jobs.put((work, future))
        return future

    async def call(self, place: str | Path, work: Callable[[], T]) -> T:
        """Return the result of `work`, which reads below `place`. If that hangs, raise an `OSError`."""
        patience = HUNG_SECONDS
        self._stuck = {path: future for path, future in self._stuck.items() if not future.done()}
        if place in self._stuck:
            raise hung(place)
        if self._stuck:
            patience = _ALSO_HUNG_SECONDS
        future = self.submit(work)
        if not await self.wait(future, patience):
            self._stuck[place] = future
            raise hung(place)
        return future.result()

    async def wait(self, future: Future[Any], seconds: float) -> bool:
        """Wait for at most this long, and say whether the work has ended."""
        if time.monotonic() - self._yielded_at > _BLOCKING_SECONDS:
            await asyncio.sleep(0)
            self._yielded_at = time.monotonic()
        with suppress(Exception):  # Either it is not done, or the caller will be given its error.
            future.result(_BLOCKING_SECONDS)
        timer = HangTimer()
        while not future.done() and timer.seconds() < seconds:
            await asyncio.sleep(_POLL_SECONDS)
        return future.done()

    def _serve(self) -> None:
        # A thread counts as idle before its caller wakes, or the next call would start another thread.
        while True:
            work, future = self._jobs.get()
            try:
                result = work()
            except Exception as error:
                self._idle_threads.release()
                future.set_exception(error)
            else:
                self._idle_threads.release()
                future.set_result(result)
