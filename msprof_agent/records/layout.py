"""The vocabulary in which `kinds.py` describes records."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

Names = Mapping[int, str]

MAGIC = 0x5A5A
DEVICE_MAGIC = 0x6BD3
UNSET = 0xFFFFFFFF


class Meaning(Enum):
    NUMBER = "number"
    HOST_TIME = "host time"
    DEVICE_TIME = "device time"
    HASH = "hashed name"
    TYPE = "name from the run's type dictionary"
    TEXT = "text"
    MIXED = "string or hashed name"
    TENSORS = "tensors"


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    offset: int
    code: str
    """A `struct` format code for one element."""
    meaning: Meaning = Meaning.NUMBER
    length: int = 1
    """Elements in an array."""
    counted_by: str | None = None
    """The field that says how many elements are in use."""
    names: Names | None = None
    optional: bool = False
    """All ones means "not set"."""
    mask: int | None = None

    @property
    def size(self) -> int:
        return struct.calcsize("<" + self.code)


@dataclass(frozen=True, eq=False)
class Kind:
    table: str
    size: int
    about: str
    fields: tuple[Field, ...]
    tag: int | None = None
    """The tag of a 2021 record."""
    stream: str | None = None
    """The name of the stream that holds any other record."""
    level: int = 0
    type: int = 0
    arms: Mapping[str, tuple[Field, ...]] = field(default_factory=dict)
    """A union: more fields, picked by how the `name` field begins."""

    def arm_of(self, name: str) -> str | None:
        return next((arm for arm in self.arms if plain(name).startswith(arm)), None)


def plain(name: str) -> str:
    """An HCCL name without the quotes, spaces, underscores and capitals in which producers differ."""
    return name.strip("\"' ").replace(" ", "").replace("_", "").lower()


def _number(code: str, meaning: Meaning = Meaning.NUMBER) -> Callable[..., Field]:
    def make(name: str, offset: int, names: Names | None = None, **options: Any) -> Field:
        return Field(name, offset, code, meaning, names=names, **options)

    return make


u8, u16, u32, u64, i32, f64 = map(_number, "BHIQid")
host_time = _number("Q", Meaning.HOST_TIME)
device_time = _number("Q", Meaning.DEVICE_TIME)
hashed = _number("q", Meaning.HASH)


def typed(name: str, offset: int, code: str) -> Field:
    return Field(name, offset, code, Meaning.TYPE)


def text(name: str, offset: int, size: int) -> Field:
    return Field(name, offset, f"{size}s", Meaning.TEXT)


def mixed(name: str, offset: int, size: int = 120) -> Field:
    """An `MsprofMixData`. Its type byte is skipped, since producers disagree on what it means."""
    return Field(name, offset + 8, f"{size}s", Meaning.MIXED)


def tensors(name: str, offset: int, data_types: Names) -> Field:
    """Five of: input or output, format, data type, eight dimensions."""
    return Field(name, offset, "11i", Meaning.TENSORS, length=5, counted_by="tensor_num", names=data_types)
