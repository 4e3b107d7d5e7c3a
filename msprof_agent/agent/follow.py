"""Following the files of one run: growth, `.done`, replacement and deletion.

A file's identity is its path, with content as a guard. Inodes are reused and small slices begin alike,
so neither would do. Files are opened for each read and never changed.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msprof_agent.agent.entry_builder import Batch, EntryBuilder
from msprof_agent.agent.state import Claim, Cursor, FramerState
from msprof_agent.disk.runs import is_rank_file, open_below
from msprof_agent.protocol.entries import MAX_DATA_BYTES, Range
from msprof_agent.records.framing import Framer
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import (
    DONE,
    HOST_DEVICE,
    device_of,
    dictionary_of,
    grammar_of,
    is_record_file,
    slice_of,
    with_generation,
)

GUARD_BYTES = 4096
READS_PER_TURN = 8
"""One fast file does not keep the others waiting."""


def holds_records(path: str) -> bool:
    return is_record_file(path) and not dictionary_of(path)


class Follower:
    def __init__(self, root: Path, claim: Claim, entry_builder: EntryBuilder) -> None:
        self.root, self._claim, self._entry_builder = root, claim, entry_builder
        self.errors: dict[str, str] = {}

    def source(self, path: str) -> str:
        return with_generation(f"{self._claim.root}/{path}", self._claim.files[path].generation)

    def device(self, path: str) -> int:
        inside = path.removeprefix(f"{self._claim.run}/")
        device = None if self._claim.dump or is_rank_file(inside) else device_of(inside)
        return HOST_DEVICE if device is None else device

    def has_changed(self, path: str) -> bool:
        cursor = self._claim.files[path]
        try:
            status = os.lstat(f"{self.root}/{path}")
        except OSError:
            return not cursor.settled
        return (status.st_size, status.st_ctime_ns) != (cursor.offset, cursor.stamp)

    def read(self, path: str) -> Iterator[Batch]:
        """What is new in a file, and its seal once its `.done` agrees."""
        cursor = self._claim.files[path]
        # The `.done` is read first: it vouches for bytes that were written before it.
        if cursor.vouched != cursor.offset and os.access(f"{self.root}/{path}{DONE}", os.F_OK):
            cursor.vouched = self._vouched(path)
        if self.has_changed(path):
            try:
                with open_below(self.root, path) as descriptor:
                    yield from self._read_on(path, descriptor)
                self.errors.pop(path, None)
            except FileNotFoundError:
                yield self._vanished(path)
            except OSError as error:
                self.errors[path] = str(error.strerror)
        cursor = self._claim.files[path]
        if not cursor.settled and path not in self.errors and self._is_whole(path):
            yield self._settle(path, finished=True)

    def finish(self, path: str) -> Batch:
        """Seal a file that will not be read again."""
        cursor, source = self._claim.files[path], self.source(path)
        batch: Batch = []
        if path in self.errors:
            batch += self._entry_builder.gap(
                source, f"it could not be read: {self.errors[path]}", cursor.offset
            )
        elif holds_records(path) and cursor.offset == cursor.size < (cursor.vouched or 0):
            batch += self._entry_builder.gap(
                source, "it is shorter than its .done says", cursor.offset, cursor.vouched
            )
        carry = self._claim.streams.get(_stream_of(path))
        if carry and carry.path == path and carry.rest:
            self._validate(path, b"", final=True)
            batch.append(self._entry_builder.data(source, cursor.offset, b"", cursor))
        if not cursor.settled:
            batch += self._settle(path, finished=not is_record_file(path) and cursor.offset == cursor.size)
        return batch

    def read_again(self, path: str, ranges: list[Range]) -> Iterator[Batch]:
        """These ranges, if the file still holds what was sealed."""
        cursor, source = self._claim.files[path], self.source(path)
        with suppress(OSError), open_below(self.root, path) as descriptor:
            crc = 0
            for _, data in _chunks(descriptor, 0, cursor.offset):
                crc = zlib.crc32(data, crc)
                yield []
            if crc == cursor.crc:
                for start, end in ranges:
                    for offset, data in _chunks(descriptor, start, min(end, cursor.offset)):
                        yield [self._entry_builder.data(source, offset, data, cursor)]
                return
        yield self._entry_builder.note(f"{source} cannot be sent again: it is gone or has changed")

    def _vouched(self, path: str) -> int | None:
        with suppress(OSError), open_below(self.root, path + DONE) as descriptor:
            return done_size(os.read(descriptor, GUARD_BYTES))
        return self._claim.files[path].vouched

    def _is_whole(self, path: str) -> bool:
        cursor = self._claim.files[path]
        if cursor.offset < cursor.size:
            return False
        if path.endswith(DONE):
            return cursor.offset > 0
        return cursor.vouched is not None and (cursor.vouched == cursor.offset or not slice_of(path))

    def _read_on(self, path: str, descriptor: int) -> Iterator[Batch]:
        cursor, status = self._claim.files[path], os.fstat(descriptor)
        behind = min(cursor.offset, GUARD_BYTES)
        window = os.pread(descriptor, behind, cursor.offset - behind)
        if len(window) < behind or zlib.crc32(window) != cursor.guard:
            yield self._replaced(path)
            cursor, window = self._claim.files[path], b""
        if status.st_size > cursor.size:
            self._entry_builder.written(self.device(path), status.st_size - cursor.size)
        cursor.size = status.st_size
        end = min(status.st_size, cursor.offset + READS_PER_TURN * MAX_DATA_BYTES)
        for offset, data in _chunks(descriptor, cursor.offset, end):
            if holds_records(path) and self._entry_builder.exhausted:
                return
            if cursor.settled:
                cursor.settled, cursor.finished, cursor.vouched = False, False, None
            data = self._validate(path, data)
            window = (window + data[-GUARD_BYTES:])[-GUARD_BYTES:]
            cursor.offset, cursor.guard = offset + len(data), zlib.crc32(window)
            cursor.crc = zlib.crc32(data, cursor.crc)
            yield [self._entry_builder.data(self.source(path), offset, data, cursor)]
        cursor.stamp = status.st_ctime_ns

    def _validate(self, path: str, data: bytes, *, final: bool = False) -> bytes:
        """Count good and bad. Every byte is shipped either way, up to `maxRecords`."""
        if not holds_records(path):
            return data
        carry = self._claim.streams.setdefault(_stream_of(path), FramerState(path))
        framer = Framer(grammar_of(path, carry.rest + data[:4]))
        framer.rest, framer.lost = carry.rest, carry.lost
        data = self._entry_builder.within_limit(framer, data)
        self._entry_builder.count(self._claim.files[path], framer.feed(data, final=final)[1])
        carry.path, carry.rest, carry.lost = path, framer.rest, framer.lost
        return data

    def _replaced(self, path: str) -> Batch:
        cursor, source = self._claim.files[path], self.source(path)
        batch = self._entry_builder.note(f"{self._claim.root}/{path} was replaced; both contents are kept")
        if is_record_file(path) and not cursor.settled:
            batch += self._entry_builder.gap(
                source, "it was truncated or replaced before its .done", cursor.offset
            )
        cursor.finished |= not is_record_file(path)
        self._entry_builder.saved.seals.append(seal := self._entry_builder.seal(source, cursor))
        self._claim.files[path] = Cursor(generation=cursor.generation + 1)
        self._claim.streams.pop(_stream_of(path), None)
        return [*batch, seal]

    def _vanished(self, path: str) -> Batch:
        cursor = self._claim.files[path]
        if is_record_file(path) and cursor.vouched != cursor.offset:
            reason = "it was deleted before it was read to its end"
            gap = self._entry_builder.gap(self.source(path), reason, cursor.offset, cursor.vouched)
            cursor.size = cursor.offset
            return [*gap, *self._settle(path, finished=False)]
        cursor.size = cursor.offset
        return self._settle(path, finished=True)

    def _settle(self, path: str, *, finished: bool) -> Batch:
        cursor = self._claim.files[path]
        cursor.settled, cursor.finished = True, finished
        return [self._entry_builder.seal(self.source(path), cursor)]


def _stream_of(path: str) -> str:
    piece = slice_of(path)
    return piece.stream if piece else path


def _chunks(descriptor: int, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    while start < end and (data := os.pread(descriptor, min(MAX_DATA_BYTES, end - start), start)):
        yield start, data
        start += len(data)
