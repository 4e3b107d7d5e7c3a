"""The file in the store that carries alerts over a restart."""

from pathlib import Path

import msgspec

from msprof_agent.disk.files import Disk
from msprof_agent.errors import Error
from msprof_agent.protocol.alerts import Alert
from msprof_agent.watch.alerts import TrackedAlert
from msprof_agent.watch.budget import StartedCapture

FILE_NAME = "alerts.json"
VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class SavedAlerts(_Versioned):
    """The alerts and their undelivered changes are one file, so that a crash cannot part them."""

    alerts: list[TrackedAlert] = msgspec.field(default=[], name="cases")
    captures: list[StartedCapture] = []
    undelivered: dict[str, list[Alert]] = {}
    """The changes that each channel has yet to deliver."""


def load_alerts(disk: Disk, path: Path) -> SavedAlerts:
    """Return what was saved. A file of a later release is refused, and left as it is."""
    found = disk.load(path, _Versioned)
    if found and found.version > VERSION:
        raise Error(
            f"{path} has alerts format {found.version}, and this release reads up to {VERSION}; "
            "upgrade msprof-agent"
        )
    return disk.load(path, SavedAlerts) or SavedAlerts(VERSION)
