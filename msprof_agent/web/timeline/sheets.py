"""Sorts the spans of a few ranks into lanes, once, so that every later zoom needs no query.

A sheet holds either the two lanes of each rank in a block of ranks, or all the lanes of one unfolded rank.
Only the sheets that a view touches are made, so a large job's first picture does not wait for all its ranks.
"""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from msprof_agent.arrays import NONE, Array
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql
from msprof_agent.web.timeline.lanes import SortedSpans, SpanKind, running_totals

RANKS_IN_A_BLOCK = 64
NEVER_ENDED_NS = 2**52
"""Stands for the end of a span that has none. It is 52 days from the origin, and exact in JavaScript."""
DEEPEST_CALL = 8
"""Host calls that are nested more deeply are left out."""

COMPUTE = "compute"
COMMUNICATION = "communication"

# Each source gives rank, lane, aligned times, and whichever columns of a label it knows.
# `section` and `number` put a rank's lanes in order.
_CHOSEN = "job = $job AND rank BETWEEN $first AND $last AND start_ns IS NOT NULL"
_ALIGNED = "start_ns - clock_offset_ns AS start_ns, end_ns - clock_offset_ns AS end_ns"
# The runs are chosen first, since the other tasks then need not be read at all.
_TASKS = """
    FROM (FROM stored_tasks WHERE run_id IN (SELECT run_id FROM ranks WHERE rank BETWEEN $first AND $last))
    JOIN ranks USING (run_id, device_id)"""
_OPERATION = "start_ns, end_ns, op_name AS name, 'collective' AS kind, group_id, seq, peer_rank, bytes"

_BLOCK_SOURCES = f"""
    SELECT rank, 0 AS section, 0 AS number, '{COMPUTE}' AS lane, {_ALIGNED}, name_hash, 'kernel' AS kind,
           NULL::VARCHAR AS link
    {_TASKS} WHERE {_CHOSEN} AND kind = 'kernel'
    UNION ALL BY NAME
    SELECT rank, 1 AS section, 0 AS number, '{COMMUNICATION}' AS lane, {_OPERATION}
    FROM aligned_ops WHERE {_CHOSEN}"""

_HOST_CALLS = f"""
    SELECT rank, thread_id, {_ALIGNED}, name_hash
    FROM stored_host_ops JOIN ranks USING (run_id) WHERE {_CHOSEN} AND end_ns > start_ns
    UNION ALL BY NAME
    SELECT rank, thread_id, {_ALIGNED}, coalesce(item, name) AS name
    FROM api_calls JOIN ranks USING (node, run) WHERE {_CHOSEN} AND end_ns > start_ns"""

# A call's depth is the number of calls that are open once it has begun.
_NESTED_HOST_CALLS = f"""
    SELECT *, sum(change) OVER (
        PARTITION BY thread_id ORDER BY if(change = 1, start_ns, end_ns), change, end_ns DESC
        ROWS UNBOUNDED PRECEDING
    )::BIGINT AS depth
    FROM ({_HOST_CALLS}), (VALUES (1), (-1)) changes(change)
    QUALIFY change = 1 AND depth <= {DEEPEST_CALL}"""

_UNFOLDED_SOURCES = f"""
    SELECT rank, 0 AS section, stream_id AS number, concat('stream ', stream_id) AS lane,
           {_ALIGNED}, name_hash, if(kind IN ('kernel', 'wait'), kind::VARCHAR, 'other') AS kind
    {_TASKS} WHERE {_CHOSEN} AND NOT is_hccl
    UNION ALL BY NAME
    SELECT rank, 1 AS section, dense_rank() OVER (ORDER BY member) AS number,
           concat_ws(' ', role, if(p2p, 'sends', 'collectives')) AS lane, {_OPERATION}
    FROM aligned_ops LEFT JOIN (SELECT job, group_id, role FROM groups) USING (job, group_id) WHERE {_CHOSEN}
    UNION ALL BY NAME
    SELECT rank, 2 AS section, plane_id AS number, concat('plane ', plane_id) AS lane, {_ALIGNED}, name_hash,
           coalesce(counts_as::VARCHAR, 'other') AS kind, group_id, peer_rank, bytes, link::VARCHAR AS link
    FROM stored_rank_tasks JOIN members USING (member)
    LEFT JOIN (SELECT job, group_hash, place AS peer, rank AS peer_rank FROM places)
        USING (job, group_hash, peer)
    WHERE {_CHOSEN}
    UNION ALL BY NAME
    SELECT rank, 3 AS section, dense_rank() OVER (ORDER BY thread_id, depth) AS number,
           if(depth = 1, concat('thread ', thread_id), concat('↳ depth ', depth)) AS lane,
           start_ns, end_ns, name, name_hash, 'host' AS kind
    FROM ({_NESTED_HOST_CALLS})"""

