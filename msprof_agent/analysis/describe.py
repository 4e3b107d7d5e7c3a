"""Sums up a job's steps, stages, groups and ranks for the report."""

from typing import Any

import msgspec

from msprof_agent.analysis.summaries import (
    Breakdown,
    GroupSummary,
    JobSummary,
    RankSummary,
    StageSummary,
    StepSummary,
)
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql

MAX_STEPS = 1000
"""A report lists this many of a job's steps. The table `step_times` has them all."""

_PARTS = ("compute_ns", "exposed_comm_ns", "idle_ns", "overlapped_ns")
_MEANS = ", ".join(f"avg({part})::BIGINT AS {part}" for part in _PARTS)
_MEASURED = "FROM step_times JOIN ranks USING (job, rank) WHERE job = ? AND compute_ns IS NOT NULL"

_WHOLE = f"SELECT {_MEANS} {_MEASURED} HAVING count(*) > 0"
_BY_STAGE = f"SELECT stage, {_MEANS} {_MEASURED} GROUP BY stage ORDER BY stage"
_BY_RANK = f"SELECT rank, {_MEANS} {_MEASURED} GROUP BY rank"
_BY_STEP = f"""
    SELECT step, min(start_ns) AS start_ns, max(end_ns) AS end_ns, {_MEANS},
           arg_min(rank, (exposed_comm_ns, rank)) AS busiest_rank
    {_MEASURED} GROUP BY step ORDER BY step LIMIT {MAX_STEPS}"""
_FOUND_BY = "SELECT mode(found_by) FROM step_times WHERE job = ?"

_GROUPS = f"""
    WITH sums AS (
        FROM member_sums JOIN members USING (member) WHERE job = $1
    ), by_group AS (
        SELECT group_id, count(DISTINCT rank) AS members, sum(calls) AS calls, sum(total_ns) AS total_ns,
               sum(bytes) AS bytes
        FROM sums GROUP BY group_id
    ), kinds AS (
        SELECT group_id, list(DISTINCT {name_sql("key", "n")}) AS operations
        FROM (SELECT DISTINCT group_id, unnest(op_name_hashes) AS key FROM sums)
        LEFT JOIN names n ON n.hash = key GROUP BY group_id
    )
    SELECT role, coalesce(size, captured) AS size, list(group_id ORDER BY ranks, group_id) AS group_ids,
           list_sort(list_distinct(flatten(list(operations)))) AS operations,
           (sum(calls) / sum(members))::BIGINT AS calls,
           coalesce(sum(total_ns) / sum(members), 0)::BIGINT AS total_ns,
           (sum(bytes) / sum(members))::BIGINT AS bytes
    FROM groups JOIN by_group USING (group_id) LEFT JOIN kinds USING (group_id)
    WHERE job = $1 GROUP BY ALL ORDER BY total_ns DESC, size"""

_COMMUNICATION = """
    WITH sums AS (
        SELECT rank, sum(calls)::BIGINT AS collectives, sum(own_ns)::BIGINT AS own_ns,
               sum(transit_ns)::BIGINT AS transit_ns, sum(wait_ns)::BIGINT AS wait_ns
        FROM member_sums JOIN members USING (member) WHERE job = $1 GROUP BY rank
    ), entries AS MATERIALIZED (
        SELECT rank, first_pair_id + shift + own_seq AS pair_id, start_ns - clock_offset_ns AS entry_ns
        FROM stored_rank_ops JOIN members USING (member) WHERE job = $1 AND first_pair_id NOT NULL
    ), lateness AS (
        SELECT rank, sum(entry_ns - first_ns)::BIGINT AS late_ns
        FROM entries JOIN (SELECT pair_id, min(entry_ns) AS first_ns FROM entries GROUP BY pair_id)
        USING (pair_id) GROUP BY rank
    )
    FROM sums LEFT JOIN lateness USING (rank)"""


def describe_job(tables: CaptureTables, job: JobInfo) -> JobSummary:
    """Return what a job's steps and groups look like. The replay's error is left for the diagnosis to add."""
    [(found_by,)] = tables.execute(_FOUND_BY, job.name).fetchall()
    steps = [
        StepSummary(row["step"], row["start_ns"], row["end_ns"], _breakdown(row), row["busiest_rank"])
        for row in tables.rows(_BY_STEP, job.name)
    ]
    return JobSummary(
        job=job.name,
        rank_count=len(job.workers),
        step=next(map(_breakdown, tables.rows(_WHOLE, job.name)), None),
        steps_from=found_by,
        stages=_stages(tables, job),
        steps=steps,
        groups=msgspec.convert(tables.rows(_GROUPS, job.name), list[GroupSummary]),
        replay_error=None,
    )


def describe_ranks(tables: CaptureTables, job: JobInfo) -> list[RankSummary]:
    """Return a summary of each of a job's ranks."""
    steps = {row["rank"]: _breakdown(row) for row in tables.rows(_BY_RANK, job.name)}
    communication = {row["rank"]: row for row in tables.rows(_COMMUNICATION, job.name)}
    has_stages = _has_stages(job)
    summaries = []
    for rank, worker in job.workers.items():
        sums = communication.get(rank, {})
        summaries.append(
            RankSummary(
                job=job.name,
                rank=rank,
                node=worker.node,
                device_id=worker.device,
                run=worker.run.name,
                stage=worker.stage if has_stages else None,
                collectives=sums.get("collectives", 0),
                own_ns=sums.get("own_ns"),
                transit_ns=sums.get("transit_ns"),
                wait_ns=sums.get("wait_ns"),
                late_ns=sums.get("late_ns"),
                step=steps.get(rank),
            )
        )
    return summaries


def _has_stages(job: JobInfo) -> bool:
    return any(worker.stage for worker in job.workers.values())


def _stages(tables: CaptureTables, job: JobInfo) -> list[StageSummary]:
    if not _has_stages(job):
        return []
    return [
        StageSummary(
            stage=row["stage"],
            ranks=[rank for rank, worker in job.workers.items() if worker.stage == row["stage"]],
            step=_breakdown(row),
        )
        for row in tables.rows(_BY_STAGE, job.name)
    ]


def _breakdown(row: dict[str, Any]) -> Breakdown:
    step_ns = row["compute_ns"] + row["exposed_comm_ns"] + row["idle_ns"]
    return Breakdown(step_ns=step_ns, **{part: row[part] for part in _PARTS})
