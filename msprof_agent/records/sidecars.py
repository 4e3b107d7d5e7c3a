"""The small text files that accompany records."""

import re
from collections.abc import Collection, Iterator

from msprof_agent.records.streams import DONE, base_name

_WRITTEN_ONCE = ("start_info", "end_info", "info.json", "sample.json", "host_start.log", "dev_start.log")
_U32 = 2**32
_U64 = 2**64
_LARGEST_SLICE = 2**40
_HASH_BYTES = 8
HIGH_HASH_FACTOR = 29
LOW_HASH_FACTOR = 131
"""The profiler hashes a name twice, with these two factors, into the halves of one number."""


def as_text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def numbers_in(data: bytes) -> dict[str, int]:
    """Return the `key: number` lines of a `.done` file or a start log."""
    return {key: int(value) for key, value in re.findall(r"(\w+) *: *(\d{1,20})\b", as_text(data))}


def done_size(data: bytes) -> int | None:
    """Return the size that a `.done` file vouches for, or None while it is empty."""
    size = numbers_in(data).get("filesize")
    if size is None:
        return None
    return min(size, _LARGEST_SLICE)


def is_written_once(path: str) -> bool:
    """Say whether a file is one that the profiler writes whole. Any other may grow after a pause."""
    return path.endswith(DONE) or base_name(path).startswith(_WRITTEN_ONCE)


def has_ended(paths: Collection[str]) -> bool:
    """Say whether a run's files show that its producer finished: an `end_info` for each `start_info`."""
    names = {path for path in paths if not path.endswith(DONE)}
    ends = {path for path in names if base_name(path).startswith("end_info")}
    starts = (path for path in names if base_name(path).startswith("start_info"))
    return bool(ends) and all(path.replace("start_info", "end_info") in ends for path in starts)


def signed(value: int) -> int:
    """Return a 64-bit hash as the signed number that tables keep, which every query engine reads alike."""
    return (value + _U64 // 2) % _U64 - _U64 // 2


def name_hash(name: str) -> int:
    """Return the profiler's hash of a name, signed."""
    high = 0
    low = 0
    for byte in name.encode():
        high = (high * HIGH_HASH_FACTOR + byte) % _U32
        low = (low * LOW_HASH_FACTOR + byte) % _U32
    return signed(high * _U32 + low)


def hash_entries(data: bytes) -> Iterator[tuple[int, str]]:
    """Yield the signed hashes and names in a `hash_dic`."""
    for key, name in re.findall(r"^ *(\d{1,20}) *:([^\r\n]*)", as_text(data), re.MULTILINE):
        yield signed(int(key)), name


def type_entries(data: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield the levels, types and names in a `type_info_dic`."""
    lines = re.findall(r"^ *(\d{1,5})_(\d{1,10}) *:([^\r\n]*)", as_text(data), re.MULTILINE)
    return ((int(level), int(type), name) for level, type, name in lines)


def fixed_text(raw: bytes) -> str:
    """Read a `char[]` field, which has no NUL when it is full."""
    return raw.partition(b"\0")[0].decode(errors="replace")


def mixed_text(raw: bytes) -> str | None:
    """Return the string in an `MsprofMixData`, or None if its content can only be a hash."""
    head = raw.partition(b"\0")[0]
    text = fixed_text(raw)
    if len(head) > _HASH_BYTES:
        return text
    # So short a string could be a hash, unless it is clean text with only zeros after it.
    is_padded = not any(raw[len(head) : _HASH_BYTES])
    if is_padded and text.isprintable() and "\ufffd" not in text:
        return text
    return None
