"""What the raw reader remembers of a run from one pass to the next."""

import msgspec

from msprof_agent.arrays import NONE
from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.joined import Sighting, Traits
from msprof_agent.readers.raw.meanings import Meanings

FIRST_MARGIN_NS = 1_500_000_000
"""The profiler flushes its buffers once a second, so streams may be about this far apart."""
MAX_LISTED = 50

Period = tuple[int, int]


class Stretch(msgspec.Struct):
    """Bytes of a stream whose facts the join still needs."""

    start: int
    end: int
    lost: bool
    """Whether `start` lies in garbage."""
    earliest: int
    latest: int
    """With `earliest`, the times between which its facts lie."""
    describes: bool
    """Whether it describes graphs or groups, and so is needed for as long as the run lasts."""


class StreamProgress(msgspec.Struct):
    """How far one stream has been read."""

    clocks: tuple[Clock, Clock]
    position: int = 0
    lost: bool = False
    """Whether `position` lies in garbage."""
    place: tuple[str, int] | None = None
    """The slice and offset of the last byte read. If they shift, an earlier slice has changed."""
    time: int = NONE
    """About the time of its latest facts."""
    buffered: list[Stretch] = []
    losses: list[Period] = []
    """The periods of which records were lost."""


class Cut(msgspec.Struct):
    """The time up to which rows are settled, and what was counted up to there."""

    time: int = NONE
    keep_from: int = NONE
    """The time from which facts are still needed."""
    counts: dict[int, int] = {}
    """How many collectives each member began before `keep_from`."""
    sightings: dict[Sighting, int] = {}
    captures: list[Period] = []
    """The periods in which graphs were captured."""
    id_ranges: set[int] = set()
    """In a run with graphs, the ranges of ids of which tasks have been settled."""
    doubtful_groups: set[int] = set()


class RawProgress(msgspec.Struct):
    """How far one run has been decoded, and what was learnt of it on the way."""

    margin_ns: int = FIRST_MARGIN_NS
    """How far the cut stays behind the streams."""
    streams: dict[str, StreamProgress] = {}
    traits: Traits = Traits()
    cut: Cut = msgspec.field(default_factory=Cut)
    meanings: Meanings = msgspec.field(default_factory=Meanings)
    undecoded: list[Undecoded] = []
    undecoded_bytes: int = 0
    last_ns: int = NONE
    device_last_ns: int = NONE

    @property
    def has_settled_rows(self) -> bool:
        return self.cut.time != NONE

    def report(self, found: Undecoded) -> None:
        """List bytes that gave no rows, as one entry with those just before them if the cause is the same."""
        self.undecoded_bytes += found.size
        for known in self.undecoded:
            adjacent = known.offset is not None and known.offset + known.size == found.offset
            if (known.file, known.cause) == (found.file, found.cause) and (adjacent or not found.size):
                known.size += found.size
                return
        if len(self.undecoded) < MAX_LISTED:
            self.undecoded.append(found)
