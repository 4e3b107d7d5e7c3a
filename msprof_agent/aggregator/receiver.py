"""The data port: where agents connect, send their entries and hear that these are safe."""

import asyncio
import hmac
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import structlog

from msprof_agent import clock
from msprof_agent.aggregator.arbiter import Arbiter
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.errors import Error
from msprof_agent.net import receive, server_tls
from msprof_agent.protocol.entries import (
    DEAD_SECONDS,
    PING_SECONDS,
    Ack,
    Award,
    Bids,
    Entry,
    FrameContent,
    Hello,
    Rejected,
    Want,
    decode,
    encode,
)
from msprof_agent.protocol.frames import BadFrame
from msprof_agent.settings import AggregatorSettings, read_tokens
from msprof_agent.store.ingest import Session, weight_of

log = structlog.get_logger()

MAX_HELLO_BYTES = 4096
HELLO_SECONDS = 10.0
"""A connection that is not yet let in may take only this much memory and time."""
_MAX_UNSENT_BYTES = 16 * 1024 * 1024
"""An agent that leaves this much of our answers unread is cut off."""
_READ_BUFFER_BYTES = 512 * 1024
"""A connection is not read further while twice this much of it waits."""
_LISTEN_BACKLOG = 1024
"""A whole cluster connects at once when the aggregator returns."""
_TWIN_SECONDS = 2 * PING_SECONDS + 1
"""An agent that has been silent this long may be replaced: it was restarted, and its connection lingers."""


@dataclass
class Peer:
    """A node on the data port."""

    instance: str
    """It tells this run of the agent from any other of the same name."""
    session: Session
    writer: asyncio.StreamWriter
    heard_at: float
    held_back: bool = False
    """Whether it waits for room in the journal, so that its silence is our doing."""
    acked: int = 0
    """The number of entries in the last ack."""
    folders: Collection[int] = ()
    """The checksums of the paths that it watches."""

    @property
    def silent_seconds(self) -> float:
        return clock.now() - self.heard_at

    def send(self, message: FrameContent) -> None:
        if self.writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            self.writer.transport.abort()
        if not self.writer.is_closing():
            self.writer.write(encode(message))


class Receiver:
    """It lets agents in, journals their entries, and answers their bids."""

    def __init__(self, settings: AggregatorSettings, journal_writer: JournalWriter) -> None:
        self._settings = settings
        self._journal_writer = journal_writer
        self.peers: dict[str, Peer] = {}
        self.arbiter = Arbiter(journal_writer.store, self._watched_folders)
        self._connections: set[asyncio.StreamWriter] = set()
        self._failed: asyncio.Queue[BaseException] = asyncio.Queue()
        if settings.node_tokens_file:
            read_tokens(settings.node_tokens_file)  # A bad file should stop the start, not the first agent.

    async def open(self) -> None:
        address = self._settings.listen
        tls = server_tls(self._settings.tls_cert, self._settings.tls_key_file)
        try:
            self._server = await asyncio.start_server(
                self._serve,
                address.host,
                address.port,
                ssl=tls,
                backlog=_LISTEN_BACKLOG,
                limit=_READ_BUFFER_BYTES,
            )
        except OSError as error:
            raise Error(
                f"cannot listen on {address}: {error.strerror}; choose another with --listen"
            ) from None

    async def run(self) -> None:
        """Ping the nodes and drop the dead ones, until the journal fails. An ack serves as the ping."""
        try:
            while True:
                with suppress(asyncio.TimeoutError):
                    raise await asyncio.wait_for(self._failed.get(), PING_SECONDS)
                for peer in self.peers.values():
                    peer.send(Ack(peer.session.acked()))
                    if not peer.held_back and peer.silent_seconds > DEAD_SECONDS:
                        peer.writer.transport.abort()
        finally:
            self._server.close()
            for writer in self._connections:
                writer.transport.abort()

    def acknowledge(self) -> None:
        """Tell each node whose entries have just been synced."""
        for peer in self.peers.values():
            if (acked := peer.session.acked()) > peer.acked:
                peer.acked = acked
                peer.send(Ack(acked))

    def answer(self, node: str, want: Want) -> None:
        if peer := self.peers.get(node):
            peer.send(want)

    def _watched_folders(self) -> dict[str, Collection[int]]:
        return {node: peer.folders for node, peer in self.peers.items()}

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        try:
            if len(self._connections) > self._settings.max_connections:
                raise Error(
                    f"it has its limit of {self._settings.max_connections} connections; raise max_connections"
                )
            hello = decode(await asyncio.wait_for(receive(reader, MAX_HELLO_BYTES), HELLO_SECONDS))
            if not isinstance(hello, Hello):
                raise BadFrame("a connection must begin with a hello")
            self._check_token(hello)
            if not hello.probe:
                self._make_way_for(hello)
            writer.write(encode(Ack(0, time.time(), takes_bids=True)))
            if not hello.probe:
                await self._take_entries(hello, reader, writer)
        except Error as error:
            log.warning("refused a connection", peer=writer.get_extra_info("peername"), reason=str(error))
            if not writer.is_closing():
                writer.write(encode(Rejected(str(error))))
        except (OSError, EOFError, asyncio.TimeoutError):
            pass
        finally:
            self._connections.discard(writer)
            writer.close()

    def _check_token(self, hello: Hello) -> None:
        if path := self._settings.node_tokens_file:
            # The file is read each time, so a node can be added or shut out with no restart.
            token = read_tokens(path).get(hello.node)
            if token is None or not hmac.compare_digest(token.encode(), hello.token.encode()):
                raise Error(f"wrong token for {hello.node}; its token_file must match node_tokens_file")

    def _make_way_for(self, hello: Hello) -> None:
        """End a node's earlier connection, unless it is that of another agent which is still alive."""
        other = self.peers.get(hello.node)
        if other is None:
            return
        if other.instance != hello.instance and other.silent_seconds < _TWIN_SECONDS:
            raise Error(f"another agent is connected as {hello.node}; give each node its own name")
        other.writer.transport.abort()

    async def _take_entries(
        self, hello: Hello, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        session = Session(self._journal_writer.journal, hello.node)
        peer = Peer(hello.instance, session, writer, clock.now(), folders=hello.folders)
        self.peers[hello.node] = peer
        log.info("a node connected", node=hello.node)
        try:
            while not writer.is_closing():
                frame = await receive(reader)
                message = session.check(frame)
                if isinstance(message, Entry):
                    await self._admit(peer, frame, weight_of(message))
                elif isinstance(message, Bids):
                    await self._answer_bids(hello.node, peer, message)
                peer.heard_at = clock.now()
        finally:
            if self.peers.get(hello.node) is peer:
                del self.peers[hello.node]

    async def _answer_bids(self, node: str, peer: Peer, bids: Bids) -> None:
        for ruling in await self.arbiter.rule(node, bids):
            if isinstance(ruling, Award):
                peer.send(ruling)
            else:
                session = Session(self._journal_writer.journal, ruling.node)
                await self._journal_writer.admit(session, encode(ruling), weight_of(ruling))

    async def _admit(self, peer: Peer, frame: bytes, weight: int) -> None:
        peer.held_back = True
        try:
            await self._journal_writer.admit(peer.session, frame, weight)
        except OSError as error:
            self._failed.put_nowait(error)
            raise
        finally:
            peer.held_back = False
