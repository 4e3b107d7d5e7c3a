"""The timeline of a text export: torch_npu's `trace_view.json`, or msprof's `msprof_*.json`.

It is one JSON array of Chrome trace events, which is read as a stream. An event's meaning follows from the
name of its process, and for a collective also from the name of its thread.
"""

from pathlib import Path

from msprof_agent.model import tables
from msprof_agent.readers.parsed.database_collectives import group_hash
from msprof_agent.readers.parsed.host import offer_framework_spans
from msprof_agent.readers.parsed.workspace import Workspace

_NOTIFY_BYTES = 4
"""An RDMA send of this size is a signal. The timeline does not say which sends carry data."""
_KERNEL_TYPES = "^(KERNEL_)?(AI_?(CORE|VECTOR_CORE|VEC|V|CPU)|MIX_AI[CV]|DSA_SQE|DVPP)$"

# Call stacks make up most of a timeline, and are dropped here.
_EVENTS = """
    CREATE OR REPLACE TABLE events AS
    SELECT ph, name, cat, pid, TRY_CAST(tid AS BIGINT) AS tid, microseconds_to_ns(ts) AS start_ns,
           start_ns + microseconds_to_ns(dur) AS end_ns,
           CASE WHEN cat = 'cpu_op' THEN json_object('shapes', args ->> 'Input Dims') ELSE args END AS args
    FROM read_json(?, format = 'array', columns = {
        ph: 'VARCHAR', name: 'VARCHAR', cat: 'VARCHAR', pid: 'VARCHAR', tid: 'VARCHAR', ts: 'VARCHAR',
        dur: 'VARCHAR', args: 'JSON'})
    WHERE ph IN ('X', 'M') AND cat IS DISTINCT FROM 'python_function' OR name = 'AI Core Freq'"""

_TRACKS = r"""
    CREATE OR REPLACE MACRO argument(args, key) AS TRY_CAST(args ->> key AS BIGINT);
    CREATE OR REPLACE TABLE processes AS
    SELECT pid, min(args ->> 'name') FILTER (name = 'process_name') AS process,
           min(digits_in(args ->> 'labels')) FILTER (name = 'process_labels') AS device_id
    FROM events WHERE ph = 'M' GROUP BY pid;
    CREATE OR REPLACE VIEW spans AS FROM events JOIN processes USING (pid) WHERE ph = 'X';

    -- Each group has a thread for its collectives, and its planes' threads follow that one.
    CREATE OR REPLACE TABLE hccl_threads AS
    SELECT pid, tid, CASE WHEN prefix(thread, 'Plane') THEN digits_in(thread) END AS plane_id,
           regexp_extract(thread, '^Group (\S+)', 1) AS group_name,
           max(tid) FILTER (plane_id IS NULL) OVER (PARTITION BY pid ORDER BY tid) AS group_tid
    FROM (SELECT DISTINCT pid, tid, args ->> 'name' AS thread FROM events WHERE name = 'thread_name')
    JOIN processes USING (pid) WHERE process IN ('HCCL', 'Communication');

    CREATE OR REPLACE TABLE calls AS
    SELECT tid AS thread_id, lower(args ->> 'level') AS level, regexp_replace(name, '^\w+@', '') AS name,
           start_ns, end_ns, argument(args, 'connection_id') AS launch_id, args ->> 'item_id' AS item
    FROM spans WHERE process = 'CANN';
    CREATE OR REPLACE VIEW first_calls AS
    SELECT DISTINCT ON (launch_id) * FROM calls WHERE launch_id IS NOT NULL ORDER BY launch_id, start_ns;

    CREATE OR REPLACE VIEW framework_spans AS
    SELECT tid AS thread_id, name, start_ns, end_ns, argument(args, 'correlation_id') AS correlation,
           CASE WHEN cat = 'cpu_op' THEN 'operator' WHEN cat = 'GC' THEN 'gc' ELSE 'queue' END AS kind,
           args ->> 'shapes' AS input_shapes
    FROM events WHERE ph = 'X' AND cat IN ('cpu_op', 'enqueue', 'dequeue', 'GC')"""

