"""Following the files of one run: growth, `.done`, replacement and deletion.

A file is known by its path in the run, with its content as a guard. Inodes are reused and small slices
begin alike, so neither would do. A file is sealed only once it is known to hold what was spooled: either
its change time has stood still since its first byte was read, or it has been read a second time.
"""

import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from msprof_agent.agent.context import CaptureContext
from msprof_agent.agent.reading import (
    GUARD_BYTES,
    HEAD_BYTES,
    Glance,
    Piece,
    Question,
    checksum,
    glance_at_all,
    lasting,
    read_piece,
)
from msprof_agent.agent.state import Claim, Cursor, FramerState
from msprof_agent.disk.identity import Origin, origin_of
from msprof_agent.disk.runs import RunFiles
from msprof_agent.protocol.entries import MAX_DATA_BYTES, Range
from msprof_agent.protocol.problems import CAPTURE_AGAIN, Problem, unreadable
from msprof_agent.records.framing import HEADER_BYTES, Framer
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

T = TypeVar("T")

READS_PER_TURN = 8
"""One fast file does not keep the others waiting."""
_CHECKSUM_BYTES = 4 * MAX_DATA_BYTES
"""A file is read a second time in calls of this size, so that a large one is not taken for a hung mount."""


@lru_cache(maxsize=1024)
def holds_records(path: str) -> bool:
    """Say whether a file's records are counted. Sidecar files and dictionaries hold none."""
    return is_record_file(path) and not dictionary_of(path)


