"""Who must have arrived before each operation's transfer can begin.

All members of a collective share one meeting. A batch of sends and receives has its own, at which its peers
arrive too. So has an operation that was seen to end before its peers came, where its kind allows that.
"""

from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import NONE, Array, Index, reduce_by
from msprof_agent.job.ranks import PairedOps
from msprof_agent.rank.traces import Spans
from msprof_agent.rank.waits import SLACK_NS, released


@dataclass(frozen=True)
class Meetings:
    """The meetings of a job's operations, numbered from 0."""

    count: int
    own: Array
    """The meeting from which each operation's transfer counts."""
    arriving: Array
    arrives_at: Array
    """The operation `arriving[n]` must have started before the meeting `arrives_at[n]` is complete."""

    def last_arrivals(self, comm: PairedOps) -> Array:
        """Return for each operation when its own meeting was complete."""
        return reduce_by(np.maximum, self.arrives_at, comm.start[self.arriving], self.count, NONE)[self.own]


def find_meetings(comm: PairedOps, comm_rows: Array, p2p_pairs: Array) -> Meetings:
    """Return the meetings of these operations. `comm_rows` tells those of one rank from the next."""
    collectives, collective_count = _numbered(comm.pair_id)
    last_arrival = reduce_by(np.maximum, collectives, comm.start, collective_count, NONE)[collectives]
    is_collective = comm.p2p == 0
    leaves_early = is_collective & (comm.needs_all == 0) & (comm.end + SLACK_NS < last_arrival)

    # Until they are numbered, a batch's meeting is known by its first operation, and a shared one lies above.
    shared = len(comm) + collectives
    own = np.where(is_collective & ~leaves_early, shared, find_batches(comm, comm_rows))
    waiting, awaited = _awaited_partners(comm, p2p_pairs)
    arriving = np.concatenate([np.arange(len(comm)), np.flatnonzero(leaves_early), awaited])
    arrives_at, count = _numbered(np.concatenate([own, shared[leaves_early], own[waiting]]))
    return Meetings(count, arrives_at[: len(comm)], arriving.astype(np.int32), arrives_at)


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


def _awaited_partners(comm: PairedOps, p2p_pairs: Array) -> tuple[Array, Array]:
    """Return the sends and receives whose partners had come by their ends, and those partners."""
    rows = np.flatnonzero(comm.p2p)
    places = Index(comm.op_id[rows]).nth(p2p_pairs.ravel()).reshape(-1, 2)
    own, partner = rows[places[(places != NONE).all(axis=1)]].T
    had_come = comm.start[partner] <= comm.end[own] + SLACK_NS
    return own[had_come], partner[had_come]


def _numbered(ids: Array) -> tuple[Array, int]:
    """Return each id's place among the distinct ones, and how many those are. No id is large."""
    places = np.cumsum(np.bincount(ids) > 0, dtype=np.int32)
    return places[ids] - 1, int(places.max(initial=0))
