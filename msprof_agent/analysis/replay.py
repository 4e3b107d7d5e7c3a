"""Plays a job again with other durations.

An activity starts a lag after the last one that it depends on has ended. A collective ends a transfer time
after its last member has arrived, and a send or a receive after both ends have. Unchanged, that gives the
measured time unless the data contradict the pairing, and then no price is given.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from msprof_agent.analysis.longest_path import event_graph
from msprof_agent.analysis.meetings import Meetings, find_meetings
from msprof_agent.arrays import NEVER, Array, reduce_by
from msprof_agent.job.ranks import PairedOps
from msprof_agent.rank.waits import SLACK_NS, RankGraph


@dataclass(frozen=True)
class Durations:
    """What a replay may change, in nanoseconds for each activity."""

    lag: Array
    """The time from the end of what it waited for to its start."""
    work: Array
    """The time of a piece's kernels, or the transfer time of an operation."""
    gaps: Array
    """The time between a piece's kernels."""

    def copy(self) -> "Durations":
        return replace(self, lag=self.lag.copy(), work=self.work.copy(), gaps=self.gaps.copy())


class Replay:
    """The dependency graph of a whole job. Its activities are those of each rank in turn."""

    def __init__(self, graphs: list[RankGraph], comm: PairedOps, p2p_pairs: Array) -> None:
        """Join the ranks' graphs and empty their list, or raise CycleError.

        `comm` has the operations of each graph in turn.
        `p2p_pairs` has the two `op_id`s of each send and its receive, in both directions.
        """
        self._first_activities = np.cumsum([0, *(len(graph.start) for graph in graphs)])
        self._piece_counts = [len(graph.busy) for graph in graphs]
        is_piece = np.zeros(self._first_activities[-1], bool)
        for row in range(len(graphs)):
            is_piece[self.pieces_of(row)] = True
        self.operations = np.flatnonzero(~is_piece)
        """The activity of each row of `comm`."""
        self.comm = comm
        self.comm_rows = self.rows_of(self.operations).astype(np.int32)
        """For each row of `comm`, the place of its rank."""

        graph = _joined(graphs)
        # A large job's graphs take a good part of the memory, and the events need more.
        graphs.clear()
        self.start = graph.start
        self.roots = np.flatnonzero(np.bincount(graph.after, minlength=len(graph.start)) == 0)
        """The activities that wait for nothing, and so start when they were measured to."""
        self._root_delays = graph.start[self.roots] - graph.start.min()
        self._real_ns = float(graph.end.max() - graph.start.min())

        meetings = find_meetings(comm, self.comm_rows, p2p_pairs)
        self.measured = _durations(graph, is_piece, _transfers(comm, meetings.last_arrivals(comm), p2p_pairs))
        self._event_count = len(graph.start) + len(comm) + meetings.count
        sources, targets = self._edges(graph, meetings)
        del graph, meetings
        self._events = event_graph(self._event_count, sources, targets, chains=len(self._piece_counts))

    @cached_property
    def unchanged_ns(self) -> float:
        """How long the replay takes with the measured durations."""
        return self.play(self.measured)

    @cached_property
    def miss_ns(self) -> float:
        """How much later than the real job the unchanged replay ends."""
        return self.unchanged_ns - self._real_ns

    @property
    def transfers(self) -> Array:
        """The measured transfer time of each row of `comm`."""
        return np.asarray(self.measured.work[self.operations])

    def activities_of(self, row: int) -> slice:
        """Return the activities of the rank at this place."""
        return slice(self._first_activities[row], self._first_activities[row + 1])

    def rows_of(self, activities: Array) -> Array:
        """Return the place of the rank that each of these activities belongs to."""
        return np.searchsorted(self._first_activities, activities, "right") - 1

    def pieces_of(self, row: int) -> slice:
        """Return those of them that are pieces of compute."""
        return slice(self._first_activities[row], self._first_activities[row] + self._piece_counts[row])

    def play(self, durations: Durations) -> float:
        """Return the time from the job's first start to its last end under these durations."""
        activities = len(self.start)
        delays = np.zeros(self._event_count)
        # These are views of `delays`, whose events are in the order that `_edges` gives. A meeting has none.
        until_end = delays[:activities]
        until_start = delays[activities : activities + len(self.operations)]

        until_end += durations.lag
        until_end[self.roots] += self._root_delays
        # An operation's lag comes before its start, and its transfer after its meeting.
        until_start += until_end[self.operations]
        until_end[self.operations] = 0

        until_end += durations.work
        until_end += durations.gaps
        return float(self._events.earliest(delays)[:activities].max())

    def _edges(self, graph: RankGraph, meetings: Meetings) -> tuple[Array, Array]:
        """Return the source and the target of each edge.

        The events are each activity's end, then each operation's start, then each meeting.
        A piece needs no event for its start, since nothing but its own end waits for that.
        """
        first_start = len(self.start)
        first_meeting = first_start + len(self.operations)
        first_event = np.arange(first_start, dtype=np.int32)
        first_event[self.operations] = np.arange(first_start, first_meeting)
        sources = [graph.before, first_start + meetings.arriving, first_meeting + meetings.own]
        targets = [first_event[graph.after], first_meeting + meetings.arrives_at, self.operations]
        return np.concatenate(sources, dtype=np.int32), np.concatenate(targets, dtype=np.int32)


def _joined(graphs: list[RankGraph]) -> RankGraph:
    """Return the ranks' graphs as one, whose activities are those of each rank in turn."""
    firsts = accumulate((len(graph.start) for graph in graphs), initial=0)
    placed = list(zip(graphs, firsts, strict=False))
    return RankGraph(
        busy=np.concatenate([graph.busy for graph in graphs]),
        start=np.concatenate([graph.start for graph in graphs]),
        end=np.concatenate([graph.end for graph in graphs]),
        before=np.concatenate([graph.before + first for graph, first in placed]),
        after=np.concatenate([graph.after + first for graph, first in placed]),
    )


def _durations(graph: RankGraph, is_piece: Array, transfers: Array) -> Durations:
    """Return the durations that were measured. An activity that waited for nothing has no lag."""
    released_at = reduce_by(np.maximum, graph.after, graph.end[graph.before], len(graph.start), -NEVER)
    lag = np.where(released_at == -NEVER, 0.0, graph.start - released_at)
    work = np.empty(len(graph.start))
    work[is_piece] = graph.busy
    work[~is_piece] = transfers
    gaps = np.where(is_piece, graph.end - graph.start - work, 0)
    return Durations(lag, work, gaps)


def _transfers(comm: PairedOps, last_arrival: Array, p2p_pairs: Array) -> Array:
    """Return each operation's transfer time.

    One that has lost its peers would count its wait as transfer, and so hold the replay to the measured time
    whatever is mended. It gets the shortest time of its kind instead.
    """
    transfers = np.maximum(comm.end - last_arrival, -SLACK_NS)
    alone = comm.judged == 0
    sends = np.flatnonzero(comm.p2p)
    alone[sends] |= ~np.isin(comm.op_id[sends], p2p_pairs)
    if alone.any():
        labels, kind = np.unique(comm.label, return_inverse=True)
        transfers[alone] = reduce_by(np.minimum, kind, transfers, len(labels), NEVER)[kind[alone]]
    return np.asarray(transfers)
