"""The report as data. Text, HTML and the web page all show this."""

from functools import partial
from typing import Any

import msgspec

from msprof_agent.analysis.describe import MAX_STEPS, describe_job, describe_ranks
from msprof_agent.analysis.diagnose import diagnose
from msprof_agent.analysis.findings import Finding, Opportunity
from msprof_agent.analysis.kept import kept
from msprof_agent.analysis.summaries import (
    JobSummary,
    MarkedStep,
    MemoryHolder,
    MemoryPeak,
    MemoryUse,
    OperatorSummary,
    PlaneSummary,
    RankSummary,
)
from msprof_agent.job.catalog import JobInfo, select_jobs
from msprof_agent.job.tables import CaptureTables
from msprof_agent.model.bounds import bound_of
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.verdict import CaptureStatus, nodes_that_gave_data
from msprof_agent.store.database import name_sql

MAX_OPERATORS = 500
MAX_MEMORY_HOLDERS = 10

# Each query's first parameter is a job's name, or null for the whole capture.
_IN_CHOSEN_JOB = "($1::VARCHAR IS NULL OR job = $1)"
_IN_CHOSEN_RUN = f"($1::VARCHAR IS NULL OR run_id IN (SELECT run_id FROM ranks WHERE {_IN_CHOSEN_JOB}))"

_MEASURED = f"""
    SELECT count(*) > 0 FROM member_sums JOIN members USING (member) WHERE timed > 0 AND {_IN_CHOSEN_JOB}"""
_OPERATOR_NAME = f"coalesce({name_sql('operator', 'n')}, 'unnamed') AS name"
_OPERATORS = f"""
    SELECT {_OPERATOR_NAME}, sum(calls)::BIGINT AS calls, sum(total_ns)::BIGINT AS total_ns,
           max(longest_ns) AS longest_ns
    FROM operator_sums LEFT JOIN names n ON hash = operator WHERE {_IN_CHOSEN_RUN}
    GROUP BY ALL ORDER BY total_ns DESC NULLS LAST, calls DESC, name LIMIT {MAX_OPERATORS}"""
_PIPE_TIMES = f"""
    SELECT name, map(list(counter), list(value)) AS counters, max(duration_ns) AS duration_ns FROM (
        SELECT {_OPERATOR_NAME}, counter, sum(value) AS value, sum(duration_ns) AS duration_ns
        FROM pipe_sums LEFT JOIN names n ON hash = operator WHERE {_IN_CHOSEN_RUN} GROUP BY ALL
    ) GROUP BY name"""
_PLANES = f"""
    SELECT plane_id, count(DISTINCT (job, rank)) AS ranks, sum(tasks)::BIGINT AS tasks,
           sum(bytes)::BIGINT AS bytes, sum(transit_ns)::BIGINT AS transit_ns, sum(wait_ns)::BIGINT AS wait_ns
    FROM plane_sums JOIN members USING (member) WHERE {_IN_CHOSEN_JOB} GROUP BY ALL ORDER BY plane_id"""
_LINKS = f"SELECT * FROM links WHERE {_IN_CHOSEN_JOB} ORDER BY job, src_rank, dst_rank, link, unmapped_peer"
_MARKED_STEPS = f"""
    SELECT step::VARCHAR AS step, count(*) AS runs, avg(end_ns - start_ns)::BIGINT AS mean_ns,
           max(end_ns - start_ns) AS longest_ns
    FROM steps s
    WHERE end_ns >= start_ns
      AND ($1::VARCHAR IS NULL OR (node, run) IN (SELECT (node, run) FROM ranks WHERE job = $1))
    GROUP BY s.step ORDER BY s.step LIMIT {MAX_STEPS}"""
_MEMORY_PEAKS = f"""
    SELECT job, rank, allocated_bytes, reserved_bytes, time_ns - clock_offset_ns AS time_ns
    FROM memory_sums m JOIN ranks r ON r.run_id = m.run_id AND coalesce(r.device_id = m.device_id, true)
    WHERE {_IN_CHOSEN_JOB} AND time_ns IS NOT NULL ORDER BY allocated_bytes DESC NULLS LAST, job, rank"""
_MEMORY_HOLDERS = f"""
    SELECT coalesce(operator, 'unnamed') AS name, bytes::BIGINT AS bytes, blocks AS tensors
    FROM memory_holders WHERE run_id = $1 AND coalesce(device_id = $2, true)
    ORDER BY bytes DESC, name LIMIT {MAX_MEMORY_HOLDERS}"""


