"""One rank's rows, on its job's clock and with their steps, from which each file of its folder is written.

Ranks are taken one at a time, so memory follows the largest rank and not the job.
"""

from msprof_agent.job.catalog import Worker
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql

# Huawei writes a time as microseconds with three decimals, which a float cannot hold.
_MICROSECONDS = "CREATE OR REPLACE TEMP MACRO microseconds(ns) AS (ns::DECIMAL(30, 0) * 0.001)::VARCHAR"
_SHAPES = "SELECT DISTINCT * FROM stored_shapes"
_ALL_OPS = "FROM aligned_ops WHERE start_ns IS NOT NULL AND end_ns IS NOT NULL ORDER BY job, rank"

_STEPS = "FROM step_times WHERE job = ? AND rank = ?"

# A group's place is known for every member that was captured, unless the source gives no places at all.
_OPS = """
    SELECT o.*, coalesce(op_name, '') || '_' || right(o.group_id, 3) || '_' || seq || '_1' AS label,
           CASE WHEN o.start_ns <= s.end_ns THEN step END AS step,
           coalesce(step, (SELECT min(step) FROM own_steps), 1) AS nearest_step, place
    FROM (SELECT * FROM export_ops WHERE job = $1 AND rank = $2) o
    ASOF LEFT JOIN own_steps s ON o.start_ns >= s.start_ns
    JOIN (SELECT member, coalesce(place, list_position(ranks, rank) - 1, 0) AS place
          FROM members LEFT JOIN groups USING (job, group_hash) WHERE job = $1 AND rank = $2)
        USING (member)"""

_TASKS = f"""
    SELECT t.* REPLACE (t.start_ns - $3 AS start_ns, t.end_ns - $3 AS end_ns), t.start_ns AS own_start_ns,
           {name_sql("name_hash", "n")} AS name, o.name AS op_type, k.name AS task_type,
           CASE WHEN t.start_ns - $3 <= s.end_ns THEN step END AS step
    FROM (SELECT * FROM stored_tasks WHERE run_id = $1 AND device_id = $2 AND NOT is_hccl
                                       AND start_ns IS NOT NULL AND end_ns IS NOT NULL) t
    ASOF LEFT JOIN own_steps s ON t.start_ns - $3 >= s.start_ns
    LEFT JOIN names n ON n.hash = name_hash
    LEFT JOIN names o ON o.hash = op_type_hash
    LEFT JOIN names k ON k.hash = task_type_hash"""


def prepare_export(tables: CaptureTables) -> None:
    """Work out once what the files of every rank are made from."""
    tables.connection.execute(_MICROSECONDS)
    tables.save_as("export_shapes", _SHAPES)
    tables.save_as("export_ops", _ALL_OPS)


def select_rank(tables: CaptureTables, job: str, worker: Worker) -> None:
    """Make `own_steps`, `own_ops` and `own_tasks` this rank's, and set the variables that name it."""
    tables.save_as("own_steps", _STEPS, [job, worker.rank])
    tables.save_as("own_ops", _OPS, [job, worker.rank])
    tables.save_as("own_tasks", _TASKS, [worker.run.id, worker.device, worker.clock_offset_ns])
    tables.connection.execute("SET VARIABLE run_id = ?", [worker.run.id])
    tables.connection.execute("SET VARIABLE device_id = ?::BIGINT", [worker.device])
    tables.connection.execute("SET VARIABLE clock_offset_ns = ?", [worker.clock_offset_ns])
