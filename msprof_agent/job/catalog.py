"""A capture's jobs as Python objects, and the choice among them that `--job` makes."""

from collections import defaultdict
from dataclasses import dataclass

from msprof_agent.errors import UsageError
from msprof_agent.job.tables import CaptureTables
from msprof_agent.job.workers import Worker
from msprof_agent.text import count, fold_hosts

__all__ = ["JobInfo", "Worker", "select_job", "select_jobs"]

_MOST_LISTED = 10


@dataclass(frozen=True)
class JobInfo:
    """One row of the table `jobs`, with its workers by rank."""

    name: str
    workers: dict[int, Worker]
    world_size: int
    start_ns: int | None = None
    end_ns: int | None = None
    judged: bool = True
    reason: str | None = None
    """Why nobody in the job may be blamed."""
    ranks_assumed: bool = False

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(worker.node for worker in self.workers.values()))


def select_jobs(tables: CaptureTables, name: str | None = None) -> list[JobInfo]:
    """Return the job of this name, or with no name all the capture's jobs in the order of their starts."""
    jobs = _read_jobs(tables)
    if name is None:
        return jobs
    chosen = [job for job in jobs if job.name == name]
    chosen = chosen or [job for job in jobs if job.name.casefold() == name.strip().casefold()]
    if len(chosen) != 1:
        raise UsageError(f"the capture {tables.capture} has no job named {name!r}; {_choices(jobs)}")
    return chosen


def select_job(tables: CaptureTables, name: str | None = None) -> JobInfo:
    """Return the job of this name. The name may be left out if the capture has only one job."""
    jobs = select_jobs(tables, name)
    if len(jobs) != 1:
        raise UsageError(f"the capture {tables.capture} has {count(len(jobs), 'job')}; {_choices(jobs)}")
    return jobs[0]


def _choices(jobs: list[JobInfo]) -> str:
    if not jobs:
        return "no run in it has a device"
    listed = [
        f"{job.name} ({count(len(job.workers), 'rank')} on {fold_hosts(job.nodes)})"
        for job in jobs[:_MOST_LISTED]
    ]
    if len(jobs) > _MOST_LISTED:
        listed.append("another in the table `jobs`")
    return f"give --job with {' or '.join(listed)}"


def _read_jobs(tables: CaptureTables) -> list[JobInfo]:
    runs = {run.id: run for _, run in tables.runs}
    workers: dict[str, dict[int, Worker]] = defaultdict(dict)
    for row in tables.stream("SELECT * FROM ranks ORDER BY rank"):
        workers[row["job"]][row["rank"]] = Worker(
            node=row["node"],
            run=runs[row["run_id"]],
            device=row["device_id"],
            rank=row["rank"],
            stage=row["stage"],
            clock_offset_ns=row["clock_offset_ns"],
        )
    return [
        JobInfo(
            name=row["job"],
            workers=workers[row["job"]],
            world_size=row["world_size"],
            start_ns=row["start_ns"],
            end_ns=row["end_ns"],
            judged=row["judged"],
            reason=row["reason"],
            ranks_assumed=row["ranks_assumed"],
        )
        for row in tables.rows("SELECT * FROM jobs ORDER BY rowid")
    ]
