"""The agent's end of the data connection, against an aggregator that the test plays."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from msprof_agent.agent.uplink import CONNECTED, Uplink, in_order_for
from msprof_agent.net import Address
from msprof_agent.protocol.entries import Ack, Bids, Hello, Note, Ping, Rejected
from tests.support.agent_parts import AgentParts
from tests.support.wire import Line, reserved_address

WELCOME = Ack(0, takes_bids=True)


class Aggregator:
    """It answers each connection with `first_word`, and then only listens."""

    def __init__(self, first_word):
        self.first_word = first_word
        self.lines = []
        self.address = None

    def accept(self, reader, writer):
        self.lines.append(Line(reader, writer))
        self.lines[-1].say(self.first_word)


@asynccontextmanager
async def listening(first_word=WELCOME):
    aggregator = Aggregator(first_word)
    server = await asyncio.start_server(aggregator.accept, "127.0.0.1", 0)
    aggregator.address = Address(f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
    try:
        yield aggregator
    finally:
        server.close()
        for line in aggregator.lines:
            line.hang_up()


@asynccontextmanager
async def linked(clock, *addresses):
    node = AgentParts(clock, aggregator=addresses, failover=60)
    uplink = Uplink(node.settings, "this run", node.collector)
    async with clock.running(uplink.run()):
        yield node, uplink


@pytest.fixture
async def aggregator():
    async with listening() as played:
        yield played


@pytest.fixture
async def link(clock, aggregator):
    async with linked(clock, aggregator.address) as (node, uplink):
        await clock.until(lambda: uplink.state == CONNECTED)
        yield node, uplink


def spool(node, uplink, *texts, synced=True):
    for text in texts:
        node.spool.put(Note("c", "n0", text))
    node.spool.flush()
    if synced:
        node.spool.log.sync()
    uplink.wakeup.ring()


def texts_on(line):
    return [note.text for note in line.heard_of(Note)]


async def test_it_says_hello_and_sends_only_what_is_synced(clock, aggregator, link):
    [line] = aggregator.lines
    spool(*link, "a")
    spool(*link, "b", synced=False)
    await clock.advance(3)
    await clock.until(lambda: line.heard_of(Ping))
    assert line.heard == [Hello("n0", "this run"), Note("c", "n0", "a"), Ping()]


async def test_a_new_connection_begins_at_the_first_entry_that_was_not_acked(clock, aggregator, link):
    node, _ = link
    [first] = aggregator.lines
    spool(*link, "a", "b", "c")
    await clock.until(lambda: texts_on(first) == ["a", "b", "c"])
    first.say(Ack(1))
    await clock.until(lambda: node.spool.log.start)
    first.hang_up()
    await clock.until(lambda: aggregator.lines[1:], step=0.02)
    second = aggregator.lines[1]
    await clock.until(lambda: "c" in texts_on(second))
    assert texts_on(second) == ["b", "c"]
    second.say(Ack(2))
    await clock.until(lambda: node.spool.size == 0)


async def test_an_ack_for_more_than_was_sent_ends_the_connection_and_drops_nothing(clock, aggregator, link):
    node, uplink = link
    [line] = aggregator.lines
    spool(*link, "a")
    await clock.until(lambda: texts_on(line))
    line.say(Ack(2))
    await clock.until(lambda: uplink.state != CONNECTED)
    assert uplink.state.endswith("the aggregator acked entries that were not sent")
    assert node.spooled(Note) == [Note("c", "n0", "a")]


async def test_an_aggregator_that_is_silent_for_twenty_seconds_is_given_up(clock, link):
    _, uplink = link
    await clock.advance(19.9)
    assert uplink.state == CONNECTED
    await clock.advance(0.11)
    await clock.until(lambda: uplink.state.endswith("no answer"))


@pytest.mark.parametrize("takes_bids", [True, False])
async def test_bids_go_only_to_an_aggregator_that_knows_them(clock, takes_bids):
    async with listening(Ack(0, takes_bids=takes_bids)) as played, linked(clock, played.address) as link:
        node, uplink = link
        await clock.until(lambda: uplink.state == CONNECTED)
        bid_line = node.collector.bid_line
        assert (bid_line.is_understood, bid_line.send is not None) == (takes_bids, takes_bids)
        if takes_bids:
            bid_line.send(Bids("c", []))
            await clock.until(lambda: played.lines[0].heard_of(Bids))


async def test_it_turns_to_the_next_aggregator_only_after_the_failover_time(clock):
    with reserved_address() as one, reserved_address() as other:
        _, second = in_order_for("n0", (one, other))
        spare = Aggregator(WELCOME)
        server = await asyncio.start_server(spare.accept, second.host, second.port)
        began = clock()
        async with linked(clock, one, other) as (_, uplink):
            await clock.until(lambda: uplink.state == CONNECTED, step=0.5)
        server.close()
    assert len(spare.lines) == 1
    assert clock() - began > 60


async def test_it_stays_with_an_aggregator_that_is_there_and_says_no(clock):
    refusal = Rejected("wrong token")
    async with listening(refusal) as one, listening(refusal) as other:
        async with linked(clock, one.address, other.address) as (_, uplink):
            while len(one.lines + other.lines) < 45:  # At 1.5 s or more for each, this is past the failover.
                await clock.until(lambda: all(line.is_closed for line in one.lines + other.lines))
                await clock.advance(3)
                await asyncio.sleep(0.001)
            assert uplink.state == "the aggregator refused this agent: wrong token"
        assert [] in (one.lines, other.lines)
