"""The one way in which the daemons, their workers and the command line log: structlog, to standard error.

structlog takes a tenth of a second to import, and most commands never log. So this module imports it only
when it is about to be configured.
"""

import logging
import os
import sys
from collections.abc import MutableMapping
from typing import Any, Literal

from msprof_agent.text import printable

_SYSLOG_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
_NOISY_LIBRARIES = ("mqtt", "amqtt", "transitions")
"""These log each failed attempt to connect, which our own lines already report with the fix."""


def configure_logs(level: str = "warning", layout: Literal["text", "json"] = "text") -> None:
    """Send this process's log events of `level` and above to standard error."""
    import structlog

    processors: list[Any] = [structlog.processors.add_log_level, structlog.processors.format_exc_info]
    if layout == "json":
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
    else:
        processors += [structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False), _as_line]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    for library in _NOISY_LIBRARIES:
        logging.getLogger(library).setLevel(logging.CRITICAL)


def _as_line(_logger: object, _method: str, event: MutableMapping[str, Any]) -> str:
    """Return an event as one line. systemd's journal adds its own time, and reads the level from a prefix."""
    level = event.pop("level")
    time = event.pop("timestamp")
    message = event.pop("event")
    details = [f"{key}={value}" for key, value in event.items()]
    line = printable("  ".join([message, *details]))
    if "JOURNAL_STREAM" in os.environ:
        return f"<{_SYSLOG_PRIORITIES[level]}>{line}"
    return f"{time} {level:<7} {line}"
