"""Cutting a stream of bytes into records.

A *grammar* knows one type of stream, and says of some bytes which are records and which are not. The
grammars are in `grammars.py` and `marked.py`. A grammar puts off any decision that needs bytes which have
not arrived, and a `Framer` hands those bytes in again with the next piece. So the result does not depend on
how the stream was cut into reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

HEADER_BYTES = 4
"""A record that has a header is recognised by this many bytes."""
MAX_RECORD_BYTES = 64 * 1024
"""A record that claims to be larger is garbage. This also bounds what a `Framer` holds back."""

Span = tuple[int, int]
"""The offset of a first byte, and the offset that follows the last."""


@dataclass
class Scan:
    """What some bytes turned out to be."""

    good: list[Span] = field(default_factory=list)
    """The stretches of whole records."""
    bad: list[Span] = field(default_factory=list)
    """The stretches of garbage and torn records."""
    records: int = 0
    end: int = 0
    """The bytes from here on are undecided. They must be handed in again with what follows."""
    lost: bool = False
    """Whether `end` lies in garbage."""

    @property
    def bad_bytes(self) -> int:
        return sum(end - start for start, end in self.bad)

    def take(self, end: int, records: int) -> None:
        """Count the bytes up to `end` as this many whole records."""
        self._extend(self.good, end)
        self.records += records

    def skip(self, end: int) -> None:
        """Count the bytes up to `end` as bad."""
        if end > self.end:
            self.bad.append((self.end, end))
            self.end = end

    def skip_on(self, end: int) -> None:
        """Count the bytes up to `end` as more of the bad stretch that they follow."""
        if end > self.end:
            self._extend(self.bad, end)

    def _extend(self, stretches: list[Span], end: int) -> None:
        start = self.end
        if stretches and stretches[-1][1] == start:
            start, _ = stretches.pop()
        stretches.append((start, end))
        self.end = end


class Grammar(Protocol):
    """How the bytes of one type of stream are cut into records."""

    @property
    def size(self) -> int:
        """The size of every record, or 0 if sizes differ."""

    def scan(self, data: bytes, *, lost: bool = False, final: bool = False) -> Scan:
        """Sort the bytes into good and bad.

        `lost` says that they begin in garbage, and `final` that the stream ends with them.
        """

    def walk(self, data: bytes, span: Span) -> Iterator[Span]:
        """Yield each record in a good stretch."""


class Framer:
    """It scans a stream that arrives in pieces, and keeps the undecided bytes for the next piece."""

    def __init__(self, grammar: Grammar, rest: bytes = b"", lost: bool = False) -> None:
        self.grammar = grammar
        self.rest = rest
        """The undecided bytes."""
        self.lost = lost
        """Whether `rest` begins in garbage."""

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
        scan = self.grammar.scan(self.rest, lost=self.lost, final=True)
        return scan.good == [(0, len(self.rest))]
