"""Which operations of one job's ranks are the same collective, or a send and its receive."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, permutations

import numpy as np

from msprof_agent.arrays import Array
from msprof_agent.job.bonds import Trial, completeness
from msprof_agent.job.fitting import Fitter
from msprof_agent.job.numbering import Group
from msprof_agent.job.tracks import Track
from msprof_agent.job.workers import Member, Operations, OpKind

_ANCHORS = 3
"""If most of a group does not fit an anchor, the anchor may be the damaged one, so others are tried."""
_TOGETHER_NS = 500_000
"""A send and its receive end within this time of each other, unless one is held by the rest of a batch."""


@dataclass
class Series:
    """The collectives of one group, on whose count its members agree."""

    shifts: dict[Member, int]
    """What each member adds to its own count to get the group's."""
    paired: set[Member]
    """The members whose shift can be trusted."""
    trials: list[Trial]
    """The fits that the trusted shifts come from."""

    @property
    def length(self) -> int:
        """How many collectives the group ran, from its earliest member's first to its latest's last."""
        return max(shift + len(member.op_ids) for member, shift in self.shifts.items())


@dataclass
class Exchange:
    """The operations of two members that may be each other's sends and receives."""

    first: Member
    first_ops: Array
    second: Member
    second_ops: Array
    pairs: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Each row holds the id of an operation of the first member, and that of its partner."""

    @property
    def leads_back(self) -> bool:
        """Whether this is the guessed way from a pipeline's last stage to its first."""
        return self.first.worker.rank > self.second.worker.rank


def pair_collectives(tracks: list[Track], fitter: Fitter) -> Series:
    """Find each member's shift in a group. One that fits nobody is left out, and harms no other."""
    sound = sorted((track for track in tracks if not track.member.doubtful), key=completeness, reverse=True)
    anchor = (sound or tracks)[0]
    agreeing: list[Trial] = []
    for candidate in sound[:_ANCHORS]:
        trials = [
            Trial(track, candidate, fitter.fit(track, candidate)) for track in sound if track is not candidate
        ]
        trials = [trial for trial in trials if trial.fit.possible]
        if len(trials) > len(agreeing):
            anchor = candidate
            agreeing = trials
        is_majority = 2 * (len(agreeing) + 1) > len(sound)
        if is_majority:
            break

    paired = {trial.track.member for trial in agreeing}
    if agreeing or len(sound) == 1:
        paired.add(anchor.member)
    shifts = {track.member: fitter.fit(track, anchor).shift for track in tracks if track is not anchor}
    shifts[anchor.member] = 0
    first = min(shifts[member] for member in paired or shifts)
    return Series({member: max(shift - first, 0) for member, shift in shifts.items()}, paired, agreeing)


def pair_in_order(channel: list[Track], fitter: Fitter) -> Trial | None:
    """Fit the two ends of a channel: the n-th send is the n-th receive, but for a late start."""
    if len(channel) != 2:
        return None
    anchor, track = sorted(channel, key=completeness, reverse=True)
    fit = fitter.fit(track, anchor)
    return Trial(track, anchor, fit) if fit.possible else None


def exchange_of(trial: Trial) -> Exchange:
    """Return the pairs that the fit of a channel gives."""
    own = trial.track.op_ids[trial.in_track()]
    theirs = trial.anchor.op_ids[trial.in_anchor()]
    return Exchange(trial.track.member, own, trial.anchor.member, theirs, np.stack([own, theirs], axis=1))


def unordered_exchanges(groups: list[Group], in_order: list[Trial]) -> list[Exchange]:
    """Return the exchanges of a job that must be paired by time, leaving out those paired in order."""
    senders = [_senders(group) for group in groups]
    exchanges = [exchange for members in senders for exchange in _with_named_peers(members)]
    exchanges += (exchange for members in senders for exchange in _with_neighbours(members))
    ordered = {frozenset((trial.track.member, trial.anchor.member)) for trial in in_order}
    return [exchange for exchange in exchanges if frozenset((exchange.first, exchange.second)) not in ordered]


def _senders(group: Group) -> list[Member]:
    """Return a group's members that have sends or receives and lost no records, by rank."""
    members = (member for member in group.members if member.p2p and member.op_ids and not member.doubtful)
    return sorted(members, key=lambda member: member.worker.rank)


