"""What one rank did in each step, reduced from its trace to what comparisons and replays need."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, reduce_by
from msprof_agent.rank import waits
from msprof_agent.rank.intervals import Cover
from msprof_agent.rank.steps import StepRows
from msprof_agent.rank.traces import CommOps, Kernels, RankTrace, starting_within

STOP_LAUNCHES = 3
"""A gap as long as this many launches is a stop of the host, and no longer a matter of its pace."""
_HABIT = 0.9
"""A host is taken to synchronize if it launches just as this share of its device's waits end."""


class Basis(Enum):
    """What a rank's compute time is known from."""

    KERNELS = "kernels"
    SUMS = "sums"
    """Huawei's sums give the compute and idle time of each step, but no kernel."""
    GAPS = "gaps"
    """Only the time between collectives is known. All of it is taken for compute."""


@dataclass(frozen=True)
class KernelTimes:
    """A rank's kernels in order, without their moments."""

    operator: Array
    duration: Array
    step: Array
    """The place of its step among those compared."""
    piece: Array
    launch_pace: Array
    """How long the host worked between queueing the previous kernel and this one, as far as that shows."""


@dataclass(frozen=True)
class RankWork:
    """One rank over the steps that are compared. Each array of times has an entry for each step."""

    rank: int
    basis: Basis
    edges: Array
    compute: Array
    host: Array
    """The time in which the device neither computed nor waited for a collective."""
    longest_gap: Array
    late_launch_share: float
    """The share of the gaps between its kernels in which the next one had not been queued yet."""
    shortest_stop_ns: float
    """Idle time that is shorter than this can come from the host's usual pace, rather than from a stop."""
    kernels: KernelTimes


@dataclass(frozen=True)
class Reduction:
    """All that the step across ranks needs of one rank."""

    work: RankWork
    graph: waits.RankGraph
    comm: CommOps
    """The operations that start within the steps."""
    stalled: Array
    """Whether the kernels stood still as each of them ended."""
    needs_peers: Array
    """Whether only the other members can tell that stall from a pause of the host."""

    def as_rank(self, rank: int, clock_offset_ns: int) -> "Reduction":
        """Return the reduction under a rank's number, on a clock that is behind its own by this much."""
        work = replace(self.work, rank=rank, edges=self.work.edges - clock_offset_ns)
        graph = replace(
            self.graph, start=self.graph.start - clock_offset_ns, end=self.graph.end - clock_offset_ns
        )
        comm = replace(
            self.comm,
            start=self.comm.start - clock_offset_ns,
            end=self.comm.end - clock_offset_ns,
            launch=self.comm.launch - clock_offset_ns,
        )
        return Reduction(work, graph, comm, self.stalled, self.needs_peers)


def reduce_trace(trace: RankTrace, steps: StepRows, stalls_most: Array | None = None) -> Reduction:
    """Reduce a rank's trace over these steps.

    `stalls_most` says for each operation whether most of its members stood still for it. Until the peers are
    known they are taken to have, as they did throughout the real jobs that were tried.
    """
    edges = steps.edges
    comm = starting_within(trace.comm, edges[0], edges[-1])
    basis = _basis(trace, steps)
    if basis is Basis.KERNELS:
        kernels = starting_within(trace.kernels, edges[0], edges[-1])
    else:
        kernels = _kernels_in_gaps(comm, steps, basis)
    cover, launches = _computing(kernels)

    stalls = waits.find_stalls(cover, comm)
    if stalls_most is None:
        stalls_most = np.ones(len(comm), bool)
    awaited = waits.find_awaited(stalls, comm, stalls_most)
    graph = waits.link(cover, launches, comm, stalls, awaited, edges)

    compute = cover.between(edges)
    host, longest_gap = waits.host_gaps(cover, comm, stalls, awaited, edges)
    if basis is Basis.SUMS:
        compute = steps.compute
        host = steps.idle
    pace, synchronizes = _launch_pace(kernels, comm.end[awaited])
    work = RankWork(
        rank=trace.rank,
        basis=basis,
        edges=edges,
        compute=compute,
        host=host,
        longest_gap=longest_gap,
        late_launch_share=_late_launch_share(kernels),
        shortest_stop_ns=0.0 if synchronizes else STOP_LAUNCHES * float(np.median(pace)),
        kernels=_kernel_times(kernels, graph, edges, pace),
    )
    return Reduction(
        work, graph, comm, stalls.stalled, stalls.stalled & ~waits.speaks_for_itself(stalls, comm)
    )


