"""The HCCL merge: ranks are paired by (group, seq), and each rank's tasks are laid out by plane."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Index, Rows, starts_of
from msprof_agent.job.align import align
from msprof_agent.job.ranks import Topology
from msprof_agent.store import database
from msprof_agent.store.database import Database, name_sql
from msprof_agent.store.layout import Store

_KEY = f"m.group_id, {name_sql('t.op_name_hash', 'o')} AS op_name, t.own_seq + m.shift AS seq, m.rank"
_JOINS = "t JOIN members m USING (member) LEFT JOIN names o ON o.hash = t.op_name_hash"

_VIEWS = {
    "hccl_tasks": f"""
        SELECT {_KEY}, plane_id, {name_sql("name_hash", "n")} AS name, p.rank AS peer_rank, bytes, link,
               transport, start_ns, end_ns, start_ns IS NOT NULL AS measured, stream_id, task_id,
               peer AS peer_place
        FROM stored_rank_tasks {_JOINS}
        LEFT JOIN names n ON n.hash = name_hash
        LEFT JOIN places p ON p.group_hash = m.group_hash AND p.place = peer""",
    "planes": f"SELECT {_KEY}, plane_id, tasks, bytes, transit_ns, wait_ns FROM stored_rank_planes {_JOINS}",
    "collectives": f"""
        SELECT {_KEY}, start_ns, end_ns, transit_ns, wait_ns,
               CASE WHEN NOT p2p THEN start_ns - clock_offset_ns
                    - min(start_ns - clock_offset_ns) OVER (PARTITION BY m.group_hash, p2p, own_seq + shift)
               END AS late_ns,
               bytes, sync_ns, p.rank AS waited_for, longest_wait_ns, p2p
        FROM stored_rank_ops {_JOINS}
        LEFT JOIN places p ON p.group_hash = m.group_hash AND p.place = t.waited_for""",
    "transfers": """
        SELECT t.*, m.* EXCLUDE (member), own_seq + shift AS seq,
               CASE WHEN pulled THEN p.rank ELSE m.rank END AS src_rank,
               CASE WHEN pulled THEN m.rank ELSE p.rank END AS dst_rank,
               CASE WHEN p.rank IS NULL THEN m.group_id || '/' || peer END AS unmapped_peer
        FROM stored_rank_links t JOIN members m USING (member)
        LEFT JOIN places p ON p.group_hash = m.group_hash AND p.place = peer""",
    "links": """
        SELECT src_rank, dst_rank, link, sum(bytes)::BIGINT AS bytes, sum(transit_ns)::BIGINT AS transit_ns,
               sum(bytes) FILTER (transit_ns IS NOT NULL) / nullif(sum(transit_ns), 0) AS gbps, unmapped_peer
        FROM transfers GROUP BY ALL""",
}
COMMON = ("ranks", "api_calls", "tasks", "hccl_tasks", "planes", "collectives", "links", "kernel_marks")
TABLES = tuple(dict.fromkeys((*COMMON, *database.PUBLIC)))


class CaptureTables(Database):
    def __init__(self, store: Store, capture: str, **config: Any) -> None:
        super().__init__(store, capture, **config)
        self.undefined |= {**_VIEWS, "ranks": self._ranks, "members": self._members, "places": self._places}

    @cached_property
    def topology(self) -> Topology:
        return Topology(self)

    @cached_property
    def ops(self) -> Rows:
        """Every rank's part in every collective, by member and in its own order."""
        nullable = ("start_ns", "end_ns", "transit_ns", "wait_ns", "waited_for", "longest_wait_ns")
        columns = ", ".join(f"coalesce({name}, {NONE}) AS {name.removesuffix('_ns')}" for name in nullable)
        found = self.execute(f"SELECT member, own_seq, op_name_hash AS name, {columns} FROM stored_rank_ops")
        ops = Rows({name: np.asarray(column, np.int64) for name, column in found.fetchnumpy().items()})
        ids = np.array([member.id for member in self.topology.members], np.int64)
        ops["member"] = Index(ids).nth(ops["member"])
        return ops.take(np.lexsort((ops["own_seq"], ops["member"])))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each member's rows lie in `ops`."""
        edges = [*np.flatnonzero(starts_of(self.ops["member"])).tolist(), self.ops.size]
        return {member.id: slice(*edges[n : n + 2]) for n, member in enumerate(self.topology.members)}

    @cached_property
    def offsets(self) -> dict[str, int]:
        """How far each node's clock is ahead. Reading it also sets every member's shift."""
        return align(
            self.topology.groups, {member: self.ops["end"][rows] for member, rows in self.spans.items()}
        )

    @cached_property
    def names(self) -> dict[int, str]:
        """Of the collectives."""
        return dict(
            self.execute(
                f"""SELECT op_name_hash, coalesce({name_sql("op_name_hash", "n")}, '')
                    FROM (SELECT DISTINCT op_name_hash FROM stored_rank_ops)
                    LEFT JOIN names n ON hash = op_name_hash"""
            ).fetchall()
        )

    def _ranks(self) -> pa.Table:
        rows = [
            (w.rank, w.node, w.run.name, w.device, self.offsets.get(w.node, 0), w.run.id)
            for w in self.topology.workers
        ]
        return _table(rows, rank=int, node=str, run=str, device_id=int, clock_offset_ns=int, run_id=int)

    def _members(self) -> pa.Table:
        offsets = self.offsets
        rows = [
            (
                m.id,
                m.group.hash,
                m.group.id,
                m.group.size,
                m.p2p,
                m.worker.rank,
                m.shift,
                offsets.get(m.worker.node, 0),
                not m.worker.run.limitations,
            )
            for m in self.topology.members
        ]
        return _table(
            rows,
            member=int,
            group_hash=int,
            group_id=str,
            group_size=int,
            p2p=bool,
            rank=int,
            shift=int,
            clock_offset_ns=int,
            judged=bool,
        )

    def _places(self) -> pa.Table:
        rows = [(group.hash, *pair) for group in self.topology.groups for pair in group.ranks.items()]
        return _table(rows, group_hash=int, place=int, rank=int)


def _table(rows: list[Any], **columns: type) -> pa.Table:
    types = {int: pa.int64(), str: pa.string(), bool: pa.bool_()}
    return pa.table(
        {name: pa.array([row[n] for row in rows], types[t]) for n, (name, t) in enumerate(columns.items())}
    )
