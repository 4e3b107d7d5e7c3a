"""Whether a job hangs, and who hung it.

The rules stand in `_RULES`, surest first, and the first that applies gives the answer. None of them names a
rank that merely waits, so the start of a chain of waits is found without following the chain.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msprof_agent.protocol.alerts import HangCause
from msprof_agent.protocol.job_status import UNKNOWN_OPERATION
from msprof_agent.watch.cycles import ranks_on_every_cycle, single_out
from msprof_agent.watch.ranks import Ranks, name_ranks
from msprof_agent.watch.waits import StalledOperations, Wait

CANNOT_TELL = "the data cannot tell who is at fault"


@dataclass
class Hang:
    """A job's standstill, and its cause as far as the data shows it."""

    cause: HangCause
    culprits: list[int]
    explanation: str
    waiting: list[int] = field(default_factory=list)


def find_hang(ranks: Ranks, stall_after: float) -> Hang | None:
    """Return the job's hang, or None if it moves or it is too early to say."""
    live = [rank for rank in ranks.values() if rank.state == "live"]
    still = [rank.number for rank in live if rank.still_seconds >= stall_after]
    if not still or any(rank.overdue for rank in live):
        return None
    standstill = StalledOperations(ranks, stall_after)
    waiting = standstill.live_waiters()
    if waiting:
        hang = next(filter(None, (rule(standstill) for rule in _RULES)), None)
    elif len(still) == len(live) and 2 * len(live) > len(ranks):
        # Some back ends fail an operation at once when a peer dies, and then nobody is left waiting.
        # A minority that outlives the rest is no sign of that: it may be saving the final checkpoint.
        waiting = still
        hang = _silent(standstill)
    else:
        return None
    if hang:
        hang.waiting = sorted(set(waiting).difference(hang.culprits))
    return hang


def _silent(standstill: StalledOperations) -> Hang | None:
    """A rank has stopped writing. Its counters are stale, so no other rule can be trusted."""
    ranks = standstill.ranks
    silent = sorted(
        n for n, rank in ranks.items() if rank.state == "silent" and not standstill.is_waiting(rank)
    )
    if not silent:
        return None
    return Hang("silent", silent, f"{name_ranks(silent, ranks)} fell silent: killed, stopped or frozen")


def _never_entered(standstill: StalledOperations) -> Hang | None:
    """A rank is behind in a collective and waits nowhere else."""
    return _blame_absent(standstill, _collectives(standstill))


def _other_operation(standstill: StalledOperations) -> Hang | None:
    """Most members of a group have begun one kind of collective, and the rest another."""
    for wait in _collectives(standstill):
        kinds = _kinds_begun(wait, standstill.ranks)
        votes = Counter(kinds.values())
        if len(votes) < 2:
            continue
        place = f"collective #{wait.operation.seq} of group {wait.operation.group.name}"
        [(usual, supporters)] = votes.most_common(1)
        if 2 * supporters <= len(kinds) + len(wait.unknown):
            return Hang("unknown", [], f"{place} is both {' and '.join(sorted(votes))}; {CANNOT_TELL}")
        odd = sorted(number for number, kind in kinds.items() if kind != usual)
        who = name_ranks(odd, standstill.ranks)
        return Hang("other_operation", odd, f"{who} began {kinds[odd[0]]} as {place}, and the rest {usual}")
    return None


def _cycle(standstill: StalledOperations) -> Hang | None:
    """Ranks wait for each other in different groups."""
    waits = _collectives(standstill)
    suspects = ranks_on_every_cycle(waits)
    if suspects is None:
        return None
    if not suspects:
        return Hang("unknown", [], f"ranks wait for each other in several circles; {CANNOT_TELL}")
    culprits = sorted(single_out(suspects, waits, standstill.ranks))
    who = name_ranks(culprits, standstill.ranks)
    if len(culprits) > 1:
        places = " and ".join(str(wait) for wait in waits if not suspects.isdisjoint(wait.waiters))
        return Hang("cycle", culprits, f"{who} wait for each other, in {places}; one of them is out of order")
    entered = next(wait for wait in waits if culprits[0] in wait.waiters)
    missed = next(wait for wait in waits if culprits[0] in wait.awaited)
    return Hang("other_group", culprits, f"{who} blocks in {entered} while its peers are in {missed}")


