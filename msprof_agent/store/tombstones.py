"""What is still owed to the nodes that were away when their capture was deleted.

Such a node comes back with the capture running and its spool full. It must be told to stop, and what it
sends must be dropped, or the capture would reappear.
"""

import threading
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from msprof_agent.protocol.commands import MAX_DURATION
from msprof_agent.protocol.entries import Entry, Open
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.store.layout import Store

FILE = "tombstones.json"


class Tombstone(msgspec.Struct, frozen=True):
    """A deleted capture: the nodes that had not closed it, and the id of its start."""

    deleted_at: float
    nodes: frozenset[str]
    start_id: str | int | None


class Tombstones:
    """The tombstones of a store, by capture. Any thread may use them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self.standing = store.disk.load(store.root / FILE, dict[str, Tombstone], disposable=True) or {}

    def erect(self, status: CaptureStatus, now: float) -> None:
        """Remember a capture that has been deleted, if any node had not closed it."""
        absent = frozenset(node.node for node in status.nodes if node.is_open)
        if absent:
            start_id = status.command.id if status.command else None
            self._change(status.capture, Tombstone(now, absent, start_id), now)

    def remove(self, capture: str, now: float) -> None:
        """Forget that a capture was deleted, since the operator wants its data after all."""
        if capture in self.standing:
            self._change(capture, None, now)

    def drops(self, entry: Entry, now: float) -> bool:
        """Say whether an entry belongs to a deleted capture, rather than to a new one of the same name."""
        tombstone = self.standing.get(entry.capture)
        if tombstone is None or entry.node not in tombstone.nodes:
            return False
        opens_another = isinstance(entry, Open) and entry.command.id != tombstone.start_id
        if not (opens_another and self._store.has(entry.capture)):
            return True
        self._change(entry.capture, replace(tombstone, nodes=tombstone.nodes - {entry.node}), now)
        return False

    def _change(self, capture: str, tombstone: Tombstone | None, now: float) -> None:
        """Set or remove a capture's tombstone. Those that are older than any capture can last go too."""
        with self._lock:
            standing = {
                name: old
                for name, old in self.standing.items()
                if name != capture and now - old.deleted_at < MAX_DURATION
            }
            if tombstone:
                standing[capture] = tombstone
            self.standing = standing
            with suppress(OSError):  # On a full disk, it is remembered until this process ends.
                self._store.disk.save(self._store.root / FILE, standing)
