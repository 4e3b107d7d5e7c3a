"""Finding records that begin with a recognisable header, but carry no checksum and often no length.

A record counts when its header is valid and so is the next one. If the next one is not, the record is torn
when the stream picks up again inside it, and otherwise is the last good one before garbage. The stream picks
up again at `CHAIN` valid headers in a row.

Those rules are applied record by record only where something is amiss. Two short cuts pass over healthy
stretches, and neither can change the result:

- Records of one size form a table, so each byte of the header is checked down its *column*.
- Records of mixed sizes are matched in *blocks*, by one regular expression for many records.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msprof_agent.records.framing import HEADER_BYTES, MAX_RECORD_BYTES, Scan, Span

CHAIN = 3
"""Two headers in a row occur by chance inside records, and three hardly ever do."""
_FEW_ROWS = 64
_MANY_ROWS = 4096
"""Columns are checked this far at once. Where a row has just failed, only `_FEW_ROWS` are tried first."""
_BLOCK_RECORDS = (256, 16, 1)
"""The sizes of the blocks, which are tried in turn."""
_ANY_BYTE = b"."

Header = tuple[bytes, bytes, bytes, bytes]
"""A regular expression for each byte of a header."""


class ByteColumn(NamedTuple):
    """One byte of each record in a row of like records."""

    offset: int
    valid: re.Pattern[bytes]
    """It matches a run of the values that this byte may have."""


class Stride(NamedTuple):
    """The size of some like records, and the columns by which they are known to be alike."""

    size: int
    columns: list[ByteColumn]


def column(offset: int, byte: bytes) -> ByteColumn:
    """Return the column in which every byte must match this regular expression."""
    return ByteColumn(offset, re.compile(byte + b"*"))


class _Undecided(Exception):
    """The answer lies in bytes that have not arrived."""


class Marked:
    """The grammar of records with a header and one size. Its subclasses work out sizes that differ."""

    def __init__(self, header: Header, size: int = 0) -> None:
        self.size = size
        self._header = re.compile(b"".join(header), re.DOTALL)
        self._header_columns = [column(n, byte) for n, byte in enumerate(header) if byte != _ANY_BYTE]
        cut_headers = (b"".join(header[:length]) + rb"\Z" for length in range(1, HEADER_BYTES))
        self._possible_header = re.compile(b"|".join((self._header.pattern, *cut_headers)), re.DOTALL)
        """It matches a header, or the beginning of one at the end of the data."""

    def begins(self, data: bytes) -> bool:
        """Say whether the data begins with a valid header."""
        return bool(self._header.match(data))

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        scan = Scan(lost=lost)
        with suppress(_Undecided):
            while scan.end < len(data):
                if scan.lost:
                    self._recover(scan, data, final)
                else:
                    self._take_columns(scan, data)
                    self._take_blocks(scan, data)
                    self._judge_one(scan, data, final)
        return scan

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        at, end = span
        while at < end:
            size = self._size_within(data, at, end)
            yield at, at + size
            at += size

    # What a subclass may override.

    def size_at(self, data: bytes, at: int) -> int:
        """Return the size of the record whose header is at `at`. It may reach past the data."""
        return self.size

    def _size_within(self, data: bytes, at: int, end: int) -> int:
        """Return the size of a record in a good stretch. The header that follows `end` may be cut off."""
        return self.size_at(data, at)

    def _bytes_to_decide(self, data: bytes, at: int, size: int) -> int:
        """Return how many bytes from `at` on must be there for `size` to stand."""
        return size

    def _stride(self, data: bytes, at: int) -> Stride | None:
        """Return how to know records like the one at `at`, or None if columns cannot tell."""
        return Stride(self.size, self._header_columns)

    def _record_pattern(self) -> bytes | None:
        """Return a regular expression for any one whole record, if blocks are of use."""
        return None

    # The short cuts. Each takes only records that a valid header follows.

    def _take_columns(self, scan: Scan, data: bytes) -> None:
        stride = self._stride(data, scan.end)
        if stride is None:
            return
        rows = _FEW_ROWS if scan.end else _MANY_ROWS
        while True:
            records = _valid_rows(data, scan.end, rows + 1, stride) - 1
            if records > 0:
                scan.take(scan.end + records * stride.size, records)
            if records < rows:
                return
            rows = min(rows * 16, _MANY_ROWS)

    def _take_blocks(self, scan: Scan, data: bytes) -> None:
        for records, block in self._blocks.items():
            while match := block.match(data, scan.end):
                scan.take(match.end(), records)

    @cached_property
    def _blocks(self) -> dict[int, re.Pattern[bytes]]:
        record = self._record_pattern()
        if record is None:
            return {}
        return {
            records: re.compile(b"(?:%b){%d}(?=%b)" % (record, records, self._header.pattern), re.DOTALL)
            for records in _BLOCK_RECORDS
        }

    # The rules.

    def _judge_one(self, scan: Scan, data: bytes, final: bool) -> None:
        """Take the next record, or skip it as torn, or find that the stream is lost."""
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
        for at in self._possible_headers(data, start + 1, end):
            if not final and end + HEADER_BYTES > len(data):
                raise _Undecided
            if self._is_chain_at(data, at, final):
                return at
        return None

    def _recover(self, scan: Scan, data: bytes, final: bool) -> None:
        """Skip garbage up to the next chain of valid headers."""
        for at in self._possible_headers(data, scan.end, len(data)):
            scan.skip_on(at)
            if self._is_chain_at(data, at, final):
                scan.lost = False
                return
        scan.skip_on(len(data))

    def _possible_headers(self, data: bytes, start: int, end: int) -> Iterator[int]:
        """Yield each offset from `start` to `end` at which a header stands, or may once more has arrived."""
        limit = min(len(data), end + HEADER_BYTES)
        while (match := self._possible_header.search(data, start, limit)) and match.start() < end:
            yield match.start()
            start = match.start() + 1

    def _is_chain_at(self, data: bytes, at: int, final: bool) -> bool:
        """Say whether `CHAIN` valid headers follow each other from here, or as many as the stream has."""
        for whole_records in range(CHAIN):
            if at + HEADER_BYTES > len(data):
                if not final:
                    raise _Undecided
                return whole_records > 0
            end = self._record_end(data, at, final)
            if end is None:
                return False
            if end > len(data):
                return whole_records > 0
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


def _valid_rows(data: bytes, start: int, rows: int, stride: Stride) -> int:
    """Return how many records in a row, up to `rows`, are valid in every column."""
    for offset, valid in stride.columns:
        match = valid.match(data[start + offset : start + rows * stride.size : stride.size])
        assert match  # The pattern also matches nothing.
        rows = match.end()
    return rows
