"""Each rank's kernels and communication as arrays, on its job's aligned clock."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from msprof_agent.arrays import Array, groups_of
from msprof_agent.store.database import Database

_OPTIMIZER = "adam|sgd|lamb([^d]|$)|optimi[sz]er|momentum|rmsprop|adagrad|adafactor|muon"
_ATTENTION = "attention|attn"
_NEEDS_ALL = "all_?reduce|all_?gather|reduce_?scatter"
_BATCH_ROWS = 500_000

_KERNELS = """
    SELECT rank, start_ns - clock_offset_ns AS start, end_ns - clock_offset_ns AS "end",
           coalesce(nullif(op_type_hash, 0), name_hash, 0) AS operator,
           coalesce(launch_ns, start_ns) - clock_offset_ns AS launch
    FROM stored_tasks t JOIN ranks r
         ON r.run_id = t.run_id AND coalesce(r.device_id = t.device_id, true)
    WHERE job = ? AND kind = 'kernel' AND end_ns >= start_ns"""
_COMM_OPS = f"""
    SELECT rank, start_ns AS start, end_ns AS "end", coalesce(launch_ns, start_ns) AS launch, op_id, pair_id,
           (hash(group_id, op_name) >> 1)::BIGINT AS label,
           coalesce(stream_id, (hash(group_id, kind) >> 1)::BIGINT) AS lane,
           kind != 'collective' AS p2p,
           coalesce(regexp_matches(op_name, '{_NEEDS_ALL}', 'i') AND NOT fused, false) AS needs_all,
           judged, coalesce(bytes, 0) AS bytes
    FROM aligned_ops WHERE job = ? AND end_ns >= start_ns"""


@dataclass(frozen=True)
class Spans:
    """Things with a start and an end, as columns in the order of their starts."""

    start: Array
    end: Array

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Kernels(Spans):
    """A rank's kernels."""

    operator: Array
    """The hash of the operator's type, or else of its name."""
    launch: Array
    """When the host queued it. Where that is unknown, this is its start."""


@dataclass(frozen=True)
class CommOps(Spans):
    """A rank's parts in collectives, and its sends and receives."""

    launch: Array
    op_id: Array
    pair_id: Array
    label: Array
    """A number that is equal for operations of one kind in one group."""
    lane: Array
    """A number that is equal for operations which queue behind each other: the stream, or else the group."""
    p2p: Array
    needs_all: Array
    """Whether no member can finish before the last has come. In a broadcast, for one, some can."""
    judged: Array
    """Whether its pairing can be trusted. It cannot where records were lost."""
    bytes: Array
    """How many bytes the rank moved, or 0 where that is unknown."""


@dataclass(frozen=True)
class RankTrace:
    """What one rank's device did."""

    rank: int
    kernels: Kernels
    comm: CommOps


@dataclass(frozen=True)
class OperatorRoles:
    """The hashes of the operators whose names say what their work depends on."""

    optimizer: Array
    """Their work is the same whatever the batch holds."""
    attention: Array
    """Their work grows faster than the length of the sequences, and no expert does it."""


SomeSpans = TypeVar("SomeSpans", bound=Spans)


def take(spans: SomeSpans, rows: Array | slice) -> SomeSpans:
    """Return some rows of these spans."""
    return type(spans)(*(getattr(spans, column.name)[rows] for column in fields(spans)))


def concatenate(parts: Sequence[SomeSpans]) -> SomeSpans:
    """Return the rows of all these parts, one part after the other."""
    if len(parts) == 1:
        return parts[0]
    names = [column.name for column in fields(parts[0])]
    return type(parts[0])(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def starting_within(spans: SomeSpans, since: int, until: int) -> SomeSpans:
    """Return the spans that start in this time."""
    return take(spans, slice(*np.searchsorted(spans.start, [since, until])))


def empty(kind: type[SomeSpans]) -> SomeSpans:
    """Return no spans of this kind."""
    return kind(*(np.zeros(0, np.int64) for _ in fields(kind)))


def read_by_rank(tables: Database, kind: type[SomeSpans], sql: str, job: str) -> dict[int, SomeSpans]:
    """Return the rows of a query by their column `rank`. Its other columns are the fields of `kind`."""
    parts: dict[int, list[SomeSpans]] = defaultdict(list)
    for batch in tables.batches(sql, job, rows=_BATCH_ROWS):
        spans = kind(*(batch[column.name].to_numpy(zero_copy_only=False) for column in fields(kind)))
        for rank, rows in groups_of(batch["rank"].to_numpy()):
            parts[rank].append(take(spans, rows))
    found = {}
    for rank in sorted(parts):
        spans = concatenate(parts.pop(rank))
        in_order = (spans.start[1:] >= spans.start[:-1]).all()
        found[rank] = spans if in_order else take(spans, np.argsort(spans.start, kind="stable"))
    return found


_set_aside: WeakKeyDictionary[Database, dict[str, list[RankTrace]]] = WeakKeyDictionary()


def read_traces(tables: Database, job: str) -> list[RankTrace]:
    """Return the trace of each rank of a job that has a measured kernel or collective."""
    if traces := _set_aside.get(tables, {}).pop(job, None):
        return traces
    kernels = read_by_rank(tables, Kernels, _KERNELS, job)
    comm = read_by_rank(tables, CommOps, _COMM_OPS, job)
    no_kernels = empty(Kernels)
    no_comm = empty(CommOps)
    ranks = sorted(kernels.keys() | comm.keys())
    return [RankTrace(rank, kernels.get(rank, no_kernels), comm.get(rank, no_comm)) for rank in ranks]


def set_aside(tables: Database, job: str, traces: list[RankTrace]) -> None:
    """Keep one job's traces for the next to read them. A first report would otherwise read them twice."""
    _set_aside[tables] = {job: traces}


def operator_roles(tables: Database) -> OperatorRoles:
    """Return the operators whose role shows in their names."""

    def matching(pattern: str) -> Array:
        found = tables.execute(
            "SELECT hash FROM names WHERE regexp_matches(name, ?, 'i')", pattern
        ).fetchall()
        return np.array([key for (key,) in found], np.int64)

    return OperatorRoles(matching(_OPTIMIZER), matching(_ATTENTION))
