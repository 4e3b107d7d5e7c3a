"""The CSV files of a rank's folder, under Huawei's names for their columns."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msprof_agent.job.tables import CaptureTables

_ABSENT = "N/A"
_NO_MODEL = 0xFFFF_FFFF
"""Huawei writes this as the model of a kernel that belongs to none."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TEXT_COLUMNS = ("Name", "Type", "OP Type")

# Huawei ends a start in a tab, so that a spreadsheet takes it for text and keeps its digits.
_KERNELS = f"""
    WITH listed AS (
        SELECT * FROM own_tasks LEFT JOIN export_shapes USING (shape_id) WHERE kind = 'kernel'
        UNION ALL BY NAME
        SELECT step, label AS name, op_name AS op_type, 'COMMUNICATION' AS core, start_ns, end_ns FROM own_ops
    ), counted AS (
        SELECT stream_id, task_id, start_ns AS own_start_ns, list((counter, value)) AS counters
        FROM stored_task_counters
        WHERE run_id = getvariable('run_id') AND device_id = getvariable('device_id') GROUP BY ALL
    )
    SELECT step AS "Step Id", getvariable('device_id') AS "Device_id",
           coalesce(model_id, {_NO_MODEL}) AS "Model ID", task_id AS "Task ID", stream_id AS "Stream ID",
           name AS "Name", op_type AS "Type", NULL AS "OP State", core AS "Accelerator Core",
           microseconds(start_ns) || chr(9) AS "Start Time(us)",
           microseconds(end_ns - start_ns) AS "Duration(us)",
           microseconds(greatest(start_ns - lag(end_ns) OVER (ORDER BY start_ns), 0)) AS "Wait Time(us)",
           coalesce(block_dims, 0) AS "Block Dim", 0 AS "Mix Block Dim",
           '"' || input_shapes || '"' AS "Input Shapes", input_data_types AS "Input Data Types",
           input_formats AS "Input Formats", '"' || output_shapes || '"' AS "Output Shapes",
           output_data_types AS "Output Data Types", output_formats AS "Output Formats", counters
    FROM listed LEFT JOIN counted USING (stream_id, task_id, own_start_ns) ORDER BY start_ns"""

_COUNTERS = """
    SELECT DISTINCT counter FROM stored_task_counters
    WHERE run_id = getvariable('run_id') AND device_id = getvariable('device_id') ORDER BY counter"""

# For Huawei, the bubble is the time spent in plain receives, and the stage is the rest of the step.
_STEPS = """
    WITH bubbles AS (
        SELECT step, sum(end_ns - start_ns) AS bubble_ns FROM own_ops WHERE kind = 'receive' GROUP BY step
    ), parts AS (
        SELECT step, coalesce(compute_ns, 0) / 1e3 AS compute, coalesce(exposed_comm_ns, 0) / 1e3 AS exposed,
               coalesce(overlapped_ns, 0) / 1e3 AS overlapped, coalesce(idle_ns, 0) / 1e3 AS idle,
               coalesce(bubble_ns, 0) / 1e3 AS bubble
        FROM own_steps LEFT JOIN bubbles USING (step)
    )
    SELECT step AS "Step", compute AS "Computing", exposed AS "Communication(Not Overlapped)",
           overlapped AS "Overlapped", exposed + overlapped AS "Communication", idle AS "Free",
           compute + exposed + idle - bubble AS "Stage", bubble AS "Bubble",
           greatest(exposed - bubble, 0) AS "Communication(Not Overlapped and Exclude Receive)",
           0 AS "Preparing"
    FROM parts ORDER BY step"""

_OPERATOR_TYPES = """
    SELECT op_type AS "OP Type", core AS "Core Type", count(*) AS "Count",
           sum(length) AS "Total Time(us)", min(length) AS "Min Time(us)", avg(length) AS "Avg Time(us)",
           max(length) AS "Max Time(us)", 100 * sum(length) / sum(sum(length)) OVER () AS "Ratio(%)"
    FROM (SELECT *, (end_ns - start_ns) / 1e3 AS length FROM own_tasks WHERE kind = 'kernel')
    GROUP BY op_type, core ORDER BY sum(length) DESC"""

_MEMORY = """
    SELECT 'PTA' AS "Component",
           microseconds(time_ns - getvariable('clock_offset_ns')) || chr(9) AS "Timestamp(us)",
           allocated_bytes / 2 ** 20 AS "Total Allocated(MB)",
           reserved_bytes / 2 ** 20 AS "Total Reserved(MB)",
           'NPU:' || device_id AS "Device Type"
    FROM stored_memory WHERE run_id = getvariable('run_id') AND device_id = getvariable('device_id')
    ORDER BY time_ns"""


def write_csv_files(tables: CaptureTables, folder: Path) -> None:
    """Write the selected rank's files. A file that would have no rows is left out."""
    _write(folder / "step_trace_time.csv", tables.stream(_STEPS))
    _write(folder / "op_statistic.csv", tables.stream(_OPERATOR_TYPES))
    _write(folder / "memory_record.csv", tables.stream(_MEMORY))
    if tables.rows("SELECT 1 FROM own_tasks WHERE kind = 'kernel' LIMIT 1"):
        blank = dict.fromkeys(row["counter"] for row in tables.rows(_COUNTERS))
        _write(folder / "kernel_details.csv", (_with_counters(row, blank) for row in tables.stream(_KERNELS)))


def _with_counters(row: dict[str, Any], blank: dict[str, None]) -> dict[str, Any]:
    """Return a kernel's row with a column for each counter that any kernel has."""
    counters = dict(row.pop("counters") or ())
    return row | blank | counters


def _write(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    remaining = iter(rows)
    first = next(remaining, None)
    if first is None:
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(first)
        writer.writerow(_cells(first))
        writer.writerows(map(_cells, remaining))


def _cells(row: dict[str, Any]) -> Iterable[object]:
    """Yield a row's cells. A name that a spreadsheet would run as a formula is made text by an apostrophe."""
    for column, value in row.items():
        if value is None:
            yield _ABSENT
        elif column in _TEXT_COLUMNS and value.startswith(_FORMULA_STARTS):
            yield f"'{value}"
        else:
            yield value
