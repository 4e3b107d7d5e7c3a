"""What the fork server does once, so that no query or decoding process has to."""

import sys

import structlog

from msprof_agent.readers.catalog import stored_schemas
from msprof_agent.store import database, tables

__all__ = ["database", "tables"]

# Standard output belongs to the command's result.
structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
stored_schemas()
