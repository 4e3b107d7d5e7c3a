"""What a job's data cannot tell, in one line each, so that no finding is taken for a clean bill."""

from collections import defaultdict
from collections.abc import Iterator

from msprof_agent.analysis.findings import who
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.fitting import SYNCHRONISED_NS
from msprof_agent.job.tables import CaptureTables
from msprof_agent.model.runs import Limitation
from msprof_agent.text import count, show_time

_LONG_WAIT_NS = 1_000_000
"""A shorter wait for a rank that was not captured is the ordinary jitter of a collective."""

_TIMED = """
    SELECT rank, bool_or(timed) FROM members
    JOIN (SELECT member, count(start_ns) > 0 AS timed FROM stored_rank_ops GROUP BY member) USING (member)
    WHERE job = ? GROUP BY rank"""
_UNPAIRED = "SELECT rank, group_hash FROM members WHERE job = ? AND NOT judged"
_LONGEST_WAIT_FOR_UNCAPTURED = """
    SELECT waited_for, op_name, seq, max(longest_wait_ns) AS wait_ns, list(rank ORDER BY rank) AS ranks
    FROM aligned_ops
    WHERE job = $1 AND NOT p2p AND longest_wait_ns >= $2
      AND waited_for NOT IN (SELECT rank FROM ranks WHERE job = $1)
    GROUP BY pair_id, waited_for, op_name, seq ORDER BY wait_ns DESC, pair_id LIMIT 1"""


def blind_spots(tables: CaptureTables, job: JobInfo) -> list[str]:
    """Return the notes on one job."""
    notes = []
    if not job.judged:
        notes.append(f"nobody is blamed, because {job.reason}")
    notes += _wait_for_uncaptured(tables, job)
    if job.ranks_assumed:
        notes.append("no file states the ranks, so they were assumed: numbered by node and device")
    notes += _untimed(tables, job)
    notes += _limitations(job)
    notes += _unpaired(tables, job)
    offsets = [worker.clock_offset_ns for worker in job.workers.values()]
    if (skew_ns := max(offsets) - min(offsets)) > SYNCHRONISED_NS:
        notes.append(
            f"the nodes' clocks are up to {show_time(skew_ns)} apart; late_ns and timelines allow for it"
        )
    return notes


def _wait_for_uncaptured(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    """A wait for a rank that was not captured is all that the data shows of that rank."""
    if len(job.workers) == job.world_size:
        return
    for wait in tables.rows(_LONGEST_WAIT_FOR_UNCAPTURED, job.name, _LONG_WAIT_NS):
        yield (
            f"{who(wait['ranks'])} waited up to {show_time(wait['wait_ns'])} for rank {wait['waited_for']}, "
            f"which was not captured, in {wait['op_name']} #{wait['seq']}"
        )


def _untimed(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    timed = dict(tables.execute(_TIMED, job.name).fetchall())
    if not timed:
        yield "there are no HCCL records, so ranks cannot be compared; capture with the switch hccl"
    elif silent := sorted(job.workers.keys() - timed.keys()):
        yield f"{who(silent)} recorded no collective, and cannot be compared with the others"
    if untimed := sorted(rank for rank, has_times in timed.items() if not has_times):
        yield f"times of {who(untimed)} are not measured (no usable device log), so nobody is blamed for them"


def _limitations(job: JobInfo) -> Iterator[str]:
    affected: dict[Limitation, list[int]] = defaultdict(list)
    for rank, worker in job.workers.items():
        for limitation in dict.fromkeys(worker.run.limitations):
            affected[limitation].append(rank)
    for limitation, ranks in affected.items():
        where = "" if len(ranks) == len(job.workers) else f" on {who(ranks)}"
        note = f"{limitation.untested} could not be judged{where}: {limitation.cause}"
        yield f"{note}; {limitation.remedy}" if limitation.remedy else note


def _unpaired(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    by_cause: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for rank, group in tables.execute(_UNPAIRED, job.name).fetchall():
        if group in job.workers[rank].run.doubtful_groups:
            by_cause["records were lost or damaged"].append((rank, group))
        else:
            by_cause["the times fit those of no peer"].append((rank, group))
    for cause, members in by_cause.items():
        ranks = who(sorted({rank for rank, _ in members}))
        groups = count(len({group for _, group in members}), "group")
        yield f"the collectives of {ranks} in {groups} are not paired or judged, as {cause}; the rest are"
