"""Ranks that a job must have and no run supplies."""

from msprof_agent.analysis.findings import Finding, who
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.verdict import CaptureStatus, Plan

_USUAL_DEVICES = 8
"""A node is taken to have this many devices at least, where no whole group shows its width."""

_GROUPS = """
    SELECT count(*) AS known, count(*) FILTER (captured < size) AS short, count(*) - count(size) AS unsized,
           count(*) FILTER (captured >= size AND size > 1) AS whole
    FROM groups WHERE job = ?"""
# A rank that was profiled twice while its peers were profiled once leaves a second job of that rank alone.
_IS_OFFSHOOT = """
    SELECT 1 FROM jobs own
    JOIN jobs other ON other.ranks > own.ranks AND other.start_ns < own.end_ns AND own.start_ns < other.end_ns
    JOIN ranks mine ON mine.job = own.job
    JOIN ranks theirs ON theirs.job = other.job
     AND (theirs.rank, theirs.node, theirs.device_id) = (mine.rank, mine.node, mine.device_id)
    WHERE own.job = ? AND own.start_ns > other.start_ns AND 2 * own.ranks <= other.ranks LIMIT 1"""
_UNPLACED = "SELECT rank FROM ranks JOIN jobs USING (job) WHERE NOT judged"


def find_missing_ranks(
    tables: CaptureTables, job: JobInfo, status: CaptureStatus, plan: Plan | None
) -> list[Finding]:
    """Return one finding for all the job's missing ranks. There is none while a run may yet arrive."""
    missing = set(range(job.world_size)) - job.workers.keys()
    if not missing or not job.judged or status.verdict == "collecting":
        return []
    [groups] = tables.rows(_GROUPS, job.name)
    stated = any(worker.run.world_size for worker in job.workers.values())
    # A gap in the ranks proves nothing if every group is whole, unless a run states the size of the world.
    if not (groups["short"] or groups["unsized"] or (stated and groups["known"])):
        return []
    if tables.rows(_IS_OFFSHOOT, job.name):
        return []

    missing -= {rank for (rank,) in tables.execute(_UNPLACED).fetchall()}
    if _leaves_some_out(status, plan):
        missing &= _asked_for(job, status, has_whole_group=groups["whole"] > 0)
    if not missing:
        return []
    finding = Finding.about("missing_rank", sorted(missing), job)
    finding.occurrences = groups["short"]
    finding.out_of = groups["known"]
    finding.summary = f"no run supplies {who(finding.ranks)}, of the {job.world_size} that the job has"
    if job.ranks_assumed:
        finding.summary += " (ranks were assumed, so the numbers may differ)"
    return [finding]


def _leaves_some_out(status: CaptureStatus, plan: Plan | None) -> bool:
    """Say whether the operator's own choice of devices or nodes may explain an absent rank."""
    if plan and plan.imported:
        return False
    if status.command and status.command.devices is not None:
        return True
    took_all_nodes = plan is not None and not plan.named
    return not took_all_nodes and all(node.bytes for node in status.nodes)


def _asked_for(job: JobInfo, status: CaptureStatus, *, has_whole_group: bool) -> set[int]:
    """Return the ranks of the chosen devices on the captured nodes, where ranks rise with devices."""
    devices = {rank: worker.device for rank, worker in job.workers.items() if worker.device is not None}
    width = max(devices.values(), default=0) + 1
    if not has_whole_group:
        width = max(width, _USUAL_DEVICES)
    chosen = (status.command and status.command.devices) or range(width)
    first_ranks = {rank - device for rank, device in devices.items()}
    return {first_rank + device for first_rank in first_ranks for device in chosen}
