"""The record socket. It must never stall a training job, so what cannot be spooled is dropped and named."""

import asyncio
import secrets
import zlib
from pathlib import Path
from typing import cast

import msgspec
import structlog

from msprof_agent.agent.capture import Capture
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.state import Cursor
from msprof_agent.errors import Error
from msprof_agent.protocol.commands import Type, pack_handle
from msprof_agent.protocol.entries import MAX_DATA_BYTES
from msprof_agent.protocol.problems import CAPTURE_AGAIN, Problem
from msprof_agent.protocol.producer import Producer, split_greeting
from msprof_agent.protocol.selection import selects
from msprof_agent.records.framing import Framer
from msprof_agent.records.streams import HOST_DEVICE, PRODUCER_FILE, grammar_of
from msprof_agent.settings import AgentSettings

log = structlog.get_logger()

MAX_CONNECTIONS = 256
MAX_HELD_BYTES = 16 * 1024 * 1024
"""Over all connections, while the spool is full or a hook has not answered."""
FLUSH_BYTES = MAX_DATA_BYTES // 2
LAST_WORDS_SECONDS = 0.3
"""How long a producer that is told of a stop has to send what it holds."""


class Tap:
    """What one capture takes from one connection."""

    def __init__(self, capture: Capture, producer: Producer) -> None:
        self.capture = capture
        self._producer = producer
        self._entries = capture.entries
        connection = secrets.token_hex(4)
        device = "host" if producer.device in (None, HOST_DEVICE) else f"device_{producer.device}"
        self._folder = f"socket/{producer.run_name(connection)}/{device}/{connection}"
        self._source = f"{self._folder}/{producer.stream}.slice_0"
        self._cursor = Cursor()
        self.held = bytearray()
        self._dropped = 0
        self.ended = False
        capture.saved.connections.add(self._source)
        capture.must_save = True

    def take(self, framer: Framer, data: bytes, *, room: bool, final: bool = False) -> None:
        if self._entries.exhausted:
            framer.feed(data, final=final)
            return
        allowed = self._entries.within_limit(framer, data)
        whole, scan = framer.feed(allowed, final=final or len(allowed) < len(data))
        framer.feed(data[len(allowed) :])
        self._entries.written(
            HOST_DEVICE if self._producer.device is None else self._producer.device, len(whole)
        )
        if room:
            self._entries.count(self._cursor, scan)
            self.held += whole
        else:
            self._dropped += len(whole)

    def spool(self) -> None:
        """Spool what is held, and the seal if the connection has ended."""
        entries = self._entries
        cursor = self._cursor
        entries.release()
        if self.held and not cursor.offset:
            self._introduce()
        for start in range(0, len(self.held), MAX_DATA_BYTES):
            data = bytes(self.held[start : start + MAX_DATA_BYTES])
            entries.data(self._source, cursor.offset, data, cursor)
            cursor.offset += len(data)
            cursor.crc = zlib.crc32(data, cursor.crc)
        self.held.clear()
        if self._dropped:
            cause = f"{self._dropped} bytes were dropped here because the spool was full"
            entries.gap(Problem("", cause, CAPTURE_AGAIN, self._source, cursor.offset))
            self._dropped = 0
        if self.ended:
            entries.saved.connections.discard(self._source)
            self.capture.must_save = True
            if cursor.offset:
                cursor.finished = True
                entries.last_seal(self._source, cursor)

    def _introduce(self) -> None:
        """Store the producer's greeting as a file beside its records."""
        source = f"{self._folder}/{PRODUCER_FILE}"
        content = msgspec.json.encode(self._producer)
        cursor = Cursor(len(content), zlib.crc32(content), finished=True)
        self._entries.data(source, 0, content, cursor)
        self._entries.last_seal(source, cursor)