class Contents(msgspec.Struct):
    """The parts of a report that follow from the tables alone."""

    measured: bool
    """Whether any collective has a measured time."""
    jobs: list[JobSummary]
    ranks: list[RankSummary]
    planes: list[PlaneSummary]
    links: list[dict[str, Any]]
    """The rows of the table `links`."""
    operators: list[OperatorSummary]
    steps: list[MarkedStep]
    memory: MemoryUse


class Report(Contents, omit_defaults=True):
    """All that `report --json` prints."""

    capture: str
    verdict: str
    collected_from: str
    """How many nodes gave data, such as "1 of 2 nodes"."""
    findings: list[Finding]
    opportunities: list[Opportunity]
    notes: list[str]
    problems: list[Problem]
    undecoded_bytes: int


def build_report(
    tables: CaptureTables, status: CaptureStatus, hang_seconds: float, job: str | None = None
) -> Report:
    """Return the report on one job of a capture, or on all of them."""
    jobs = select_jobs(tables, job)
    job_name = None if job is None else jobs[0].name
    contents = kept(tables, f"contents of {job_name!r}", Contents, partial(_contents, tables, jobs, job_name))
    report = Report(
        **msgspec.structs.asdict(contents),
        capture=tables.capture,
        verdict=status.verdict,
        collected_from=nodes_that_gave_data(status),
        findings=[],
        opportunities=[],
        notes=[],
        problems=status.problems,
        undecoded_bytes=status.undecoded_bytes,
    )
    for info, summary in zip(jobs, report.jobs, strict=True):
        diagnosis = diagnose(tables, info, status, hang_seconds)
        summary.replay_error = diagnosis.replay_error
        report.findings += diagnosis.findings
        report.opportunities += diagnosis.opportunities
        prefix = f"in {info.name}, " if len(jobs) > 1 else ""
        report.notes += (prefix + note for note in diagnosis.notes)
    if not jobs:
        report.notes.append("no run has a device, so there is no job to judge")
    return report


def _contents(tables: CaptureTables, jobs: list[JobInfo], job_name: str | None) -> Contents:
    [(measured,)] = tables.execute(_MEASURED, job_name).fetchall()
    has_marks = tables.files["ge_step"] or tables.files["msproftx"]
    marked_steps = tables.rows(_MARKED_STEPS, job_name) if has_marks else []
    return Contents(
        measured=measured,
        jobs=[describe_job(tables, job) for job in jobs],
        ranks=[rank for job in jobs for rank in describe_ranks(tables, job)],
        planes=msgspec.convert(tables.rows(_PLANES, job_name), list[PlaneSummary]),
        links=tables.rows(_LINKS, job_name),
        operators=_operators(tables, job_name),
        steps=msgspec.convert(marked_steps, list[MarkedStep]),
        memory=_memory(tables, jobs, job_name),
    )


def _operators(tables: CaptureTables, job_name: str | None) -> list[OperatorSummary]:
    """Return the operators that take longest, and what bounds each if hardware counters were captured."""
    operators = msgspec.convert(tables.rows(_OPERATORS, job_name), list[OperatorSummary])
    if not tables.files["task_counters"]:
        return operators
    pipe_times = {row["name"]: row for row in tables.rows(_PIPE_TIMES, job_name)}
    for operator in operators:
        row = pipe_times.get(operator.name)
        if row and (bound := bound_of(row["counters"], row["duration_ns"])):
            operator.bound_by = bound.kind
            operator.bound_pipe = bound.pipe
            operator.bound_ratio = bound.busy_share
    return operators


def _memory(tables: CaptureTables, jobs: list[JobInfo], job_name: str | None) -> MemoryUse:
    rows = tables.rows(_MEMORY_PEAKS, job_name) if tables.files["memory"] else []
    peaks = msgspec.convert(rows, list[MemoryPeak])
    if not peaks:
        return MemoryUse([], [])
    highest = peaks[0]
    [job] = (job for job in jobs if job.name == highest.job)
    worker = job.workers[highest.rank]
    with tables.of_runs([worker.run.id]) as its_node:
        holders = its_node.rows(_MEMORY_HOLDERS, worker.run.id, worker.device)
    return MemoryUse(peaks, msgspec.convert(holders, list[MemoryHolder]))
