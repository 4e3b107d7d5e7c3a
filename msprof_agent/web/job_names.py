"""The jobs among which a view lets the user choose."""

from msprof_agent.job.tables import CaptureTables


def job_names(tables: CaptureTables) -> list[str]:
    """Return the names of a capture's jobs, in the order of their starts."""
    return [name for (name,) in tables.execute("SELECT job FROM jobs ORDER BY rowid").fetchall()]
