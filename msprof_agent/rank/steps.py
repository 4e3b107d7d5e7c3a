"""One rank's steps, and how much of each is compute, communication and idle time.

A step ends with its last operation, and the next begins there. So the wait for a batch of data belongs to
the step that uses the batch.
"""

import statistics
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, reduce_by
from msprof_agent.rank.intervals import Cover
from msprof_agent.rank.period import PeriodFinder
from msprof_agent.rank.traces import Handovers, Marks, RankTrace, Spans


class FoundBy(str, Enum):
    """How a rank's steps were found."""

    MARKS = "marks"
    PERIOD = "period"
    WHOLE = "whole"


@dataclass(frozen=True)
class Steps:
    """A rank's steps, one after the other."""

    numbers: Array
    edges: Array
    """The start of each step, and the end of the last."""
    found_by: FoundBy

    @cached_property
    def usual_ns(self) -> float:
        """The length of a middling step."""
        return float(statistics.median((self.edges[1:] - self.edges[:-1]).tolist()))


@dataclass(frozen=True)
class StepRows(Spans):
    """A rank's steps with their parts. A part is NONE where no kernels were recorded."""

    step: Array
    compute: Array
    """The time in which a kernel ran."""
    overlapped: Array
    """The part of that time in which a collective ran too."""
    idle: Array
    """The time in which neither ran."""

    @property
    def edges(self) -> Array:
        return np.concatenate([self.start[:1], self.end])


@dataclass(frozen=True)
class MeasuredSteps:
    """A rank's steps with their parts, and how they were found."""

    rows: StepRows
    found_by: FoundBy

    @property
    def steps(self) -> Steps:
        return Steps(self.rows.step, self.rows.edges, self.found_by)

    def earlier_by(self, offset_ns: int) -> "MeasuredSteps":
        """Return the same steps on a clock that is behind by this much."""
        rows = replace(self.rows, start=self.rows.start - offset_ns, end=self.rows.end - offset_ns)
        return MeasuredSteps(rows, self.found_by)


def find_steps(trace: RankTrace, finder: PeriodFinder) -> Steps:
    """Return the steps that a rank's marks give, or else those of its period."""
    if trace.marks is not None and (marked := steps_from_marks(trace, trace.marks, trace.handovers)):
        return marked
    return steps_from_period(trace, finder)


def steps_from_marks(trace: RankTrace, marks: Marks, handovers: Handovers | None) -> Steps | None:
    """Return the steps that these marks give, or None if no operation belongs to any.

    The device lags behind the host, so a mark on the host claims the operations that were asked for in it.
    """
    start = np.concatenate([trace.kernels.start, trace.comm.start])
    end = np.concatenate([trace.kernels.end, trace.comm.end])
    moment = start
    if not marks.on_device.any():
        moment = _requested(np.concatenate([trace.kernels.launch, trace.comm.launch]), handovers)
    mark = np.searchsorted(marks.start, moment, "right") - 1
    claimed = (mark >= 0) & (moment <= marks.end[-1])
    if not claimed.any():
        return None
    used, step = np.unique(mark[claimed], return_inverse=True)
    first_starts = reduce_by(np.minimum, step, start[claimed], len(used), NEVER)
    last_ends = reduce_by(np.maximum, step, end[claimed], len(used), NONE)
    return Steps(marks.step[used], _edges(first_starts, last_ends), FoundBy.MARKS)


def steps_from_period(trace: RankTrace, finder: PeriodFinder) -> Steps:
    """Return the steps that the period of the operations gives, or else the whole trace as one step."""
    start = np.concatenate([trace.kernels.start, trace.comm.start])
    order = np.argsort(start, kind="stable")
    start = start[order]
    end = np.concatenate([trace.kernels.end, trace.comm.end])[order]
    kinds = np.concatenate([trace.kernels.operator, trace.comm.label])[order]
    firsts = finder.find_steps(kinds, end - start)
    found_by = FoundBy.PERIOD
    if firsts is None:
        firsts = np.array([0, len(start)])
        found_by = FoundBy.WHOLE
    last_ends = np.maximum.accumulate(end)[firsts[1:] - 1]
    return Steps(np.arange(len(last_ends)), _edges(start[firsts[:-1]], last_ends), found_by)


def measure(trace: RankTrace, steps: Steps) -> MeasuredSteps:
    """Return these steps with the time that each part takes in them."""
    edges = steps.edges
    compute = overlapped = idle = np.full(len(steps.numbers), NONE)
    if trace.kernels:
        kernels = Cover.of(trace.kernels.start, trace.kernels.end)
        compute = kernels.between(edges)
        communication = Cover.of(trace.comm.start, trace.comm.end).between(edges)
        busy = kernels.joined(trace.comm.start, trace.comm.end).between(edges)
        overlapped = compute + communication - busy
        idle = np.diff(edges) - busy
    return MeasuredSteps(
        StepRows(edges[:-1], edges[1:], steps.numbers, compute, overlapped, idle), steps.found_by
    )


def _requested(launch: Array, handovers: Handovers | None) -> Array:
    """Return when the framework asked for each launch. Its queue may pass the request on a step later."""
    if handovers is None:
        return launch
    latest = np.searchsorted(handovers.start, launch, "right") - 1
    inside = (latest >= 0) & (launch <= handovers.end[latest])
    return np.where(inside, handovers.requested[latest], launch)


def _edges(first_starts: Array, last_ends: Array) -> Array:
    """Return the edges of steps. One whose last operation outlasts the next one's first is cut there."""
    inner = np.minimum(last_ends[:-1], first_starts[1:])
    return np.maximum.accumulate(np.concatenate([first_starts[:1], inner, last_ends[-1:]]))
