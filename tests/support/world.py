"""Agents and an aggregator with no sockets or timers between them: each step is taken by hand.

The captures, collectors, spools, sessions, arbiter, journal and mirror are the real ones. Their disks, their
clocks and the wires are not, and the profiler's files are real files.
"""

import asyncio
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from random import Random
from unittest.mock import patch

from msprof_agent.agent.bidding import folder_id
from msprof_agent.agent.capture import ActiveCapture
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.file_worker import FileWorker
from msprof_agent.agent.spool import Outbox, Spool
from msprof_agent.agent.state import Saved, StateFolder
from msprof_agent.agent.throttle import Throttle
from msprof_agent.aggregator.arbiter import Arbiter
from msprof_agent.disk.log import Log
from msprof_agent.protocol.commands import parse_command
from msprof_agent.protocol.entries import Bids, Entry, encode
from msprof_agent.protocol.progress import SilencePolicy
from msprof_agent.settings import AgentSettings
from msprof_agent.store.ingest import Ingest, Round, Session
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from tests.support.fake_disk import FakeDisk

NODE = "n0"
NAME = "c"
SEGMENT_BYTES = 2000
WINDOW_BYTES = 3000


def _at_once(work):
    future = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class _Inline(ThreadPoolExecutor):
    def submit(self, work):
        return _at_once(work)


@dataclass
class Clock:
    """A steady clock. A process that starts sets it by the time of day, which may have stepped."""

    world: "World"
    offset: float = 0.0

    def __call__(self):
        return self.world.now + self.offset


@dataclass
class Wire:
    outbox: Outbox
    session: Session
    frames: deque = field(default_factory=deque)
    acks: deque = field(default_factory=deque)


class Node:
    """One agent."""

    def __init__(self, world, name, watched, spool_limit):
        self.world = world
        self.name = name
        self.settings = AgentSettings(node=name, watch=(watched,))
        self.disk = FakeDisk(world.random)
        self.wire = None
        self.lingering = []
        """The half-open connections, whose last frames may still arrive."""
        self.clock_error = 0.0
        self._spool_limit = spool_limit

    @property
    def capture(self):
        return self.collector.captures.get(NAME)

    def restart(self):
        self.clock = Clock(self.world, self.clock_error)
        spool = Spool(Log(self.disk, self.disk.root / "spool", SEGMENT_BYTES), self._spool_limit)
        self.collector = Collector(spool, StateFolder(self.disk, self.name), 0)
        for saved in self.collector.state.active():
            self._adopt(saved).resume(self.clock())
        self.reconnect()

    def reconnect(self):
        self.lingering = [*self.lingering[-1:], self.wire] if self.wire else []
        session = Session(self.world.ingest.journal, self.name)
        self.wire = Wire(Outbox(self.collector.spool, WINDOW_BYTES), session)
        self.collector.bid_line.send = lambda bids: self.wire.frames.append(encode(bids))

    def start(self, command):
        capture = self._adopt(Saved(command, command.devices or frozenset(range(65)), self.clock()))
        self.world.run(capture.take_stock(self.clock()))
        capture.resume(self.clock())
        self.save()

    def stop(self):
        if self.capture:
            self.capture.saved.released |= self.capture.saved.devices
            self.capture.halt(self.capture.saved.devices, self.clock())

    def resend(self):
        (self.capture or self._adopt(self.collector.state.load_ended(NAME))).ask_again(self.clock())

    def collect(self):
        self.world.now += 1 / len(self.world.nodes)
        self.collector.spool.flush()
        if self.capture:
            self.world.run(self.collector.step(self.capture, self.clock()))
            self.collector.spool.flush()
            if self.capture.must_save:
                self.save()

    def save(self):
        if self.capture:
            self.world.run(self.collector.try_to_save(self.capture))

    def sync_spool(self):
        self.collector.spool.log.sync()

    def send(self):
        self.wire.frames.extend(self.wire.outbox.frames())

    def deliver(self, wire=None, frames=10**6):
        wire = wire or self.wire
        with suppress(OSError):  # A full disk holds the connection back.
            for _ in range(min(frames, len(wire.frames))):
                message = wire.session.check(wire.frames[0])
                if isinstance(message, Entry):
                    wire.session.append(wire.frames[0])
                    self.world.delivered.append(message)
                elif isinstance(message, Bids):
                    self._rule_on(message)
                wire.frames.popleft()

    def acknowledge(self):
        self.wire.acks.append(self.wire.session.acked())

    def hear_acks(self):
        while self.wire.acks:
            self.wire.outbox.acked(self.wire.acks.popleft())

    def _rule_on(self, bids):
        for ruling in self.world.run(self.world.arbiter.rule(self.name, bids)):
            if isinstance(ruling, Entry):
                self.world.ingest.journal.append(encode(ruling))
            else:
                self.collector.hear(ruling)

    def _adopt(self, saved):
        saved.set_clock(self.clock, "this boot")
        self.collector.captures[NAME] = ActiveCapture(saved, self.settings, self.collector.services)
        return self.capture


