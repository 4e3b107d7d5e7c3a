"""How far a run has been decoded, and what was learnt of it on the way."""

import msgspec

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.clocks import Clock
from msprof_agent.readers.raw.window import Cut, Traits

DECODER_VERSION = 1
"""Raise it when the same files would give other tables. Stores then rebuild by themselves."""

FIRST_MARGIN_NS = 1_500_000_000
MAX_LISTED = 50


class Undecoded(msgspec.Struct):
    file: str
    cause: str
    offset: int | None = None
    size: int = 0

    @property
    def end(self) -> int | None:
        return self.offset + self.size if self.offset is not None and self.size else None


class Stretch(msgspec.Struct):
    """Bytes of a stream whose records the join still needs."""

    start: int
    end: int
    lost: bool
    latest: int


class StreamProgress(msgspec.Struct):
    clocks: tuple[Clock, Clock]
    position: int = 0
    lost: bool = False
    place: tuple[str, int] | None = None
    """The slice and offset of the last byte read. If they shift, an earlier slice has changed."""
    time: int = NONE
    in_hand: list[Stretch] = []


class RunProgress(msgspec.Struct):
    margin_ns: int = FIRST_MARGIN_NS
    streams: dict[str, StreamProgress] = {}
    traits: Traits = Traits()
    cut: Cut = msgspec.field(default_factory=Cut)
    meanings: dict[int, str] = {}
    undecoded: list[Undecoded] = []
    undecoded_bytes: int = 0
    last_ns: int = NONE

    def report(self, found: Undecoded) -> None:
        self.undecoded_bytes += found.size
        for known in self.undecoded:
            adjacent = known.offset is not None and known.offset + known.size == found.offset
            if (known.file, known.cause) == (found.file, found.cause) and (adjacent or not found.size):
                known.size += found.size
                return
        if len(self.undecoded) < MAX_LISTED:
            self.undecoded.append(found)


class RunInfo(msgspec.Struct):
    id: int
    name: str
    size: int
    devices: list[int] = []
    rank: int | None = None
    rank_variable: int | None = None
    groups: dict[int, list[int]] = {}
    ended_ns: int | None = None
    last_ns: int = NONE
    grown_at: float = 0.0
    """When the decoder last saw more bytes, by its own clock."""
    unsupported: list[str] = []
    """Why this run's collectives must not be used to blame anyone."""
    undecoded: list[Undecoded] = []
    undecoded_bytes: int = 0


class StartOver(Exception):
    """Rows that were written are no longer right. The message says why."""
