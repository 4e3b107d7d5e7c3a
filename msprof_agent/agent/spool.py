"""Entries wait here, on disk, until the aggregator has acked them. No asyncio: the caller brings that."""

from collections import deque
from collections.abc import Iterator

from msprof_agent.disk.files import NO_SPACE
from msprof_agent.disk.log import Log
from msprof_agent.protocol.entries import Entry, encode
from msprof_agent.protocol.frames import BadFrame

WINDOW_BYTES = 4 * 1024 * 1024
"""At most this much is on its way and not yet acked."""
_BATCH_BYTES = 256 * 1024
"""Entries are written together once there is this much of them, since most are small."""


class Spool:
    """The writing end of the agent's log."""

    def __init__(self, log: Log, limit: int) -> None:
        self.log = log
        self.limit = limit
        self._unwritten = bytearray()
        self._is_disk_full = False

    @property
    def size(self) -> int:
        return self.log.end - self.log.start + len(self._unwritten)

    @property
    def full(self) -> bool:
        """Whether anyone who has more to put must wait, or drop it and say so."""
        return self._is_disk_full or self.size >= self.limit

    def put(self, entry: Entry) -> None:
        """Add an entry. It is sure to be in the log only after a `flush` that succeeds."""
        self._unwritten += encode(entry)
        if len(self._unwritten) >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> bool:
        """Write what was put, and say whether that succeeded. What a full disk refuses stays in memory."""
        try:
            if self._unwritten:
                self.log.append(bytes(self._unwritten))
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
            self._is_disk_full = True
            return False
        self._unwritten.clear()
        self._is_disk_full = False
        return True


class Outbox:
    """One connection's view of the spool. Each begins again at the first entry that is not acked."""

    def __init__(self, spool: Spool, window: int = WINDOW_BYTES) -> None:
        self._log = spool.log
        self._window = window
        self._sent_to = self._log.start
        self._in_flight: deque[int] = deque()
        """The position that follows each entry which is sent and not yet acked."""
        self._acked = 0

    def frames(self) -> Iterator[bytes]:
        """Yield the frames that may be sent now. Damaged ones are passed over."""
        if self._is_window_full():
            return
        for frame, position in self._log.read(self._sent_to):
            self._sent_to = position
            if frame:
                self._in_flight.append(position)
                yield frame
            elif not self._in_flight:
                self._log.trim(position)
            if self._is_window_full():
                return

    def acked(self, entries: int) -> None:
        """Let the spool drop what is acked. `entries` counts from the connection's beginning."""
        newly_acked = entries - self._acked
        if not 0 <= newly_acked <= len(self._in_flight):
            raise BadFrame("the aggregator acked entries that were not sent")
        if not newly_acked:
            return
        self._acked = entries
        for _ in range(newly_acked):
            position = self._in_flight.popleft()
        if not self._in_flight:
            position = self._sent_to  # Damage that follows the last entry goes with it.
        self._log.trim(position)

    def _is_window_full(self) -> bool:
        return self._sent_to - self._log.start >= self._window