class World:
    """All its nodes watch the one folder `watched`. `node` is the first of them."""

    def __init__(self, folder, seed=0, spool_limit=10**9, nodes=(NODE,)):
        self.random = Random(seed)
        self.now = 100_000.0
        self.watched = folder / "prof"
        self.watched.mkdir(parents=True)
        self.store_disk = FakeDisk(self.random)
        self.store = Store(self.store_disk)
        self.nodes = {name: Node(self, name, self.watched, spool_limit) for name in nodes}
        self.node = self.nodes[nodes[0]]
        self.delivered = []
        """Every entry that has crossed a wire."""
        self._exits = ExitStack()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_Inline())
        self._exits.callback(self._loop.close)
        self._exits.enter_context(patch.object(Throttle, "due", True))
        self._exits.enter_context(patch.object(FileWorker, "submit", staticmethod(_at_once)))
        self._exits.enter_context(patch("msprof_agent.clock.now", Clock(self)))
        self._open_store()
        for node in self.nodes.values():
            node.restart()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def run(self, coroutine):
        return self._loop.run_until_complete(coroutine)

    def restart_aggregator(self):
        self._open_store()
        for node in self.nodes.values():
            node.wire = None
            node.reconnect()

    def start(self, **fields):
        command = parse_command({"type": "start", "capture": NAME, "nodes": [*self.nodes], **fields}, "2020")
        for name in command.nodes:
            self.nodes[name].start(command)

    def stop(self):
        for node in self.nodes.values():
            node.stop()

    def sync_journal(self):
        self.ingest.journal.sync()

    def apply(self, checkpoint=False):
        done = Round()
        with suppress(OSError):
            self.ingest.apply(done, checkpoint=checkpoint)
        for node, want in done.wants:
            self.nodes[node].collector.hear(want)

    def flow(self, turns=5):
        """Let each agent take some turns, with all that they spool stored at once."""
        for _ in range(turns):
            for node in self.nodes.values():
                node.collect()
                node.sync_spool()
                node.send()
                node.deliver()
                self.sync_journal()
                node.acknowledge()
                node.hear_acks()
                self.apply()

    def finish(self):
        for _ in range(2000):
            self.stop()
            self.flow(1)
            if not any(node.capture or node.collector.spool.size for node in self.nodes.values()):
                return self.status()
        raise AssertionError("the capture never ended")

    def status(self):
        return read_status(self.store, NAME, SilencePolicy(self.now))

    def stored(self, node=NODE, root="prof"):
        prefix = f"{self.store.node(NAME, node).raw}/{root}/"
        files = self.store_disk.files.items()
        return {path.removeprefix(prefix): data for path, data in files if path.startswith(prefix)}

    def _open_store(self):
        journal = Log(self.store_disk, self.store.journal, SEGMENT_BYTES)
        self.ingest = Ingest(self.store, journal, Clock(self))
        self.arbiter = Arbiter(self.store, lambda: {name: [folder_id(self.watched)] for name in self.nodes})
