"""One picture of the timeline: the lanes of the ranks in view, at the detail that its columns can show."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from msprof_agent.errors import UsageError
from msprof_agent.text import parse_numbers
from msprof_agent.web.timeline.lanes import Lane
from msprof_agent.web.timeline.sheets import (
    COMMUNICATION,
    COMPUTE,
    NEVER_ENDED_NS,
    RANKS_IN_A_BLOCK,
    Label,
    Sheet,
    SheetKey,
    SheetLane,
)

MOST_COLUMNS = 4096
MOST_RANKS = 16_384
MOST_UNFOLDED_RANKS = 128
MOST_SPANS = 24_000
"""A picture lists about this many spans at most. More would slow the browser down."""
COLUMNS_FOR_A_SPAN = 2
"""Spans that are narrower than this on average look the same as their coverage."""
_LANES_OF_A_FOLDED_RANK = len((COMPUTE, COMMUNICATION))

Moment = Annotated[int, Meta(ge=-NEVER_ENDED_NS, le=NEVER_ENDED_NS)]


class JobView(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The part of a request that repeats what an outline said."""

    job: str
    version: str
    origin_ns: Annotated[int, Meta(ge=0, le=2**62)]


class View(JobView):
    """What the page has in view."""

    start_ns: Moment
    end_ns: Moment
    columns: Annotated[int, Meta(ge=1, le=MOST_COLUMNS)]
    ranks: str = ""
    """A list such as `0-3,6`."""
    unfolded: str = ""


class RankPicture(msgspec.Struct):
    """The lanes of one rank."""

    rank: int
    compute: Lane
    communication: Lane
    details: list[Lane]
    """Its streams, groups, planes and host threads, if it is unfolded."""


class Picture(msgspec.Struct):
    """The answer to a `View`."""

    start_ns: int
    end_ns: int
    columns: int
    labels: list[Label]
    ranks: list[RankPicture]


class PicturePlan:
    """A checked view: it says which sheets it needs, and makes the picture from them."""

    def __init__(self, capture: str, view: View) -> None:
        if view.end_ns <= view.start_ns:
            raise UsageError("end_ns must be after start_ns")
        self._view = view

        def key(first_rank: int, *, is_unfolded: bool) -> SheetKey:
            return SheetKey(capture, view.job, view.version, view.origin_ns, first_rank, is_unfolded)

        ranks = _ranks(view.ranks, MOST_RANKS)
        unfolded_ranks = _ranks(view.unfolded, MOST_UNFOLDED_RANKS)
        self._blocks = {rank: key(rank - rank % RANKS_IN_A_BLOCK, is_unfolded=False) for rank in ranks}
        self._unfolded = {rank: key(rank, is_unfolded=True) for rank in unfolded_ranks}
        self.keys = list(dict.fromkeys([*self._blocks.values(), *self._unfolded.values()]))

    def picture(self, sheets: Mapping[SheetKey, Sheet]) -> Picture:
        view = self._view
        unfolded_lanes = sum(len(sheets[key].lanes.get(rank, ())) for rank, key in self._unfolded.items())
        cutter = _Cutter(view, lanes=_LANES_OF_A_FOLDED_RANK * len(self._blocks) + unfolded_lanes)
        ranks = []
        for rank, block in self._blocks.items():
            lanes = {lane.name: lane for lane in cutter.lanes_of(rank, sheets[block])}
            details = []
            if rank in self._unfolded:
                details = cutter.lanes_of(rank, sheets[self._unfolded[rank]])
            compute = lanes.get(COMPUTE, Lane(COMPUTE, "kernel", []))
            communication = lanes.get(COMMUNICATION, Lane(COMMUNICATION, "collective", []))
            ranks.append(RankPicture(rank, compute, communication, details))
        return Picture(view.start_ns, view.end_ns, view.columns, cutter.labels, ranks)


class _Cutter:
    """Cuts lanes to one view, and gathers the labels that their listed spans use."""

    def __init__(self, view: View, lanes: int) -> None:
        self._edges = np.linspace(view.start_ns, view.end_ns, view.columns + 1).astype(np.int64)
        self._most_spans = min(view.columns // COLUMNS_FOR_A_SPAN, MOST_SPANS // max(lanes, 1))
        self._picture_labels: dict[tuple[Sheet, int], int] = {}
        """For each label of a sheet that is used, its number among the picture's labels."""

    @property
    def labels(self) -> list[Label]:
        return [sheet.labels[label] for sheet, label in self._picture_labels]

    def lanes_of(self, rank: int, sheet: Sheet) -> list[Lane]:
        return [self._cut(lane, sheet) for lane in sheet.lanes.get(rank, ())]

    def _cut(self, lane: SheetLane, sheet: Sheet) -> Lane:
        spans, coverage = lane.spans.cut(self._edges, self._most_spans)
        for span in spans:
            span.label = self._picture_labels.setdefault((sheet, span.label), len(self._picture_labels))
        return Lane(lane.name, lane.kind, spans, coverage)


def _ranks(text: str, most: int) -> list[int]:
    ranks = parse_numbers(text) if text else []
    if len(ranks) > most:
        raise UsageError(f"a picture shows at most {most:,} such ranks, and {len(ranks):,} were asked for")
    return ranks
