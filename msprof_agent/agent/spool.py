"""Entries wait here, on disk, until the aggregator has acked them. No asyncio: the caller brings that."""

from collections import deque
from collections.abc import Iterable, Iterator

from msprof_agent.disk.files import NO_SPACE
from msprof_agent.disk.log import Log
from msprof_agent.protocol.entries import Entry, encode
from msprof_agent.protocol.frames import BadFrame

WINDOW_BYTES = 4 * 1024 * 1024
"""At most this much is on its way and not yet acked."""


class Spool:
    """The writing end of the agent's log."""

    def __init__(self, log: Log, limit: int) -> None:
        self.log = log
        self.limit = limit
        self._unwritten: deque[bytes] = deque()

    @property
    def size(self) -> int:
        return self.log.end - self.log.start

    @property
    def full(self) -> bool:
        """Whoever has more to put must wait, or drop it and say so."""
        return self.size >= self.limit or bool(self._unwritten)

    def put(self, entries: Iterable[Entry] = ()) -> bool:
        """Append. What a full disk refuses is kept in memory, and until it fits the answer is False."""
        self._unwritten.extend(map(encode, entries))
        try:
            while self._unwritten:
                self.log.append(self._unwritten[0])
                self._unwritten.popleft()
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
        return not self._unwritten


class Outbox:
    """One connection's view of the spool. Each begins again at the first entry that is not acked."""

    def __init__(self, spool: Spool, window: int = WINDOW_BYTES) -> None:
        self._log = spool.log
        self._window = window
        self._sent = self._log.start
        self._in_flight: deque[int] = deque()
        self._acked = 0

    def frames(self) -> Iterator[bytes]:
        """What may be sent now."""
        waiting = self._log.read(self._sent)
        while self._sent - self._log.start < self._window and (found := next(waiting, None)):
            frame, self._sent = found
            if frame:
                self._in_flight.append(self._sent)
                yield frame
            elif not self._in_flight:
                self._log.trim(self._sent)

    def acked(self, entries: int) -> None:
        if not 0 <= entries - self._acked <= len(self._in_flight):
            raise BadFrame("the aggregator acked entries that were not sent")
        if positions := [self._in_flight.popleft() for _ in range(entries - self._acked)]:
            self._log.trim(positions[-1] if self._in_flight else self._sent)
        self._acked = entries
