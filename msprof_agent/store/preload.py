"""What the fork server does once, so that no query or decoding process has to."""

from msprof_agent.readers.raw.derived import stored_schemas
from msprof_agent.store import database, tables

__all__ = ["database", "tables"]

stored_schemas()
