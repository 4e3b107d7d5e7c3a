"""The receiver and the journal writer, on a disk in memory, against agents that the test plays."""

import asyncio
import errno
import threading
from contextlib import asynccontextmanager
from random import Random

import pytest

from msprof_agent.aggregator import journal_writer
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.receiver import Receiver
from msprof_agent.protocol.entries import (
    Ack,
    Award,
    Bid,
    Bids,
    Close,
    Data,
    Hello,
    Note,
    Ping,
    Rejected,
    Seal,
    Want,
    compress,
    encode,
)
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from tests.support.fake_disk import FakeDisk
from tests.support.held_clock import HeldClock
from tests.support.wire import Line, reserved_address


class SlowDisk(FakeDisk):
    """Its syncs wait while `may_sync` is clear."""

    def __init__(self):
        super().__init__(Random(0))
        self.may_sync = threading.Event()
        self.may_sync.set()

    def sync(self, paths, *, names=True):
        self.may_sync.wait(60)
        super().sync(paths, names=names)


class DataPort:
    def __init__(self, clock, disk, settings):
        self.clock = clock
        self.disk = disk
        self.address = settings.listen
        self.store = Store(disk)
        self.writer = JournalWriter(self.store, settings.store_limit, self._answer_resends)
        self.receiver = Receiver(settings, self.writer)
        self.task = None

    def _answer_resends(self, done):
        for node, want in done.wants:
            self.receiver.answer(node, want)

    async def connect(self):
        return Line(*await asyncio.open_connection(self.address.host, self.address.port))

    async def greet(self, node="n0", instance="first", **fields):
        """Return an agent's line, once its hello has been answered."""
        line = await self.connect()
        line.say(Hello(node, instance, **fields))
        await self.clock.until(lambda: line.heard)
        return line

    def stored(self, node="n0"):
        return self.disk.content(self.store.node("c", node).raw / "f")


@asynccontextmanager
async def data_port(clock, disk=None, **settings):
    with reserved_address() as address:
        port = DataPort(clock, disk or SlowDisk(), AggregatorSettings(listen=address, **settings))
        await port.receiver.open()
        syncing = port.writer.keep_synced(port.receiver.acknowledge)
        async with clock.running(port.receiver.run(), syncing, port.writer.keep_applied()) as port.task:
            await port.writer.recovered.wait()
            try:
                yield port
            finally:
                port.disk.may_sync.set()


@pytest.fixture
async def clock():
    with HeldClock() as held:
        yield held


@pytest.fixture
async def port(clock):
    async with data_port(clock) as opened:
        yield opened


def data(content, offset=0, node="n0"):
    return Data("c", node, "f", offset, compress(content))


def acked(line):
    return max(ack.entries for ack in line.heard_of(Ack))


async def refusal_on(line, clock):
    await clock.until(lambda: line.is_closed)
    [refusal] = line.heard_of(Rejected)
    return refusal.reason


async def test_an_entry_is_acked_only_once_the_journal_has_synced_it(clock, port):
    line = await port.greet()
    port.disk.may_sync.clear()
    line.say(data(b"abc"))
    await clock.until(lambda: port.writer.journal.end)
    await clock.advance(3)
    await clock.until(lambda: len(line.heard) == 2)
    assert (acked(line), port.stored()) == (0, None)
    port.disk.may_sync.set()
    await clock.until(lambda: acked(line) == 1)
    assert await clock.until(port.stored, step=0.02) == b"abc"


async def test_the_journal_is_trimmed_only_at_a_checkpoint_which_makes_the_mirror_durable(clock, port):
    line = await port.greet()
    line.say(data(b"abc"))
    await clock.until(lambda: acked(line))
    await clock.advance(1)
    await clock.until(lambda: port.writer.backlog == 0)
    assert (port.stored(), port.writer.journal.start) == (b"abc", 0)
    await clock.until(lambda: port.writer.journal.start, step=0.5)
    port.disk.cut_power()
    assert port.stored() == b"abc"


async def test_what_was_acked_is_stored_after_a_power_cut(clock):
    async with data_port(clock) as before:
        line = await before.greet()
        line.say(data(b"abc"))
        await clock.until(lambda: acked(line))
        image = dict(before.disk.durable)
    disk = SlowDisk()
    disk.restore(image)
    async with data_port(clock, disk) as after:
        assert after.stored() == b"abc"


async def test_a_full_store_holds_an_agent_back_for_as_long_as_it_takes(clock):
    async with data_port(clock, store_limit=1) as port:
        line = await port.greet()
        line.say(data(b"abc"), data(b"def", 3))
        await clock.until(lambda: acked(line) and port.receiver.peers["n0"].held_back)
        await clock.advance(60)
        await clock.until(lambda: port.writer.backlog == 0, step=0.02)
        assert (port.writer.full, acked(line), line.is_closed) == (True, 1, False)
        await port.writer.remeasure(lambda grown: 0)
        await clock.until(lambda: port.stored() == b"abcdef", step=0.1)


