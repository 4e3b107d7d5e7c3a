"""A rank's own time: what it spends outside collectives. Waiting for others is no part of it.

It needs no clock but the rank's own, and lateness that a rank inherits does not show in it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import NONE, Array
from msprof_agent.job.ranks import Member
from msprof_agent.job.tables import CaptureTables


@dataclass
class Cohort:
    """Members of one group that should do equal work, over the intervals that all of them have."""

    members: list[Member]
    own: Array
    """Members by intervals: own time since the group's previous collective."""
    rows: Array
    """Likewise: the row in `CaptureTables.ops` of the collective that ends the interval."""


def own_gaps(merged: CaptureTables) -> Array:
    """For each row of `CaptureTables.ops`, the rank's own time since its previous collective of any group."""
    ops, gaps = merged.ops, np.zeros(merged.ops.size, np.int64)
    for rows in _rows_by_worker(merged):
        start = ops["start"][rows]
        left = np.maximum.accumulate(np.maximum(ops["end"][rows], start))
        gaps[rows[1:]] = np.maximum(start[1:] - left[:-1], 0)
    return gaps


def cohorts(merged: CaptureTables, gaps: Array) -> Iterator[Cohort]:
    totals = np.full(merged.ops.size, np.nan)
    for rows in _rows_by_worker(merged):
        totals[rows] = np.cumsum(gaps[rows])
    stages = _pipeline_stages(merged)
    for group in merged.topology.groups:
        alike: dict[int, list[Member]] = defaultdict(list)
        for member in group.members:
            if not member.p2p and not member.worker.run.limitations:
                alike[stages.get(member.worker.rank, 0)].append(member)
        for members in alike.values():
            for together in _overlapping(members, merged):
                if cohort := _cohort(together, merged, totals):
                    yield cohort


def _rows_by_worker(merged: CaptureTables) -> Iterator[Array]:
    for worker in merged.topology.workers:
        if spans := [merged.spans[member.id] for member in worker.members]:
            rows = np.concatenate([np.arange(span.start, span.stop) for span in spans])
            rows = rows[merged.ops["start"][rows] != NONE]
            yield rows[np.argsort(merged.ops["start"][rows], kind="stable")]


def _seqs(member: Member, merged: CaptureTables) -> range:
    span = merged.spans[member.id]
    return range(member.shift, member.shift + span.stop - span.start)


def _overlapping(members: list[Member], merged: CaptureTables) -> Iterator[list[Member]]:
    """Members that were profiled at the same time. One with a sliver of data must not shorten the rest."""
    while members:
        longest = max((_seqs(member, merged) for member in members), key=len)
        shared = [
            min(own.stop, longest.stop) - max(own.start, longest.start)
            for own in (_seqs(member, merged) for member in members)
        ]
        yield [member for member, n in zip(members, shared, strict=True) if 4 * n >= len(longest)]
        members = [member for member, n in zip(members, shared, strict=True) if n <= 0]


def _cohort(members: list[Member], merged: CaptureTables, totals: Array) -> Cohort | None:
    members = [member for member in members if np.isfinite(totals[merged.spans[member.id]]).any()]
    if len(members) < 2:
        return None
    seqs = np.arange(max(m.shift for m in members), min(_seqs(m, merged).stop for m in members))
    rows = np.array([merged.spans[member.id].start - member.shift for member in members])[:, None] + seqs
    own = np.diff(totals[rows], axis=1)
    known = np.isfinite(own).all(axis=0)
    return Cohort(members, own[:, known], rows[:, 1:][:, known]) if known.sum() >= 2 else None


def _pipeline_stages(merged: CaptureTables) -> dict[int, int]:
    """Stages do unequal work by design. A rank's stage is its place among those it sends to or hears from."""
    pipelines: dict[int, set[int]] = {}
    for member in merged.topology.members:
        places = np.unique(merged.ops["waited_for"][merged.spans[member.id]]).tolist() if member.p2p else []
        for peer in (member.group.ranks[place] for place in places if place in member.group.ranks):
            rank = member.worker.rank
            joined = pipelines.get(rank, {rank}) | pipelines.get(peer, {peer})
            pipelines |= dict.fromkeys(joined, joined)
    return {rank: sum(other < rank for other in pipeline) for rank, pipeline in pipelines.items()}
