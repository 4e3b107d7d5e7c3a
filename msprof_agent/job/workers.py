"""Who took part in a capture and what each did, read from the tables of single runs."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from msprof_agent.arrays import NONE, Array
from msprof_agent.model.runs import RunInfo
from msprof_agent.protocol.producer import MAX_RANK
from msprof_agent.store.database import Database


class OpKind(IntEnum):
    """What an operation's name says about whom it waits for."""

    COLLECTIVE = 0
    ROOTED = 1
    """A collective with one source or one sink, which a member may leave before another has come."""
    SEND = 2
    RECEIVE = 3
    BATCH = 4
    """Several sends and receives that were launched as one."""


@dataclass(eq=False)
class Worker:
    """One device of one run. The merge fills in its rank, its stage and its clock."""

    node: str
    run: RunInfo
    device: int | None
    rank: int = NONE
    stage: int = 0
    clock_offset_ns: int = 0
    stated_rank: int | None = None
    members: list["Member"] = field(default_factory=list, repr=False)

    @property
    def seat(self) -> tuple[str, str | None, int | None]:
        """The device itself. Containers on one node may each count their devices from 0."""
        return self.node, self.run.host, self.device


@dataclass(eq=False)
class Member:
    """A worker's place in a group. Sends and receives, and fused operators, are members of their own."""

    id: int
    worker: Worker
    group: int
    """The hash of the group's name."""
    p2p: bool = False
    fused: bool = False
    place: int | None = None
    size: int | None = None
    op_ids: range = range(0)
    """Where its operations lie in `Operations`, in the order in which it began them."""
    peers: dict[int, Array] = field(default_factory=dict)
    """For each place that it sent to or received from, the ids of those operations."""

    @property
    def doubtful(self) -> bool:
        """Whether records were lost, so that its count of operations cannot be trusted."""
        return self.group in self.worker.run.doubtful_groups


@dataclass
class Operations:
    """Every member's operations, one member after another. An operation's index is its id.

    Times are floats that count from the capture's earliest, so that NaN can stand for an unknown one.
    """

    start: Array
    end: Array
    launch: Array
    name: Array
    kind: Array


# Each pattern is tried in turn on a name in lower case.
_KIND_PATTERNS = {
    OpKind.BATCH: "batch",
    OpKind.RECEIVE: "receive|recv",
    OpKind.SEND: "send",
    OpKind.ROOTED: "broadcast|^(hcom_?)?(reduce|scatter|gather)_*$",
}
_KIND_CASES = " ".join(
    f"WHEN regexp_matches(lower(name), '{pattern}') THEN {kind.value}"
    for kind, pattern in _KIND_PATTERNS.items()
)
OP_KINDS = f"""
    SELECT hash, name, CASE {_KIND_CASES} ELSE {OpKind.COLLECTIVE.value} END AS kind FROM names"""
"""This view gives the `OpKind` that each name stands for."""

_MEMBERS = f"""
    SELECT member, run_id, device_id, group_hash, p2p, coalesce(fused, false),
           max(local_rank) FILTER (local_rank BETWEEN 0 AND {MAX_RANK} - 1),
           max(global_rank) FILTER (global_rank BETWEEN 0 AND {MAX_RANK} - 1),
           max(rank_size) FILTER (rank_size BETWEEN 1 AND {MAX_RANK} - 1)
    FROM stored_rank_members GROUP BY ALL ORDER BY ALL"""
_OPERATIONS = f"""
    SELECT member, own_seq, coalesce(start_ns, {NONE}) AS start, coalesce(end_ns, {NONE}) AS "end",
           coalesce(launch_ns, {NONE}) AS launch, coalesce(op_name_hash, 0) AS name,
           coalesce(kind, {OpKind.COLLECTIVE.value})::TINYINT AS kind
    FROM stored_rank_ops LEFT JOIN op_kinds ON hash = op_name_hash"""
