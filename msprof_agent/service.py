"""What both daemons need: logs, signals, systemd's notifications, and tasks that fail together."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Collection, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
import uvloop
from structlog.typing import EventDict, Processor

from msprof_agent.settings import Settings
from msprof_agent.text import printable

Job = Coroutine[Any, Any, object]
_CLEAN_UP_SECONDS = 3.0
_HEARTBEAT_SECONDS = 5.0
_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3}


def run_service(settings: Settings, main: Job) -> None:
    """Run until SIGTERM or SIGINT, which cancel `main`."""
    configure_logs(settings)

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


async def together(*jobs: Job) -> None:
    """Run until the first job ends or fails, then cancel the others and wait for them."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(tasks)
    for task in done:
        task.result()


async def _cancel(tasks: Collection[asyncio.Task[object]]) -> None:
    """Until it takes: `wait_for` swallows a cancellation that comes as its work ends, before Python 3.12."""
    ended = asyncio.gather(*tasks, return_exceptions=True)
    while not ended.done():
        for task in tasks:
            task.cancel()
        await asyncio.wait([ended], timeout=_CLEAN_UP_SECONDS)


class Background:
    """Short jobs. If one fails, so does `run`."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[object]] = set()
        self._failed: asyncio.Queue[BaseException] = asyncio.Queue()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, job: Job) -> None:
        task = asyncio.ensure_future(job)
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
    """Wakes one loop. A ring while it is busy is kept."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, at_most: float | None = None) -> None:
        timer = None if at_most is None else asyncio.get_running_loop().call_later(at_most, self.ring)
        try:
            await self._rung.wait()
        finally:
            if timer:
                timer.cancel()
        self._rung.clear()


def notify(state: str) -> None:
    """`sd_notify`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


async def _feed_watchdog() -> None:
    period = int(os.environ.get("WATCHDOG_USEC", 0)) / 3e6
    while period:
        notify("WATCHDOG=1")
        await asyncio.sleep(period)
    await asyncio.Event().wait()


async def _keep_touched(file: Path | None) -> None:
    """Show a container's probe that the event loop still turns."""
    while file:
        file.touch()
        await asyncio.sleep(_HEARTBEAT_SECONDS)
    await asyncio.Event().wait()


def configure_logs(settings: Settings) -> None:
    processors: list[Processor] = [structlog.processors.add_log_level, structlog.processors.format_exc_info]
    if settings.log_format == "json":
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
    else:
        processors += [structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False), _as_line]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, settings.log_level.upper())),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    for library in ("mqtt", "amqtt", "transitions"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def _as_line(_logger: object, _method: str, event: EventDict) -> str:
    """The journal adds its own time, and reads the level from a prefix."""
    level, time = event.pop("level"), event.pop("timestamp")
    prefix = f"<{_PRIORITIES.get(level, 2)}>" if "JOURNAL_STREAM" in os.environ else f"{time} {level:<7} "
    message = event.pop("event")
    return prefix + printable("  ".join([message, *(f"{key}={value}" for key, value in event.items())]))
