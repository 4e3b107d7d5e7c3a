"""The record socket, on which a producer sends records that it writes to no file.

Each connection is one stream. Its records go to whichever capture holds its device, through a `Tap`. The
socket is always read, since a producer that had to wait would stall a training job.
"""

import asyncio
from pathlib import Path
from typing import cast

import structlog

from msprof_agent.agent.capture import ActiveCapture
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.tap import Tap
from msprof_agent.errors import Error
from msprof_agent.protocol.commands import Type, pack_handle
from msprof_agent.protocol.entries import MAX_DATA_BYTES
from msprof_agent.protocol.producer import Producer, split_greeting
from msprof_agent.protocol.selection import selects
from msprof_agent.records.framing import Framer
from msprof_agent.records.streams import grammar_of
from msprof_agent.settings import AgentSettings

log = structlog.get_logger()

MAX_CONNECTIONS = 256
"""This allows for sixteen devices with sixteen streams each."""
MAX_HELD_BYTES = 16 * 1024 * 1024
"""All taps together hold at most this much, while the spool is full or a hook has not answered."""
FLUSH_BYTES = MAX_DATA_BYTES // 2
"""A tap that holds this much is spooled at once, rather than at the agent's next turn."""
LAST_WORDS_SECONDS = 0.3
"""A producer that is told of a stop has this long to send what it holds."""


class RecordSocket:
    """It listens for producers, and keeps all their connections and taps."""

    def __init__(self, settings: AgentSettings, collector: Collector) -> None:
        self.settings = settings
        self.collector = collector
        self.connections: set[Connection] = set()
        self._taps: list[Tap] = []
        """The taps that are open, or that have ended and still hold something."""
        self._servers: list[asyncio.AbstractServer] = []

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        path = self.settings.socket
        tcp = self.settings.socket_tcp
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
        """Hang up on every producer, and spool what they have sent."""
        for server in self._servers:
            server.close()
        for connection in list(self.connections):
            connection.abort()
        self.flush()

    def follow_captures(self) -> None:
        """Give each connection to the capture that now wants it."""
        for connection in self.connections:
            connection.follow_captures()

    def flush(self) -> None:
        """Spool what the taps hold, unless the spool is full or their capture has not begun."""
        captures = self.collector.captures
        # A capture whose start has failed is gone, and what was held for it goes too.
        self._taps = [tap for tap in self._taps if captures.get(tap.capture.name) is tap.capture]
        for tap in list(self._taps):
            if tap.capture.armed and not self.collector.spool.full:
                tap.spool()
                if tap.has_ended:
                    self._taps.remove(tap)

    def capture_for(self, producer: Producer) -> ActiveCapture | None:
        """Return the oldest active capture that holds the producer's device and selects its stream."""
        for capture in self.collector.captures.values():
            if _wants(capture, producer):
                return capture
        return None

    def new_tap(self, capture: ActiveCapture, producer: Producer) -> Tap:
        self._taps.append(Tap(capture, producer))
        return self._taps[-1]

    def has_room(self) -> bool:
        return sum(tap.held_bytes for tap in self._taps) < MAX_HELD_BYTES


class Connection(asyncio.Protocol):
    """One producer. While no capture wants its records, they are only counted."""

    def __init__(self, server: RecordSocket) -> None:
        self._server = server
        self._unfinished_greeting = b""
        self._producer: Producer | None = None
        """It is None until the greeting has been read."""
        self._framer = Framer(grammar_of(""))
        self._capture: ActiveCapture | None = None
        """The capture that wants the records. The tap may still be the last one's, for its last words."""
        self._tap: Tap | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if len(self._server.connections) >= MAX_CONNECTIONS:
            self._refuse(f"there are already {MAX_CONNECTIONS} connections")
        else:
            self._server.connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self._producer:
            self._take(data)
        else:
            self._read_greeting(self._unfinished_greeting + data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._take(b"", final=True)
        self._capture = None
        self._switch_tap()

    def follow_captures(self) -> None:
        """Turn to the capture that now wants the records, and tell a producer that has asked to be told."""
        producer = self._producer
        if producer is None:
            return
        capture = self._server.capture_for(producer)
        if capture is self._capture:
            return
        if producer.control and self._capture:
            self._tell(producer, self._capture, _ending_of(self._capture))
        if producer.control and capture:
            self._tell(producer, capture, capture.saved.command.type)
        self._capture = capture
        if producer.control and capture is None:
            asyncio.get_running_loop().call_later(LAST_WORDS_SECONDS, self._switch_tap)
        else:
            self._switch_tap()

    def abort(self) -> None:
        """Hang up without a seal, since the producer had more to say."""
        self._tap = None
        self._transport.abort()

    def _read_greeting(self, data: bytes) -> None:
        try:
            self._producer, rest = split_greeting(data)
        except Error as error:
            self._refuse(str(error))
            return
        if self._producer is None:
            self._unfinished_greeting = rest
            return
        self._framer = Framer(grammar_of(self._producer.stream))
        self.follow_captures()
        self._take(rest)

    def _take(self, data: bytes, *, final: bool = False) -> None:
        if self._tap is None:
            self._server.collector.counters.discarded_records += self._framer.scan(data, final=final).records
            return
        self._tap.take(self._framer, data, has_room=self._server.has_room(), final=final)
        if self._tap.held_bytes >= FLUSH_BYTES:
            self._server.flush()

    def _switch_tap(self) -> None:
        """End the tap if it is another capture's, and open one for the capture that wants the records."""
        if self._tap and self._tap.capture is self._capture:
            return
        if self._tap:
            # The framer may hold a last record back until it sees the next header.
            if self._framer.holds_whole_records():
                self._take(b"", final=True)
            self._tap.has_ended = True
        self._tap = None
        if self._capture and self._producer:
            self._tap = self._server.new_tap(self._capture, self._producer)
        self._server.collector.wakeup.ring()

    def _tell(self, producer: Producer, capture: ActiveCapture, kind: Type) -> None:
        devices = capture.saved.devices
        if producer.device is not None:
            devices = frozenset({producer.device})
        if not self._transport.is_closing():
            layout = self._server.settings.switch_layout
            self._transport.write(pack_handle(kind, devices, capture.saved.command, layout))

    def _refuse(self, reason: str) -> None:
        log.warning("refused a producer", reason=reason)
        self._server.collector.note_everywhere(f"a socket connection was refused: {reason}")
        self._transport.abort()


def _wants(capture: ActiveCapture, producer: Producer) -> bool:
    """Say whether a capture takes a producer's records. Any running one takes those of no device."""
    if not capture.running:
        return False
    if producer.device is not None and producer.device not in capture.running:
        return False
    command = capture.saved.command
    return selects(f"{producer.stream}.slice_0", command.switches or set(), command.profiling)


def _ending_of(capture: ActiveCapture) -> Type:
    if capture.saved.command.type is Type.START:
        return Type.STOP
    return Type.UNSUBSCRIBE


async def _check_unused(path: Path) -> None:
    try:
        _, writer = await asyncio.open_unix_connection(str(path))
    except OSError:
        return
    writer.close()
    raise Error(f"another agent is listening on {path}; stop it, or choose another socket")
