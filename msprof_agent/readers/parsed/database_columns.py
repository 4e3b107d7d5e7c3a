"""The columns that several tables of a process's database have in common."""

from msprof_agent.readers.parsed.sqlite import WantedColumn
from msprof_agent.records.layout import Names

SPAN = {"start_ns": WantedColumn("startNs", required=True), "end_ns": WantedColumn("endNs", required=True)}
TASK_KEY = WantedColumn("globalTaskId", required=True)
THREAD = f"thread & {2**32 - 1}"
"""This SQL gives the thread of a `globalTid`, which holds the process in its upper half."""


def enum_sql(column: str, names: Names) -> str:
    """Return the SQL for the name of a column's number. It is null for a number that has none."""
    cases = " ".join(f"WHEN {number} THEN '{name}'" for number, name in names.items())
    return f"CASE {column} {cases} END"
