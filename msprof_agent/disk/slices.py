"""A stream's slices read as one run of bytes."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from msprof_agent.records.catalog import TAGGED, stream_type_of
from msprof_agent.records.framing import HEADER_BYTES
from msprof_agent.records.streams import slice_of, split_generation

Piece = tuple[str, int]
"""A slice's path below the root, and its size."""


class Slices:
    """The slices of one stream, in order. A position counts bytes from the start of the first."""

    def __init__(self, root: Path, pieces: list[Piece]) -> None:
        self._root = root
        self._starts = [0, *accumulate(size for _, size in pieces)]
        self.pieces = pieces
        self.size = self._starts[-1]
        self.path = pieces[0][0]
        self.type = stream_type_of(self.path, self.content(0, HEADER_BYTES))
        self.grammar = self.type.grammar

    @cached_property
    def holes(self) -> list[int]:
        """The positions at which the slices' numbers skip, because a slice was lost."""
        slices = [slice_of(split_generation(path)[0]) for path, _ in self.pieces]
        numbers = [piece.number for piece in slices if piece]
        return [self._starts[n] for n in range(1, len(numbers)) if numbers[n] > numbers[n - 1] + 1]

    def locate(self, position: int) -> tuple[str, int]:
        """Return the slice that holds a position, and the offset in it."""
        index = min(bisect_right(self._starts, position), len(self.pieces)) - 1
        return self.pieces[index][0], position - self._starts[index]

    def content(self, start: int, end: int) -> bytes:
        parts = []
        for index in range(bisect_right(self._starts, start) - 1, len(self.pieces)):
            if (origin := self._starts[index]) >= end:
                break
            with (self._root / self.pieces[index][0]).open("rb") as file:
                file.seek(max(start - origin, 0))
                parts.append(file.read(min(end, self._starts[index + 1]) - max(start, origin)))
        return b"".join(parts)


def why_bad(slices: Slices, start: int) -> str:
    """Say what the bytes at `start` look like, given that they are not records."""
    head = slices.content(start, start + 64)
    if head[:2] == b"ZZ" or head[2:HEADER_BYTES] == b"\xd3\x6b":
        return "a torn record"
    if slices.grammar is TAGGED and start == 0 and head.isascii() and b"\0" not in head:
        return "not records: this looks like the text format that came before 2021"
    return "not records"
