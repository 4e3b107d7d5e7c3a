"""The SQL of each reduced table that is a sum. No row of one depends on more than one run."""

from dataclasses import dataclass

import pyarrow as pa

from msprof_agent.model import reduced
from msprof_agent.model.bounds import PIPE_TIMES
from msprof_agent.model.schema import Table
from msprof_agent.store.database import Database

OPERATOR = "coalesce(nullif(op_type_hash, 0), name_hash, 0)"
"""This SQL gives the hash by which a row of `stored_tasks` is known as an operator."""

_OPERATORS = f"""
    SELECT run_id, {OPERATOR} AS operator, count(*) AS calls, sum(end_ns - start_ns) AS total_ns,
           max(end_ns - start_ns) AS longest_ns, bool_or(core = 'AI_CPU') AS on_ai_cpu
    FROM stored_tasks WHERE kind = 'kernel' GROUP BY ALL"""

_PIPES = f"""
    SELECT run_id, {OPERATOR} AS operator, counter, sum(value) AS value, sum(end_ns - start_ns) AS duration_ns
    FROM stored_task_counters JOIN stored_tasks USING (run_id, device_id, stream_id, task_id, start_ns)
    WHERE counter LIKE '{PIPE_TIMES}' AND value NOT NULL AND end_ns NOT NULL GROUP BY ALL"""

_MEMORY = "SELECT run_id, device_id, allocated_bytes, reserved_bytes, time_ns FROM memory_peaks"

_MEMBERS = """
    WITH devices AS (
        SELECT member, min(run_id) AS run_id, min(device_id) AS device_id
        FROM stored_rank_members GROUP BY member
    ), operations AS (
        SELECT *, max(greatest(end_ns, start_ns)) OVER (
                      PARTITION BY run_id, device_id ORDER BY start_ns
                      ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                  ) AS free_ns
        FROM stored_rank_ops JOIN devices USING (member)
    )
    SELECT member, count(*) AS calls, count(start_ns) AS timed, list(DISTINCT op_name_hash) AS op_name_hashes,
           sum(end_ns - start_ns) AS total_ns,
           sum(greatest(start_ns - free_ns, 0)) FILTER (start_ns NOT NULL) AS own_ns,
           sum(bytes) AS bytes, sum(transit_ns) AS transit_ns, sum(wait_ns) AS wait_ns
    FROM operations GROUP BY member"""

_PLANES = """
    SELECT member, plane_id, sum(tasks) AS tasks, sum(bytes) AS bytes, sum(transit_ns) AS transit_ns,
           sum(wait_ns) AS wait_ns
    FROM stored_rank_planes GROUP BY ALL"""

_LINKS = """
    SELECT member, peer, link, pulled, sum(bytes) AS bytes,
           sum(bytes) FILTER (transit_ns NOT NULL) AS timed_bytes, sum(transit_ns) AS transit_ns
    FROM stored_rank_links GROUP BY ALL"""

_P2P_PEERS = """
    SELECT member, peer, list(DISTINCT own_seq) AS own_seqs
    FROM (SELECT member, own_seq, waited_for AS peer FROM stored_rank_ops
          UNION ALL SELECT member, own_seq, peer FROM stored_rank_links
          UNION ALL SELECT member, own_seq, peer FROM stored_rank_tasks)
    WHERE peer NOT NULL AND own_seq NOT NULL AND member IN (SELECT member FROM stored_rank_members WHERE p2p)
    GROUP BY ALL"""


@dataclass(frozen=True)
class Sum:
    """How one reduced table is made."""

    table: Table
    source: str
    """The stored table without which it has no rows."""
    sql: str

    def of(self, database: Database) -> pa.Table:
        """Return its rows for all nodes of this database."""
        if not database.files[self.source]:
            return self.table.schema.empty_table()
        return database.arrow(self.sql).cast(self.table.schema)


SUMS = (
    Sum(reduced.OPERATOR_SUMS, "tasks", _OPERATORS),
    Sum(reduced.PIPE_SUMS, "task_counters", _PIPES),
    Sum(reduced.MEMORY_SUMS, "memory", _MEMORY),
    Sum(reduced.MEMBER_SUMS, "rank_ops", _MEMBERS),
    Sum(reduced.PLANE_SUMS, "rank_planes", _PLANES),
    Sum(reduced.LINK_SUMS, "rank_links", _LINKS),
    Sum(reduced.P2P_PEERS, "rank_ops", _P2P_PEERS),
)
