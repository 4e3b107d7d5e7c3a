"""The table `step_times`: the steps that each rank shows by itself, brought into line with its job's."""

import statistics
from dataclasses import replace

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, groups_of
from msprof_agent.job.ranks import JobRanks
from msprof_agent.model.schema import INTEGER, TEXT, Column, Table
from msprof_agent.rank.steps import FoundBy, MeasuredSteps, StepRows, Steps, measure
from msprof_agent.rank.traces import concatenate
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
_SAME_PERIOD = 1.5
"""Two ranks whose steps differ in length by this factor cannot both have found the job's step."""

_STATED = """
    SELECT rank, coalesce(step, 0) AS step, coalesce(compute_ns, 0) AS compute,
           coalesce(exposed_comm_ns, 0) AS exposed, coalesce(overlapped_ns, 0) AS overlapped,
           coalesce(idle_ns, 0) AS idle
    FROM stored_step_sums JOIN ranks USING (run_id) WHERE job = ? ORDER BY ALL"""


def step_times(tables: Database, job: str, ranks: JobRanks) -> pa.Table:
    """Return one job's rows of the table `step_times`."""
    measured = _measured_in_agreement(ranks)
    if tables.files["step_sums"]:
        stated = tables.execute(_STATED, job).fetchnumpy()
        for rank, rows in groups_of(stated["rank"]):
            own = measured.get(rank)
            if own is None or (own.rows.compute == NONE).all():
                measured[rank] = stated_steps({name: column[rows] for name, column in stated.items()}, own)
    return _table(job, dict(sorted(measured.items())))


def _measured_in_agreement(ranks: JobRanks) -> dict[int, MeasuredSteps]:
    """Return each rank's steps as the job has them. Only a rank whose edges change is measured again."""
    measured = ranks.own_steps()
    own_steps = {rank: own.steps for rank, own in measured.items()}
    agreed = in_agreement(own_steps)
    moved = []
    for rank, steps in agreed.items():
        if steps.edges is own_steps[rank].edges:
            measured[rank] = MeasuredSteps(replace(measured[rank].rows, step=steps.numbers), steps.found_by)
        else:
            moved.append(rank)
    for rank, trace in ranks.traces(moved).items():
        measured[rank] = measure(trace, agreed[rank])
    return measured


def in_agreement(steps: dict[int, Steps]) -> dict[int, Steps]:
    """Return each rank's steps, where those without marks have the length and numbers of the job's others."""
    marked = [own for own in steps.values() if own.found_by is FoundBy.MARKS]
    periodic = [own for own in steps.values() if own.found_by is FoundBy.PERIOD]
    if not marked and 2 * len(periodic) < len(steps):
        return {rank: _as_one(own) for rank, own in steps.items()}
    trusted = marked or periodic
    if not trusted:
        return steps
    usual_ns = statistics.median_high(own.usual_ns for own in trusted)
    leader = max((own for own in trusted if _agrees(own, usual_ns)), key=lambda own: len(own.numbers))
    middles = leader.edges[:-1] + np.diff(leader.edges) // 2
    return {rank: _following(own, leader, middles) for rank, own in steps.items()}


def _as_one(steps: Steps) -> Steps:
    if steps.found_by is FoundBy.WHOLE:
        return steps
    return Steps(np.zeros(1, np.int64), steps.edges[[0, -1]], FoundBy.WHOLE)


def _agrees(steps: Steps, usual_ns: float) -> bool:
    return usual_ns / _SAME_PERIOD <= steps.usual_ns <= usual_ns * _SAME_PERIOD


def _following(steps: Steps, leader: Steps, middles: Array) -> Steps:
    """Return these steps under the leader's numbers, or the leader's own if these have another length.

    `middles` has the moment halfway through each of the leader's steps.
    """
    if steps.found_by is FoundBy.MARKS or steps is leader:
        return steps
    first, stop = middles.searchsorted((steps.edges[0], steps.edges[-1])).tolist()
    if first == stop:
        return steps
    if not _agrees(steps, leader.usual_ns):
        return Steps(leader.numbers[first:stop], leader.edges[first : stop + 1], FoundBy.PERIOD)
    own_places = steps.edges.searchsorted(middles[first:stop], "right") - 1
    shift = statistics.median_low((leader.numbers[first:stop] - own_places).tolist())
    return Steps(steps.numbers + shift, steps.edges, steps.found_by)


def stated_steps(sums: dict[str, Array], own: MeasuredSteps | None) -> MeasuredSteps:
    """Return a rank's steps from Huawei's sums. They have no times, so a step ends with its collectives."""
    lengths = sums["compute"] + sums["exposed"] + sums["idle"]
    ends = np.cumsum(lengths)
    if own and len(own.rows) == len(lengths):
        ends = own.rows.end
    elif own:
        ends += own.rows.end[-1] - ends[-1]
    rows = StepRows(ends - lengths, ends, sums["step"], sums["compute"], sums["overlapped"], sums["idle"])
    return MeasuredSteps(rows, FoundBy.MARKS)


def _table(job: str, by_rank: dict[int, MeasuredSteps]) -> pa.Table:
    if not by_rank:
        return STEP_TIMES.schema.empty_table()
    rows = concatenate([own.rows for own in by_rank.values()])
    owners = np.repeat(np.arange(len(by_rank)), [len(own.rows) for own in by_rank.values()])
    unknown = rows.compute == NONE
    return STEP_TIMES.rows(
        {
            "job": pa.repeat(job, len(rows)),
            "rank": np.array(list(by_rank))[owners],
            "step": rows.step,
            "start_ns": rows.start,
            "end_ns": rows.end,
            "compute_ns": pa.array(rows.compute, mask=unknown),
            "exposed_comm_ns": pa.array(rows.end - rows.start - rows.compute - rows.idle, mask=unknown),
            "overlapped_ns": pa.array(rows.overlapped, mask=unknown),
            "idle_ns": pa.array(rows.idle, mask=unknown),
            "found_by": pa.array([own.found_by.value for own in by_rank.values()]).take(owners),
        }
    )
