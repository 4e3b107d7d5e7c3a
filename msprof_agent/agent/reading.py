"""The reads of a profiler's files. They run on the file worker's threads, and change no state."""

import os
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from msprof_agent.disk.listing import Folders, open_below, open_regular
from msprof_agent.protocol.entries import MAX_DATA_BYTES
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import DONE

GUARD_BYTES = 4096
"""This many bytes before the cursor are read again with each piece, to see that the file is the same."""
HEAD_BYTES = 64
"""A file that is written anew is known again by this many first bytes."""
_MAX_DONE_BYTES = 4096
_TICK_NS = 20 * 10**6
_COARSE_TICK_NS = 2 * 10**9
"""Change times rise in steps of a few milliseconds, or on some file systems of whole seconds."""


class Piece(msgspec.Struct, frozen=True):
    """Some bytes of a file, with what shows whether it is still the file that was read before."""

    size: int
    """The size of the whole file."""
    stamp: int
    """The file's change time."""
    lasting_stamp: int
    """The same, if any later write is sure to alter it, and else 0."""
    head: bytes
    guard: bytes
    """The bytes just before `data`."""
    data: bytes


class Glance(msgspec.Struct):
    """A file's size and change time at one moment."""

    size: int
    stamp: int
    vouched: int | None
    """The size in its `.done`, if that was asked for and is there."""
    piece: Piece | None = None
    """Its next bytes, if they were read in the same call."""


class Question(msgspec.Struct, frozen=True):
    """Where a file lies, how far it has been read, and whether its `.done` is awaited."""

    path: str
    offset: int
    with_done: bool


def glance_at_all(root: Path, questions: Mapping[str, Question], budget: int) -> dict[str, Glance | OSError]:
    """Glance at some files, and read on in those that have grown, up to about `budget` bytes in all.

    Handing a call to another thread costs as much as reading some hundred kilobytes, so one call does both.
    """
    answers: dict[str, Glance | OSError] = {}
    with Folders(root) as folders:
        for key, question in questions.items():
            try:
                folder, name = folders.locate(question.path)
                seen = _glance(folder, name, question.with_done)
                if budget > 0 and seen.size > question.offset:
                    seen.piece = _read_piece(folder, name, question.offset, MAX_DATA_BYTES)
                    budget -= len(seen.piece.data)
                answers[key] = seen
            except OSError as error:
                answers[key] = error
    return answers


def _glance(folder: int, name: str, with_done: bool) -> Glance:
    # The `.done` is read first, since it vouches for bytes that were written before it.
    vouched = _size_in_done(folder, name) if with_done else None
    status = os.lstat(name, dir_fd=folder)
    return Glance(status.st_size, status.st_ctime_ns, vouched)


def _size_in_done(folder: int, name: str) -> int | None:
    try:
        descriptor, _ = open_regular(folder, name + DONE)
        try:
            return done_size(os.read(descriptor, _MAX_DONE_BYTES))
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_piece(root: Path, path: str, offset: int, size: int = MAX_DATA_BYTES) -> Piece:
    """Read up to `size` bytes from `offset` on."""
    with Folders(root) as folders:
        return _read_piece(*folders.locate(path), offset, size)


def _read_piece(folder: int, name: str, offset: int, size: int) -> Piece:
    descriptor, status = open_regular(folder, name)
    try:
        guard_bytes = min(offset, GUARD_BYTES)
        available = max(status.st_size - offset, 0)
        return Piece(
            size=status.st_size,
            stamp=status.st_ctime_ns,
            lasting_stamp=lasting(status.st_ctime_ns),
            head=os.pread(descriptor, min(offset, HEAD_BYTES), 0),
            guard=os.pread(descriptor, guard_bytes, offset - guard_bytes),
            data=os.pread(descriptor, min(size, available), offset),
        )
    finally:
        os.close(descriptor)


def checksum(root: Path, path: str, start: int, end: int, crc: int) -> int:
    """Carry a CRC on over a range of a file, or over as much of it as is there."""
    with open_below(root, path) as descriptor:
        for offset in range(start, end, MAX_DATA_BYTES):
            block = os.pread(descriptor, min(MAX_DATA_BYTES, end - offset), offset)
            crc = zlib.crc32(block, crc)
    return crc


def lasting(stamp: int) -> int:
    """Return a change time if any write from now on is sure to alter it, and else 0."""
    is_in_whole_seconds = stamp % 10**9 == 0
    tick = _COARSE_TICK_NS if is_in_whole_seconds else _TICK_NS
    if abs(time.time_ns() - stamp) > tick:
        return stamp
    return 0


def compare_heads(root: Path, heads: Mapping[str, tuple[int, int]]) -> set[bool]:
    """Say whether files begin as they did, given how far each was read and the CRC of its head.

    The answer holds True if any does, and False if any does not. Files that are not there say nothing.
    """
    answers = set()
    for path, (offset, crc) in heads.items():
        with suppress(OSError):
            head = read_piece(root, path, offset, 0).head
            if len(head) == min(offset, HEAD_BYTES):
                answers.add(zlib.crc32(head) == crc)
    return answers
