"""The table `step_times`: each rank's steps, and how much of each is compute, communication and idle time.

A step ends with its last operation, and the next begins there. So the wait for a batch of data belongs to
the step that uses the batch.
"""

import statistics
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NEVER, NONE, Array, groups_of, reduce_by
from msprof_agent.job.intervals import Cover
from msprof_agent.job.period import PeriodFinder
from msprof_agent.job.traces import (
    RankTrace,
    Spans,
    operator_roles,
    read_by_rank,
    read_traces,
    set_aside,
)
from msprof_agent.model.schema import INTEGER, TEXT, Column, Table
from msprof_agent.store.database import Database

STEP_TIMES = Table(
    "step_times",
    "Each step of each rank. Compute, exposed communication and idle time add up to the step.",
    (
        Column("job", TEXT, "the job"),
        Column("rank", INTEGER, "the rank"),
        Column(
            "step", INTEGER, "the job's own number for the step where a run has it, or else a count from 0"
        ),
        Column("start_ns", INTEGER, "when the step began, on the job's aligned clock"),
        Column("end_ns", INTEGER, "when its last operation ended"),
        Column("compute_ns", INTEGER, "the time in which a kernel ran; null if no kernels were recorded"),
        Column("exposed_comm_ns", INTEGER, "the time in which a collective ran and no kernel did"),
        Column("overlapped_ns", INTEGER, "the part of `compute_ns` in which a collective ran too"),
        Column("idle_ns", INTEGER, "the time in which neither ran"),
        Column(
            "found_by", TEXT, "`marks`, the `period` of the operations, or `whole` if neither shows a step"
        ),
    ),
)
_PARTS = ("compute_ns", "exposed_comm_ns", "overlapped_ns", "idle_ns")
_SAME_PERIOD = 1.5
"""Two ranks whose steps differ in length by this factor cannot both have found the job's step."""

_MARKS = """
    SELECT rank, min(start_ns - clock_offset_ns) AS start, max(end_ns - clock_offset_ns) AS "end", step,
           coalesce(on_device, false) AS on_device
    FROM stored_step_marks JOIN ranks USING (run_id)
    WHERE job = ? AND end_ns > start_ns AND step IS NOT NULL GROUP BY rank, step, on_device
    QUALIFY on_device IS NOT DISTINCT FROM max(on_device) OVER (PARTITION BY rank)"""
_HANDOVERS = """
    SELECT rank, start_ns - clock_offset_ns AS start, end_ns - clock_offset_ns AS "end",
           requested_ns - clock_offset_ns AS requested
    FROM stored_handovers JOIN ranks USING (run_id)
    WHERE job = ? AND end_ns >= start_ns AND requested_ns IS NOT NULL"""
_SUMS = f"""
    SELECT rank, coalesce(step, 0) AS step, {", ".join(f"coalesce({part}, 0) AS {part}" for part in _PARTS)}
    FROM stored_step_sums JOIN ranks USING (run_id) WHERE job = ? ORDER BY ALL"""


class FoundBy(str, Enum):
    """How a rank's steps were found."""

    MARKS = "marks"
    PERIOD = "period"
    WHOLE = "whole"


@dataclass(frozen=True)
class Marks(Spans):
    """The steps that a run states."""

    step: Array
    on_device: Array


@dataclass(frozen=True)
class Handovers(Spans):
    """The spans in which the framework's queue launched work, with the moment at which each was asked for."""

    requested: Array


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
        return float(statistics.median(np.diff(self.edges).tolist()))


def step_times(tables: Database) -> pa.Table:
    """Return the table `step_times` for all jobs of a capture."""
    jobs = tables.execute("SELECT job FROM jobs ORDER BY job").fetchall()
    rows = [_job_rows(tables, job) for (job,) in jobs]
    return pa.concat_tables([STEP_TIMES.schema.empty_table(), *rows])


def _job_rows(tables: Database, job: str) -> pa.Table:
    traces = {trace.rank: trace for trace in read_traces(tables, job)}
    set_aside(tables, job, list(traces.values()))
    marks = read_by_rank(tables, Marks, _MARKS, job)
    handovers = read_by_rank(tables, Handovers, _HANDOVERS, job)
    finder = PeriodFinder(operator_roles(tables).optimizer)
    steps = {}
    for rank, trace in traces.items():
        marked = steps_from_marks(trace, marks[rank], handovers.get(rank)) if rank in marks else None
        steps[rank] = marked or steps_from_period(trace, finder)
    steps = in_agreement(steps)

    columns = {rank: _measured(trace, steps[rank]) for rank, trace in traces.items()}
    sums = tables.execute(_SUMS, job).fetchnumpy()
    for rank, rows in groups_of(sums["rank"]):
        if rank not in traces or not traces[rank].kernels:
            columns[rank] = _stated({name: sums[name][rows] for name in ("step", *_PARTS)}, steps.get(rank))
    return _table(job, columns)