_LABEL_COLUMNS = "kind, is_open, group_id, peer_rank, bytes, link"
_KEEP_SPANS = f"""
    SELECT *, end_ns IS NULL AS is_open, hash(name, name_hash, {_LABEL_COLUMNS}) AS label_hash
    FROM ({{sources}})"""
_LABELS = f"""
    SELECT label_hash, coalesce(s.name, {name_sql("name_hash", "n")}, 'unnamed') AS name, {_LABEL_COLUMNS}
    FROM (SELECT DISTINCT ON (label_hash) label_hash, name, name_hash, {_LABEL_COLUMNS} FROM spans) s
    LEFT JOIN names n ON n.hash = name_hash ORDER BY label_hash"""
_LANES = """
    SELECT rank, any_value(lane) AS name, mode(kind) AS kind, count(*) AS size
    FROM spans GROUP BY rank, section, number ORDER BY rank, section, number"""
_SORTED = f"""
    SELECT start_ns - $origin AS start, coalesce(greatest(end_ns, start_ns) - $origin, 0) AS "end", is_open,
           label_hash, coalesce(seq, {NONE}) AS seq
    FROM spans ORDER BY rank, section, number, start_ns"""


class Label(msgspec.Struct):
    """What spans have in common, apart from their times."""

    name: str
    kind: SpanKind
    is_open: bool
    """Whether the span was never seen to end."""
    group_id: str | None
    peer_rank: int | None
    bytes: int | None
    link: str | None


@dataclass(frozen=True)
class SheetKey:
    """Says which sheet is meant. Two keys that are equal give the same spans."""

    capture: str
    job: str
    version: str
    origin_ns: int
    first_rank: int
    is_unfolded: bool

    @property
    def last_rank(self) -> int:
        if self.is_unfolded:
            return self.first_rank
        return self.first_rank + RANKS_IN_A_BLOCK - 1


@dataclass(frozen=True)
class LaneRows:
    """Where one lane lies in a sheet's arrays."""

    rank: int
    name: str
    kind: SpanKind
    rows: slice


@dataclass(frozen=True)
class SheetIndex:
    """The small part of a sheet. Its large part is a file of arrays."""

    labels: list[Label]
    lanes: list[LaneRows]


@dataclass(frozen=True)
class SheetLane:
    """One lane of a sheet that is open."""

    name: str
    kind: SpanKind
    spans: SortedSpans


class Sheet:
    """A sheet whose file is mapped into memory. The file may be deleted once this is made."""

    def __init__(self, index: SheetIndex, file: Path) -> None:
        arrays = np.asarray(np.load(file, mmap_mode="r"))
        self.size = arrays.nbytes
        self.labels = index.labels
        self.lanes: dict[int, list[SheetLane]] = {}
        """The lanes of each rank, from top to bottom."""
        for lane in index.lanes:
            spans = SortedSpans(*arrays[:, lane.rows])
            self.lanes.setdefault(lane.rank, []).append(SheetLane(lane.name, lane.kind, spans))


def write_sheet(tables: CaptureTables, key: SheetKey, file: Path) -> SheetIndex:
    """Write a sheet's arrays to a file, in the order of the fields of `SortedSpans`, and return its index."""
    statement = _KEEP_SPANS.format(sources=_UNFOLDED_SOURCES if key.is_unfolded else _BLOCK_SOURCES)
    tables.save_as("spans", statement, {"job": key.job, "first": key.first_rank, "last": key.last_rank})
    labels = tables.rows(_LABELS)
    hashes = np.array([label.pop("label_hash") for label in labels], np.uint64)
    lanes = _lane_rows(tables)
    found = tables.connection.execute(_SORTED, {"origin": key.origin_ns}).fetchnumpy()
    start: Array = np.asarray(found["start"])
    end = np.where(found["is_open"], NEVER_ENDED_NS, found["end"])
    latest_end = np.empty_like(start)
    busy = np.empty_like(start)
    for lane in lanes:
        latest_end[lane.rows], busy[lane.rows] = running_totals(start[lane.rows], end[lane.rows])
    label = hashes.searchsorted(np.asarray(found["label_hash"]))
    np.save(file, np.stack([start, end, label, np.asarray(found["seq"]), latest_end, busy]))
    return SheetIndex([Label(**row) for row in labels], lanes)


def _lane_rows(tables: CaptureTables) -> list[LaneRows]:
    lanes = []
    first = 0
    for lane in tables.stream(_LANES):
        lanes.append(LaneRows(lane["rank"], lane["name"], lane["kind"], slice(first, first + lane["size"])))
        first += lane["size"]
    return lanes
