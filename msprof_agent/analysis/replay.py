"""Plays a job again with other durations.

An activity starts a lag after the last one that it depends on has ended. A collective ends a transfer time
after its last member has arrived, and a send or a receive after both ends have. Unchanged, that gives the
measured time unless the data contradict the pairing, and then no price is given.
"""

from dataclasses import dataclass, replace

import numpy as np

from msprof_agent.analysis.longest_path import EventGraph
from msprof_agent.arrays import NEVER, NONE, Array, Index, reduce_by
from msprof_agent.job.ranks import PairedOps
from msprof_agent.rank.traces import Spans
from msprof_agent.rank.waits import SLACK_NS, RankGraph, released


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
        """Join the ranks' graphs, or raise CycleError.

        `comm` has the operations of each graph in turn.
        `p2p_pairs` has the two `op_id`s of each send and its receive, in both directions.
        """
        self._first_activities = np.cumsum([0, *(len(graph.start) for graph in graphs)])
        firsts = self._first_activities[:-1]
        self.start = np.concatenate([graph.start for graph in graphs])
        end = np.concatenate([graph.end for graph in graphs])
        before = np.concatenate([graph.before + first for graph, first in zip(graphs, firsts, strict=True)])
        after = np.concatenate([graph.after + first for graph, first in zip(graphs, firsts, strict=True)])
        is_operation = [np.arange(len(graph.start)) >= len(graph.busy) for graph in graphs]
        self._piece_counts = [len(graph.busy) for graph in graphs]
        self.operations = np.flatnonzero(np.concatenate(is_operation))
        """The activity of each row of `comm`."""
        self.comm = comm
        self.comm_rows = np.repeat(
            np.arange(len(graphs), dtype=np.int32), [len(graph.start) - len(graph.busy) for graph in graphs]
        )
        """For each row of `comm`, the place of its rank."""

        # Each activity's start is an event. So is each meeting, from which its operations' transfers count.
        size = len(self.start)
        meetings, arriving, arrives_at = _meetings(comm, self.comm_rows, p2p_pairs)
        met = reduce_by(np.maximum, arrives_at, self.comm.start[arriving], meetings.max(initial=0) + 1, NONE)
        self._counts_from = np.arange(size)
        self._counts_from[self.operations] = size + meetings
        self._before = before
        self._after = after
        self.roots = np.flatnonzero(np.bincount(after, minlength=size) == 0)
        """The activities that wait for nothing, and so start when they were measured to."""
        self._root_delays = self.start[self.roots] - self.start.min()
        self._arrivals = len(arriving)
        origin = size + len(met)
        sources = [self._counts_from[before], np.full(len(self.roots), origin), self.operations[arriving]]
        targets = [after, self.roots, size + arrives_at]
        self._events = EventGraph(origin + 1, np.concatenate(sources), np.concatenate(targets))

        lag = self.start - reduce_by(np.maximum, after, end[before], size, NONE)
        lag[self.roots] = 0
        work = np.zeros(size)
        work[~np.concatenate(is_operation)] = np.concatenate([graph.busy for graph in graphs])
        gaps = end - self.start - work
        work[self.operations] = _transfers(self.comm, met[meetings], p2p_pairs)
        gaps[self.operations] = 0
        self.measured = Durations(lag.astype(float), work, gaps)
        self.unchanged_ns = self.play(self.measured)
        self.miss_ns = self.unchanged_ns - float(end.max() - self.start.min())
        """How much later than the real job the unchanged replay ends."""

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
        lengths = durations.work + durations.gaps
        delays = [
            lengths[self._before] + durations.lag[self._after],
            self._root_delays + durations.lag[self.roots],
            np.zeros(self._arrivals),
        ]
        moments = self._events.earliest(np.concatenate(delays))
        return float((moments[self._counts_from] + lengths).max())


def _transfers(comm: PairedOps, last_arrival: Array, p2p_pairs: Array) -> Array:
    """Return each operation's transfer time.

    One that has lost its peers would count its wait as transfer, and so hold the replay to the measured time
    whatever is mended. It gets the shortest time of its kind instead.
    """
    transfers = np.maximum(comm.end - last_arrival, -SLACK_NS)
    alone = (comm.judged == 0) | ((comm.p2p != 0) & ~np.isin(comm.op_id, p2p_pairs))
    if alone.any():
        labels, kind = np.unique(comm.label, return_inverse=True)
        transfers[alone] = reduce_by(np.minimum, kind, transfers, len(labels), NEVER)[kind[alone]]
    return np.asarray(transfers)


def find_batches(comm: PairedOps, comm_rows: Array) -> Array:
    """Return for each operation the first of its batch: one rank's sends and receives that end together."""
    first = np.arange(len(comm))
    rows = np.flatnonzero(comm.p2p)
    sends = Spans(comm.start[rows], comm.end[rows])
    joins_previous = np.zeros(len(rows), bool)
    joins_previous[1:] = (
        (np.diff(comm_rows[rows]) == 0)
        & (sends.start[1:] < released(sends)[:-1])
        & (np.abs(np.diff(sends.end)) <= SLACK_NS)
    )
    first[rows] = np.maximum.accumulate(np.where(joins_previous, 0, rows))
    return first


def _meetings(comm: PairedOps, comm_rows: Array, p2p_pairs: Array) -> tuple[Array, Array, Array]:
    """Return each operation's meeting, and which operations must arrive at which meetings.

    All members of a collective share one meeting. A batch of sends and receives has its own, at which its
    peers arrive too. So has an operation that was seen to end before its peers came, where that is possible.
    """
    rows = np.arange(len(comm))
    batches = find_batches(comm, comm_rows)
    _, first_members, collectives = np.unique(comm.pair_id, return_index=True, return_inverse=True)
    last_arrival = reduce_by(np.maximum, collectives, comm.start, len(first_members), NONE)[collectives]
    is_collective = comm.p2p == 0
    leaves_early = is_collective & (comm.needs_all == 0) & (comm.end + SLACK_NS < last_arrival)
    shared = len(comm) + collectives
    keys = np.where(is_collective & ~leaves_early, shared, batches)

    own, peer = Index(comm.op_id).nth(p2p_pairs.ravel()).reshape(-1, 2).T
    captured = (own != NONE) & (peer != NONE)
    own = own[captured]
    peer = peer[captured]
    awaited = comm.start[peer] <= comm.end[own] + SLACK_NS

    arriving = np.concatenate([rows, rows[leaves_early], peer[awaited]])
    _, arrives_at = np.unique(
        np.concatenate([keys, shared[leaves_early], keys[own[awaited]]]), return_inverse=True
    )
    return arrives_at[: len(comm)], arriving, arrives_at
