"""The list of captures, which every open page asks for every other second."""

import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from msprof_agent.errors import NotFound
from msprof_agent.local import LocalStore
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.store.layout import Store

SETTLED_SECONDS = 60.0
"""The verdicts below hardly change, so a capture that has one is read only this often."""
_SETTLED_VERDICTS = ("complete", "cut")


class CaptureEntry(msgspec.Struct):
    """One line in the list."""

    name: str
    state: str
    """The verdict, or `stopping`."""
    labels: list[str]
    """Each is written as `key=value`."""
    created_at: float


@dataclass(frozen=True)
class _Reading:
    """An entry, and when it was read from the store."""

    entry: CaptureEntry
    read_at: float
    folder_changed_ns: int
    """It tells a capture from an earlier one of the same name."""

    def is_settled(self) -> bool:
        return self.entry.state in _SETTLED_VERDICTS and time.monotonic() < self.read_at + SETTLED_SECONDS


class CaptureList:
    """Remembers settled captures, since a status takes time for each node and a store may hold many."""

    def __init__(self, store: Store, statuses: LocalStore) -> None:
        self._store = store
        self._statuses = statuses
        self._readings: dict[str, _Reading] = {}

    def newest_first(self) -> list[CaptureEntry]:
        readings = {}
        for name in self._store.captures():
            with suppress(NotFound, FileNotFoundError):  # It is being made, or was deleted just now.
                readings[name] = self._reading(name)
        self._readings = readings
        return sorted((reading.entry for reading in readings.values()), key=lambda entry: -entry.created_at)

    def _reading(self, name: str) -> _Reading:
        changed_ns = self._store.folder(name).stat().st_ctime_ns
        last = self._readings.get(name)
        if last and last.folder_changed_ns == changed_ns and last.is_settled():
            return last
        return _Reading(_entry(self._statuses.status(name)), time.monotonic(), changed_ns)


def _entry(status: CaptureStatus) -> CaptureEntry:
    state = "stopping" if status.phase == "stopping" else status.verdict
    labels = [f"{key}={value}" for key, value in status.labels.items()]
    return CaptureEntry(status.capture, state, labels, status.created_at)
