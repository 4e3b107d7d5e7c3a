"""Each worker's rank in its job, and the rank that each place in a group stands for."""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, pairwise
from statistics import median_high

from msprof_agent.job.workers import Member, Worker


@dataclass(eq=False)
class Group:
    """One communicator of one job."""

    hash: int
    size: int | None = None
    members: list[Member] = field(default_factory=list)
    ranks: dict[int, int] = field(default_factory=dict)
    """The global rank at each place, as far as it is known."""
    role: str | None = None

    @property
    def id(self) -> str:
        """The hash as users see it: unsigned, in decimal."""
        return str(self.hash % 2**64)

    @property
    def captured(self) -> set[int]:
        """The ranks of the members that a run supplies."""
        return {member.worker.rank for member in self.members}


def assign_ranks(workers: list[Worker]) -> bool:
    """Give each of a job's workers a rank of its own. Return whether some had to be assumed."""
    taken = set()
    unnumbered = []
    for worker in workers:
        if worker.stated_rank is None:
            unnumbered.append(worker)
        else:
            worker.rank = worker.stated_rank
            taken.add(worker.rank)

    if _guess_ranks(unnumbered, taken):
        return False

    # A run with no collective may be a stray, and must not move the ranks that the others' records give.
    communicating = [worker for worker in unnumbered if worker.members]
    are_guessed = bool(communicating) and _guess_ranks(communicating, taken)
    if are_guessed:
        taken.update(worker.rank for worker in communicating)
        unnumbered = [worker for worker in unnumbered if not worker.members]

    free = (rank for rank in count() if rank not in taken)
    node_order = _order_nodes(workers)
    busy_devices = {(worker.node, worker.device) for worker in workers if worker.members}

    def strays_last(worker: Worker) -> tuple[bool, int]:
        is_stray = not worker.members and (worker.node, worker.device) in busy_devices
        return is_stray, node_order[worker.node]

    for worker in sorted(unnumbered, key=strays_last):
        worker.rank = next(free)
    return len(workers) > 1 and not are_guessed


def _guess_ranks(workers: list[Worker], taken: set[int]) -> bool:
    """Number the workers by the first clue that gives each a free rank of its own, if any does."""
    clues: list[Callable[[Worker], int | None]] = [
        _place_in_largest_group,
        lambda worker: worker.run.rank_variable,
    ]
    for clue in clues:
        ranks = [rank for worker in workers if (rank := clue(worker)) is not None]
        if len(set(ranks) - taken) == len(workers):
            for worker, rank in zip(workers, ranks, strict=True):
                worker.rank = rank
            return True
    return False


def _place_in_largest_group(worker: Worker) -> int | None:
    if not worker.members:
        return None
    return max(worker.members, key=lambda member: member.size or 0).place


def _order_nodes(workers: list[Worker]) -> dict[str, int]:
    """Number the nodes so that places rise within every group, and otherwise in the workers' order."""
    nodes = list(dict.fromkeys(worker.node for worker in workers))
    by_name = {node: number for number, node in enumerate(nodes)}
    places: dict[int, dict[int, int]] = defaultdict(dict)
    for worker in workers:
        for member in worker.members:
            if member.place is not None:
                places[member.group][member.place] = by_name[worker.node]

    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(by_name.values(), ()))
    for node_at in places.values():
        for earlier, later in pairwise(node_at[place] for place in sorted(node_at)):
            if earlier != later:
                sorter.add(later, earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return by_name
    order: dict[str, int] = {}
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        number = heapq.heappop(ready)
        order[nodes[number]] = len(order)
        sorter.done(number)
    return order


def find_groups(workers: list[Worker]) -> list[Group]:
    """Return the groups of a job whose workers have ranks. Each member learns what is known of its place."""
    groups: dict[int, Group] = {}
    listed: dict[int, list[int]] = {}
    roles: dict[int, str] = {}
    for worker in workers:
        listed.update(worker.run.groups)
        roles.update(worker.run.group_roles)
        for member in worker.members:
            if member.group not in groups:
                groups[member.group] = Group(member.group)
            groups[member.group].members.append(member)

    for group in groups.values():
        group.role = roles.get(group.hash)
        group.ranks = dict(enumerate(listed.get(group.hash, [])))
        group.size = _usual_size(group) or len(group.ranks) or None
        # A member with lost records comes first, so that a sound one overrules it.
        for member in sorted(group.members, key=lambda member: not member.doubtful):
            if member.place is not None:
                group.ranks[member.place] = member.worker.rank

    largest = max((group.size or 0 for group in groups.values()), default=0)
    everyone = {worker.rank for worker in workers if worker.members}
    for group in groups.values():
        if group.hash not in listed:
            _infer_places(group, largest, everyone)
        place_of = {rank: place for place, rank in group.ranks.items()}
        for member in group.members:
            member.place = place_of.get(member.worker.rank)
            member.size = group.size
    return list(groups.values())


def _usual_size(group: Group) -> int | None:
    """Return the size that the members state. A median overrules one whose record is damaged."""
    sizes = [member.size for member in group.members if member.size]
    if not sizes:
        return None
    return median_high(sizes)


def _infer_places(group: Group, largest: int, everyone: set[int]) -> None:
    """Fill in the places of a group that no run lists, given the ranks that have any collective."""
    captured = group.captured
    in_own_places = all(place == rank for place, rank in group.ranks.items())
    if group.size == largest and captured == everyone and in_own_places and max(captured) < largest:
        # This is the whole world's group, where a place is a rank.
        group.ranks = {place: place for place in range(largest)}
    elif not group.ranks and len(captured) >= (group.size or 0):
        # No record gives a place, as in the format of 2021, and members stand in rising order.
        group.ranks = dict(enumerate(sorted(captured)))


def world_size(workers: list[Worker], groups: list[Group]) -> int:
    """Return how many ranks the job has at least, captured or not.

    Ranks count densely from 0, and groups of one size that share no member lie side by side.
    """
    seen: dict[int, set[int]] = defaultdict(set)
    covered: dict[int, int] = defaultdict(int)
    highest = max(worker.rank for worker in workers)
    for group in groups:
        highest = max(highest, *group.ranks.values(), 0)
        if group.size and seen[group.size].isdisjoint(group.captured):
            seen[group.size] |= group.captured
            covered[group.size] += group.size
    stated = max(worker.run.world_size or 0 for worker in workers)
    return max(highest + 1, stated, *covered.values())