class Follower:
    """It keeps the cursors of one claim."""

    def __init__(self, context: CaptureContext, claim: Claim) -> None:
        self._context = context
        self._entries = context.entries
        self._claim = claim
        self._devices: dict[str, int] = {}
        self.errors: dict[str, OSError] = {}
        """The files whose last reading failed. One that is gone may yet be found again with its run."""

    def source(self, path: str) -> str:
        """Return the name under which the store keeps a file's present content."""
        return with_generation(f"{self._claim.root}/{path}", self._claim.files[path].generation)

    def device(self, path: str) -> int:
        """Return the device whose stop ends the reading of a file."""
        if path not in self._devices:
            self._devices[path] = self._find_device(path)
        return self._devices[path]

    def _find_device(self, path: str) -> int:
        prefix = f"{self._claim.run}/".lstrip("/")
        if self._claim.dump or self._claim.is_parsed or not path.startswith(prefix):
            return HOST_DEVICE
        device = device_of(path.removeprefix(prefix))
        return HOST_DEVICE if device is None else device

    async def call(self, work: Callable[[Path], T]) -> T:
        """Do some reading on another thread. `work` is given the folder in which the run lies now."""
        root = self._context.root_of(self._claim)
        return await self._context.worker.call(f"{root}/{self._claim.place[1]}", partial(work, root))

    async def glance(self, paths: Iterable[str], read_ahead: int = 0) -> dict[str, Glance | OSError]:
        """Look at these files, in this order. With `read_ahead`, about as many new bytes come along."""
        questions = {}
        for path in paths:
            cursor = self._claim.files[path]
            with_done = cursor.vouched != cursor.offset and not path.endswith(DONE)
            questions[path] = Question(self._claim.locate(path), cursor.offset, with_done)
        if not questions:
            return {}
        try:
            return await self.call(lambda root: glance_at_all(root, questions, read_ahead))
        except OSError as error:
            return dict.fromkeys(questions, error)

    def has_changed(self, path: str, seen: Glance) -> bool:
        cursor = self._claim.files[path]
        return (seen.size, seen.stamp) != (cursor.offset, cursor.stamp)

    async def read(self, path: str, seen: Glance | OSError) -> None:
        """Spool what is new in a file, and its seal once its `.done` agrees."""
        try:
            if isinstance(seen, OSError):
                raise seen
            if seen.vouched is not None:
                self._claim.files[path].vouched = seen.vouched
            if self.has_changed(path, seen):
                await self._read_on(path, seen.piece)
            may_settle = not self._claim.files[path].settled and self._is_whole(path)
            if may_settle and await self._confirm(path, seen):
                self._settle(path, finished=True)
            self.errors.pop(path, None)
        except OSError as error:
            self.errors[path] = error

    async def confirm(self, path: str, seen: Glance | OSError) -> bool:
        """Say whether a file can be finished. One that was replaced just now must be read again."""
        try:
            if isinstance(seen, OSError):
                raise seen
            return await self._confirm(path, seen)
        except OSError as error:
            if not (isinstance(error, FileNotFoundError) and self._claim.files[path].settled):
                self.errors[path] = error
            return True

    def finish(self, path: str) -> None:
        """Seal a file that will not be read again."""
        cursor = self._claim.files[path]
        error = self.errors.get(path)
        is_finished = not is_record_file(path) and cursor.offset == cursor.size
        if isinstance(error, FileNotFoundError):
            is_finished |= cursor.vouched == cursor.offset
            if not is_finished:
                self._gap(path, "it was deleted before it was read to its end", cursor.vouched)
        elif error:
            problem = unreadable(self.source(path), error)
            problem.start = cursor.offset
            self._entries.gap(problem)
        elif holds_records(path) and cursor.offset == cursor.size < (cursor.vouched or 0):
            self._gap(path, "it is shorter than its .done says", cursor.vouched)
        framing = self._claim.streams.get(self._stream_of(path))
        if framing and framing.path == path and framing.rest:
            self._count_records(path, b"", final=True)
            self._entries.data(self.source(path), cursor.offset, b"", cursor)
        if not cursor.settled:
            self._settle(path, finished=is_finished)

    async def read_again(self, path: str, ranges: list[Range]) -> None:
        """Spool these ranges, if the file still holds what was sealed. What is sent is taken off the list."""
        cursor = self._claim.files[path]
        try:
            if await self._checksum(path) != cursor.crc:
                raise FileNotFoundError
            while ranges and not self._entries.must_wait():
                start, end = ranges[0]
                size = min(end - start, cursor.offset - start, MAX_DATA_BYTES)
                piece = await self._piece(path, start, max(size, 0))
                self._entries.data(self.source(path), start, piece.data, cursor)
                reached = start + len(piece.data)
                if piece.data and reached < end:
                    ranges[0] = (reached, end)
                else:
                    del ranges[0]
        except OSError:
            self._entries.note(f"{self.source(path)} cannot be sent again: it is gone or has changed")
            ranges.clear()

    async def check_identity(self, listed: RunFiles | None = None) -> None:
        """Raise `FileNotFoundError` if another run now lies in this one's place.

        `listed` is a listing of the run, if one has just been made.
        """
        claim = self._claim
        if claim.is_parsed or not claim.marks:
            return
        _, run = claim.place

        def read_origin(root: Path) -> Origin:
            return origin_of(root, run, listed or self._context.lister.files_of(root, run))

        origin = await self.call(read_origin)
        if origin.conflicts_with(claim.marks):
            claim.displaced = True
            raise FileNotFoundError

    def _is_whole(self, path: str) -> bool:
        """Say whether a file has been read to an end that its writer has vouched for."""
        cursor = self._claim.files[path]
        if cursor.offset != cursor.size:
            return False
        if path.endswith(DONE):
            return cursor.offset > 0
        if slice_of(path):
            return cursor.vouched == cursor.offset
        return cursor.vouched is not None

    async def _piece(self, path: str, offset: int, size: int = MAX_DATA_BYTES) -> Piece:
        place = self._claim.locate(path)
        return await self.call(lambda root: read_piece(root, place, offset, size))

    async def _read_on(self, path: str, at_hand: Piece | None) -> None:
        """Spool a file's new bytes. `at_hand` is their first piece, if that has been read already."""
        for _ in range(READS_PER_TURN):
            cursor = self._claim.files[path]
            piece = at_hand or await self._piece(path, cursor.offset)
            at_hand = None
            growth = piece.size - max(cursor.size, cursor.offset)
            self._entries.written(self.device(path), max(growth, 0))
            cursor.size = piece.size
            cursor.settled = False
            has_shrunk = piece.size < cursor.offset
            if has_shrunk and (len(piece.head) < HEAD_BYTES or _has_same_head(piece, cursor)):
                # It may be on its way to the same content again, which only its end will show.
                cursor.vouched = None
                return
            if zlib.crc32(piece.guard) != cursor.guard:
                await self._begin_again(path, piece)
                continue
            if self._entries.must_wait() or (holds_records(path) and self._entries.exhausted):
                return
            self._spool(path, piece)
            if cursor.offset == piece.size:
                cursor.stamp = piece.stamp
                return

    def _spool(self, path: str, piece: Piece) -> None:
        cursor = self._claim.files[path]
        offset = cursor.offset
        if not offset:
            cursor.confirmed = piece.lasting_stamp
        if not piece.data:
            return
        data = self._count_records(path, piece.data)
        if cursor.finished:  # It has grown after its seal, so it needs another.
            cursor.finished = False
            cursor.vouched = None
        if offset < HEAD_BYTES:
            cursor.head = zlib.crc32((piece.head + data)[:HEAD_BYTES])
        cursor.guard = zlib.crc32((piece.guard + data[-GUARD_BYTES:])[-GUARD_BYTES:])
        cursor.crc = zlib.crc32(data, cursor.crc)
        cursor.offset += len(data)
        self._entries.data(self.source(path), offset, data, cursor)

    async def _confirm(self, path: str, seen: Glance) -> bool:
        """Say whether the file still holds what was spooled. If not, its next generation begins."""
        cursor = self._claim.files[path]
        if seen.stamp == cursor.confirmed:
            return True
        stamp = lasting(seen.stamp)
        if await self._checksum(path) == cursor.crc:
            cursor.confirmed = stamp
            return True
        await self._begin_again(path, await self._piece(path, cursor.offset, 0))
        return False

    async def _checksum(self, path: str) -> int:
        place = self._claim.locate(path)
        length = self._claim.files[path].offset
        crc = 0
        for start in range(0, length, _CHECKSUM_BYTES):
            end = min(start + _CHECKSUM_BYTES, length)
            crc = await self.call(partial(checksum, path=place, start=start, end=end, crc=crc))
        return crc

    async def _begin_again(self, path: str, piece: Piece) -> None:
        """Keep what was read of a replaced file, and read its new content as the next generation."""
        await self.check_identity()
        cursor = self._claim.files[path]
        is_revision = _has_same_head(piece, cursor) or zlib.crc32(piece.guard) == cursor.guard
        self._entries.note(f"{self._claim.root}/{path} was replaced; both contents are kept")
        if not is_record_file(path):
            cursor.finished = True
        elif is_revision or cursor.finished:
            fix = "find what writes to it besides the profiler; then capture again"
            self._entries.gap(Problem("", "it changed after it was read", fix, self.source(path)))
        else:
            self._gap(path, "it was truncated or replaced before its .done")
        self._entries.last_seal(self.source(path), cursor, superseded=is_revision and is_record_file(path))
        self._claim.files[path] = Cursor(generation=cursor.generation + 1)
        self._claim.streams.pop(self._stream_of(path), None)

    def _count_records(self, path: str, data: bytes, *, final: bool = False) -> bytes:
        """Count good and bad, and return the bytes to ship. That is all of them, up to `maxRecords`."""
        if not holds_records(path):
            return data
        framing = self._claim.streams.setdefault(self._stream_of(path), FramerState(path))
        grammar = grammar_of(path, head=framing.rest + data[:HEADER_BYTES])
        framer = Framer(grammar, framing.rest, framing.lost)
        data = self._entries.within_limit(framer, data)
        self._entries.count(self._claim.files[path], framer.scan(data, final=final))
        framing.path = path
        framing.rest = framer.rest
        framing.lost = framer.lost
        return data

    def _stream_of(self, path: str) -> str:
        """Return the key of a file's framer. The slices of a stream share one, as a record can span two.

        A slice that is read again out of turn is framed by itself.
        """
        numbered = slice_of(path)
        if numbered is None:
            return path
        framing = self._claim.streams.get(numbered.stream)
        reached = framing and slice_of(framing.path)
        if reached and reached.number > numbered.number:
            return path
        return numbered.stream

    def _gap(self, path: str, cause: str, end: int | None = None) -> None:
        start = self._claim.files[path].offset
        self._entries.gap(Problem("", cause, CAPTURE_AGAIN, self.source(path), start, end))

    def _settle(self, path: str, *, finished: bool) -> None:
        cursor = self._claim.files[path]
        cursor.settled = True
        cursor.finished = finished
        self._entries.seal(self.source(path), cursor)


def _has_same_head(piece: Piece, cursor: Cursor) -> bool:
    return zlib.crc32(piece.head) == cursor.head
