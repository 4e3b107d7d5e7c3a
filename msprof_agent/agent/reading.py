"""The reads of a profiler's files. They run on the file worker's threads, and change no state."""

import os
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msprof_agent.disk.listing import open_below
from msprof_agent.protocol.entries import MAX_DATA_BYTES
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import DONE

GUARD_BYTES = 4096
HEAD_BYTES = 64
_TICK_NS = 20 * 10**6
"""Change times rise in steps of a few milliseconds, or on some file systems of whole seconds."""
_COARSE_TICK_NS = 2 * 10**9


class Piece(NamedTuple):
    """Some bytes of a file, with what shows whether it is still the file that was read before."""

    size: int
    stamp: int
    lasting_stamp: int
    head: bytes
    guard: bytes
    """The bytes just before `data`."""
    data: bytes


class Glance(NamedTuple):
    """A file's state, without its content."""

    size: int
    stamp: int
    vouched: int | None
    """The size in its `.done`, if that was asked for and is there."""
    piece: Piece | None = None
    """Its next bytes, if they were read in the same call."""


class Question(NamedTuple):
    """What a glance at one file needs to know."""

    path: str
    offset: int
    with_done: bool


def glance_at_all(root: Path, questions: Mapping[str, Question], budget: int) -> dict[str, Glance | OSError]:
    """Glance at some files, and read on in those that have grown, up to about `budget` bytes in all.

    Handing a call to another thread costs as much as reading some hundred kilobytes, so one call does both.
    """
    answers: dict[str, Glance | OSError] = {}
    for name, (path, offset, with_done) in questions.items():
        try:
            seen = _glance(root, path, with_done)
            if budget > 0 and seen.size > offset:
                piece = read_piece(root, path, offset)
                seen = Glance(seen.size, seen.stamp, seen.vouched, piece)
                budget -= len(piece.data)
            answers[name] = seen
        except OSError as error:
            answers[name] = error
    return answers


def _glance(root: Path, path: str, with_done: bool) -> Glance:
    # The `.done` is read first, since it vouches for bytes that were written before it.
    vouched = None
    if with_done and os.path.lexists(f"{root}/{path}{DONE}"):
        with suppress(OSError), open_below(root, path + DONE) as descriptor:
            vouched = done_size(os.read(descriptor, GUARD_BYTES))
    status = os.lstat(f"{root}/{path}")
    return Glance(status.st_size, status.st_ctime_ns, vouched)


def read_piece(root: Path, path: str, offset: int, size: int = MAX_DATA_BYTES) -> Piece:
    with open_below(root, path) as descriptor:
        status = os.fstat(descriptor)
        behind = min(offset, GUARD_BYTES)
        return Piece(
            status.st_size,
            status.st_ctime_ns,
            lasting(status.st_ctime_ns),
            head=os.pread(descriptor, min(offset, HEAD_BYTES), 0),
            guard=os.pread(descriptor, behind, offset - behind),
            data=os.pread(descriptor, max(min(size, status.st_size - offset), 0), offset),
        )


def checksum(root: Path, path: str, start: int, end: int, crc: int) -> int:
    """Carry a CRC on over a range of a file, or over as much of it as is there."""
    with open_below(root, path) as descriptor:
        for offset in range(start, end, MAX_DATA_BYTES):
            crc = zlib.crc32(os.pread(descriptor, min(MAX_DATA_BYTES, end - offset), offset), crc)
    return crc


def lasting(stamp: int) -> int:
    """A change time, if any write from now on is sure to alter it, and else 0."""
    tick = _TICK_NS if stamp % 10**9 else _COARSE_TICK_NS
    return stamp if abs(time.time_ns() - stamp) > tick else 0


def compare_heads(root: Path, heads: Mapping[str, tuple[int, int]]) -> set[bool]:
    """Whether files begin as they did, given how far each was read and the CRC of its head.

    The answer holds True if any does, and False if any does not. Files that are not there say nothing.
    """
    answers = set()
    for path, (offset, crc) in heads.items():
        with suppress(OSError):
            head = read_piece(root, path, offset, 0).head
            if len(head) == min(offset, HEAD_BYTES):
                answers.add(zlib.crc32(head) == crc)
    return answers
