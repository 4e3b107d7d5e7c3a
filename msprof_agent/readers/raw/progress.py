"""What the raw reader remembers of a run from one pass to the next."""

import msgspec

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.joined import Tally, Traits
from msprof_agent.readers.raw.meanings import Meanings

FIRST_MARGIN_NS = 1_500_000_000
"""The profiler flushes its buffers once a second, so streams may be about this far apart."""
MAX_LISTED = 50
"""At most this many losses are kept for a stream, and this many undecoded places for a run."""

Period = tuple[int, int]
"""The time at which something began, and that at which it ended."""


class Stretch(msgspec.Struct):
    """Bytes of a stream whose facts the join still needs."""

    start: int
    end: int
    lost: bool
    """Whether `start` lies in garbage."""
    earliest: int = NEVER
    latest: int = NONE
    """With `earliest`, the times between which its facts lie."""
    describes: bool = False
    """Whether it describes graphs or groups, and so is needed for as long as the run lasts."""


class StreamProgress(msgspec.Struct):
    """How far one stream has been read."""

    clocks: tuple[Clock, Clock]
    """The host's and the device's clock with which it was read."""
    position: int = 0
    lost: bool = False
    """Whether `position` lies in garbage."""
    place: tuple[str, int] | None = None
    """The slice and offset of the last byte read. If they shift, an earlier slice has changed."""
    time: int = NONE
    """About the time of its latest facts."""
    buffered: list[Stretch] = []
    """The stretches that the next pass reads again."""
    losses: list[Period] = []
    """The periods of which records were lost."""


class Cut(msgspec.Struct):
    """The time up to which rows are settled, and what was counted up to there."""

    time: int = NONE
    keep_from: int = NONE
    """The time from which facts are still needed."""
    counts: dict[int, int] = {}
    """How many collectives each member began before `keep_from`."""
    sightings: dict[Tally, int] = {}
    """What was seen before `time`."""
    captures: list[Period] = []
    """The periods in which graphs were captured."""
    id_ranges: set[int] = set()
    """In a run with graphs, the ranges of ids of which tasks have been settled."""
    doubtful_groups: set[int] = set()
    """The groups that were at work while a stream lost records."""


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
            is_alike = known.file == found.file and known.cause == found.cause
            is_adjacent = known.offset is not None and known.offset + known.size == found.offset
            # An entry with no bytes is a remark, of which one for each file and cause is enough.
            if is_alike and (is_adjacent or not found.size):
                known.size += found.size
                return
        if len(self.undecoded) < MAX_LISTED:
            self.undecoded.append(found)
