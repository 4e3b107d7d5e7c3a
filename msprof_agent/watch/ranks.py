"""What can be believed of each rank of a job, given how lately its file and its agent were heard."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from msprof_agent.protocol.alerts import RankState
from msprof_agent.protocol.job_status import REPORT_SECONDS, LatestOperation, WatchedGroup
from msprof_agent.text import fold_hosts, fold_numbers
from msprof_agent.watch.launches import Process

AWAY_SECONDS = 5 * REPORT_SECONDS
"""An agent that has not reported for this long is away."""

SLOWEST_HEARTBEAT_SECONDS = 32.0
"""Release 7.0.0 writes every 30 s and a little. This is assumed until a job has shown its own pace."""

OVERDUE_HEARTBEATS = 2
"""A rank that has not written for this many heartbeats has missed a write."""

SILENT_HEARTBEATS = 3
"""A rank is silent after this many heartbeats without a write, or after `stall_after` if that is longer."""


@dataclass(slots=True)
class Rank:
    """One rank, as the hang rules see it."""

    number: int
    node: str | None
    state: RankState
    operations: tuple[LatestOperation, ...] = ()
    still_seconds: float = 0.0
    """For how long it is known to have begun and finished nothing."""
    overdue: bool = False
    """Whether it has missed a write, and so may be about to count as silent."""
    error: str = ""

    @property
    def unfinished(self) -> list[LatestOperation]:
        return [operation for operation in self.operations if not operation.finished]

    def latest_in(self, group: WatchedGroup) -> LatestOperation | None:
        for operation in self.operations:
            if operation.group == group:
                return operation
        return None


Ranks = Mapping[int, Rank]


def assess(processes: Collection[Process], now: float, stall_after: float) -> dict[int, Rank]:
    """Return the ranks of one job by their numbers."""
    heartbeat = _heartbeat(processes)
    silent_after = max(stall_after, SILENT_HEARTBEATS * heartbeat)
    ranks = {}
    for process in processes:
        report = process.report
        rank = Rank(report.rank, process.node, "live", report.operations, report.still_seconds)
        if now - process.heard_at > AWAY_SECONDS or report.problem:
            rank.state = "unknown"
        elif report.error:
            rank.state = "failed"
            rank.error = report.error
        elif report.ended:
            rank.state = "ended"
        elif report.quiet_seconds >= silent_after:
            rank.state = "silent"
        else:
            # The time since the last write counts only as far as the writes before it vouch for. Otherwise
            # a job that writes less often than `stall_after` would seem to stand still between writes.
            rank.still_seconds += min(report.quiet_seconds, report.still_seconds)
            rank.overdue = report.quiet_seconds > OVERDUE_HEARTBEATS * heartbeat
        ranks[rank.number] = rank
    return ranks


def ranks_yet_to_begin(processes: Collection[Process], ranks: Ranks, world_size: int) -> dict[int, Rank]:
    """Return the ranks that have no file because they never began their first operation.

    A rank may also lack a file because nobody watches its node. So the job must still be in its first
    operation, and the rank's place must lie on a node from which other ranks report.
    """
    operations = (operation for rank in ranks.values() for operation in rank.operations)
    if len(ranks) == world_size or any(operation.finished or operation.seq > 1 for operation in operations):
        return {}
    per_node = max(process.report.device for process in processes) + 1
    nodes_by_first_rank = {
        process.report.rank - process.report.device: process.node
        for process in processes
        if ranks[process.report.rank].state == "live" and process.report.device >= 0
    }
    missing = {}
    for first, node in nodes_by_first_rank.items():
        for number in range(max(first, 0), min(first + per_node, world_size)):
            if number not in ranks:
                missing[number] = Rank(number, node, "live", still_seconds=math.inf)
    return missing


def nodes_of(numbers: Iterable[int], ranks: Ranks) -> list[str]:
    return sorted({node for number in numbers if number in ranks and (node := ranks[number].node)})


def name_ranks(numbers: Collection[int], ranks: Ranks) -> str:
    """Return words such as `rank 13 (node1)` or `ranks 8-15 (node1)`."""
    noun = "rank" if len(numbers) == 1 else "ranks"
    if nodes := nodes_of(numbers, ranks):
        return f"{noun} {fold_numbers(numbers)} ({fold_hosts(nodes)})"
    return f"{noun} {fold_numbers(numbers)}"


def _heartbeat(processes: Iterable[Process]) -> float:
    """Return the time between two writes. It is a setting of the job, so its ranks share it."""
    seen = [seconds for process in processes if (seconds := process.report.heartbeat_seconds)]
    if not seen:
        return SLOWEST_HEARTBEAT_SECONDS
    return max(median(seen), REPORT_SECONDS)
