"""What the fork server does once, so that no query or decoding process has to."""

from msprof_agent.logs import configure_logs
from msprof_agent.rank import decoding
from msprof_agent.readers.catalog import stored_schemas

__all__ = ["decoding"]

configure_logs()
stored_schemas()
