"""Who waits for whom in a job that has come to a standstill."""

from collections import defaultdict
from dataclasses import dataclass, field

from msprof_agent.protocol.job_status import LatestOperation, WatchedGroup
from msprof_agent.watch.ranks import Rank, Ranks

MIN_COLLECTIVES = 10
"""Sends and receives leave the counters as they are. A rank that has run fewer collectives than this may
belong to a pure pipeline, whose progress cannot be seen at all."""


@dataclass(eq=False)
class Wait:
    """One unfinished operation of one group."""

    operation: LatestOperation
    waiters: list[int]
    awaited: list[int] = field(default_factory=list)
    """The members that have not entered. A send or receive names no peer, so there it is every member."""
    unknown: list[int] = field(default_factory=list)
    """The members of which nothing can be believed."""

    def __str__(self) -> str:
        operation = self.operation
        if operation.is_point_to_point:
            return f"a send or receive in group {operation.group.name}"
        return f"{operation.op_type} #{operation.seq} of group {operation.group.name}"


class StalledOperations:
    """The operations of a job that have stood still for `stall_after` seconds."""

    def __init__(self, ranks: Ranks, stall_after: float) -> None:
        self.ranks = ranks
        self._stall_after = stall_after
        self.waits: list[Wait] = []
        self.may_move = False
        """Whether some operation waits for a rank that is still at work, and so may yet finish."""
        for wait in self._long_waits():
            if self._involves_working_rank(wait):
                self.may_move = True
            else:
                self.waits.append(wait)

    def is_still(self, rank: Rank) -> bool:
        """Return whether a rank has done nothing for long, or is not known to be running."""
        return rank.state != "live" or rank.still_seconds >= self._stall_after

    def is_waiting(self, rank: Rank) -> bool:
        """Return whether a rank has long been inside an operation, or was when it was lost.

        A rank that timed out, or that was killed after a long wait, is a victim of the hang like the rest.
        """
        if rank.state == "failed":
            return bool(rank.unfinished)
        if rank.state in ("live", "silent"):
            return rank.still_seconds >= self._stall_after and bool(rank.unfinished)
        return False

    def live_waiters(self) -> list[int]:
        waiters = {number for wait in self.waits for number in wait.waiters}
        return sorted(number for number in waiters if self.ranks[number].state == "live")

    def _long_waits(self) -> list[Wait]:
        """Return a wait for each unfinished collective, and one for all the sends and receives of a group."""
        alike: dict[tuple[WatchedGroup, int | None], dict[int, LatestOperation]] = defaultdict(dict)
        for rank in filter(self.is_waiting, self.ranks.values()):
            for operation in rank.unfinished:
                if not operation.is_point_to_point:
                    alike[operation.group, operation.seq][rank.number] = operation
                elif sum(other.seq for other in rank.operations) >= MIN_COLLECTIVES:
                    alike[operation.group, None][rank.number] = operation
        return [self._wait(by_rank) for by_rank in alike.values()]

    def _wait(self, operation_by_rank: dict[int, LatestOperation]) -> Wait:
        waiters = list(operation_by_rank)
        operation = operation_by_rank[waiters[0]]
        wait = Wait(operation, waiters)
        for number in sorted(set(operation.group.ranks()).difference(waiters)):
            member = self.ranks.get(number)
            if member is None or member.state == "unknown":
                wait.unknown.append(number)
            elif operation.is_point_to_point or collectives_begun(member, operation.group) < operation.seq:
                wait.awaited.append(number)
        return wait

    def _involves_working_rank(self, wait: Wait) -> bool:
        """Return whether a member is on its way to the operation, or has only just entered it."""
        operation = wait.operation
        for number in operation.group.ranks():
            member = self.ranks.get(number)
            if member is None or self.is_still(member):
                continue
            if operation.is_point_to_point or not _has_left(member, operation):
                return True
        return False


def _has_left(rank: Rank, collective: LatestOperation) -> bool:
    latest = rank.latest_in(collective.group)
    if latest is None:
        return False
    return latest.seq > collective.seq or (latest.seq == collective.seq and latest.finished)


def collectives_begun(rank: Rank, group: WatchedGroup) -> int:
    latest = rank.latest_in(group)
    if latest is None:
        return 0
    return latest.seq
