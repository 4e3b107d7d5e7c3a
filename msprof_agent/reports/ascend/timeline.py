"""A rank's `trace_view.json`, with the names of processes and arguments that Huawei's tools look for."""

from pathlib import Path

import msgspec

from msprof_agent.job.catalog import Worker
from msprof_agent.job.tables import CaptureTables

_PYTHON = 1
_CANN = 2
_HARDWARE = 3
_COMMUNICATION = 4
_PROCESSES = {_PYTHON: "Python", _CANN: "CANN", _HARDWARE: "Ascend Hardware", _COMMUNICATION: "Communication"}

_ALIGNED = """start_ns - getvariable('clock_offset_ns') AS start_ns,
              end_ns - getvariable('clock_offset_ns') AS end_ns"""
_SPANS = f"""
    SELECT {_PYTHON} AS pid, thread_id AS tid, 'Thread ' || thread_id AS thread, name,
           CASE kind WHEN 'gc' THEN 'GC' ELSE 'cpu_op' END AS cat, {_ALIGNED},
           json_object('Input Dims', coalesce(input_shapes, '')) AS args
    FROM stored_host_ops LEFT JOIN names ON hash = name_hash WHERE run_id = getvariable('run_id')
    UNION ALL
    SELECT {_CANN}, thread_id, 'Thread ' || thread_id, 'Node@launch', NULL, {_ALIGNED},
           json_object('level', 'node', 'item_id', name, 'connection_id', launch_id)
    FROM stored_launches LEFT JOIN names ON hash = name_hash WHERE run_id = getvariable('run_id')
    UNION ALL
    SELECT {_HARDWARE}, stream_id, 'Stream ' || stream_id, name, NULL, start_ns, end_ns,
           json_object('Task Type', coalesce(core, task_type, 'N/A'), 'Physic Stream Id', stream_id,
                       'Task Id', task_id, 'connection_id', launch_id)
    FROM own_tasks
    UNION ALL
    SELECT {_COMMUNICATION}, dense_rank() OVER (ORDER BY group_id), 'Group ' || group_id || ' Communication',
           label, NULL, start_ns, end_ns,
           json_object('connection_id', launch_id, 'count', count, 'data_type', data_type)
    FROM own_ops"""
_EVENTS = f"""
    WITH spans AS (SELECT * FROM ({_SPANS}) WHERE start_ns IS NOT NULL AND end_ns IS NOT NULL)
    SELECT json_object('ph', 'M', 'name', 'thread_name', 'pid', pid, 'tid', tid,
                       'args', json_object('name', thread)) AS event
    FROM (SELECT DISTINCT pid, tid, thread FROM spans)
    UNION ALL
    SELECT json_object('ph', 'X', 'name', coalesce(name, ''), 'cat', coalesce(cat, ''), 'pid', pid,
                       'tid', tid, 'ts', microseconds(start_ns), 'dur', (end_ns - start_ns) / 1e3,
                       'args', args)
    FROM spans"""


def write_timeline(tables: CaptureTables, worker: Worker, path: Path) -> None:
    """Write the selected rank's operators, launches, tasks and collectives."""
    metadata = []
    for pid, name in _PROCESSES.items():
        label = "CPU" if pid in (_PYTHON, _CANN) else f"NPU {worker.device or 0}"
        metadata += [
            {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}},
            {"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}},
        ]
    with path.open("wb") as file:
        file.write(b"[" + b",\n".join(map(msgspec.json.encode, metadata)))
        for row in tables.stream(_EVENTS):
            file.write(b",\n" + row["event"].encode())
        file.write(b"]\n")
