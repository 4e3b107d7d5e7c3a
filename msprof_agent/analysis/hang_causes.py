"""Which ranks a job that stands still is waiting for, going by its unfinished operations.

The cause is a rank that never came to an operation and waits in no other.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Arrival:
    """One rank's part in an operation that it came to and did not finish. Times are on the job's clock."""

    rank: int
    member: int
    own_seq: int
    group_id: str
    op_name: str
    seq: int
    p2p: bool
    since_ns: int
    """When it began on the device, or else when it was launched."""
    queued_ns: int
    """When it was launched, or else when it began. This gives a rank's operations in their order."""
    waited_for: int | None = None
    """The peer that its open wait names."""


@dataclass(eq=False)
class Meeting:
    """A collective, send or receive that nobody has finished."""

    inside: dict[int, Arrival]
    absent: set[int] = field(default_factory=set)
    """The ranks that are seen not to have come."""
    unseen: set[int | None] = field(default_factory=set)
    """The members of which the data cannot say whether they came. None stands for any of unknown rank."""

    @property
    def first(self) -> Arrival:
        return min(self.inside.values(), key=lambda arrival: arrival.since_ns)


@dataclass
class Standstill:
    """The unfinished operations of one job, and how far the data of each rank reaches."""

    meetings: list[Meeting] = field(default_factory=list)
    logged: set[int] = field(default_factory=set)
    """The ranks whose device logs are whole."""
    obscured: set[int] = field(default_factory=set)
    """The ranks that may be waiting in an operation that no meeting shows."""
    all_captured: bool = True
    active_ns: dict[int, int] = field(default_factory=dict)
    """When each rank last launched, began or ended an operation."""
    queued_ns: dict[int, int] = field(default_factory=dict)
    """When each rank last launched one."""
    watched_ns: dict[int, int] = field(default_factory=dict)
    """Until when any further operation of each rank would have been seen."""


Overlaps = Callable[[Arrival, Meeting], bool]
"""Says whether the rank of an arrival usually goes on to such a meeting while that operation is open."""


def find_causes(stalled: list[Meeting], standstill: Standstill, overlaps: Overlaps) -> set[int]:
    """Return the ranks that the stalled meetings wait for in the end; none if that cannot be told."""
    waits = waits_by_rank(standstill)
    missed: dict[int, list[Meeting]] = defaultdict(list)
    for meeting in stalled:
        for rank in meeting.absent - standstill.obscured:
            missed[rank].append(meeting)

    causes = missed.keys() - waits.keys()
    perhaps_waiting = causes & _last_launched_for_unseen(standstill)
    if perhaps_waiting:
        # Had such a rank waited, the rank that it waited for would be among the causes too.
        return causes if len(causes) == 1 and standstill.all_captured else set()
    if causes:
        return causes
    if causes := _awaited_unseen(stalled, standstill) - waits.keys() - standstill.obscured:
        return causes
    if any(is_seen(meeting, standstill) and not meeting.absent for meeting in stalled):
        return set()

    # Everyone waits somewhere. But a receive that was posted ahead does not hold its rank back.
    free = {
        rank
        for rank, meetings in missed.items()
        if all(wait.p2p for wait in waits[rank]) and all(overlaps(wait, meetings[0]) for wait in waits[rank])
    }
    return free if len(free) == 1 else set()


def is_seen(meeting: Meeting, standstill: Standstill) -> bool:
    """Say whether a whole device log shows the meeting to be open, rather than launches alone."""
    return not standstill.logged.isdisjoint(meeting.inside)


def waits_by_rank(standstill: Standstill) -> dict[int, list[Arrival]]:
    """Return, by rank, the operations that hold it up.

    A rank with no whole log may have finished an operation that all have launched. That holds it only if
    a member is stuck before it.
    """
    waits: dict[int, list[Arrival]] = defaultdict(list)
    launched_by_all = []
    for meeting in standstill.meetings:
        if not meeting.absent and not is_seen(meeting, standstill):
            launched_by_all.append(meeting)
            continue
        # A rank that has only launched the operation, while others wait for it there, is not inside yet.
        outside = set() if meeting.absent else set(awaited_peers(meeting, standstill)) - standstill.logged
        for rank in meeting.inside.keys() - outside:
            waits[rank].append(meeting.inside[rank])

    def is_behind_a_wait(arrival: Arrival) -> bool:
        return any(wait.queued_ns < arrival.queued_ns for wait in waits.get(arrival.rank, ()))

    for meeting in launched_by_all:
        if any(map(is_behind_a_wait, meeting.inside.values())):
            for rank, arrival in meeting.inside.items():
                waits[rank].append(arrival)
    return dict(waits)


def _last_launched_for_unseen(standstill: Standstill) -> set[int]:
    """Return the ranks whose last act was to launch an operation with a partner that is not seen."""
    return {
        rank
        for meeting in standstill.meetings
        if meeting.unseen
        for rank, arrival in meeting.inside.items()
        if arrival.queued_ns >= standstill.queued_ns.get(rank, standstill.active_ns[rank])
    }


def awaited_peers(meeting: Meeting, standstill: Standstill) -> list[int]:
    """Return the peers that the open waits in whole logs name, once for each wait."""
    return [
        arrival.waited_for
        for rank, arrival in meeting.inside.items()
        if rank in standstill.logged and arrival.waited_for is not None
    ]


def _awaited_unseen(stalled: list[Meeting], standstill: Standstill) -> set[int]:
    """Return the ranks with no whole log that open waits point to.

    In a ring each rank waits for its neighbour, whoever the cause is. So a wait names the cause only if
    no other member could be it, or if several waits agree.
    """
    causes: set[int] = set()
    for meeting in stalled:
        if meeting.absent:
            continue
        unknown = meeting.unseen | (meeting.inside.keys() - standstill.logged)
        votes = Counter(rank for rank in awaited_peers(meeting, standstill) if rank in unknown)
        if len(votes) == 1 and (len(unknown) == 1 or votes.total() > 1):
            causes |= votes.keys()
    return causes