_COLLECTIVES = f"""
    CREATE OR REPLACE TABLE timeline_ops AS
    SELECT row_number() OVER () + (SELECT count(*) FROM ops) AS op, *
    FROM spans JOIN hccl_threads USING (pid, tid) WHERE plane_id IS NULL;
    INSERT INTO ops BY NAME
    SELECT op, device_id, o.name AS label, o.start_ns, o.end_ns, launch_id, c.start_ns AS launch_ns,
           argument(args, 'count') AS count, stated(args ->> 'data_type') AS data_type,
           stated(args ->> 'alg_type') AS algorithm,
           nullif(stated_id(argument(args, 'rank_size')), 0) AS rank_size
    FROM timeline_ops o LEFT JOIN first_calls c ON launch_id = argument(args, 'connection_id');
    INSERT INTO op_tasks BY NAME
    SELECT op, stated(t.name) AS name, stated_id(t.plane_id) AS plane_id, t.start_ns, t.end_ns,
           stated_id(argument(t.args, 'src rank')) AS place, stated_id(argument(t.args, 'dst rank')) AS peer,
           nullif(argument(t.args, 'size(Byte)'), -1) AS bytes,
           argument(t.args, 'size(Byte)') > {_NOTIFY_BYTES} AS is_payload,
           nullif(stated(t.args ->> 'link type'), 'INVALID_TYPE') AS link,
           nullif(stated(t.args ->> 'transport type'), 'INVALID_TYPE') AS transport,
           argument(t.args, 'stream id') AS stream_id, argument(t.args, 'task id') AS task_id,
           argument(t.args, 'notify_id') AS notify_id
    FROM (FROM spans JOIN hccl_threads USING (pid, tid) WHERE plane_id IS NOT NULL) t
    ASOF JOIN timeline_ops o ON t.pid = o.pid AND t.group_tid = o.tid AND t.start_ns >= o.start_ns"""

_TASKS = f"""
    INSERT INTO timeline_tasks BY NAME
    SELECT device_id, coalesce(argument(args, 'Physic Stream Id'), tid) AS stream_id,
           argument(args, 'Task Id') AS task_id, argument(args, 'Batch Id') AS batch_id,
           stated_id(argument(args, 'Model Id')) AS model_id, t.name, args ->> 'Task Type' AS task_type,
           t.start_ns, t.end_ns, launch_id, c.start_ns AS launch_ns,
           coalesce(launch_id IN (SELECT launch_id FROM ops), false)
               OR serves_hccl(t.name, task_type) AS is_hccl,
           coalesce(regexp_matches(task_type, '{_KERNEL_TYPES}') AND t.name <> task_type, false) AS is_kernel
    FROM spans t LEFT JOIN first_calls c ON launch_id = argument(args, 'connection_id')
    WHERE process = 'Ascend Hardware' AND task_type IS NOT NULL;
    INSERT INTO stated_devices SELECT DISTINCT device_id FROM timeline_tasks"""


def load_timeline(path: Path, workspace: Workspace) -> None:
    workspace.execute(_EVENTS, workspace.plain_path(path))
    for statements in (_TRACKS, _COLLECTIVES, _TASKS):
        workspace.execute(statements)
    for (name,) in workspace.rows("SELECT DISTINCT group_name FROM hccl_threads WHERE group_name <> ''"):
        workspace.execute("INSERT INTO known_groups VALUES (?)", group_hash(name))
    offer_framework_spans(workspace)
    workspace.offer(tables.HOST_CALLS, "SELECT * EXCLUDE (launch_id, item) FROM calls")
    workspace.offer(
        tables.LAUNCHES,
        """SELECT launch_id, thread_id, coalesce(nullif(item, '0'), name) AS name, start_ns, end_ns
           FROM first_calls
           WHERE launch_id IN (SELECT launch_id FROM timeline_tasks UNION SELECT launch_id FROM ops)""",
    )
    workspace.offer(
        tables.FREQUENCIES,
        """SELECT coalesce(device_id, this_device()) AS device_id, start_ns AS time_ns,
                  TRY_CAST(args ->> 'MHz' AS DOUBLE) AS mhz
           FROM events JOIN processes USING (pid) WHERE ph = 'C'""",
    )
