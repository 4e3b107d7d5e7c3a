"""Infers what each operation of one rank waited for, from times alone.

A profile need not record events, and launch times say nothing once the host runs ahead. But a device starts
an operation as soon as it may, so whatever ended last before it is what held it. A dependency that held
nothing up stays unseen on this rank. It shows on the peers that it did hold up, and they bound a replay.

The kernels between two such dependencies are taken together as one piece.
"""

from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, at
from msprof_agent.rank.intervals import Cover
from msprof_agent.rank.traces import CommOps, Spans

SLACK_NS = 100_000
"""An operation may seem to start this long before the one that it waited for ends. Real traces show 60 µs."""
SLACK_SHARE = 0.005
"""After a long operation the overlap can be longer: this share of its time."""
PROMPT_NS = 200_000
"""A kernel that starts within this time after a collective's end was released by it."""
LONG_GAP = 3.0
"""A gap between kernels can be a wait for a collective if it is this many times a rank's usual gap."""
_USUAL_GAP_QUANTILE = 0.9
"""A rank's usual gap is the one that this share of its plain gaps stay below."""


def released(spans: Spans | Cover) -> Array:
    """Return the moment from which each span may have released another operation, a little before its end."""
    length = spans.end - spans.start
    slack = np.maximum(length // round(1 / SLACK_SHARE), SLACK_NS)
    return np.asarray(np.maximum(spans.end - np.minimum(slack, length // 2), spans.start + 1))


@dataclass(frozen=True)
class Stalls:
    """How each of a rank's collectives ends, seen from its kernels."""

    next_kernel: Array
    """The first kernel to start after the operation. It is past the last kernel if none does."""
    since: Array
    """When the kernel before that one ended."""
    in_gap: Array
    """Whether no kernel ran when the operation ended."""
    stalled: Array
    """Whether that gap is too long to be a usual one."""
    prompt: Array
    """Whether the next kernel started at once."""


def find_stalls(kernels: Cover, comm: CommOps) -> Stalls:
    """Return how each operation ends. Every kernel must have a length."""
    release = released(comm)
    next_kernel = np.searchsorted(kernels.start, release)
    since = at(kernels.end, next_kernel - 1)
    in_gap = since <= release
    usual_gap = _usual_gap(kernels, next_kernel[in_gap])
    began_in_gap = at(released(kernels), next_kernel - 1) <= comm.start
    stalled = in_gap & (began_in_gap | (comm.end - since > LONG_GAP * usual_gap))
    prompt = np.append(kernels.start, NONE)[next_kernel] - comm.end <= PROMPT_NS
    return Stalls(next_kernel, since, in_gap, stalled, prompt)


def _usual_gap(kernels: Cover, after_operations: Array) -> int:
    """Return how long the gap before a kernel usually is, leaving out the gaps before these kernels."""
    is_plain = np.ones(len(kernels.start) + 1, bool)
    is_plain[after_operations] = False
    gaps = np.sort((kernels.start[1:] - kernels.end[:-1])[is_plain[1:-1]])
    if not len(gaps):
        return 0
    return int(gaps[int(_USUAL_GAP_QUANTILE * len(gaps))])


def speaks_for_itself(stalls: Stalls, comm: CommOps) -> Array:
    """Return the operations at whose end a stall is a wait, whatever the other members did."""
    return np.asarray(stalls.prompt | (comm.p2p != 0))


def find_awaited(stalls: Stalls, comm: CommOps, stalls_most: Array) -> Array:
    """Return which operations the kernels waited for.

    An overlapped collective can happen to end while the host pauses. So a gap is a wait only if the kernels
    go on at once, or if most members of the collective stand still for it, which `stalls_most` says.
    """
    convincing = stalls.stalled & (speaks_for_itself(stalls, comm) | stalls_most)
    gap_is_wait = np.bincount(stalls.next_kernel, convincing) > 0
    return np.asarray(stalls.in_gap & gap_is_wait[stalls.next_kernel])


def host_gaps(
    kernels: Cover, comm: CommOps, stalls: Stalls, awaited: Array, edges: Array
) -> tuple[Array, Array]:
    """Return for each step the time in which the rank neither computed nor waited, and the longest such gap.

    Unlike idle time, this counts a gap between kernels that an overlapped collective hides.
    """
    waits_from = np.maximum(comm.start, stalls.since)
    occupied = kernels.joined(waits_from[awaited], comm.end[awaited])
    longest = np.zeros(len(edges) - 1, np.int64)
    gaps = occupied.start - np.append(edges[0], occupied.end[:-1])
    np.maximum.at(longest, step_of(occupied.start, edges), gaps)
    return np.diff(edges) - occupied.between(edges), longest


def step_of(moments: Array, edges: Array) -> Array:
    """Return the place of the step that holds each moment, or of the nearest."""
    return np.searchsorted(edges[1:-1], moments, "right")


@dataclass(frozen=True)
class RankGraph:
    """One rank's activities and their order. The pieces of compute come first, then the operations."""

    busy: Array
    """The time in which each piece's kernels run."""
    start: Array
    end: Array
    before: Array
    """With `after`, the dependencies: activity `after[n]` cannot start until `before[n]` has ended."""
    after: Array


def link(
    kernels: Cover, launches: Array, comm: CommOps, stalls: Stalls, awaited: Array, edges: Array
) -> RankGraph:
    """Return the graph of one rank, given when each kernel was launched. No piece spans two steps."""
    in_lane = _previous_in_lane(comm)
    # An operation's producer is the kernel that it needs, and its consumer the kernel that waits for it.
    producer = np.searchsorted(np.maximum.accumulate(released(kernels)), comm.start, "right") - 1
    latest = _latest_ended(comm)
    # An operation that had ended before the producer did is not what held this one.
    latest[at(comm.end, latest) <= at(kernels.end, producer)] = NONE

    queued = (in_lane != NONE) & (comm.start - at(comm.end, in_lane) <= SLACK_NS)
    computed_between = (at(awaited, in_lane, False) != 0) & (at(stalls.next_kernel, in_lane) <= producer)
    queued &= ~computed_between
    producer[queued] = _producers_of_queued(comm, queued, in_lane, awaited, producer, launches)[queued]

    consumer = np.where(awaited & (stalls.next_kernel < len(kernels.start)), stalls.next_kernel, NONE)
    # A piece begins after each producer, at each consumer, and with each step.
    cuts = np.concatenate([[0], producer + 1, consumer, np.searchsorted(kernels.start, edges)])
    first_kernels = np.flatnonzero(np.bincount(cuts[(cuts >= 0) & (cuts < len(kernels.start))]))
    last_kernels = np.append(first_kernels, len(kernels.start))[1:] - 1

    pieces = np.arange(len(first_kernels))
    operations = len(pieces) + np.arange(len(comm))
    dependencies = [
        (pieces[:-1], pieces[1:]),
        (np.searchsorted(first_kernels, producer, "right") - 1, operations),
        (operations, np.searchsorted(first_kernels, consumer, "right") - 1),
        (at(operations, in_lane), operations),
        (at(operations, np.where(latest == in_lane, NONE, latest)), operations),
    ]
    before, after = map(np.concatenate, zip(*dependencies, strict=True))
    known = (before != NONE) & (after != NONE)
    return RankGraph(
        busy=np.add.reduceat(kernels.end - kernels.start, first_kernels),
        start=np.concatenate([kernels.start[first_kernels], comm.start]),
        end=np.concatenate([kernels.end[last_kernels], comm.end]),
        before=before[known].astype(np.int32),
        after=after[known].astype(np.int32),
    )


def _producers_of_queued(
    comm: CommOps, queued: Array, in_lane: Array, awaited: Array, latest_kernel: Array, launches: Array
) -> Array:
    """Return the kernel that each operation needs, if it queued behind the one before it in its lane.

    It was ready earlier, so the latest kernel to end is only a bound. An early launch shows the kernel that
    it followed. Failing that, the last of a queue that the kernels wait for is taken to need them all.
    """
    ends_queue = awaited.copy()
    ends_queue[in_lane[queued]] = False
    launched_early = comm.launch < comm.start - PROMPT_NS
    launched_after = np.searchsorted(np.maximum.accumulate(launches), comm.launch) - 1
    guess = np.where(ends_queue, latest_kernel, NONE)
    return np.where(launched_early, np.minimum(launched_after, latest_kernel), guess)


def _previous_in_lane(comm: CommOps) -> Array:
    """Return for each operation the one before it in its lane, if that had ended."""
    order = np.argsort(comm.lane, kind="stable")
    follows = comm.lane[order[1:]] == comm.lane[order[:-1]]
    previous = np.full(len(comm), NONE)
    previous[order[1:][follows]] = order[:-1][follows]
    previous[at(released(comm), previous, NEVER) > comm.start] = NONE
    return previous


def _latest_ended(comm: CommOps) -> Array:
    """Return for each operation the last one, in any lane, that had ended when it started."""
    moments = released(comm)
    order = np.argsort(moments, kind="stable")
    return at(order, np.searchsorted(moments[order], comm.start, "right") - 1)
