"""A track is a row of one member's operations that pairs, one for one, with rows of other members.

All of a member's collectives are one track. Its sends to one peer are another, which pairs with that
peer's receives from it. Tracks that could pair, going by names and places alone, form a family. Two jobs
that use the same group names share their families, and only the times tell their tracks apart.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msprof_agent.arrays import Array
from msprof_agent.job.workers import Member, Operations, OpKind


@dataclass(eq=False)
class Track:
    """The times of a row of operations, with NaN where one is unknown."""

    member: Member
    role: Hashable
    """What no other track of its family can be in the same job, such as its place in the group."""
    op_ids: Array
    needed_from: Array
    """When each operation began, where its partners cannot end before that; else minus infinity."""
    end: Array
    launch: Array
    name: Array
    """The hash that each operation's partners must have too, or 0."""

    @property
    def is_numbered(self) -> bool:
        """Whether its role is a place or a rank, which a second job would repeat."""
        return self.member.place is not None or self.member.worker.stated_rank is not None

    @cached_property
    def measured(self) -> int:
        """How many of the operations were seen to end."""
        return int(np.isfinite(self.end).sum())


Families = dict[Hashable, list[Track]]


def collective_families(members: Iterable[Member], operations: Operations) -> Families:
    """Return a track for each member that ran collectives, by group."""
    families: Families = defaultdict(list)
    for member in members:
        if member.p2p or not member.op_ids:
            continue
        rows = slice(member.op_ids.start, member.op_ids.stop)
        track = Track(
            member,
            role=_role(member),
            op_ids=np.arange(rows.start, rows.stop),
            needed_from=np.where(operations.kind[rows] == OpKind.ROOTED, -np.inf, operations.start[rows]),
            end=operations.end[rows],
            launch=operations.launch[rows],
            name=operations.name[rows],
        )
        families[member.group, member.fused].append(track)
    return families


def p2p_families(members: Iterable[Member], operations: Operations) -> Families:
    """Return a track for each end of each channel between two known places, by channel."""
    families: Families = defaultdict(list)
    for member in members:
        if not member.p2p or member.place is None or member.doubtful:
            continue
        for channel, op_ids in _channels(member, member.place, operations):
            families[member.group, channel].append(_p2p_track(member, op_ids, operations))
    return families


def peerless_families(members: Iterable[Member], operations: Operations) -> Families:
    """Return a track of all the sends and receives of each member that names no peer, by group."""
    families: Families = defaultdict(list)
    for member in members:
        if member.p2p and member.op_ids and not member.peers and not member.doubtful:
            families[member.group].append(_p2p_track(member, np.array(member.op_ids), operations))
    return families


def _p2p_track(member: Member, op_ids: Array, operations: Operations) -> Track:
    # A send may end as soon as its data is buffered, so it does not need its receive.
    is_receive = operations.kind[op_ids] == OpKind.RECEIVE
    return Track(
        member,
        role=_role(member),
        op_ids=op_ids,
        needed_from=np.where(is_receive, -np.inf, operations.start[op_ids]),
        end=operations.end[op_ids],
        launch=operations.launch[op_ids],
        name=np.zeros(len(op_ids), np.int64),
    )


def _role(member: Member) -> Hashable:
    """Return what tells a member from the rest of its job: its place, else its rank, else its device."""
    if member.place is not None:
        return "place", member.place
    if member.worker.stated_rank is not None:
        return "rank", member.worker.stated_rank
    return member.worker.seat


def _channels(
    member: Member, place: int, operations: Operations
) -> Iterator[tuple[tuple[str, int, int], Array]]:
    """Yield each channel of a member with its operations. A batch hides its directions, so it has none."""
    peers = member.peers
    if member.size == 2:
        peers = {1 - place: np.array(member.op_ids, np.int64)}
    for peer, op_ids in peers.items():
        kinds = operations.kind[op_ids]
        sends = op_ids[kinds == OpKind.SEND]
        receives = op_ids[kinds == OpKind.RECEIVE]
        if len(sends) + len(receives) < len(op_ids):
            yield ("between", min(place, peer), max(place, peer)), op_ids
            continue
        if len(sends):
            yield ("from", place, peer), sends
        if len(receives):
            yield ("from", peer, place), receives
