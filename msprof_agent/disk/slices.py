"""A stream's slices read as one run of bytes."""

import os
from bisect import bisect_left, bisect_right
from itertools import accumulate
from pathlib import Path

from msprof_agent.records.catalog import TAGGED, stream_type_of
from msprof_agent.records.framing import HEADER_BYTES
from msprof_agent.records.layout import DEVICE_MAGIC, MAGIC
from msprof_agent.records.streams import slice_of, split_generation

Piece = tuple[str, int]
"""A slice's path below the root, and its size."""

_MAGIC_BYTES = 2
_TEXT_SAMPLE_BYTES = 64


class Slices:
    """The slices of one stream, in order. A position counts bytes from the start of the first."""

    def __init__(self, root: Path, pieces: list[Piece]) -> None:
        self._root = root
        self._starts = [0, *accumulate(size for _, size in pieces)]
        """The position at which each slice starts, and then the end of the last."""
        self.pieces = pieces
        self.size = self._starts[-1]
        self.path = pieces[0][0]
        self.type = stream_type_of(self.path, self.content(0, HEADER_BYTES))
        self.grammar = self.type.grammar

    def holes(self, start: int, end: int) -> list[int]:
        """Return the positions from `start` up to `end` at which the numbers skip, since a slice was lost."""
        first = max(bisect_left(self._starts, start), 1)
        past_last = min(bisect_left(self._starts, end), len(self.pieces))
        return [
            self._starts[index]
            for index in range(first, past_last)
            if self._number(index) > self._number(index - 1) + 1
        ]

    def locate(self, position: int) -> tuple[str, int]:
        """Return the slice that holds a position, and the offset in it."""
        index = min(bisect_right(self._starts, position), len(self.pieces)) - 1
        path, _ = self.pieces[index]
        return path, position - self._starts[index]

    def content(self, start: int, end: int) -> bytes:
        """Return the bytes between two positions. What a slice has gained since it was listed is not read."""
        parts = []
        for index in range(bisect_right(self._starts, start) - 1, len(self.pieces)):
            origin = self._starts[index]
            if origin >= end:
                break
            path, size = self.pieces[index]
            offset = max(start - origin, 0)
            with open(os.path.join(self._root, path), "rb") as file:
                file.seek(offset)
                parts.append(file.read(min(end - origin, size) - offset))
        return b"".join(parts)

    def _number(self, index: int) -> int:
        path, _ = split_generation(self.pieces[index][0])
        numbered = slice_of(path)
        return numbered.number if numbered else 0


def why_bad(slices: Slices, start: int) -> str:
    """Say what the bytes at `start` look like, given that they are not records."""
    head = slices.content(start, start + _TEXT_SAMPLE_BYTES)
    host_magic = int.from_bytes(head[:_MAGIC_BYTES], "little")
    device_magic = int.from_bytes(head[_MAGIC_BYTES:HEADER_BYTES], "little")
    if host_magic == MAGIC or device_magic == DEVICE_MAGIC:
        return "a torn record"
    if slices.grammar is TAGGED and start == 0 and head.isascii() and b"\0" not in head:
        return "not records: this looks like the text format that came before 2021"
    return "not records"