_PEERS = "SELECT member, peer, own_seqs FROM p2p_peers ORDER BY member, peer"


def read_workers(database: Database) -> tuple[list[Worker], Operations]:
    """Return the capture's workers, by node and device, and all their operations."""
    runs = {run.id: (node, run) for node, run in database.runs}
    workers: dict[tuple[int, int | None], Worker] = {}
    for node, run in database.runs:
        for run_device in run.devices:
            workers[run.id, run_device] = Worker(node, run, run_device)

    members = []
    for row in database.execute(_MEMBERS).fetchall():
        member_id, run_id, device, group, p2p, fused, place, flagged_rank, size = row
        node, run = runs[run_id]
        if device is None and len(run.devices) == 1:
            device = run.devices[0]
        worker = workers.setdefault((run_id, device), Worker(node, run, device))
        member = Member(member_id, worker, group, p2p, fused, place, size)
        worker.members.append(member)
        members.append(member)
        if flagged_rank is not None:
            worker.stated_rank = flagged_rank

    devices_in_run = Counter(run_id for run_id, _ in workers)
    for worker in workers.values():
        worker.stated_rank = _stated_rank(worker, alone=devices_in_run[worker.run.id] == 1)
    operations = _read_operations(database, members)
    _read_peers(database, members)
    return sorted(workers.values(), key=natural_order), operations


def natural_order(worker: Worker) -> tuple[str, int, str, int, str, int]:
    """Sort workers by node and device, with `node2` before `node10`."""
    stem = worker.node.rstrip("0123456789")
    return stem, len(worker.node), worker.node, worker.device or 0, worker.run.name, worker.run.id


def _stated_rank(worker: Worker, *, alone: bool) -> int | None:
    """Return the rank from the run's rank file, else from a record, else from the run's list of a group."""
    if alone and worker.run.rank is not None:
        return worker.run.rank
    if worker.stated_rank is not None:
        return worker.stated_rank
    for member in worker.members:
        listed = worker.run.groups.get(member.group, [])
        if member.place is not None and member.place < len(listed):
            return listed[member.place]
    return None


def _read_operations(database: Database, members: list[Member]) -> Operations:
    """Lay the operations out by member, and tell each member where its own lie. `members` rise by id."""
    rows = database.execute(_OPERATIONS).fetchnumpy()
    owners = np.searchsorted(np.array([member.id for member in members], np.int64), rows["member"])
    own_seqs = np.asarray(rows["own_seq"], np.int64)
    counts = np.zeros(len(members), np.int64)
    np.maximum.at(counts, owners, own_seqs + 1)
    firsts = np.cumsum(counts) - counts
    for member, first, count in zip(members, firsts.tolist(), counts.tolist(), strict=True):
        member.op_ids = range(first, first + count)
    op_ids = firsts[owners] + own_seqs

    def laid_out(values: Array, absent: float) -> Array:
        column = np.full(counts.sum(), absent, values.dtype)
        column[op_ids] = values
        return column

    stamps = [np.asarray(rows[name]) for name in ("start", "end", "launch")]
    latest = max(int(times.max(initial=0)) for times in stamps)
    origin = min(int(times.min(initial=latest, where=times != NONE)) for times in stamps)
    start, end, launch = (
        laid_out(np.where(times == NONE, np.nan, times - origin), np.nan) for times in stamps
    )
    name = laid_out(np.asarray(rows["name"]), 0)
    kind = laid_out(np.asarray(rows["kind"]), OpKind.COLLECTIVE)
    return Operations(start, end, launch, name, kind)


def _read_peers(database: Database, members: list[Member]) -> None:
    by_id = {member.id: member for member in members if member.p2p}
    if not by_id:
        return
    for member_id, peer, own_seqs in database.execute(_PEERS).fetchall():
        member = by_id[member_id]
        # On a 950, a task that has no peer names its own rank.
        if peer != member.place:
            member.peers[peer] = member.op_ids.start + np.sort(own_seqs)
