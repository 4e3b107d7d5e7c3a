"""Reads ranks' traces from the tables of single runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import Array, groups_of
from msprof_agent.rank.sums import OPERATOR
from msprof_agent.rank.traces import (
    CommOps,
    Handovers,
    Kernels,
    Marks,
    OperatorRoles,
    RankTrace,
    SomeSpans,
    concatenate,
    empty,
    take,
)
from msprof_agent.store.database import Database

_OPTIMIZER = "adam|sgd|lamb([^d]|$)|optimi[sz]er|momentum|rmsprop|adagrad|adafactor|muon"
_ATTENTION = "attention|attn"
_NEEDS_ALL = "all_?reduce|all_?gather|reduce_?scatter"
_BATCH_ROWS = 500_000

_KERNELS = f"""
    SELECT rank, start_ns - clock_offset_ns AS start, end_ns - clock_offset_ns AS "end",
           {OPERATOR} AS operator, coalesce(launch_ns, start_ns) - clock_offset_ns AS launch
    FROM stored_tasks t JOIN sources o ON o.run_id = t.run_id AND coalesce(o.device_id = t.device_id, true)
    WHERE kind = 'kernel' AND end_ns >= start_ns"""

# A member that names no device is that of its run's only one.
_COMM_OPS = f"""
    WITH own_members AS (
        SELECT DISTINCT member, rank, clock_offset_ns, group_hash, p2p, coalesce(fused, false) AS fused
        FROM stored_rank_members m JOIN sources o USING (run_id)
        WHERE m.device_id IS NOT DISTINCT FROM o.device_id OR (m.device_id IS NULL AND is_only_device)
    )
    SELECT rank, start_ns - clock_offset_ns AS start, end_ns - clock_offset_ns AS "end",
           coalesce(launch_ns, start_ns) - clock_offset_ns AS launch, member, own_seq::INTEGER AS own_seq,
           (hash(group_hash, op_name_hash) >> 1)::BIGINT AS label,
           coalesce(stream_id, (hash(group_hash, if(p2p, op_name_hash, 0)) >> 1)::BIGINT) AS lane, p2p,
           n.hash NOT NULL AND NOT fused AS needs_all, coalesce(bytes, 0) AS bytes
    FROM stored_rank_ops JOIN own_members USING (member)
    LEFT JOIN (FROM names WHERE regexp_matches(name, '{_NEEDS_ALL}', 'i')) n ON n.hash = op_name_hash
    WHERE end_ns >= start_ns"""

# Where a run has marks on the device, those on the host are not used.
_MARKS = """
    SELECT rank, min(start_ns - clock_offset_ns) AS start, max(end_ns - clock_offset_ns) AS "end", step,
           coalesce(on_device, false) AS on_device
    FROM stored_step_marks JOIN sources USING (run_id)
    WHERE end_ns > start_ns AND step NOT NULL GROUP BY rank, step, on_device
    QUALIFY on_device IS NOT DISTINCT FROM max(on_device) OVER (PARTITION BY rank)"""

_HANDOVERS = """
    SELECT rank, start_ns - clock_offset_ns AS start, end_ns - clock_offset_ns AS "end",
           requested_ns - clock_offset_ns AS requested
    FROM stored_handovers JOIN sources USING (run_id) WHERE end_ns >= start_ns AND requested_ns NOT NULL"""


@dataclass(frozen=True)
class RankSource:
    """Where a rank's rows are found, and the clock on which its times are wanted."""

    rank: int
    run_id: int
    device_id: int | None
    is_only_device: bool
    """Whether its run has no other device."""
    clock_offset_ns: int = 0


def read_traces(database: Database, sources: Sequence[RankSource]) -> dict[int, RankTrace]:
    """Return the trace of each of these ranks that has a measured kernel or collective."""
    if not sources:
        return {}
    database.connection.register("sources", pa.Table.from_pylist([asdict(source) for source in sources]))
    kernels = read_by_rank(database, Kernels, _KERNELS)
    comm = read_by_rank(database, CommOps, _COMM_OPS)
    marks: dict[int, Marks] = {}
    handovers: dict[int, Handovers] = {}
    if database.files["step_marks"]:
        marks = read_by_rank(database, Marks, _MARKS)
        handovers = read_by_rank(database, Handovers, _HANDOVERS)

    no_kernels = empty(Kernels)
    no_comm = empty(CommOps)
    return {
        rank: RankTrace(
            rank, kernels.get(rank, no_kernels), comm.get(rank, no_comm), marks.get(rank), handovers.get(rank)
        )
        for rank in sorted(kernels.keys() | comm.keys())
    }


def read_by_rank(
    database: Database, kind: type[SomeSpans], sql: str, *parameters: object
) -> dict[int, SomeSpans]:
    """Return the rows of a query by their column `rank`. Its other columns are the fields of `kind`."""
    parts: dict[int, list[SomeSpans]] = defaultdict(list)
    for batch in database.batches(sql, *parameters, rows=_BATCH_ROWS):
        spans = kind(*(batch[column.name].to_numpy(zero_copy_only=False) for column in fields(kind)))
        for rank, rows in groups_of(batch["rank"].to_numpy()):
            parts[rank].append(take(spans, rows))
    return {rank: _by_start(concatenate(parts.pop(rank))) for rank in sorted(parts)}


def _by_start(spans: SomeSpans) -> SomeSpans:
    if (spans.start[1:] >= spans.start[:-1]).all():
        return spans
    return take(spans, np.argsort(spans.start, kind="stable"))


def operator_roles(database: Database) -> OperatorRoles:
    """Return the operators whose role shows in their names."""

    def matching(pattern: str) -> Array:
        found = database.execute("SELECT hash FROM names WHERE regexp_matches(name, ?, 'i')", pattern)
        return np.array([key for (key,) in found.fetchall()], np.int64)

    return OperatorRoles(matching(_OPTIMIZER), matching(_ATTENTION))
