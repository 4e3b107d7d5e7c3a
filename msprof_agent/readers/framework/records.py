"""The layouts of torch_npu's records.

A record is a type (u16), a length (u32) and that many bytes: a fixed part, and then text fields that are
framed in the same way. Nothing marks a record's start, so a damaged file cannot be read past the damage.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

MAX_RECORD_BYTES = 8 * 1024 * 1024
"""A record with a deep call stack has some tens of kilobytes. A length above this is taken for damage."""

_HEADER = struct.Struct("<HI")
_OPERATOR = struct.Struct("<qq16xq18x")
_MARK = struct.Struct("<qqqq8x")
_MEMORY = struct.Struct("<qqqqq16xbbBBBq8x")
_MEMORY_WITHOUT_COMPONENT = struct.Struct("<qqqqq16xbbBBq8x")
"""torch_npu wrote this layout up to release 7.0.0."""
_COLLECTION = struct.Struct("<qqq")

_OPERATOR_NAME = 2
_OPERATOR_SHAPES = 4
_MARK_NAME = 1


class OperatorRange(NamedTuple):
    """An operator or a range of the job's, which is written when it closes. Times are host stamps."""

    start: int
    end: int
    thread: int
    name: str
    input_shapes: str | None


class QueueMark(NamedTuple):
    """The start or the end of putting a piece of work into the task queue, or of taking it out."""

    time: int
    is_end: bool
    is_dequeue: bool
    correlation: int
    thread: int
    name: str


class MemoryChange(NamedTuple):
    """One event of an allocator, with its totals afterwards."""

    address: int
    time: int
    size: int
    allocated: int
    reserved: int
    device_type: int
    device: int
    component: int
    event: int
    allocator: int
    thread: int


class Collection(NamedTuple):
    """One run of Python's garbage collector."""

    pid: int
    start: int
    end: int


@dataclass(frozen=True)
class Framing:
    """How one file is cut into records. A file whose `type` is None has bare records of the fixed size."""

    type: int | None
    fixed_size: int


OPERATORS = Framing(1, _OPERATOR.size)
MARKS = Framing(2, _MARK.size)
MEMORY_CHANGES = Framing(3, _MEMORY_WITHOUT_COMPONENT.size)
COLLECTIONS = Framing(None, _COLLECTION.size)


@dataclass
class Framed:
    """The whole records at the start of some bytes."""

    values: list[bytes]
    end: int
    """Where the last whole record ends."""
    damaged: bool
    """Whether what follows cannot be the start of a record."""


def split_records(data: bytes, framing: Framing) -> Framed:
    """Cut out the whole records at the start of some bytes, each without its header."""
    if framing.type is None:
        end = len(data) - len(data) % framing.fixed_size
        starts = range(0, end, framing.fixed_size)
        return Framed([data[start : start + framing.fixed_size] for start in starts], end, damaged=False)
    values: list[bytes] = []
    position = 0
    while position + _HEADER.size <= len(data):
        record_type, length = _HEADER.unpack_from(data, position)
        if record_type != framing.type or not framing.fixed_size <= length <= MAX_RECORD_BYTES:
            return Framed(values, position, damaged=True)
        end = position + _HEADER.size + length
        if end > len(data):
            break
        values.append(data[end - length : end])
        position = end
    return Framed(values, position, damaged=False)


def _fields(value: bytes, position: int) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the bytes of each text field from this position on."""
    while position + _HEADER.size <= len(value):
        field_type, length = _HEADER.unpack_from(value, position)
        position += _HEADER.size + length
        yield field_type, value[position - length : position]


def decode_operator(value: bytes) -> OperatorRange:
    start, end, thread = _OPERATOR.unpack_from(value)
    fields = dict(_fields(value, _OPERATOR.size))
    name = fields.get(_OPERATOR_NAME, b"").decode(errors="replace")
    shapes = fields.get(_OPERATOR_SHAPES, b"").decode(errors="replace")
    return OperatorRange(start, end, thread, name, shapes or None)


def decode_mark(value: bytes) -> QueueMark:
    """The kind counts 0 and 1 for an enqueue's start and end, and 2 and 3 for a dequeue's."""
    time, kind, correlation, thread = _MARK.unpack_from(value)
    name = dict(_fields(value, _MARK.size)).get(_MARK_NAME, b"").decode(errors="replace")
    return QueueMark(time, kind % 2 == 1, kind >= 2, correlation, thread, name)


def decode_memory_change(value: bytes) -> MemoryChange:
    if len(value) >= _MEMORY.size:
        return MemoryChange(*_MEMORY.unpack_from(value))
    *before, event, allocator, thread = _MEMORY_WITHOUT_COMPONENT.unpack(value)
    return MemoryChange._make([*before, 0, event, allocator, thread])


def decode_collection(value: bytes) -> Collection:
    return Collection(*_COLLECTION.unpack(value))
