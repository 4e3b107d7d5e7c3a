"""An agent and an aggregator with no event loop between them: each step is taken by hand.

The captures, collector, spool, outbox, session, journal and mirror are the real ones. Their disks and
the wire are not, and the profiler's files are real files.
"""

import asyncio
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from unittest.mock import patch

from msprof_agent.agent.capture import Capture
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.run_finder import take_stock
from msprof_agent.agent.spool import Outbox, Spool
from msprof_agent.agent.state import Saved, StateFolder
from msprof_agent.agent.throttle import Throttle
from msprof_agent.disk.log import Log
from msprof_agent.protocol.commands import parse_command
from msprof_agent.protocol.verdict import SilencePolicy
from msprof_agent.settings import AgentSettings
from msprof_agent.store.ingest import Ingest, Round, Session
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from tests.support.fake_disk import FakeDisk

NODE, NAME = "n0", "c"
SEGMENT_BYTES = 2000


class _Inline(ThreadPoolExecutor):
    def submit(self, work):
        future = Future()
        future.set_result(work())
        return future


@dataclass
class Wire:
    outbox: Outbox
    session: Session
    frames: deque = field(default_factory=deque)
    acks: deque = field(default_factory=deque)


class World:
    def __init__(self, folder, seed=0, spool_limit=10**9):
        self.random, self.now, self._spool_limit = Random(seed), 1000.0, spool_limit
        self.watched = folder / "prof"
        self.watched.mkdir(parents=True)
        self.settings = AgentSettings(node=NODE, watch=(self.watched,))
        self.agent_disk, self.store_disk = FakeDisk(self.random), FakeDisk(self.random)
        self.store = Store(self.store_disk)
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_Inline())
        self._patches = [
            patch.object(Throttle, "due", True),
            patch("msprof_agent.agent.collector.time", self),
        ]
        self.lingering = []
        """Half-open connections, whose last frames may still arrive."""

    def __enter__(self):
        for change in self._patches:
            change.start()
        self.wire = self.ingest = None
        self.restart_agent()
        self.restart_aggregator()
        return self

    def __exit__(self, *_):
        for change in self._patches:
            change.stop()
        self._loop.close()

    def time(self):
        return self.now

    monotonic = time

    @property
    def capture(self):
        return self.collector.captures.get(NAME)

    def restart_agent(self):
        disk = self.agent_disk
        spool = Spool(Log(disk, disk.root / "spool", SEGMENT_BYTES), self._spool_limit)
        self.collector = Collector(spool, StateFolder(disk, NODE), 0)
        for saved in self.collector.state.active():
            self._adopt(saved).resume(self.now)
        self.reconnect()

    def restart_aggregator(self):
        self.ingest = Ingest(self.store, Log(self.store_disk, self.store.journal, SEGMENT_BYTES), self.time)
        self.wire, self.lingering = None, []
        self.reconnect()

    def reconnect(self):
        self.lingering = [*self.lingering[-1:], self.wire] if self.wire else []
        if self.ingest:
            self.wire = Wire(Outbox(self.collector.spool, 3000), Session(self.ingest.journal, NODE))

    def start(self, **fields):
        command = parse_command({"type": "start", "capture": NAME, "nodes": [NODE], **fields}, "2020")
        saved = Saved(command, command.devices or frozenset(range(65)), self.now)
        saved.before = take_stock([self.watched], [], existing=command.existing)
        self._adopt(saved).resume(self.now)
        self.save()

    def stop(self):
        if self.capture:
            self.capture.saved.released |= self.capture.saved.devices
            self.capture.halt(self.capture.saved.devices)

    def resend(self):
        (self.capture or self._adopt(self.collector.state.load_ended(NAME))).ask_again(self.now)

    def collect(self):
        self.now += 1
        self.collector.spool.put()
        if self.capture:
            self._loop.run_until_complete(self.collector._step(self.capture))
            if self.capture.must_save:
                self.save()

    def save(self):
        if self.capture:
            self._loop.run_until_complete(self.collector.try_to_save(self.capture))

    def sync_spool(self):
        self.collector.spool.log.sync()

    def send(self):
        self.wire.frames.extend(self.wire.outbox.frames())

    def deliver(self, wire=None, frames=10**6):
        wire = wire or self.wire
        with suppress(OSError):  # A full disk holds the connection back.
            for _ in range(min(frames, len(wire.frames))):
                wire.session.check(wire.frames[0])
                wire.session.append(wire.frames[0])
                wire.frames.popleft()

    def sync_journal(self):
        self.ingest.journal.sync()

    def acknowledge(self):
        self.wire.acks.append(self.wire.session.acked())

    def hear_acks(self):
        while self.wire.acks:
            self.wire.outbox.acked(self.wire.acks.popleft())

    def apply(self, checkpoint=False):
        done = Round()
        with suppress(OSError):
            self.ingest.apply(done, checkpoint=checkpoint)
        for _, want in done.wants if self.capture else ():
            self.capture.want(want)

    def flow(self, turns=3):
        for _ in range(turns):
            self.collect()
            for step in (
                self.sync_spool,
                self.send,
                self.deliver,
                self.sync_journal,
                self.acknowledge,
                self.hear_acks,
                self.apply,
            ):
                step()

    def finish(self):
        for _ in range(2000):
            self.stop()
            self.flow(1)
            if not (self.capture or self.collector.spool.size):
                return self.status()
        raise AssertionError("the capture never ended")

    def status(self):
        return read_status(self.store, NAME, SilencePolicy(self.now))

    def stored(self):
        prefix = f"{self.store.node(NAME, NODE).raw}/prof/"
        return {
            path.removeprefix(prefix): data
            for path, data in self.store_disk.files.items()
            if path.startswith(prefix)
        }

    def _adopt(self, saved):
        self.collector.captures[NAME] = Capture(saved, self.settings, self.collector.counters)
        return self.capture