def _lone_idle_peer(standstill: StalledOperations) -> Hang | None:
    """Sends and receives name no peer, so a rank is named only if they can be waiting for no other."""
    if standstill.may_move or any(wait.unknown for wait in standstill.waits):
        return None
    hang = _blame_absent(standstill, standstill.waits)
    if hang and len(hang.culprits) == 1:
        return hang
    return None


def _cannot_tell(standstill: StalledOperations) -> Hang | None:
    """The job stands still, and nothing sets one rank apart."""
    if standstill.may_move:
        return None
    ranks = standstill.ranks
    wait = min(standstill.waits, key=lambda wait: len(wait.awaited))
    unknown = {number for other in standstill.waits for number in other.unknown}
    if unknown:
        facts = f"{wait} does not finish, and nothing is known of {name_ranks(unknown, ranks)}"
    elif ended := {n for other in standstill.waits for n in other.awaited if ranks[n].state == "ended"}:
        facts = f"{name_ranks(ended, ranks)} ended too soon, or a peer has begun an operation too many"
    elif wait.operation.is_point_to_point or wait.awaited:
        facts = f"{wait} does not finish, and the peers of sends and receives are not recorded"
    else:
        facts = f"every member has entered {wait}, and it does not finish, as when a link or a device fails"
    failed = next((rank for rank in ranks.values() if rank.error), None)
    if failed:
        facts += f"; rank {failed.number} gave up with: {failed.error}"
    return Hang("unknown", [], f"{facts}; {CANNOT_TELL}")


_RULES: tuple[Callable[[StalledOperations], Hang | None], ...] = (
    _silent,
    _never_entered,
    _other_operation,
    _cycle,
    _lone_idle_peer,
    _cannot_tell,
)


def _collectives(standstill: StalledOperations) -> list[Wait]:
    return [wait for wait in standstill.waits if not wait.operation.is_point_to_point]


def _blame_absent(standstill: StalledOperations, waits: Iterable[Wait]) -> Hang | None:
    """Name the ranks that these operations wait for, and that themselves wait for nothing."""
    ranks = standstill.ranks
    missed: dict[int, Wait] = {}
    waiters: dict[int, set[int]] = defaultdict(set)
    for wait in sorted(waits, key=lambda wait: wait.operation.group.size):
        for number in wait.awaited:
            if not standstill.is_waiting(ranks[number]):
                missed.setdefault(number, wait)
                waiters[number].update(wait.waiters[:2])  # Only whether there are several matters.
    # If one rank alone waits for a rank that has ended, it may just as well be running an operation too many.
    culprits = sorted(n for n in missed if ranks[n].state != "ended" or len(waiters[n]) > 1)
    if not culprits:
        return None
    first = ranks[culprits[0]]
    who = name_ranks(culprits, ranks)
    if any(ranks[number].state == "live" for number in culprits):
        return Hang("never_entered", culprits, f"{who} never entered {missed[first.number]}")
    explanation = f"{who} exited before {missed[first.number]}"
    if first.error:
        explanation += f", with: {first.error}"
    return Hang("exited", culprits, explanation)


def _kinds_begun(wait: Wait, ranks: Ranks) -> dict[int, str]:
    """Return the kind of operation that each member has begun as this collective, where that is known."""
    kinds = {}
    for number in set(wait.operation.group.ranks()).difference(wait.unknown):
        latest = ranks[number].latest_in(wait.operation.group)
        if latest is None or latest.is_point_to_point or latest.op_type == UNKNOWN_OPERATION:
            continue
        if latest.seq == wait.operation.seq:
            kinds[number] = latest.op_type
    return kinds
