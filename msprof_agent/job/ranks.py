"""Who each run is, and which global rank each place in a group stands for."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msprof_agent.model.runs import RunInfo
from msprof_agent.protocol.producer import MAX_RANK
from msprof_agent.store.database import Database


@dataclass(eq=False)
class Worker:
    """One device of one run."""

    node: str
    run: RunInfo
    device: int | None
    rank: int = -1
    members: list["Member"] = field(default_factory=list)


@dataclass(eq=False)
class Member:
    """A worker's place in a group. Its sends and receives are a member apart from its collectives."""

    id: int
    worker: Worker
    group: "Group"
    p2p: bool
    place: int | None
    flagged_rank: int | None
    shift: int = 0
    """Added to its own count of collectives, it gives the group's."""


@dataclass(eq=False)
class Group:
    hash: int
    size: int = 0
    members: list[Member] = field(default_factory=list)
    ranks: dict[int, int] = field(default_factory=dict)
    """Global ranks by place, as far as they are known."""

    @property
    def id(self) -> str:
        return str(self.hash % 2**64)

    @property
    def captured(self) -> set[int]:
        return {member.worker.rank for member in self.members}


class Topology:
    def __init__(self, database: Database) -> None:
        runs = {run.id: (node, run) for node, run in database.runs}
        workers = {(run.id, d): Worker(node, run, d) for node, run in database.runs for d in run.devices}
        groups: dict[int, Group] = {}
        self.members: list[Member] = []
        for id, run_id, device, hash, p2p, place, flagged, size in database.execute(
            """SELECT member, run_id, device_id, group_hash, p2p, max(local_rank), max(global_rank),
                      max(rank_size)
               FROM stored_rank_members GROUP BY ALL ORDER BY ALL"""
        ).fetchall():
            node, run = runs[run_id]
            device = run.devices[0] if device is None and len(run.devices) == 1 else device
            worker = workers.setdefault((run_id, device), Worker(node, run, device))
            group = groups.setdefault(hash, Group(hash))
            group.size = max(group.size, _sane(size) or 0)
            self.members.append(Member(id, worker, group, p2p, _sane(place), _sane(flagged)))
            worker.members.append(self.members[-1])
            group.members.append(self.members[-1])
        self.workers = sorted(workers.values(), key=lambda w: (_natural(w.node), w.device or 0, w.run.name))
        self.groups = list(groups.values())
        self.assumed = _assign_ranks(self.workers)
        """Whether some ranks are only a numbering by node and device."""
        self.workers.sort(key=lambda worker: worker.rank)
        self.by_rank = {worker.rank: worker for worker in self.workers}
        self._map_places()

    def _map_places(self) -> None:
        listed = {hash: ranks for worker in self.workers for hash, ranks in worker.run.groups.items()}
        largest = max((group.size for group in self.groups), default=0)
        everyone = {member.worker.rank for member in self.members}
        for group in self.groups:
            captured = group.captured
            group.ranks = {m.place: m.worker.rank for m in group.members if m.place is not None}
            in_own_place = all(place == rank for place, rank in group.ranks.items())
            if group.hash in listed:
                group.ranks = dict(enumerate(listed[group.hash])) | group.ranks
            elif group.size == largest and captured == everyone and in_own_place and max(captured) < largest:
                group.ranks = {place: place for place in range(group.size)}
            elif not group.ranks and len(captured) >= group.size:
                group.ranks = dict(enumerate(sorted(captured)))  # No 2021 record gives a place.
            group.size = max(group.size, len(group.ranks))


def _sane(rank: int | None) -> int | None:
    return rank if rank is not None and 0 <= rank < MAX_RANK else None


def _natural(name: str) -> tuple[str, int, str]:
    stem = name.rstrip("0123456789")
    return stem, len(name) - len(stem), name


def _assign_ranks(workers: list[Worker]) -> bool:
    devices_in_run: dict[int, int] = defaultdict(int)
    for worker in workers:
        devices_in_run[worker.run.id] += 1
    known: dict[tuple[str, int | None], int] = {}
    for worker in workers:
        if (rank := _stated_rank(worker, alone=devices_in_run[worker.run.id] == 1)) is not None:
            worker.rank = known[worker.node, worker.device] = rank
    rest = [worker for worker in workers if worker.rank < 0]
    taken = {worker.rank for worker in workers}
    guesses: tuple[Callable[[Worker], int | None], ...] = (
        _place_in_largest_group,
        lambda w: w.run.rank_variable,
    )
    for guess in guesses:
        seats = {(w.node, w.device): guess(w) for w in sorted(rest, key=lambda w: guess(w) is not None)}
        ranks = [rank for seat, rank in seats.items() if seat not in known]
        if None not in ranks and len(set(ranks) - taken) == len(ranks):
            known = {seat: rank for seat, rank in seats.items() if rank is not None} | known
            break
    assumed = any((worker.node, worker.device) not in known for worker in rest)
    free = (rank for rank in range(2 * len(workers) + 1) if rank not in taken)
    for worker in rest:
        if (worker.node, worker.device) not in known:
            known[worker.node, worker.device] = next(free)
        worker.rank = known[worker.node, worker.device]
    return assumed


def _stated_rank(worker: Worker, *, alone: bool) -> int | None:
    def claims() -> Iterable[int | None]:
        yield worker.run.rank if alone else None
        for member in worker.members:
            yield member.flagged_rank
            listed = worker.run.groups.get(member.group.hash, [])
            yield listed[member.place] if member.place is not None and member.place < len(listed) else None

    return next((rank for rank in claims() if rank is not None), None)


def _place_in_largest_group(worker: Worker) -> int | None:
    return max(worker.members, key=lambda member: member.group.size).place if worker.members else None
