"""The words in which the layouts of records are declared."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

Names = Mapping[int, str]

MAGIC = 0x5A5A
DEVICE_MAGIC = 0x6BD3
UNSET = 0xFFFFFFFF
PLATFORM_950 = 15
"""From this `platform_version` on, device records have 32 bytes and a task's id is unique on its device."""


class Meaning(Enum):
    """How a field's bytes become a column."""

    NUMBER = "number"
    HOST_TIME = "host time"
    DEVICE_TIME = "device time"
    BEFORE_START = "whether this host time precedes the profile"
    HASH = "hashed name"
    TYPE = "name from the run's type dictionary"
    TEXT = "text"
    MIXED = "string or hashed name"
    TENSORS = "tensors"


@dataclass(frozen=True, eq=False)
class Field:
    """One field of a record, or one array."""

    name: str
    offset: int
    code: str
    """The `struct` format code of one element."""
    meaning: Meaning = Meaning.NUMBER
    length: int = 1
    """How many elements an array has room for."""
    counted_by: str | None = None
    """The field that says how many elements are in use."""
    continues: bool = False
    """Whether that count is a total, of which later records hold the rest."""
    names: Names | None = None
    optional: bool = False
    """Whether a value of all ones means "not set"."""
    mask: int | None = None

    @property
    def size(self) -> int:
        return struct.calcsize("<" + self.code)


class Sign(NamedTuple):
    """The byte by which a kind is told from the others in its stream."""

    offset: int
    value: int
    mask: int = 0xFF


@dataclass(frozen=True)
class Entries:
    """Says that a record holds entries. Each is a row of the table, and offsets count from its start."""

    offset: int
    size: int
    room: int
    counted_at: int | None = None
    """Where the record has a byte that says how many entries are in use."""
    empty_without: str | None = None
    """The field that is 0 in an entry that is not in use."""


@dataclass(frozen=True, eq=False)
class Kind:
    """One layout of record, and the table that it fills."""

    table: str
    size: int
    about: str
    fields: tuple[Field, ...]
    sign: Sign | None = None
    level: int = 0
    type: int = 0
    """With `level`, what a producer writes into the header. Decoding depends on neither."""
    arms: Mapping[str, tuple[Field, ...]] = field(default_factory=dict)
    """A union: more fields, picked by how the `name` field begins."""
    entries: Entries | None = None
    least_size: int | None = None
    """The size of the shortest record, where a record leaves out the unused part of its last array."""
    platforms: range | None = None
    """The values of `platform_version` that write it, if not all do."""
    per_device: bool = True
    """Whether it lies in a file of one device, whose number its table then shows."""

    @property
    def row_size(self) -> int:
        return self.entries.size if self.entries else self.size

    def arm_of(self, name: str) -> str | None:
        return next((arm for arm in self.arms if plain(name).startswith(arm)), None)


def plain(name: str) -> str:
    """Return an HCCL name without the quotes, spaces, underscores and capitals in which producers differ."""
    return name.strip("\"' ").replace(" ", "").replace("_", "").lower()


def _maker(code: str, meaning: Meaning = Meaning.NUMBER) -> Callable[..., Field]:
    def make(name: str, offset: int, names: Names | None = None, **options: Any) -> Field:
        return Field(name, offset, code, meaning, names=names, **options)

    return make


u8 = _maker("B")
u16 = _maker("H")
u32 = _maker("I")
u64 = _maker("Q")
i32 = _maker("i")
f64 = _maker("d")
host_time = _maker("Q", Meaning.HOST_TIME)
device_time = _maker("Q", Meaning.DEVICE_TIME)
before_start = _maker("Q", Meaning.BEFORE_START)
hashed = _maker("q", Meaning.HASH)


def host_span(start: int, end: int) -> tuple[Field, Field]:
    return host_time("start_ns", start), host_time("end_ns", end)


def memory_sizes(offset: int) -> tuple[Field, ...]:
    """Declare the five sizes of a fused operator."""
    parts = ("input", "output", "weight", "workspace", "total")
    return tuple(u64(f"{part}_mem_size", offset + 8 * n) for n, part in enumerate(parts))


def fused_operators(offset: int) -> Field:
    return hashed("fusion_op", offset, length=8, counted_by="fusion_op_num", continues=True)


def typed(name: str, offset: int, code: str) -> Field:
    return Field(name, offset, code, Meaning.TYPE)


def text(name: str, offset: int, size: int) -> Field:
    return Field(name, offset, f"{size}s", Meaning.TEXT)


def mixed(name: str, offset: int, size: int = 120) -> Field:
    """Declare an `MsprofMixData`. Its type byte is skipped, since producers disagree on what it means."""
    return Field(name, offset + 8, f"{size}s", Meaning.MIXED)


TENSOR_BYTES = 44


def tensors(name: str, offset: int, data_types: Names, room: int = 5) -> Field:
    """Declare tensors, each of which is a direction, a format, a data type and eight dimensions."""
    return Field(name, offset, "11i", Meaning.TENSORS, length=room, counted_by="tensor_num", names=data_types)