def _with_named_peers(members: list[Member]) -> Iterator[Exchange]:
    """Yield an exchange for each two members that name each other as peers."""
    at_place = {member.place: member for member in members}
    for first in members:
        for place, first_ops in first.peers.items():
            second = at_place.get(place)
            if second and first.place in second.peers and first.worker.rank < second.worker.rank:
                yield Exchange(first, first_ops, second, second.peers[first.place])


def _with_neighbours(members: list[Member]) -> Iterator[Exchange]:
    """Guess the peers of members that name none, as at Level0.

    A pipeline's stages stand a fixed stride of ranks apart, so a wider gap is a stage that is absent. The
    last stage may also send to the first.
    """

    def gap(first: Member, second: Member) -> int:
        return second.worker.rank - first.worker.rank

    if len(members) < 2:
        return
    stride = min(gap(*neighbours) for neighbours in pairwise(members))
    ring = members + members[:1] if len(members) > 2 else members
    for first, second in pairwise(ring):
        if gap(first, second) <= stride and not (first.peers and second.peers):
            yield Exchange(first, np.array(first.op_ids), second, np.array(second.op_ids))


def directions(exchange: Exchange, operations: Operations) -> Iterator[tuple[Array, Array]]:
    """Yield the finished operations of the two members that could be partners, for each direction in turn.

    Each array is in the order of the ends. A batch may go either way, so it is in both directions.
    """
    for first_excluded, second_excluded in permutations((OpKind.SEND, OpKind.RECEIVE)):
        first = _by_end(exchange.first_ops, first_excluded, operations)
        second = _by_end(exchange.second_ops, second_excluded, operations)
        if len(first) and len(second):
            yield first, second


def pair_by_time(exchanges: list[Exchange], operations: Operations) -> None:
    """Give each exchange the pairs that end together on the job's clock, the closest first.

    Only a batch can have a second partner, and not over the way back from the last stage to the first,
    which most pipelines do not have.
    """
    candidates = sorted(
        (exchange.leads_back, gap_ns, first, second, number)
        for number, exchange in enumerate(exchanges)
        for gap_ns, first, second in _ending_together(exchange, operations)
    )
    taken: set[int] = set()
    pairs: list[set[tuple[int, int]]] = [set() for _ in exchanges]
    for leads_back, _, first, second, number in candidates:
        reused = taken.intersection((first, second))
        if any(leads_back or operations.kind[op_id] != OpKind.BATCH for op_id in reused):
            continue
        taken.update((first, second))
        pairs[number].add((first, second))
    for exchange, found in zip(exchanges, pairs, strict=True):
        exchange.pairs = np.array(sorted(found), np.int64).reshape(-1, 2)


def _ending_together(exchange: Exchange, operations: Operations) -> Iterator[tuple[float, int, int]]:
    """Yield the gap between the ends, and the ids, of each two operations that are each other's nearest."""
    lead_ns = exchange.first.worker.clock_offset_ns - exchange.second.worker.clock_offset_ns
    for first, second in directions(exchange, operations):
        first_ends = operations.end[first] - lead_ns
        second_ends = operations.end[second]
        partners = _nearest(second_ends, first_ends)
        mutual = _nearest(first_ends, second_ends)[partners] == np.arange(len(first))
        gaps_ns = np.abs(second_ends[partners] - first_ends)
        chosen = mutual & (gaps_ns < _TOGETHER_NS)
        yield from zip(
            gaps_ns[chosen].tolist(), first[chosen].tolist(), second[partners][chosen].tolist(), strict=True
        )


def _by_end(op_ids: Array, excluded: OpKind, operations: Operations) -> Array:
    """Return those of these operations that ended and are not of the excluded kind, by their ends."""
    chosen = op_ids[(operations.kind[op_ids] != excluded) & np.isfinite(operations.end[op_ids])]
    return np.asarray(chosen[np.argsort(operations.end[chosen], kind="stable")])


def _nearest(rising: Array, moments: Array) -> Array:
    """Return for each moment the index of the nearest of the rising times."""
    midpoints = (rising[1:] + rising[:-1]) / 2
    return np.searchsorted(midpoints, moments)
