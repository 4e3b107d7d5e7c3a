"""The data connection to the aggregator."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from msprof_agent import clock
from msprof_agent.agent.bidding import folder_id
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.spool import WINDOW_BYTES, Outbox
from msprof_agent.errors import Error
from msprof_agent.net import Address, client_tls, pauses, receive
from msprof_agent.protocol import entries
from msprof_agent.protocol.entries import (
    DEAD_SECONDS,
    PING_SECONDS,
    Ack,
    Award,
    FrameContent,
    Hello,
    Ping,
    Rejected,
    Want,
)
from msprof_agent.protocol.frames import BadFrame
from msprof_agent.service import Wakeup, together
from msprof_agent.settings import AgentSettings, read_secret

log = structlog.get_logger()

CONNECTED = "connected"
_MAX_FOLDERS_IN_HELLO = 64
"""A hello must stay within the size that the aggregator allows it."""


class UplinkError(Error):
    """The connection could not be made, or has ended."""


class TurnedAway(UplinkError):
    """The aggregator is there and says no, so moving to another would not help."""


def in_order_for(node: str, aggregators: tuple[Address, ...]) -> list[Address]:
    """Return the aggregators in the order in which a node tries them.

    This is rendezvous hashing, so adding or removing an aggregator moves only the nodes that must move.
    """
    return sorted(aggregators, key=lambda address: hashlib.sha256(f"{node} {address}".encode()).digest())


class Channel:
    """One connection to the aggregator, which carries messages."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.writer = writer

    def send_if_free(self, message: FrameContent) -> None:
        """Send a message that will be repeated, unless the aggregator has stopped reading."""
        if not self.writer.is_closing() and self.writer.transport.get_write_buffer_size() < 2 * WINDOW_BYTES:
            self.writer.write(entries.encode(message))

    async def receive(self) -> FrameContent:
        message = entries.decode(await asyncio.wait_for(receive(self._reader), DEAD_SECONDS))
        if isinstance(message, Rejected):
            raise TurnedAway(f"the aggregator refused this agent: {message.reason}")
        return message


@asynccontextmanager
async def connect(
    address: Address, settings: AgentSettings, hello: Hello
) -> AsyncIterator[tuple[Channel, FrameContent]]:
    """Give a connection that has been let in, and the aggregator's first answer."""
    tls = client_tls(address, settings.tls_ca)
    try:
        opening = asyncio.open_connection(address.host, address.port, ssl=tls)
        channel = Channel(*await asyncio.wait_for(opening, DEAD_SECONDS))
        try:
            channel.writer.write(entries.encode(hello))
            yield channel, await channel.receive()
        finally:
            channel.writer.transport.abort()
    except (OSError, EOFError, BadFrame, asyncio.TimeoutError) as error:
        raise UplinkError(f"no connection to the aggregator at {address}: {_cause_of(error)}") from None


def _cause_of(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "it hung up; if it uses TLS, write tls://"
    return str(error) or "no answer"


class Uplink:
    """It keeps a connection up, sends the spool over it, and hands the answers to the collector."""

    def __init__(self, settings: AgentSettings, instance: str, collector: Collector) -> None:
        self.state = "connecting"
        """What the node's status says of the connection: `CONNECTED`, or why not."""
        self.wakeup = Wakeup()
        """Ring it when more of the spool is synced."""
        self._settings = settings
        self._collector = collector
        folders = [folder_id(root) for root in settings.watch[:_MAX_FOLDERS_IN_HELLO]]
        self._hello = Hello(settings.node, instance, read_secret(settings.token_file) or "", folders=folders)
        self._addresses = in_order_for(settings.node, settings.aggregator)

    async def run(self) -> None:
        """Connect again and again. After `failover` seconds with no answer, turn to the next aggregator."""
        waiting = pauses()
        answered_at = clock.now()
        while True:
            try:
                async with connect(self._addresses[0], self._settings, self._hello) as (channel, welcome):
                    log.info("connected to the aggregator", aggregator=str(self._addresses[0]))
                    self.state = CONNECTED
                    waiting = pauses()
                    await self._converse(channel, welcome)
            except UplinkError as error:
                if self.state == CONNECTED or isinstance(error, TurnedAway):
                    answered_at = clock.now()
                if str(error) != self.state:
                    log.warning(str(error), fix="spooling and trying again; check the aggregator setting")
                self.state = str(error)
            if clock.now() - answered_at > self._settings.failover:
                self._addresses.append(self._addresses.pop(0))
                answered_at = clock.now()
            await self._collector.bid_line.wanted.wait(next(waiting))

    async def _converse(self, channel: Channel, welcome: FrameContent) -> None:
        line = self._collector.bid_line
        line.is_understood = isinstance(welcome, Ack) and welcome.takes_bids
        if line.is_understood:
            line.send = channel.send_if_free
        outbox = Outbox(self._collector.spool)
        try:
            await together(self._send(channel, outbox), self._listen(channel, outbox))
        finally:
            line.send = None

    async def _send(self, channel: Channel, outbox: Outbox) -> None:
        pinged_at = clock.now()
        while True:
            while frames := b"".join(outbox.frames()):
                await self._write(channel, frames)
            if clock.now() - pinged_at >= PING_SECONDS:
                await self._write(channel, entries.encode(Ping()))
                pinged_at = clock.now()
            await self.wakeup.wait(PING_SECONDS)

    async def _write(self, channel: Channel, frame: bytes) -> None:
        if channel.writer.is_closing():
            raise ConnectionResetError("the connection was closed")
        channel.writer.write(frame)
        await channel.writer.drain()

    async def _listen(self, channel: Channel, outbox: Outbox) -> None:
        while True:
            message = await channel.receive()
            if isinstance(message, Ack):
                outbox.acked(message.entries)
                self.wakeup.ring()
            if isinstance(message, Ack | Want | Award):
                self._collector.hear(message)
