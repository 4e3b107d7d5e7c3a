"""How far a run has been decoded, and what was learnt of it on the way."""

import msgspec

from msprof_agent.arrays import NONE
from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.window import Cut, Traits

FIRST_MARGIN_NS = 1_500_000_000
MAX_LISTED = 50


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


class RawProgress(msgspec.Struct):
    margin_ns: int = FIRST_MARGIN_NS
    streams: dict[str, StreamProgress] = {}
    traits: Traits = Traits()
    cut: Cut = msgspec.field(default_factory=Cut)
    meanings: dict[int, str] = {}
    undecoded: list[Undecoded] = []
    undecoded_bytes: int = 0
    last_ns: int = NONE
    device_last_ns: int = NONE

    def report(self, found: Undecoded) -> None:
        self.undecoded_bytes += found.size
        for known in self.undecoded:
            adjacent = known.offset is not None and known.offset + known.size == found.offset
            if (known.file, known.cause) == (found.file, found.cause) and (adjacent or not found.size):
                known.size += found.size
                return
        if len(self.undecoded) < MAX_LISTED:
            self.undecoded.append(found)
