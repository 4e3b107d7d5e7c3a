"""A clock that a test holds. It stands for `clock.now` and for the running event loop's timers."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from msprof_agent.service import together

_POLL_SECONDS = 0.005
"""A timer this short only waits for another thread, so it runs in real time."""
_PATIENCE_SECONDS = 30
_TURNS_TO_SETTLE = 10
"""A wake-up passes through this many turns of the loop at most, as it goes from task to task."""


@dataclass
class _Timer:
    due_at: float
    callback: Callable[[], None]
    is_cancelled: bool = False

    def cancel(self):
        self.is_cancelled = True


class HeldClock:
    """Inside `with`, time passes only when the test says so. Sockets and threads go on as ever."""

    offset = 0.0

    def __init__(self):
        self._now = 100_000.0
        self._timers = []
        self._patches = ExitStack()

    def __call__(self):
        return self._now

    def __enter__(self):
        loop = asyncio.get_running_loop()
        self._really_call_later = loop.call_later
        self._patches.enter_context(patch("msprof_agent.clock.now", self))
        self._patches.enter_context(patch.object(loop, "time", self))
        self._patches.enter_context(patch.object(loop, "call_later", self._call_later))
        self._patches.enter_context(patch.object(loop, "call_at", self._call_at))
        return self

    def __exit__(self, *_):
        self._patches.close()

    async def advance(self, seconds):
        """Let time pass. Each timer fires at its own moment, and what it wakes runs before the next."""
        end = self._now + seconds
        await _settle()
        while due := [timer for timer in self._timers if timer.due_at <= end]:
            timer = min(due, key=lambda timer: timer.due_at)
            self._timers.remove(timer)
            if not timer.is_cancelled:
                self._now = max(self._now, timer.due_at)
                timer.callback()
                await _settle()
        self._now = end

    async def until(self, condition, step=0.0):
        """Wait until the condition gives something true, and return that. Time passes only in `step`s."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            await self.advance(step)
            await asyncio.sleep(0.001)
        return result

    @asynccontextmanager
    async def running(self, *works):
        """Run some work for the length of a block, and give its task."""
        task = asyncio.ensure_future(together(*works))
        await _settle()
        try:
            yield task
        finally:
            if task.cancel():
                await self.until(task.done, step=0.1)
                if not task.cancelled():
                    task.result()

    def _call_later(self, delay, callback, *arguments, context=None):
        if delay <= _POLL_SECONDS:
            return self._really_call_later(delay, callback, *arguments)
        return self._call_at(self._now + delay, callback, *arguments)

    def _call_at(self, moment, callback, *arguments, context=None):
        self._timers.append(_Timer(moment, partial(callback, *arguments)))
        return self._timers[-1]


async def _settle():
    for _ in range(_TURNS_TO_SETTLE):
        await asyncio.sleep(0)