async def test_a_full_disk_holds_an_agent_back_until_there_is_room(clock, port):
    line = await port.greet()
    port.disk.full = True
    line.say(data(b"abc"))
    await clock.until(lambda: port.writer.full)
    assert acked(line) == 0
    port.disk.mend()
    await clock.until(lambda: port.stored() == b"abc" and not port.writer.full, step=0.1)


async def test_agents_that_wait_for_room_take_turns(clock, port, monkeypatch):
    monkeypatch.setattr(journal_writer, "MAX_BACKLOG_BYTES", 0)
    order = []
    append = port.writer.journal.append
    frames = {encode(Note("c", node, "x")): node for node in ("n0", "n1")}
    monkeypatch.setattr(
        port.writer.journal, "append", lambda frame: (order.append(frames[frame]), append(frame))
    )
    for node in ("n0", "n1"):
        line = await port.greet(node)
        line.say(*[Note("c", node, "x")] * 3)
        await clock.until(lambda node=node: port.receiver.peers[node].held_back)
    monkeypatch.setattr(journal_writer, "MAX_BACKLOG_BYTES", 1)
    await clock.until(lambda: len(order) == 6, step=0.1)
    assert order == ["n0", "n1"] * 3


async def test_a_journal_that_cannot_be_written_ends_the_aggregator(port, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    line = await port.greet()
    monkeypatch.setattr(port.disk, "write", fail)
    line.say(data(b"abc"))
    with pytest.raises(OSError, match="Input/output error"):
        await port.task


async def test_a_resend_is_told_what_the_store_lacks(clock, port):
    line = await port.greet()
    line.say(data(b"abc"), Seal("c", "n0", "f", 10, 0, True), Close("c", "n0", 1, 0, 0, round=5, asking=True))
    await clock.until(lambda: len(line.heard_of(Want)) == 2, step=0.02)
    assert line.heard_of(Want) == [Want("c", 5, {"f": [(3, 10)]}, last=False), Want("c", 5, {}, last=True)]


async def test_a_bid_for_a_run_that_names_the_bidder_is_awarded_at_once(clock, port):
    line = await port.greet()
    line.say(Bids("c", [Bid("prof/a", ("mark",), host="n0")]))
    assert await clock.until(lambda: line.heard_of(Award)) == [Award("c", "prof/a", "n0")]


async def test_a_node_is_dropped_after_twenty_seconds_of_silence_but_not_while_it_pings(clock, port):
    silent = await port.greet("n0")
    pinging = await port.greet("n1")
    await clock.advance(15)
    pinging.say(Ping())
    await clock.until(lambda: port.receiver.peers["n1"].silent_seconds == 0)
    assert not silent.is_closed
    await clock.advance(7)
    await clock.until(lambda: silent.is_closed)
    assert not pinging.is_closed


async def test_a_connection_that_says_no_hello_is_dropped(clock, port):
    began = clock()
    line = await port.connect()
    await clock.until(lambda: line.is_closed, step=0.5)
    assert clock() - began >= 10


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([Ping()], "a connection must begin with a hello"),
        ([Hello("n0", "x"), data(b"abc", node="n1")], "n0 may not send entries of n1"),
        ([Hello("n0", "x"), Ack(1)], "a Ack is not an entry"),
    ],
)
async def test_a_message_out_of_place_is_refused_and_not_journalled(clock, port, messages, reason):
    line = await port.connect()
    line.say(*messages)
    assert (await refusal_on(line, clock), port.writer.journal.end) == (reason, 0)


async def test_a_twin_is_refused_while_the_first_agent_speaks_and_let_in_once_it_is_silent(clock, port):
    first = await port.greet()
    twin = await port.greet(instance="second")
    assert (await refusal_on(twin, clock)).startswith("another agent is connected as n0")
    await clock.advance(8)
    await port.greet(instance="second")
    await clock.until(lambda: first.is_closed)
    assert port.receiver.peers["n0"].instance == "second"


async def test_an_agent_replaces_its_own_old_connection_but_a_probe_does_not(clock, port):
    first = await port.greet()
    probe = await port.greet(instance="doctor", probe=True)
    await clock.until(lambda: probe.is_closed)
    assert (probe.heard_of(Rejected), first.is_closed) == ([], False)
    second = await port.greet()
    await clock.until(lambda: first.is_closed)
    second.say(data(b"abc"))
    await clock.until(lambda: acked(second) == 1)


async def test_connections_past_the_limit_are_refused(clock):
    async with data_port(clock, max_connections=1) as port:
        await port.greet("n0")
        assert "raise max_connections" in await refusal_on(await port.connect(), clock)


async def test_a_token_that_is_changed_in_the_file_holds_from_the_next_hello(clock, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("n0:old-secret-0123456789\n")
    async with data_port(clock, node_tokens_file=tokens) as port:
        assert (await port.greet(token="old-secret-0123456789")).heard[0].takes_bids
        tokens.write_text("n0:new-secret-0123456789\n")
        refused = await port.greet(token="old-secret-0123456789")
        assert (await refusal_on(refused, clock)).startswith("wrong token for n0")
