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

_NOMINAL_GBPS = {"HCCS": 18, "PCIE": 20, "ROCE": 12.5}
"""These are the lowest nominal bandwidths that Huawei's tools give for each type of link."""
_BULK_BYTES = 4 << 20
"""A transfer of this size is large enough to reach a link's nominal bandwidth."""

_LONE_LINKS = f"""
    SELECT link, min(least(src_rank, dst_rank)) AS first, max(greatest(src_rank, dst_rank)) AS second,
           max(bytes / transit_ns) AS best_gbps
    FROM transfers
    WHERE job = ? AND peer_rank IS NOT NULL AND own_seq IS NOT NULL AND transit_ns > 0
      AND bytes >= {_BULK_BYTES} * coalesce(transfers, 1)
    GROUP BY link HAVING count(DISTINCT (least(src_rank, dst_rank), greatest(src_rank, dst_rank))) = 1
    ORDER BY link"""
_TIMED = (
    "SELECT rank, sum(timed) > 0 FROM members JOIN member_sums USING (member) WHERE job = ? GROUP BY rank"
)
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
    notes += _lone_links(tables, job)
    offsets = [worker.clock_offset_ns for worker in job.workers.values()]
    if (skew_ns := max(offsets) - min(offsets)) > SYNCHRONISED_NS:
        notes.append(
            f"the nodes' clocks are up to {show_time(skew_ns)} apart; late_ns and timelines allow for it"
        )
    return notes


def _wait_for_uncaptured(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    """Yield a note on the longest wait for a rank that was not captured, which is all that shows of it."""
    if len(job.workers) == job.world_size:
        return
    for wait in tables.rows(_LONGEST_WAIT_FOR_UNCAPTURED, job.name, _LONG_WAIT_NS):
        yield (
            f"{who(wait['ranks'])} waited up to {show_time(wait['wait_ns'])} for rank {wait['waited_for']}, "
            f"which was not captured, in {wait['op_name']} #{wait['seq']}"
        )


def _untimed(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    """Yield notes on the ranks that have no collectives, or no times for them."""
    timed = dict(tables.execute(_TIMED, job.name).fetchall())
    if not timed:
        yield "there are no HCCL records, so ranks cannot be compared; capture with the switch hccl"
    elif silent := sorted(job.workers.keys() - timed.keys()):
        yield f"{who(silent)} recorded no collective, and cannot be compared with the others"
    if untimed := sorted(rank for rank, has_times in timed.items() if not has_times):
        yield f"times of {who(untimed)} are not measured (no usable device log), so nobody is blamed for them"


def _limitations(job: JobInfo) -> Iterator[str]:
    """Yield a note for each limitation that a reader stated, with the ranks that it holds for."""
    affected: dict[Limitation, list[int]] = defaultdict(list)
    for rank, worker in job.workers.items():
        for limitation in dict.fromkeys(worker.run.limitations):
            affected[limitation].append(rank)
    for limitation, ranks in affected.items():
        where = "" if len(ranks) == len(job.workers) else f" on {who(ranks)}"
        note = f"{limitation.untested} could not be judged{where}: {limitation.cause}"
        if limitation.remedy:
            note += f"; {limitation.remedy}"
        yield note


def _lone_links(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    """Yield a note on each link that is the only one of its type, if it falls far short of its kind."""
    if len(job.nodes) > 2 or not job.judged:
        return
    for link in tables.rows(_LONE_LINKS, job.name):
        nominal_gbps = _NOMINAL_GBPS.get(link["link"], 0)
        if link["best_gbps"] < nominal_gbps / 2:
            ends = f"{who([link['first']], job)} and {who([link['second']], job)}"
            yield (
                f"the {link['link']} link between {ends} moves {link['best_gbps']:.1f} GB/s at best, where "
                f"{nominal_gbps:g} or more is nominal; it has no other link to be compared with, so check it "
                "with a bandwidth test"
            )


def _unpaired(tables: CaptureTables, job: JobInfo) -> Iterator[str]:
    """Yield a note for each reason why some ranks' collectives were left unpaired."""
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