def _basis(trace: RankTrace, steps: StepRows) -> Basis:
    if trace.kernels:
        return Basis.KERNELS
    if steps.compute.min() >= 0:
        return Basis.SUMS
    return Basis.GAPS


def _computing(kernels: Kernels) -> tuple[Cover, Array]:
    """Return the kernels that add to the compute time, one after the other, and their launches."""
    cover = Cover.of(kernels.start, kernels.end)
    has_length = cover.end > cover.start
    return Cover(cover.start[has_length], cover.end[has_length]), kernels.launch[has_length]


def _kernels_in_gaps(comm: CommOps, steps: StepRows, basis: Basis) -> Kernels:
    """Return a stand-in kernel for each gap between collectives, as long as the step's sums allow."""
    edges = steps.edges
    cuts = Cover.of(comm.start, comm.end).joined(edges, edges)
    gap_start = cuts.end[:-1]
    gap_end = cuts.start[1:]
    share = np.ones(len(steps))
    if basis is Basis.SUMS:
        alone = steps.compute - steps.overlapped
        share = alone / np.maximum(alone + steps.idle, 1)
    length = (gap_end - gap_start) * share[waits.step_of(gap_start, edges)]
    start = (gap_end - length.astype(np.int64))[length >= 1]
    return Kernels(start, gap_end[length >= 1], operator=np.zeros(len(start), np.int64), launch=start)


def _late_launch_share(kernels: Kernels) -> float:
    """Return the share of the time between kernels that lies in gaps during which the next was queued."""
    gaps = np.maximum(kernels.start[1:] - kernels.end[:-1], 0)
    late = (kernels.launch[1:] > kernels.end[:-1]) & (kernels.launch[1:] < kernels.start[1:])
    return float(gaps[late].sum() / max(gaps.sum(), 1))


def _kernel_times(kernels: Kernels, graph: waits.RankGraph, edges: Array, launch_pace: Array) -> KernelTimes:
    piece_starts = graph.start[1 : len(graph.busy)]
    return KernelTimes(
        operator=kernels.operator,
        duration=(kernels.end - kernels.start).astype(np.float32),
        step=waits.step_of(kernels.start, edges).astype(np.int32),
        piece=np.searchsorted(piece_starts, kernels.start, "right").astype(np.int32),
        launch_pace=launch_pace,
    )


def _launch_pace(kernels: Kernels, wait_ends: Array) -> tuple[Array, bool]:
    """Return the host's time since the previous launch, and whether it sits out its device's waits.

    A host that synchronizes launches just as a wait ends. One that merely lags does so only by chance.
    The waits that it sits out are not its own time.
    """
    pace = np.diff(kernels.launch, prepend=kernels.launch[:1])
    following = np.searchsorted(kernels.start, wait_ends - waits.SLACK_NS)
    inside = (following > 0) & (following < len(kernels))
    # Several operations can end in one gap, and the last of them releases the kernel.
    last_ends = reduce_by(np.maximum, following[inside], wait_ends[inside], len(kernels), NONE)
    gap = kernels.start - np.append(kernels.start[:1], kernels.end[:-1])
    waited = (last_ends != NONE) & (gap > waits.PROMPT_NS)
    # The shortest time from a launch to its kernel is what it takes where the device stands ready.
    lead = kernels.start - kernels.launch
    just_queued = lead <= lead.min(initial=NEVER) + waits.SLACK_NS
    sat_out = waited & just_queued & (kernels.start - last_ends <= waits.SLACK_NS)
    synchronizes = bool(sat_out.sum() >= _HABIT * waited.sum())
    if synchronizes:
        pace[sat_out] -= gap[sat_out]
    return np.maximum(pace, 0).astype(np.float32), synchronizes
