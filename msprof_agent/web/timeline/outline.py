"""What the timeline needs before it can ask for spans: a job's ranks, its extent and its steps."""

import hashlib

import msgspec

from msprof_agent.job.catalog import JobInfo, select_jobs
from msprof_agent.job.tables import CaptureTables
from msprof_agent.model.runs import Capability
from msprof_agent.text import fold_numbers
from msprof_agent.web.job_names import job_names

OPEN_TAIL_NS = 10_000_000
"""This much is shown of a collective that never ended."""

# Tasks are summed up by run before they are joined, which is much quicker than joining each.
_EXTENT = f"""
    SELECT min(start_ns - clock_offset_ns), max(end_ns - clock_offset_ns) FROM (
        SELECT start_ns, end_ns, clock_offset_ns, job
        FROM (SELECT run_id, min(start_ns) AS start_ns, max(end_ns) AS end_ns
              FROM stored_tasks GROUP BY run_id)
        JOIN ranks USING (run_id)
        UNION ALL
        SELECT start_ns, coalesce(end_ns, start_ns + {OPEN_TAIL_NS}), clock_offset_ns, job
        FROM stored_rank_ops JOIN members USING (member)
    ) WHERE job = ?"""

_STEPS = """
    SELECT step, min(start_ns) - $2 AS start_ns, min(end_ns) - $2 AS end_ns
    FROM step_times WHERE job = $1 AND start_ns IS NOT NULL AND found_by <> 'whole'
    GROUP BY step ORDER BY step"""

_LONGEST_LIST_OF_RANKS = 40
"""A group whose ranks take more characters than this is called by its size."""
_VERSION_DIGITS = 16


class OutlineRank(msgspec.Struct):
    """One captured rank."""

    rank: int
    node: str
    device_id: int | None
    has_kernels: bool
    """Whether kernels were recorded. Without them, an empty row does not mean an idle device."""


class Outline(msgspec.Struct):
    """One job's timeline, without its spans."""

    job: str
    jobs: list[str]
    """All jobs of the capture."""
    version: str
    """Names this state of the capture, so that its sorted spans can be found again."""
    origin_ns: str
    """The start of the first span on the job's aligned clock, as decimal text."""
    duration_ns: int
    ranks: list[OutlineRank]
    groups: dict[str, str]
    """How to call each group, by its id."""


class StepSpan(msgspec.Struct):
    """One step, from when the first rank began it until the first rank ended it."""

    step: int
    start_ns: int
    end_ns: int


def outline_of(tables: CaptureTables, job_name: str | None) -> Outline:
    """Return the outline of the named job, or of the capture's first."""
    names = job_names(tables)
    if not names:
        return Outline(job="", jobs=[], version="", origin_ns="0", duration_ns=0, ranks=[], groups={})
    [job] = select_jobs(tables, job_name or names[0])
    [(start, end)] = tables.execute(_EXTENT, job.name).fetchall()
    origin = start or 0
    return Outline(
        job=job.name,
        jobs=names,
        version=hashlib.sha256(msgspec.json.encode(tables.files)).hexdigest()[:_VERSION_DIGITS],
        origin_ns=str(origin),
        duration_ns=max((end or 0) - origin, 0),
        ranks=[
            OutlineRank(rank, worker.node, worker.device, Capability.KERNELS in worker.run.provides)
            for rank, worker in job.workers.items()
        ],
        groups=_group_names(tables, job),
    )


def step_spans(tables: CaptureTables, job: str, origin_ns: int) -> list[StepSpan]:
    """Return a job's steps. They are asked for apart, since finding them reads every kernel."""
    return [StepSpan(**row) for row in tables.stream(_STEPS, job, origin_ns)]


def _group_names(tables: CaptureTables, job: JobInfo) -> dict[str, str]:
    """Call each group by its role and its ranks, such as `tp group of ranks 0-7`."""
    names = {}
    for group in tables.stream("SELECT * FROM groups WHERE job = ?", job.name):
        listed = fold_numbers(group["ranks"])
        size = group["size"] or len(group["ranks"])
        members = f"ranks {listed}"
        if len(listed) > _LONGEST_LIST_OF_RANKS or len(group["ranks"]) < size:
            members = f"{size:,} ranks"
        names[group["group_id"]] = f"{group['role'] or ''} group of {members}".lstrip()
    return names
