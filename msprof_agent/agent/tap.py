"""What one capture takes from one connection to the record socket.

The records are stored as one slice, in a folder of the connection's own, so they are decoded like any run's.
A socket cannot be read again, so what finds no room is dropped, and a gap says how much.
"""

import secrets
import zlib

import msgspec

from msprof_agent.agent.capture import ActiveCapture
from msprof_agent.agent.state import Cursor
from msprof_agent.protocol.entries import MAX_DATA_BYTES
from msprof_agent.protocol.problems import CAPTURE_AGAIN, Problem
from msprof_agent.protocol.producer import Producer
from msprof_agent.records.framing import Framer
from msprof_agent.records.streams import HOST_DEVICE, PRODUCER_FILE


class Tap:
    """It holds a connection's records in memory until they can be spooled."""

    def __init__(self, capture: ActiveCapture, producer: Producer) -> None:
        self.capture = capture
        self.has_ended = False
        """Whether no more will come, so that the next `spool` seals the source."""
        self._producer = producer
        self._entries = capture.entries
        self._device = HOST_DEVICE if producer.device is None else producer.device
        part = "host" if self._device == HOST_DEVICE else f"device_{self._device}"
        connection = secrets.token_hex(4)
        self._folder = f"socket/{producer.run_name(connection)}/{part}/{connection}"
        self._source = f"{self._folder}/{producer.stream}.slice_0"
        self._cursor = Cursor()
        self._held = bytearray()
        self._dropped_bytes = 0
        # If the agent dies from here on, the saved state shows that this source was cut.
        capture.saved.connections.add(self._source)
        capture.must_save = True

    @property
    def held_bytes(self) -> int:
        return len(self._held)

    def take(self, framer: Framer, data: bytes, *, has_room: bool, final: bool = False) -> None:
        """Hold the bytes that the framer has decided on, up to `maxRecords`. With no room, drop them."""
        if self._entries.exhausted:
            framer.scan(data, final=final)
            return
        allowed = self._entries.within_limit(framer, data)
        beyond_the_limit = data[len(allowed) :]
        decided, scan = framer.feed(allowed, final=final or bool(beyond_the_limit))
        framer.scan(beyond_the_limit)
        self._entries.written(self._device, len(decided))
        if has_room:
            self._entries.count(self._cursor, scan)
            self._held += decided
        else:
            self._dropped_bytes += len(decided)

    def spool(self) -> None:
        """Spool what is held, a gap for what was dropped, and the seal if the tap has ended."""
        self._entries.release()
        if self._held and not self._cursor.offset:
            self._spool_greeting()
        self._spool_records()
        if self._dropped_bytes:
            cause = f"{self._dropped_bytes} bytes were dropped here because the spool was full"
            self._entries.gap(Problem("", cause, CAPTURE_AGAIN, self._source, self._cursor.offset))
            self._dropped_bytes = 0
        if self.has_ended:
            self._seal()

    def _spool_greeting(self) -> None:
        """Store the producer's greeting as a file beside its records."""
        source = f"{self._folder}/{PRODUCER_FILE}"
        content = msgspec.json.encode(self._producer)
        cursor = Cursor(offset=len(content), crc=zlib.crc32(content), finished=True)
        self._entries.data(source, 0, content, cursor)
        self._entries.last_seal(source, cursor)

    def _spool_records(self) -> None:
        cursor = self._cursor
        for start in range(0, len(self._held), MAX_DATA_BYTES):
            data = bytes(self._held[start : start + MAX_DATA_BYTES])
            self._entries.data(self._source, cursor.offset, data, cursor)
            cursor.offset += len(data)
            cursor.crc = zlib.crc32(data, cursor.crc)
        self._held.clear()

    def _seal(self) -> None:
        self.capture.saved.connections.discard(self._source)
        self.capture.must_save = True
        if self._cursor.offset:
            self._cursor.finished = True
            self._entries.last_seal(self._source, self._cursor)
