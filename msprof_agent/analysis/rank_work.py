"""What one rank did in each step, reduced from its trace to what comparisons and replays need."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from msprof_agent.analysis import thresholds, waits
from msprof_agent.arrays import NEVER, NONE, Array, reduce_by
from msprof_agent.job.intervals import Cover
from msprof_agent.job.traces import Kernels, RankTrace, Spans, starting_within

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
class StepRows(Spans):
    """A rank's rows of `step_times`. A time that is unknown is negative."""

    step: Array
    compute: Array
    overlapped: Array
    idle: Array

    @property
    def edges(self) -> Array:
        return np.append(self.start[0], self.end)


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


class RankReduction:
    """Reduces one rank's trace. It takes two turns, because only its peers tell a wait from a pause."""

    def __init__(self, trace: RankTrace, steps: StepRows) -> None:
        self._rank = trace.rank
        self._steps = steps
        self._edges = steps.edges
        self.comm = starting_within(trace.comm, self._edges[0], self._edges[-1])
        self._kernels = starting_within(trace.kernels, self._edges[0], self._edges[-1])
        self._basis = Basis.KERNELS
        if not trace.kernels:
            self._basis = Basis.SUMS if steps.compute.min() >= 0 else Basis.GAPS
            self._kernels = self._kernels_in_gaps()
        self.stalls = waits.find_stalls(self._cover()[0], self.comm)

    def finish(self, stalls_most: Array) -> tuple[RankWork, waits.RankGraph]:
        """Return the rank's work and graph, given for each operation whether most of its members stall."""
        cover, launches = self._cover()
        awaited = waits.find_awaited(self.stalls, self.comm, stalls_most)
        graph = waits.link(cover, launches, self.comm, self.stalls, awaited, self._edges)
        host, longest_gap = waits.host_gaps(cover, self.comm, self.stalls, awaited, self._edges)
        compute = cover.between(self._edges)
        if self._basis is Basis.SUMS:
            compute = self._steps.compute
            host = self._steps.idle
        pace, synchronizes = _launch_pace(self._kernels, self.comm.end[awaited])
        work = RankWork(
            self._rank,
            self._basis,
            self._edges,
            compute,
            host,
            longest_gap,
            self._late_launch_share(),
            0.0 if synchronizes else thresholds.STOP_LAUNCHES * float(np.median(pace)),
            self._kernel_times(graph, pace),
        )
        return work, graph

    def _cover(self) -> tuple[Cover, Array]:
        """Return the kernels that add to the compute time, one after the other, and their launches."""
        cover = Cover.of(self._kernels.start, self._kernels.end)
        has_length = cover.end > cover.start
        return Cover(cover.start[has_length], cover.end[has_length]), self._kernels.launch[has_length]

    def _kernels_in_gaps(self) -> Kernels:
        """Return a stand-in kernel for each gap between collectives, as long as the step's sums allow."""
        cuts = Cover.of(self.comm.start, self.comm.end).joined(self._edges, self._edges)
        gap_start = cuts.end[:-1]
        gap_end = cuts.start[1:]
        share = np.ones(len(self._steps))
        if self._basis is Basis.SUMS:
            alone = self._steps.compute - self._steps.overlapped
            share = alone / np.maximum(alone + self._steps.idle, 1)
        length = (gap_end - gap_start) * share[waits.step_of(gap_start, self._edges)]
        start = (gap_end - length.astype(np.int64))[length >= 1]
        return Kernels(start, gap_end[length >= 1], operator=np.zeros(len(start), np.int64), launch=start)

    def _late_launch_share(self) -> float:
        kernels = self._kernels
        gaps = np.maximum(kernels.start[1:] - kernels.end[:-1], 0)
        late = (kernels.launch[1:] > kernels.end[:-1]) & (kernels.launch[1:] < kernels.start[1:])
        return float(gaps[late].sum() / max(gaps.sum(), 1))

    def _kernel_times(self, graph: waits.RankGraph, launch_pace: Array) -> KernelTimes:
        kernels = self._kernels
        piece_starts = graph.start[1 : len(graph.busy)]
        return KernelTimes(
            operator=kernels.operator,
            duration=(kernels.end - kernels.start).astype(np.float32),
            step=waits.step_of(kernels.start, self._edges).astype(np.int32),
            piece=np.searchsorted(piece_starts, kernels.start, "right").astype(np.int32),
            launch_pace=launch_pace,
        )


def _launch_pace(kernels: Kernels, wait_ends: Array) -> tuple[Array, bool]:
    """Return the host's time since the previous launch, and whether it sits out its device's waits.

    A host that synchronizes launches just as a wait ends. One that merely lags does so only by chance.
    The waits that it sits out are not its own time.
    """
    pace = np.diff(kernels.launch, prepend=kernels.launch[:1])
    following = np.searchsorted(kernels.start, wait_ends - thresholds.SLACK_NS)
    inside = (following > 0) & (following < len(kernels))
    # Several operations can end in one gap, and the last of them releases the kernel.
    last_ends = reduce_by(np.maximum, following[inside], wait_ends[inside], len(kernels), NONE)
    gap = kernels.start - np.append(kernels.start[:1], kernels.end[:-1])
    waited = (last_ends != NONE) & (gap > thresholds.PROMPT_NS)
    lead = kernels.start - kernels.launch
    just_queued = lead <= lead.min(initial=NEVER) + thresholds.SLACK_NS
    sat_out = waited & just_queued & (kernels.start - last_ends <= thresholds.SLACK_NS)
    synchronizes = bool(sat_out.sum() >= _HABIT * waited.sum())
    if synchronizes:
        pace[sat_out] -= gap[sat_out]
    return np.maximum(pace, 0).astype(np.float32), synchronizes
