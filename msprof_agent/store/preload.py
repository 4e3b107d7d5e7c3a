"""What the fork server does once, so that no query or decoding process has to."""

from msprof_agent.logs import configure_logs
from msprof_agent.readers.catalog import stored_schemas
from msprof_agent.store import database, tables

__all__ = ["database", "tables"]

configure_logs()
stored_schemas()
