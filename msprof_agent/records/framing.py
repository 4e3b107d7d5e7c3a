"""Finding records in bytes that carry no length and no checksum.

A record counts when its header is valid and so is the next one. If the next one is not, the record
is torn when the stream picks up again inside it, and otherwise is the last good one before garbage.
The stream picks up again at `CHAIN` valid headers in a row. A decision that needs bytes which have not
arrived is put off, so the result does not depend on how the stream was cut into reads.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from msprof_agent.records.kinds_2021 import BY_TAG, TAG_OFFSET

CHAIN = 3
HEADER_BYTES = 4
MAX_RECORD_BYTES = 64 * 1024
_FIRST_COLUMN_RECORDS = 64
_COLUMN_RECORDS = 4096
"""Headers are checked down a column, a few at first and then up to this many at once."""
_BLOCK_RECORDS = (256, 16, 1)

_ACL_TAG = 0
_SHORT_ACL = 64
_LONG_ACL = 128
_LONG_ACL_TIMES = (8, 16)
_SHORT_ACL_PID_TOP = 35

Span = tuple[int, int]
Column = tuple[int, re.Pattern[bytes]]
"""An offset within a record, and what that byte of each record in a row must match."""


@dataclass
class Scan:
    """What some bytes turned out to be."""

    good: list[Span] = field(default_factory=list)
    """Stretches of whole records."""
    bad: list[Span] = field(default_factory=list)
    records: int = 0
    end: int = 0
    """Bytes from here on are undecided; hand them in again with what follows."""
    lost: bool = False
    """Whether `end` lies in garbage."""

    @property
    def bad_bytes(self) -> int:
        return sum(end - start for start, end in self.bad)

    def take(self, end: int, records: int) -> None:
        start = self.good.pop()[0] if self.good and self.good[-1][1] == self.end else self.end
        self.good.append((start, end))
        self.records += records
        self.end = end

    def skip(self, end: int) -> None:
        if end > self.end:
            self.bad.append((self.end, end))
            self.end = end


class Grammar(Protocol):
    """How the bytes of one type of stream are cut into records."""

    @property
    def size(self) -> int:
        """The size of every record, or 0 if sizes differ."""

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan: ...

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        """Yield each record in a good stretch."""


class Opaque:
    """A file that is carried but not read as records."""

    size = 0

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        return Scan(end=len(data))

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        return iter(())


class Lines:
    """Text. Lines are not counted as records."""

    size = 0

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        end = data.rfind(b"\n") + 1
        if final or len(data) - end > MAX_RECORD_BYTES:
            end = len(data)
        return Scan(good=[(0, end)] if end else [], end=end)

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        return (line.span() for line in re.compile(rb"[^\r\n]+").finditer(data, *span))


@dataclass(frozen=True)
class Unmarked:
    """Records of one size with nothing to check."""

    size: int

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        scan = Scan()
        if records := len(data) // self.size:
            scan.take(records * self.size, records)
        if final:
            scan.skip(len(data))
        return scan

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        return ((start, start + self.size) for start in range(*span, self.size))


class _Undecided(Exception):
    """The answer lies in bytes that have not arrived."""


class Marked:
    """Records that begin with a recognisable header: a pattern for each of its four bytes."""

    def __init__(self, header: tuple[bytes, bytes, bytes, bytes], size: int = 0) -> None:
        self.size = size
        self._header = re.compile(b"".join(header), re.DOTALL)
        self._columns = [(n, re.compile(byte + b"*")) for n, byte in enumerate(header) if byte != b"."]
        beginnings = (b"".join(header[:length]) + rb"\Z" for length in range(1, HEADER_BYTES))
        self._possible_header = re.compile(b"|".join((self._header.pattern, *beginnings)), re.DOTALL)

    def size_at(self, data: bytes, at: int) -> int:
        """Return the size of the record whose header is at `at`; it may reach past the data."""
        return self.size

    def _bytes_to_decide(self, data: bytes, at: int, size: int) -> int:
        """Return how many bytes from `at` on must be there for `size` to stand."""
        return size

    def _record_pattern(self) -> bytes | None:
        return None

    @cached_property
    def _blocks(self) -> list[tuple[int, re.Pattern[bytes]]]:
        """Patterns that pass many records of mixed kinds in one call."""
        if not (record := self._record_pattern()):
            return []
        return [
            (records, re.compile(b"(?:%b){%d}(?=%b)" % (record, records, self._header.pattern), re.DOTALL))
            for records in _BLOCK_RECORDS
        ]

    def begins(self, data: bytes) -> bool:
        return bool(self._header.match(data))

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        scan = Scan(lost=lost)
        try:
            while scan.end < len(data):
                if scan.lost:
                    self._recover(scan, data, final)
                else:
                    self._advance(scan, data, final)
        except _Undecided:
            pass
        return scan

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        at, end = span
        while at < end:
            size = self.size_at(data, at)
            yield at, at + size
            at += size

    def _stride(self, data: bytes, at: int) -> tuple[int, list[Column]]:
        """Return the size of records like the one at `at`, or 0, and what their headers must match."""
        return self.size, self._columns

    def _take_alike(self, scan: Scan, data: bytes) -> None:
        """Most streams hold one kind, so each byte of the header can be checked down a column."""
        size, columns = self._stride(data, scan.end)
        records = _FIRST_COLUMN_RECORDS
        while size:
            end = scan.end + (records + 1) * size
            found = (pattern.match(data[scan.end + n : end : size]) for n, pattern in columns)
            if (followed := min(match.end() if match else 0 for match in found) - 1) > 0:
                scan.take(scan.end + followed * size, followed)
            if followed < records:
                return
            records = min(records * 16, _COLUMN_RECORDS)

    def _advance(self, scan: Scan, data: bytes, final: bool) -> None:
        self._take_alike(scan, data)
        for records, block in self._blocks:
            while match := block.match(data, scan.end):
                scan.take(match.end(), records)
        end = self._record_end(data, scan.end, final)
        if end is None or end > len(data):
            scan.lost = True
            scan.skip(scan.end + 1)
        elif not self._header.match(data, end) and (inside := self._torn_at(data, scan.end, end, final)):
            scan.skip(inside)
        else:
            scan.take(end, 1)

    def _torn_at(self, data: bytes, start: int, end: int, final: bool) -> int | None:
        """Return where the stream picks up again inside a record, if it does."""
        if final and end == len(data):
            return None
        for at in self._candidates(data, start + 1, end):
            if not final and end + HEADER_BYTES > len(data):
                raise _Undecided
            if self._chain_at(data, at, final):
                return at
        return None

    def _recover(self, scan: Scan, data: bytes, final: bool) -> None:
        """Skip garbage up to the next chain of valid headers."""
        reached = scan.end
        try:
            for reached in self._candidates(data, scan.end, len(data)):
                if self._chain_at(data, reached, final):
                    scan.lost = False
                    return
            reached = len(data)
        finally:
            if scan.bad and scan.bad[-1][1] == scan.end:
                scan.end = scan.bad.pop()[0]
            scan.skip(reached)

    def _candidates(self, data: bytes, start: int, end: int) -> Iterator[int]:
        limit = min(len(data), end + HEADER_BYTES)
        while (match := self._possible_header.search(data, start, limit)) and match.start() < end:
            yield match.start()
            start = match.start() + 1

    def _chain_at(self, data: bytes, at: int, final: bool) -> bool:
        """Say whether `CHAIN` valid headers follow each other from here, or as many as the stream has."""
        for link in range(CHAIN):
            if at + HEADER_BYTES > len(data):
                if not final:
                    raise _Undecided
                return link > 0
            if (end := self._record_end(data, at, final)) is None:
                return False
            if end > len(data):
                return link > 0
            at = end
        return True

    def _record_end(self, data: bytes, at: int, final: bool) -> int | None:
        """Return where the record at `at` ends, or None if there is no header."""
        if not self._header.match(data, at):
            if not final and (at == len(data) or self._possible_header.match(data, at)):
                raise _Undecided
            return None
        size = self.size_at(data, at)
        if size > MAX_RECORD_BYTES:
            return None
        if not final and at + self._bytes_to_decide(data, at, size) > len(data):
            raise _Undecided
        return at + size


class Tagged(Marked):
    """The 2021 format, in which the tag gives the size and kinds may be mixed."""

    def __init__(self) -> None:
        self._sizes = dict(sorted(BY_TAG))
        super().__init__((b"Z", b"Z", _any_of(list(self._sizes)), rb"\x00"))

    def size_at(self, data: bytes, at: int) -> int:
        tag = data[at + TAG_OFFSET]
        return self._acl_size(data, at) if tag == _ACL_TAG else self._sizes[tag]

    def _stride(self, data: bytes, at: int) -> tuple[int, list[Column]]:
        if not self._header.match(data, at) or (tag := data[at + TAG_OFFSET]) == _ACL_TAG:
            return 0, []
        return self._sizes[tag], [
            *self._columns[:2],
            (2, re.compile(_any_of([tag]) + b"*")),
            self._columns[3],
        ]

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        """The header that told the last record's size may have been cut off, but its end is known."""
        at, end = span
        while at < end:
            size = self.size_at(data, at)
            fills_the_rest = end - at == _LONG_ACL and not self._header.match(data, at + _SHORT_ACL)
            if data[at + TAG_OFFSET] == _ACL_TAG and (end - at == _SHORT_ACL or fills_the_rest):
                size = end - at
            yield at, at + size
            at += size

    def _bytes_to_decide(self, data: bytes, at: int, size: int) -> int:
        is_short_acl = size == _SHORT_ACL and data[at + TAG_OFFSET] == _ACL_TAG
        if is_short_acl and not self._header.match(data, at + size):
            return _LONG_ACL + HEADER_BYTES
        return size

    def _acl_size(self, data: bytes, at: int) -> int:
        """Tag 0 has two sizes. The next header tells which; failing that, where the times lie."""
        for size in (_SHORT_ACL, _LONG_ACL):
            if self._header.match(data, at + size):
                return size
        # The long layout has a begin and an end here, and text where the short one has a pid's top byte.
        begin, end = (int.from_bytes(data[at + n : at + n + 8], "little") for n in _LONG_ACL_TIMES)
        has_text = data[at + _SHORT_ACL_PID_TOP : at + _SHORT_ACL_PID_TOP + 1] != b"\0"
        return _LONG_ACL if begin <= end or has_text else _SHORT_ACL

    def _record_pattern(self) -> bytes:
        # The two ACL sizes must exclude each other, or a failed match would try every mix of them.
        long_acl = rb"\x00\x00.{60}(?!%b).{64}" % self._header.pattern
        shapes = [shape for shape in BY_TAG if shape != (_ACL_TAG, _LONG_ACL)]
        by_size = (
            _any_of([tag for tag, other in shapes if other == size]) + rb"\x00.{%d}" % (size - HEADER_BYTES)
            for size in sorted({size for _, size in shapes})
        )
        return b"ZZ(?:" + b"|".join((*by_size, long_acl)) + b")"


