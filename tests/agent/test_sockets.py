"""The record socket: whose records are taken, and how each loss is named."""

import asyncio
import json
import struct
import tempfile
import zlib
from pathlib import Path

import pytest

from msprof_agent.agent import sockets
from msprof_agent.errors import Error
from msprof_agent.protocol.entries import Data, Gap, Note, Seal, decompress
from tests.support.agent_parts import AgentParts
from tests.support.stores import steps

HANDLE = struct.Struct("<QQI64III4x")
START = 1
STOP = 2


@pytest.fixture
def path():
    """It is short, since a socket's path is limited."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "records.sock")


@pytest.fixture
async def node(clock, path):
    async with AgentParts(clock, socket=path).running() as parts:
        yield parts


async def produce(node, records=b"", **greeting):
    reader, writer = await asyncio.open_unix_connection(node.settings.socket)
    writer.write(json.dumps(greeting).encode() + b"\n" + records)
    return reader, writer


async def until_taken(node, capture, size):
    written = node.collector.captures[capture].saved.written
    await node.clock.until(lambda: sum(written.values()) >= size)


async def finish(node, capture):
    await node.ask("stop", capture)
    return await node.until_closed(capture)


def records_of(node, capture):
    pieces = [data for data in node.spooled(Data) if data.capture == capture and "slice" in data.source]
    return b"".join(decompress(piece.payload) for piece in pieces)


def type_and_devices(handle):
    _, _, count, *devices, _, kind = HANDLE.unpack(handle)
    return kind, devices[:count]


async def test_a_connections_records_are_stored_and_sealed_beside_its_greeting(node):
    await node.ask("start", "c")
    _, writer = await produce(node, steps(5), device=1, rank=9)
    writer.close()
    await until_taken(node, "c", 320)
    close = await finish(node, "c")
    greeting, records = sorted(set(node.spooled(Seal)), key=lambda seal: seal.source)
    assert records_of(node, "c") == steps(5)
    assert records.source.startswith("socket/PROF_socket_rank9_device1/device_1/")
    assert (records.length, records.crc, records.finished) == (320, zlib.crc32(steps(5)), True)
    assert greeting.source == records.source.replace("records.slice_0", "producer.json")
    assert (close.sources, close.gaps) == (2, 0)


async def test_records_go_to_the_capture_that_holds_their_device_or_are_only_counted(node, clock):
    await node.ask("start", "a", devIdList=[0])
    await node.ask("start", "b", devIdList=[1])
    for device in range(3):
        _, writer = await produce(node, steps(2 + device), device=device)
        writer.close()
    await until_taken(node, "a", 128)
    await until_taken(node, "b", 192)
    await finish(node, "a")
    await finish(node, "b")
    assert (records_of(node, "a"), records_of(node, "b")) == (steps(2), steps(3))
    assert await clock.until(lambda: node.collector.counters.discarded_records) == 4


async def test_a_greeting_may_arrive_byte_by_byte(node):
    await node.ask("start", "c", devIdList=[1])
    _, writer = await asyncio.open_unix_connection(node.settings.socket)
    for byte in b'{"device": 1}\n':
        writer.write(bytes([byte]))
        await asyncio.sleep(0.001)
    writer.write(steps(2))
    writer.close()
    await until_taken(node, "c", 128)
    await finish(node, "c")
    assert records_of(node, "c") == steps(2)


async def test_a_producer_that_asks_is_told_of_start_and_stop_and_has_its_last_words_taken(node):
    reader, writer = await produce(node, device=2, control=True)
    await node.ask("start", "c")
    assert type_and_devices(await reader.readexactly(HANDLE.size)) == (START, [2])
    await node.ask("stop", "c")
    assert type_and_devices(await reader.readexactly(HANDLE.size)) == (STOP, [2])
    writer.write(steps(3))
    await until_taken(node, "c", 192)
    await node.until_closed("c")
    assert records_of(node, "c") == steps(3)
    writer.close()


async def test_max_records_cuts_a_connection_between_two_records_and_stops_the_capture(node):
    await node.ask("start", "c", maxRecords=3)
    _, writer = await produce(node, steps(10), device=0)
    close = await node.until_closed("c")
    assert records_of(node, "c") == steps(3)
    assert close.unfinished == ["the records past maxRecords"]
    writer.close()


async def test_what_finds_no_room_is_dropped_and_a_gap_says_how_much_and_where(node, monkeypatch):
    monkeypatch.setattr(sockets, "MAX_HELD_BYTES", 128)
    await node.ask("start", "c")
    node.spool.limit = 0
    _, writer = await produce(node, steps(2), device=0)
    await until_taken(node, "c", 128)
    writer.write(steps(3, 2))
    await until_taken(node, "c", 320)
    node.spool.limit = 10**6
    await finish(node, "c")
    [gap] = set(node.spooled(Gap))
    assert (gap.start, gap.reason) == (128, "192 bytes were dropped here because the spool was full")
    assert records_of(node, "c") == steps(2)
    writer.close()


async def test_a_connection_that_was_open_when_the_agent_stopped_is_a_gap(clock, path):
    async with AgentParts(clock, socket=path).running() as before:
        await before.ask("start", "c")
        _, writer = await produce(before, steps(2), device=0)
        await clock.until(lambda: before.collector.state.active()[0].connections, step=0.1)
    writer.close()
    async with AgentParts(clock, before.disk, socket=path).running() as after:
        close = await finish(after, "c")
    assert {gap.reason for gap in after.spooled(Gap)} == {"the agent stopped while this connection was open"}
    assert close.gaps == 1


@pytest.mark.parametrize(
    ("most", "greeting", "reason"),
    [(0, {}, "there are already 0 connections"), (1, {"device": 65}, "its first line is not valid")],
)
async def test_a_refused_connection_is_noted_in_the_capture(node, clock, monkeypatch, most, greeting, reason):
    monkeypatch.setattr(sockets, "MAX_CONNECTIONS", most)
    await node.ask("start", "c")
    _, writer = await produce(node, **greeting)
    await clock.until(lambda: [note for note in node.spooled(Note) if "refused" in note.text], step=0.1)
    assert node.spooled(Note)[-1].text.startswith(f"a socket connection was refused: {reason}")
    writer.close()


async def test_a_second_agent_does_not_take_over_the_socket(node, clock, path):
    with pytest.raises(Error, match="another agent is listening"):
        await AgentParts(clock, socket=path).sockets.open()