def steps_from_marks(trace: RankTrace, marks: Marks, handovers: Handovers | None) -> Steps | None:
    """Return the steps that these marks give, or None if no operation belongs to any.

    The device lags behind the host, so a mark on the host claims the operations that were asked for in it.
    """
    start = _operations(trace, "start")
    end = _operations(trace, "end")
    moment = start
    if not marks.on_device.any():
        moment = _requested(_operations(trace, "launch"), handovers)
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
    start = _operations(trace, "start")
    order = np.argsort(start, kind="stable")
    start = start[order]
    end = _operations(trace, "end")[order]
    kinds = np.concatenate([trace.kernels.operator, trace.comm.label])[order]
    firsts = finder.find_steps(kinds, end - start)
    found_by = FoundBy.PERIOD
    if firsts is None:
        firsts = np.array([0, len(start)])
        found_by = FoundBy.WHOLE
    last_ends = np.maximum.accumulate(end)[firsts[1:] - 1]
    return Steps(np.arange(len(last_ends)), _edges(start[firsts[:-1]], last_ends), found_by)


def in_agreement(steps: dict[int, Steps]) -> dict[int, Steps]:
    """Return each rank's steps, where those without marks have the length and numbers of the job's others."""
    found = [own for own in steps.values() if own.found_by is FoundBy.MARKS]
    found = found or [own for own in steps.values() if own.found_by is FoundBy.PERIOD]
    if 2 * len(found) < len(steps) and not any(own.found_by is FoundBy.MARKS for own in found):
        return {rank: _as_one(own) for rank, own in steps.items()}
    if not found:
        return steps
    usual_ns = statistics.median_high(own.usual_ns for own in found)
    leader = max((own for own in found if _agrees(own, usual_ns)), key=lambda own: len(own.numbers))
    return {rank: _following(own, leader) for rank, own in steps.items()}


def _as_one(steps: Steps) -> Steps:
    return Steps(np.zeros(1, np.int64), steps.edges[[0, -1]], FoundBy.WHOLE)


def _agrees(steps: Steps, usual_ns: float) -> bool:
    return usual_ns / _SAME_PERIOD <= steps.usual_ns <= usual_ns * _SAME_PERIOD


def _following(steps: Steps, leader: Steps) -> Steps:
    """Return these steps under the leader's numbers, or the leader's own if these have another length."""
    if steps.found_by is FoundBy.MARKS or steps is leader:
        return steps
    middles = leader.edges[:-1] + np.diff(leader.edges) // 2
    covered = np.flatnonzero((middles >= steps.edges[0]) & (middles < steps.edges[-1]))
    if not len(covered):
        return steps
    if not _agrees(steps, leader.usual_ns):
        return Steps(leader.numbers[covered], leader.edges[covered[0] : covered[-1] + 2], FoundBy.PERIOD)
    own_places = np.searchsorted(steps.edges, middles[covered], "right") - 1
    shift = statistics.median_low((leader.numbers[covered] - own_places).tolist())
    return replace(steps, numbers=steps.numbers + shift)


def _operations(trace: RankTrace, column: str) -> Array:
    """Return one column of all the rank's operations: its kernels, then its communication."""
    return np.concatenate([getattr(trace.kernels, column), getattr(trace.comm, column)])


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


def breakdown(trace: RankTrace, edges: Array) -> dict[str, Array]:
    """Return the compute, exposed, overlapped and idle time between each edge and the next."""
    kernels = Cover.of(trace.kernels.start, trace.kernels.end)
    compute = kernels.between(edges)
    communication = Cover.of(trace.comm.start, trace.comm.end).between(edges)
    busy = kernels.joined(trace.comm.start, trace.comm.end).between(edges)
    return {
        "compute_ns": compute,
        "exposed_comm_ns": busy - compute,
        "overlapped_ns": compute + communication - busy,
        "idle_ns": np.diff(edges) - busy,
    }


def _measured(trace: RankTrace, steps: Steps) -> dict[str, Array]:
    """Return a rank's columns from its own operations."""
    parts = {part: np.full(len(steps.numbers), NONE) for part in _PARTS}
    if trace.kernels:
        parts = breakdown(trace, steps.edges)
    return {
        "step": steps.numbers,
        "start_ns": steps.edges[:-1],
        "end_ns": steps.edges[1:],
        "found_by": np.full(len(steps.numbers), steps.found_by.value),
        **parts,
    }


def _stated(columns: dict[str, Array], steps: Steps | None) -> dict[str, Array]:
    """Return a rank's columns from Huawei's sums. They have no times, so a step ends with its collectives."""
    lengths = columns["compute_ns"] + columns["exposed_comm_ns"] + columns["idle_ns"]
    ends = np.cumsum(lengths)
    if steps and len(steps.numbers) == len(lengths):
        ends = steps.edges[1:]
    elif steps:
        ends += steps.edges[-1] - ends[-1]
    found_by = np.full(len(lengths), FoundBy.MARKS.value)
    return {"start_ns": ends - lengths, "end_ns": ends, "found_by": found_by, **columns}


def _table(job: str, by_rank: dict[int, dict[str, Array]]) -> pa.Table:
    if not by_rank:
        return STEP_TIMES.schema.empty_table()
    ranks = sorted(by_rank)
    columns = {name: np.concatenate([by_rank[rank][name] for rank in ranks]) for name in by_rank[ranks[0]]}
    for part in _PARTS:
        columns[part] = pa.array(columns[part], mask=columns[part] == NONE)
    rank_column = np.repeat(ranks, [len(by_rank[rank]["step"]) for rank in ranks])
    return STEP_TIMES.rows({"job": pa.repeat(job, len(rank_column)), "rank": rank_column, **columns})
