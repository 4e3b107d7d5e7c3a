"""The data behind the heat map and a collective's timeline. Times are small enough for JavaScript."""

from typing import Any

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, mix, reduce_by
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql

HEAT_COLUMNS = 160
TIMELINE_RANKS = 32
TIMELINE_TASKS = 20_000


def heat_map(merged: CaptureTables, own: Array) -> dict[str, Any]:
    """Ranks by collectives, in microseconds. Groups that run side by side share a column, and where there
    are too many columns a cell shows the latest entry of those that it covers."""
    ops, members, ranks = merged.ops, merged.topology.members, list(merged.topology.by_rank)
    groups = {group: n for n, group in enumerate(merged.topology.groups)}
    nodes = {group: len({member.worker.node for member in group.members}) for group in groups}
    described = [
        (
            m.worker.rank,
            groups[m.group],
            nodes[m.group],
            m.group.size,
            merged.offsets.get(m.worker.node, 0),
            m.shift,
            m.p2p,
        )
        for m in members
    ]
    rank, group, spread, size, offset, shift, p2p = (
        np.array(described, np.int64).reshape(-1, 7)[ops["member"]].T
    )
    rows = np.flatnonzero((ops["start"] != NONE) & (p2p == 0))
    seq, entered = (ops["own_seq"] + shift)[rows], (ops["start"] - offset)[rows]
    late = entered - _first(mix(group[rows], seq)[: len(rows)], entered)
    moments, column = np.unique(
        _first(mix(spread[rows], size[rows], seq)[: len(rows)], entered), return_inverse=True
    )
    width = min(len(moments), HEAT_COLUMNS)
    cell = np.searchsorted(ranks, rank[rows]) * width + column * width // max(len(moments), 1)
    by_lateness = np.argsort(late, kind="stable")

    def grid(values: Array) -> list[int]:
        cells = np.full(len(ranks) * width, NONE)
        cells[cell[by_lateness]] = values[by_lateness]
        return list(cells.tolist())

    own_in_cell = np.bincount(cell, own[rows], len(ranks) * width)[cell].astype(np.int64)
    return {
        "ranks": ranks,
        "columns": width,
        "collectives": len(moments),
        "groups": [group.id for group in groups],
        "late": grid(late // 1000),
        "own": grid(own_in_cell // 1000),
        "group": grid(group[rows]),
        "seq": grid(seq),
    }


def _first(keys: Array, times: Array) -> Array:
    """For each row, the earliest time of those with its key."""
    known, index = np.unique(keys, return_inverse=True)
    return np.asarray(reduce_by(np.minimum, index, times, len(known), NEVER)[index])


def timeline(merged: CaptureTables, group_id: str, seq: int) -> dict[str, Any]:
    """One collective's tasks by rank and plane. Of a large group, the first and the last to enter."""
    offsets, entries = merged.offsets, []
    members = [member for member in merged.topology.members if member.group.id == group_id]
    for member in [member for member in members if not member.p2p] or members:
        span = merged.spans[member.id]
        if 0 <= (own_seq := seq - member.shift) < span.stop - span.start:
            start, offset = int(merged.ops["start"][span.start + own_seq]), offsets.get(member.worker.node, 0)
            name = merged.names[merged.ops["name"][span.start + own_seq]]
            entries += [(start - offset, member.id, own_seq, name)] if start != NONE else []
    entries.sort()
    shown = entries[: TIMELINE_RANKS // 4] + entries[TIMELINE_RANKS // 4 :][-TIMELINE_RANKS * 3 // 4 :]
    result = {"group_id": group_id, "seq": seq, "members": len(entries), "op_name": "", "tasks": []}
    if not shown:
        return result
    chosen = ", ".join(f"({member}, {own_seq})" for _, member, own_seq, _ in shown)
    tasks = merged.execute(
        f"""SELECT m.rank, plane_id, {name_sql("name_hash", "n")}, start_ns - clock_offset_ns - $1,
                   end_ns - clock_offset_ns - $1, p.rank, bytes, link
            FROM stored_rank_tasks JOIN (VALUES {chosen}) c(member, own_seq) USING (member, own_seq)
            JOIN members m USING (member) LEFT JOIN names n ON hash = name_hash
            LEFT JOIN places p ON p.job = m.job AND p.group_hash = m.group_hash AND p.place = peer
            WHERE start_ns IS NOT NULL ORDER BY 1, 2, 4 LIMIT {TIMELINE_TASKS}""",
        shown[0][0],
    )
    return result | {"op_name": shown[0][3], "tasks": tasks.fetchall()}