class Connection(asyncio.Protocol):
    """One producer. Its records go to whichever capture holds its device, and else are only counted."""

    def __init__(self, server: "RecordSocket") -> None:
        self._server = server
        self._opening = b""
        self._producer: Producer | None = None
        self._framer = Framer(grammar_of(""))
        self._capture: Capture | None = None
        self._tap: Tap | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if len(self._server.connections) >= MAX_CONNECTIONS:
            self._refuse(f"there are already {MAX_CONNECTIONS} connections")
        else:
            self._server.connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self._producer is None:
            try:
                self._producer, data = split_greeting(self._opening + data)
            except Error as error:
                self._refuse(str(error))
                return
            if self._producer is None:
                self._opening = data
                return
            self._framer = Framer(grammar_of(self._producer.stream))
            self.follow_captures()
        self._take(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._take(b"", final=True)
        self._capture = None
        self._switch_tap()

    def follow_captures(self) -> None:
        if self._producer is None:
            return
        capture = self._server.capture_for(self._producer)
        if capture is self._capture:
            return
        self._tell(self._capture, begins=False)
        self._tell(capture, begins=True)
        self._capture = capture
        if capture is None and self._producer.control:
            asyncio.get_running_loop().call_later(LAST_WORDS_SECONDS, self._switch_tap)
        else:
            self._switch_tap()

    def close(self) -> None:
        """Hang up without a seal: the producer had more to say."""
        self._tap = None
        self._transport.abort()

    def _take(self, data: bytes, *, final: bool = False) -> None:
        if self._tap is None:
            _, scan = self._framer.feed(data, final=final)
            self._server.collector.counters.discarded_records += scan.records
            return
        self._tap.take(self._framer, data, room=self._server.has_room(), final=final)
        if len(self._tap.held) >= FLUSH_BYTES:
            self._server.flush()

    def _switch_tap(self) -> None:
        if self._tap and self._tap.capture is self._capture:
            return
        if self._tap:
            if self._framer.holds_whole_records():
                self._take(b"", final=True)
            self._tap.ended = True
        self._tap = None
        if self._capture and self._producer:
            self._tap = Tap(self._capture, self._producer)
            self._server.taps.append(self._tap)
        self._server.collector.wakeup.ring()

    def _tell(self, capture: Capture | None, *, begins: bool) -> None:
        if not (capture and self._producer and self._producer.control) or self._transport.is_closing():
            return
        command = capture.saved.command
        ending = Type.STOP if command.type is Type.START else Type.UNSUBSCRIBE
        devices = capture.saved.devices if self._producer.device is None else {self._producer.device}
        self._transport.write(
            pack_handle(command.type if begins else ending, devices, command, self._server.layout)
        )

    def _refuse(self, reason: str) -> None:
        log.warning("refused a producer", reason=reason)
        self._server.collector.note_everywhere(f"a socket connection was refused: {reason}")
        self._transport.abort()


class RecordSocket:
    """The listening sockets, and all connections to them."""

    def __init__(self, settings: AgentSettings, collector: Collector) -> None:
        self._settings = settings
        self.collector = collector
        self.layout = settings.switch_layout
        self.connections: set[Connection] = set()
        self.taps: list[Tap] = []
        self._servers: list[asyncio.AbstractServer] = []

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        path = self._settings.socket
        tcp = self._settings.socket_tcp
        try:
            if path:
                await _check_unused(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                self._servers.append(await loop.create_unix_server(lambda: Connection(self), str(path)))
                path.chmod(0o666)  # Who may connect is decided by the folder's permissions.
            if tcp:
                self._servers.append(await loop.create_server(lambda: Connection(self), tcp.host, tcp.port))
        except OSError as error:
            raise Error(f"cannot open the record socket {path or tcp}: {error}; choose another") from None

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for connection in list(self.connections):
            connection.close()
        self.flush()

    def capture_for(self, producer: Producer) -> Capture | None:
        """The oldest active capture that holds the producer's device and selects its stream."""
        for capture in self.collector.captures.values():
            command = capture.saved.command
            holds = capture.running if producer.device is None else producer.device in capture.running
            if holds and selects(f"{producer.stream}.slice_0", command.switches or set(), command.profiling):
                return capture
        return None

    def follow_captures(self) -> None:
        for connection in self.connections:
            connection.follow_captures()

    def has_room(self) -> bool:
        return sum(len(tap.held) for tap in self.taps) < MAX_HELD_BYTES

    def flush(self) -> None:
        """Spool what the taps hold, unless the spool is full or their capture has not begun."""
        self.taps = [tap for tap in self.taps if self.collector.captures.get(tap.capture.name) is tap.capture]
        for tap in list(self.taps):
            if tap.capture.armed and not self.collector.spool.full:
                tap.spool()
                if tap.ended:
                    self.taps.remove(tap)


async def _check_unused(path: Path) -> None:
    try:
        _, writer = await asyncio.open_unix_connection(str(path))
    except OSError:
        return
    writer.close()
    raise Error(f"another agent is listening on {path}; stop it, or choose another socket")
