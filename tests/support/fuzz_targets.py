"""What the fuzzer feeds. Each parser may refuse with an `Error`, and must not fail in any other way."""

from contextlib import suppress

import msgspec

from msprof_agent.errors import Error
from msprof_agent.protocol import entries, frames
from msprof_agent.protocol.commands import (
    HANDLE,
    Command,
    envelope_of,
    pack_handle,
    parse_command,
    read_payload,
)
from msprof_agent.protocol.producer import split_greeting
from msprof_agent.protocol.states import ProfilingState, Rules, transition
from msprof_agent.records.catalog import stream_type_of
from msprof_agent.records.fields import read_record
from msprof_agent.records.framing import Framer
from msprof_agent.records.kernel_marks import kernel_marks
from msprof_agent.records.sidecars import done_size, hash_entries, type_entries
from msprof_agent.records.streams import grammar_of
from tests.support.stores import hccl_records, steps

_STREAMS = [
    "records",
    "aging.api_event.data",
    "aging.additional.tensor_info",
    "aging.variable.x",
    "stars_soc",
    "ts_track",
    "aicpu.data",
    "unaging.variable.capture_op_info",
]


def frame(data):
    """The fuzzer cannot guess a checksum, so it is also given a valid frame around its bytes."""
    with suppress(Error):
        frames.frame_size(data[: frames.HEADER_BYTES])
    with suppress(Error):
        message = entries.decode(frames.frame(data))
        msgspec.json.decode(msgspec.json.encode(message), type=type(message))
        if isinstance(message, entries.Data):
            entries.decompress(message.payload)


def command(data):
    with suppress(Error):
        msgspec.json.encode(envelope_of(fields := read_payload(data)))
        if isinstance(parsed := parse_command(fields, "2020"), Command):
            transition(ProfilingState(), parsed, Rules(frozenset(range(65))), ())
            pack_handle(parsed.type, parsed.devices or (), parsed, "2021")
            opening = entries.Open("c", "n", parsed)
            assert entries.decode(entries.encode(opening)) == opening


def socket(data):
    with suppress(Error):
        producer, rest = split_greeting(data)
        if producer:
            _frame_alike(producer.stream, rest, len(data) // 3)


def record(data):
    name = _STREAMS[data[0] % len(_STREAMS)] if data else "records"
    for start, end in _frame_alike(name, data[2:], int.from_bytes(data[1:2], "little")):
        if kind := stream_type_of(name).kind_of(data[2:][start:end]):
            read_record(kind, data[2:][start:end], {})
    list(hash_entries(data)), list(type_entries(data)), done_size(data), kernel_marks(data.splitlines())


def _frame_alike(name, data, cut):
    whole, framer = grammar_of(name).scan(data, final=True), Framer(grammar_of(name))
    first, second = framer.feed(data[:cut])[1], framer.feed(data[cut:], final=True)[1]
    assert (first.records + second.records, first.end + second.end) == (whole.records, len(data))
    return [span for good in whole.good for span in framer.grammar.walk(data, good)]


_START = parse_command({"type": "start", "capture": "c", "devIdList": [1], "expiresAt": 5}, "2020")
_ENTRIES = [
    entries.Open("c", "n", _START),
    entries.Data("c", "n", "a/b", 0, entries.compress(b"x")),
    entries.Seal("c", "n", "a/b", 1, 2, True),
    entries.Close("c", "n", 1, 2, 3),
    entries.Want("c", 1, {"a": [(0, 1)]}, True),
]
SEEDS = {
    frame: [entries.encode(entry)[frames.HEADER_BYTES :] for entry in _ENTRIES],
    command: [
        b'{"type":"subscribe","id":1,"modelId":1,"devIdList":"0-3","profSwitch":"0x12","aicoreMetrics":1,"nodes":["a"]}',
        b'{"type":1,"expiresAt":"2030-01-01T00:00:00Z","durationSeconds":1.5,"maxRecords":9,"dump":3,"profiling":["device"]}',
        b'{"type":"start","config":{"startCfg":[{"deviceID":"1","features":[{"name":"op_trace"}]}]}}',
        b'{"type":"start","config":"{\\"profiler\\":{\\"switch\\":\\"on\\",\\"aic_metrics\\":\\"Memory\\"}}"}',
        HANDLE.pack(2, 0, 1, *[0] * 64, 0, 1),
    ],
    socket: [
        b'{"device":3,"rank":11,"stream":"aging.compact.task_track","control":true}\nZZ\x88\x13' + bytes(60),
        steps(4),
    ],
    record: [
        b"\0\5" + hccl_records(0, 1, 0) + steps(2),
        b"\0\5" + (b"ZZ\0\0" + bytes(60)) * 3,
        b"\1\5" + (b"ZZ\x88\x13" + bytes(36)) * 4,
        b"\5\5\1\x0e\x28\0" + bytes(36),
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}
