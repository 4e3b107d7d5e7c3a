"""From a connection's frames to the journal, and from the journal to the mirror. No asyncio.

An entry is acked once the journal has synced it. The journal is trimmed once the mirror has.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from msprof_agent.disk.log import Log
from msprof_agent.protocol.entries import Bids, Close, Data, Entry, Ping, Range, Want, declared_size, decode
from msprof_agent.protocol.frames import BadFrame
from msprof_agent.protocol.progress import SilencePolicy
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Key, Mirror
from msprof_agent.store.status import read_status
from msprof_agent.store.tombstones import Tombstones

ROUND_BYTES = 32 * 1024 * 1024
"""After entries of this weight, progress is shown and those who wait for room are woken."""
_ENTRY_COST = 4096
"""Any entry costs about as much to apply as this many bytes of data."""
_SOURCES_PER_WANT = 400
_RANGES_PER_SOURCE = 64
"""These two keep a `Want` within one frame."""


def weight_of(entry: Entry) -> int:
    """Return what an entry costs to apply, in bytes. A small frame can hold a megabyte."""
    if isinstance(entry, Data):
        return _ENTRY_COST + declared_size(entry.payload)
    return _ENTRY_COST


class Session:
    """One node's connection: it journals the node's frames, and counts those that may be acked."""

    def __init__(self, journal: Log, node: str) -> None:
        self._journal = journal
        self._node = node
        self._positions: deque[int] = deque()
        """The position in the journal that follows each entry which is not yet acked."""
        self._acked = 0

    def check(self, frame: bytes) -> Entry | Ping | Bids:
        """Return the message in a frame, if it is one that this node may send."""
        message = decode(frame)
        if isinstance(message, Ping | Bids):
            return message
        if not isinstance(message, Entry):
            raise BadFrame(f"a {type(message).__name__} is not an entry")
        if message.node != self._node:
            raise BadFrame(f"{self._node} may not send entries of {message.node}")
        return message

    def append(self, frame: bytes) -> None:
        self._journal.append(frame)
        self._positions.append(self._journal.end)

    def acked(self) -> int:
        """Return how many of this connection's entries are synced."""
        while self._positions and self._positions[0] <= self._journal.synced:
            self._positions.popleft()
            self._acked += 1
        return self._acked


@dataclass
class Round:
    """What one call of `Ingest.apply` did."""

    weight: int = 0
    changed: set[Key] = field(default_factory=set)
    wants: list[tuple[str, Want]] = field(default_factory=list)
    """The answers to resends, each with the node that asked."""


class Ingest:
    """It carries the journal's entries into the mirror. Only one thread may use it."""

    def __init__(self, store: Store, journal: Log, clock: Callable[[], float]) -> None:
        self.journal = journal
        self.tombstones = Tombstones(store)
        self._store = store
        self._clock = clock
        self._mirror = Mirror(store, clock)
        self._applied = journal.start

    @property
    def behind(self) -> bool:
        return self._applied < self.journal.synced

    def apply(self, done: Round, *, checkpoint: bool) -> None:
        """Apply some of what is synced. `done` is filled as it goes, since a full disk can end it early."""
        for frame, position in self.journal.read(self._applied):
            if frame and isinstance(entry := decode(frame), Entry):
                self._apply_entry(entry, done)
            self._applied = position
            if done.weight >= ROUND_BYTES:
                break
        if checkpoint or self._mirror.has_closed:
            done.changed |= self._mirror.checkpoint()
            self.journal.trim(self._applied)
        done.changed |= self._mirror.publish()

    def delete(self, capture: str) -> None:
        """Free the space first, for a full disk. Then trim, or a restart would bring the capture back."""
        status = read_status(self._store, capture, SilencePolicy(self._clock()))
        self._mirror.delete(capture)
        self.tombstones.erect(status, self._clock())
        self.apply(Round(), checkpoint=True)

    def _apply_entry(self, entry: Entry, done: Round) -> None:
        if not self.tombstones.drops(entry, self._clock()):
            self._mirror.apply(entry)
            if isinstance(entry, Close) and entry.asking:
                done.wants += [(entry.node, want) for want in self._wants(entry)]
        done.weight += weight_of(entry)

    def _wants(self, close: Close) -> Iterator[Want]:
        """Yield the answer to a resend: all that the store lacks of a node, and then an empty last part."""
        sources = self._mirror.ledger(close.capture, close.node).sources
        lacking = (
            (name, _bounded(ranges)) for name, source in sources.items() if (ranges := source.wanted())
        )
        while some := dict(islice(lacking, _SOURCES_PER_WANT)):
            yield Want(close.capture, close.round, some, last=False)
        yield Want(close.capture, close.round, {}, last=True)


def _bounded(ranges: list[Range]) -> list[Range]:
    """Return the ranges, or one that spans them all if they are too many."""
    if len(ranges) <= _RANGES_PER_SOURCE:
        return ranges
    first_start, _ = ranges[0]
    _, last_end = ranges[-1]
    return [(first_start, last_end)]