class DeviceLog(Marked):
    """Records of 64 bytes, or on a 950 of 32. Only the place of the next header tells which."""

    SHORT = 32
    LONG = 64

    def __init__(self, header: tuple[bytes, bytes, bytes, bytes]) -> None:
        super().__init__(header)
        last = HEADER_BYTES - 1
        self._no_header_inside = (self.SHORT + last, re.compile(b"[^" + header[last] + b"]*"))

    def size_at(self, data: bytes, at: int) -> int:
        if len(data) == at + self.SHORT or self._header.match(data, at + self.SHORT):
            return self.SHORT
        return self.LONG

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        """The header that told the last record's size may have been cut off, but its end is known."""
        at, end = span
        while at < end:
            size = min(self.size_at(data, at), end - at)
            yield at, at + size
            at += size

    def _bytes_to_decide(self, data: bytes, at: int, size: int) -> int:
        return max(size, self.SHORT + HEADER_BYTES)

    def _stride(self, data: bytes, at: int) -> tuple[int, list[Column]]:
        if self._header.match(data, at + self.SHORT):
            return self.SHORT, self._columns
        return self.LONG, [*self._columns, self._no_header_inside]


class SelfSized(Marked):
    """Records that state their size, less `base`, in `width` bytes at `offset`."""

    def __init__(self, header: tuple[bytes, bytes, bytes, bytes], offset: int, width: int, base: int) -> None:
        super().__init__(header)
        self._offset = offset
        self._width = width
        self._base = base

    def size_at(self, data: bytes, at: int) -> int:
        at += self._offset
        return self._base + int.from_bytes(data[at : at + self._width], "little")


def _any_of(values: list[int]) -> bytes:
    return b"[" + b"".join(rb"\x%02x" % value for value in values) + b"]"


class Framer:
    """Scans a stream that arrives in pieces, keeping the undecided bytes for the next one."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self.rest = b""
        self.lost = False

    def feed(self, data: bytes, *, final: bool = False) -> tuple[bytes, Scan]:
        """Return the bytes that are now decided, and what they are."""
        data = self.rest + data
        self.rest = b""
        scan = self.scan(data, final=final)
        return data[: scan.end], scan

    def scan(self, data: bytes, *, final: bool = False) -> Scan:
        """Take more bytes as `feed` does, for a caller that only counts and needs no copy of them."""
        data = self.rest + data
        scan = self.grammar.scan(data, lost=self.lost, final=final)
        self.rest = data[scan.end :]
        self.lost = scan.lost
        return scan

    def holds_whole_records(self) -> bool:
        """Say whether the undecided bytes would all be good if the stream ended here."""
        return self.grammar.scan(self.rest, lost=self.lost, final=True).good == [(0, len(self.rest))]
