"""The data connection to the aggregator."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from msprof_agent.agent.spool import Outbox, Spool
from msprof_agent.errors import Error
from msprof_agent.net import Address, client_tls, pauses, receive
from msprof_agent.protocol import entries
from msprof_agent.protocol.entries import (
    DEAD_SECONDS,
    PING_SECONDS,
    Ack,
    Hello,
    Message,
    Ping,
    Rejected,
    Want,
)
from msprof_agent.protocol.frames import BadFrame
from msprof_agent.service import Wakeup, together
from msprof_agent.settings import AgentSettings, read_secret

log = structlog.get_logger()

CONNECTED = "connected"


class UplinkError(Error):
    pass


class TurnedAway(UplinkError):
    """The aggregator is there and says no, so moving to another would not help."""


def in_order_for(node: str, aggregators: tuple[Address, ...]) -> list[Address]:
    """Rendezvous hashing: adding or removing an aggregator moves only the nodes that must move."""
    return sorted(aggregators, key=lambda address: hashlib.sha256(f"{node} {address}".encode()).digest())


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer

    async def receive(self) -> Message:
        message = entries.decode(await asyncio.wait_for(receive(self._reader), DEAD_SECONDS))
        if isinstance(message, Rejected):
            raise TurnedAway(f"the aggregator refused this agent: {message.reason}")
        return message


@asynccontextmanager
async def connect(
    address: Address, settings: AgentSettings, hello: Hello
) -> AsyncIterator[tuple[Channel, Message]]:
    """A connection that has been let in, and the aggregator's first answer."""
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
        cause = "it hung up; if it uses TLS, write tls://" if isinstance(error, EOFError) else str(error)
        raise UplinkError(f"no connection to the aggregator at {address}: {cause or 'no answer'}") from None


class Uplink:
    def __init__(
        self, settings: AgentSettings, instance: str, spool: Spool, on_message: Callable[[Ack | Want], None]
    ) -> None:
        self.state = "connecting"
        self.wakeup = Wakeup()
        """Ring it when more of the spool is synced."""
        self._settings, self._spool, self._on_message = settings, spool, on_message
        self._hello = Hello(settings.node, instance, read_secret(settings.token_file) or "")
        self._addresses = in_order_for(settings.node, settings.aggregator)

    async def run(self) -> None:
        waiting, last_answer = pauses(), time.monotonic()
        while True:
            try:
                async with connect(self._addresses[0], self._settings, self._hello) as (channel, _):
                    log.info("connected to the aggregator", aggregator=str(self._addresses[0]))
                    self.state, waiting = CONNECTED, pauses()
                    outbox = Outbox(self._spool)
                    await together(self._send(channel, outbox), self._listen(channel, outbox))
            except UplinkError as error:
                if self.state == CONNECTED or isinstance(error, TurnedAway):
                    last_answer = time.monotonic()
                if str(error) != self.state:
                    log.warning(str(error), fix="spooling and trying again; check the aggregator setting")
                self.state = str(error)
            if time.monotonic() - last_answer > self._settings.failover:
                self._addresses.append(self._addresses.pop(0))
                last_answer = time.monotonic()
            await asyncio.sleep(next(waiting))

    async def _send(self, channel: Channel, outbox: Outbox) -> None:
        last_ping = time.monotonic()
        while True:
            while frames := b"".join(outbox.frames()):
                await self._write(channel, frames)
            if time.monotonic() - last_ping >= PING_SECONDS:
                await self._write(channel, entries.encode(Ping()))
                last_ping = time.monotonic()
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
            if isinstance(message, Ack | Want):
                self._on_message(message)
