"""Unfinished operations written out by hand, with times in seconds."""

from msprof_agent.analysis.hang_causes import Arrival, Meeting, Standstill

SECOND = 10**9
EVERYONE = set(range(8))


def meeting(
    inside, absent=(), unseen=(), since=10, p2p=False, waited_for=None, queued=None, group="g", seq=0
):
    """Each rank's member has the rank's number."""
    times = since * SECOND, (queued or since) * SECOND
    arrivals = {rank: Arrival(rank, rank, seq, group, "op", seq, p2p, *times, waited_for) for rank in inside}
    return Meeting(arrivals, set(absent), set(unseen))


def standstill_of(
    *meetings, logged=EVERYONE, obscured=(), all_captured=True, watched=60, active=None, queued=None
):
    """Unless `active` says otherwise, a rank was last active when it came to its last meeting."""
    active_ns = {rank: arrival.since_ns for one in meetings for rank, arrival in one.inside.items()}
    active_ns |= in_ns(active)
    watched_ns = in_ns(watched if isinstance(watched, dict) else dict.fromkeys(range(16), watched))
    fields = set(logged), set(obscured), all_captured, active_ns, in_ns(queued), watched_ns
    return Standstill(list(meetings), *fields)


def in_ns(seconds_by_rank):
    return {rank: round(seconds * SECOND) for rank, seconds in (seconds_by_rank or {}).items()}
