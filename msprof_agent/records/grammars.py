"""The grammars that the table of streams chooses from. Those with headers build on `marked.py`."""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msprof_agent.records.framing import HEADER_BYTES, MAX_RECORD_BYTES, Scan, Span
from msprof_agent.records.kinds_2021 import BY_TAG, TAG_OFFSET
from msprof_agent.records.marked import Header, Marked, Stride, column

_LINE = re.compile(rb"[^\r\n]+")

_ACL_TAG = 0
_SHORT_ACL = 64
_LONG_ACL = 128
"""Records of tag 0 come in these two sizes, and state neither."""
_LONG_ACL_TIMES = struct.Struct("<8xQQ")
"""The long layout has its begin and its end here."""
_SHORT_ACL_PID_TOP = 35
"""The top byte of the short layout's process id, which is always 0. The long layout has text here."""


class Opaque:
    """The grammar of a file that is carried but not read as records."""

    size = 0

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        return Scan(end=len(data))

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        return iter(())


class Lines:
    """The grammar of text. Lines are not counted as records."""

    size = 0

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        end = data.rfind(b"\n") + 1
        if final or len(data) - end > MAX_RECORD_BYTES:
            end = len(data)
        scan = Scan()
        if end:
            scan.take(end, records=0)
        return scan

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        return (line.span() for line in _LINE.finditer(data, *span))


@dataclass(frozen=True)
class Unmarked:
    """The grammar of records of one size, with nothing to check."""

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


class Tagged(Marked):
    """The grammar of the 2021 format, in which the tag gives the size and kinds may be mixed."""

    def __init__(self) -> None:
        self._sizes = dict(sorted(BY_TAG))
        super().__init__((b"Z", b"Z", _any_of(self._sizes), rb"\x00"))
        others = [known for known in self._header_columns if known.offset != TAG_OFFSET]
        self._strides = {
            tag: Stride(size, [column(TAG_OFFSET, _any_of([tag])), *others])
            for tag, size in self._sizes.items()
            if tag != _ACL_TAG
        }

    def size_at(self, data: bytes, at: int) -> int:
        tag = data[at + TAG_OFFSET]
        if tag == _ACL_TAG:
            return self._acl_size(data, at)
        return self._sizes[tag]

    def _acl_size(self, data: bytes, at: int) -> int:
        """The next header tells the size of a record of tag 0. Failing that, its fields do."""
        for size in (_SHORT_ACL, _LONG_ACL):
            if self._header.match(data, at + size):
                return size
        fields = data[at : at + _SHORT_ACL]
        if len(fields) <= _SHORT_ACL_PID_TOP or fields[_SHORT_ACL_PID_TOP]:
            return _LONG_ACL
        begin, end = _LONG_ACL_TIMES.unpack_from(fields)
        return _LONG_ACL if begin <= end else _SHORT_ACL

    def _size_within(self, data: bytes, at: int, end: int) -> int:
        if data[at + TAG_OFFSET] == _ACL_TAG:
            left = end - at
            is_last_and_long = left == _LONG_ACL and not self._header.match(data, at + _SHORT_ACL)
            if left == _SHORT_ACL or is_last_and_long:
                return left
        return self.size_at(data, at)

    def _bytes_to_decide(self, data: bytes, at: int, size: int) -> int:
        is_short_acl = size == _SHORT_ACL and data[at + TAG_OFFSET] == _ACL_TAG
        if is_short_acl and not self._header.match(data, at + size):
            return _LONG_ACL + HEADER_BYTES
        return size

    def _stride(self, data: bytes, at: int) -> Stride | None:
        if not self._header.match(data, at):
            return None
        return self._strides.get(data[at + TAG_OFFSET])

    def _record_pattern(self) -> bytes:
        """Return a regular expression for any one whole record: the magic `ZZ`, a tag, a zero, and a body."""
        tags_by_size: dict[int, list[int]] = {}
        for tag, size in BY_TAG:
            if (tag, size) != (_ACL_TAG, _LONG_ACL):
                tags_by_size.setdefault(size, []).append(tag)
        shapes = [
            _any_of(tags) + rb"\x00.{%d}" % (size - HEADER_BYTES)
            for size, tags in sorted(tags_by_size.items())
        ]
        # The two ACL sizes must exclude each other, or a failed match would try every mix of them.
        first_half = _SHORT_ACL - HEADER_BYTES
        second_half = _LONG_ACL - _SHORT_ACL
        shapes.append(rb"\x00\x00.{%d}(?!%b).{%d}" % (first_half, self._header.pattern, second_half))
        return b"ZZ(?:%b)" % b"|".join(shapes)


class DeviceLog(Marked):
    """The grammar of records of 64 bytes, or on a 950 of 32. Only the next header's place tells which."""

    SHORT = 32
    LONG = 64

    def __init__(self, header: Header) -> None:
        super().__init__(header)
        last = HEADER_BYTES - 1
        no_header_inside = column(self.SHORT + last, b"[^%b]" % header[last])
        self._short_stride = Stride(self.SHORT, self._header_columns)
        self._long_stride = Stride(self.LONG, [*self._header_columns, no_header_inside])

    def size_at(self, data: bytes, at: int) -> int:
        if len(data) == at + self.SHORT or self._header.match(data, at + self.SHORT):
            return self.SHORT
        return self.LONG

    def _size_within(self, data: bytes, at: int, end: int) -> int:
        return min(self.size_at(data, at), end - at)

    def _bytes_to_decide(self, data: bytes, at: int, size: int) -> int:
        return max(size, self.SHORT + HEADER_BYTES)

    def _stride(self, data: bytes, at: int) -> Stride:
        if self._header.match(data, at + self.SHORT):
            return self._short_stride
        return self._long_stride


class SelfSized(Marked):
    """The grammar of records that state their size, less `base`, in `width` bytes at `offset`."""

    def __init__(self, header: Header, offset: int, width: int, base: int) -> None:
        super().__init__(header)
        self._offset = offset
        self._width = width
        self._base = base

    def size_at(self, data: bytes, at: int) -> int:
        return self._base + int.from_bytes(self._stated_size(data, at), "little")

    def _stated_size(self, data: bytes, at: int) -> bytes:
        return data[at + self._offset : at + self._offset + self._width]

    def _stride(self, data: bytes, at: int) -> Stride | None:
        """Columns are tried only where the next record states the same size."""
        stated = self._stated_size(data, at)
        size = self.size_at(data, at)
        if not 0 < size <= MAX_RECORD_BYTES or not stated or stated != self._stated_size(data, at + size):
            return None
        same_size = [column(self._offset + n, _any_of([byte])) for n, byte in enumerate(stated)]
        return Stride(size, [*same_size, *self._header_columns])


def _any_of(values: Iterable[int]) -> bytes:
    """Return a regular expression for one byte that has any of these values."""
    return b"[%b]" % b"".join(rb"\x%02x" % value for value in values)
