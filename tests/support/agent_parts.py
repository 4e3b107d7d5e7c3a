"""An agent's parts in this process, on a disk in memory, with no broker and no aggregator."""

import asyncio
import json
from contextlib import asynccontextmanager
from random import Random

from msprof_agent.agent.collector import Collector
from msprof_agent.agent.control import Control
from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.hooks.base import Hook
from msprof_agent.agent.lifecycle import Lifecycle
from msprof_agent.agent.replies import Replies
from msprof_agent.agent.sockets import RecordSocket
from msprof_agent.agent.spool import Spool
from msprof_agent.agent.state import StateFolder
from msprof_agent.disk.log import Log
from msprof_agent.protocol.entries import Close, decode
from msprof_agent.service import Background
from msprof_agent.settings import AgentSettings
from tests.support.fake_disk import FakeDisk


class ScriptedHook(Hook):
    """It records its calls. A start waits while `may_answer` is clear, and then raises any `failure`."""

    def __init__(self, settings):
        super().__init__(settings)
        self.calls = []
        self.failure = None
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def start(self, command, devices):
        self.calls.append(("start", command.capture, set(devices)))
        await self.may_answer.wait()
        if self.failure:
            raise self.failure
        return "it is on"

    async def resume(self, command, devices):
        self.calls.append(("resume", command.capture, set(devices)))
        return ""

    async def stop(self, command, devices, remaining):
        self.calls.append(("stop", command.capture, set(devices)))
        return ""


class AgentParts:
    """The node `n0`, with the devices 0 to 3."""

    def __init__(self, clock, disk=None, **settings):
        self.clock = clock
        self.disk = disk or FakeDisk(Random(0))
        self.settings = AgentSettings(node="n0", devices=frozenset(range(4)), **settings)
        state = StateFolder(self.disk, "n0")
        self.spool = Spool(Log(self.disk, self.disk.root / "spool"), self.settings.spool_limit)
        self.collector = Collector(self.spool, state, self.settings.poll)
        self.sockets = RecordSocket(self.settings, self.collector)
        self.hook = ScriptedHook(self.settings)
        hooks = Hooks(self.settings)
        hooks.hook = self.hook
        hooks.present = True
        self.background = Background()
        self.lifecycle = Lifecycle(
            self.settings, self.collector, self.sockets, hooks, self.background, self.collector.wakeup.ring
        )
        self.control = Control(self.settings, self.lifecycle, Replies(state), self.background)

    @asynccontextmanager
    async def running(self):
        self.lifecycle.resume()
        await self.sockets.open()
        works = (self.collector.collect(self._each_turn), self.background.run())
        async with self.clock.running(*works):
            yield self
        self.sockets.close()

    def _each_turn(self):
        self.lifecycle.enforce_limits()
        self.sockets.flush()

    @property
    def holders(self):
        """The name of the capture that holds each busy device."""
        return {device: start.capture for device, start in self.lifecycle.table.holders.items()}

    async def ask(self, kind, capture=None, *, to_all=False, **fields):
        payload = json.dumps({"type": kind, **fields}).encode()
        return await self.control.answer(payload, capture, to_all=to_all)

    def spooled(self, kind):
        """Return the entries of one kind that the spool holds."""
        self.spool.flush()
        self.spool.log.sync()
        entries = (decode(frame) for frame, _ in self.spool.log.read(0))
        return [entry for entry in entries if isinstance(entry, kind)]

    async def until_closed(self, capture):
        """Let time pass until a capture has ended, and return its `Close`."""
        await self.clock.until(lambda: capture not in self.collector.captures, step=0.1)
        return [close for close in self.spooled(Close) if close.capture == capture][-1]
