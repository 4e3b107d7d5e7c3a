"""What both daemons need: signals, systemd's notifications, and tasks that fail together."""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import Collection, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvloop

from msprof_agent.logs import configure_logs
from msprof_agent.settings import Settings

Work = Coroutine[Any, Any, object]
_CLEAN_UP_SECONDS = 3.0
"""A task that was cancelled has this long to end, before it is cancelled again."""
_HEARTBEAT_SECONDS = 5.0
"""The heartbeat file is touched this often."""
_OBJECTS_BETWEEN_COLLECTIONS = 30_000
"""A daemon collects cycles sooner than a short command, since what they hold would add up."""


def run_service(settings: Settings, main: Work) -> None:
    """Run until SIGTERM or SIGINT, which cancel `main`."""
    configure_logs(settings.log_level, settings.log_format)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    async def supervised() -> None:
        work = asyncio.ensure_future(together(main, _feed_watchdog(), _keep_touched(settings.heartbeat_file)))

        def stop() -> None:
            notify("STOPPING=1")
            work.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        with suppress(asyncio.CancelledError):
            await work

    uvloop.run(supervised())


async def together(*works: Work) -> None:
    """Run until the first of these ends or fails, then cancel the others and wait for them."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(tasks)
    for task in done:
        task.result()


async def _cancel(tasks: Collection[asyncio.Task[object]]) -> None:
    """Cancel the tasks again and again until they end.

    Before Python 3.12, `wait_for` swallows a cancellation that comes just as its work ends.
    """
    ended = asyncio.gather(*tasks, return_exceptions=True)
    while not ended.done():
        for task in tasks:
            task.cancel()
        await asyncio.wait([ended], timeout=_CLEAN_UP_SECONDS)


class Background:
    """Holds short pieces of work that nobody awaits. If one of them fails, so does `run`."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[object]] = set()
        self._failed: asyncio.Queue[BaseException] = asyncio.Queue()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Work) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    async def run(self) -> None:
        try:
            raise await self._failed.get()
        finally:
            await _cancel(list(self._tasks))

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._failed.put_nowait(error)


class Wakeup:
    """Wakes one waiting loop. A ring that comes while the loop is busy ends its next wait at once."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, at_most: float | None = None) -> None:
        """Wait for a ring, but no longer than `at_most` seconds."""
        timer = None
        if at_most is not None:
            timer = asyncio.get_running_loop().call_later(at_most, self.ring)
        try:
            await self._rung.wait()
        finally:
            if timer:
                timer.cancel()
        self._rung.clear()


def notify(state: str) -> None:
    """Tell systemd the daemon's state, as `sd_notify` does. Outside systemd this does nothing."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]  # This is how systemd writes an abstract socket's name.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
        channel.sendto(state.encode(), address)


async def _feed_watchdog() -> None:
    """Show systemd that the event loop still turns, three times within each of its deadlines."""
    deadline_seconds = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    while deadline_seconds:
        notify("WATCHDOG=1")
        await asyncio.sleep(deadline_seconds / 3)
    await asyncio.Event().wait()


async def _keep_touched(file: Path | None) -> None:
    """Show a container's probe that the event loop still turns."""
    while file:
        file.touch()
        await asyncio.sleep(_HEARTBEAT_SECONDS)
    await asyncio.Event().wait()
