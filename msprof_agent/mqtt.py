"""A broker connection that comes back for ever. The only importer of aiomqtt."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiomqtt
import structlog

from msprof_agent.errors import Error
from msprof_agent.net import Address, client_tls, pauses
from msprof_agent.settings import Settings, read_secret

log = structlog.get_logger()

_KEEPALIVE_SECONDS = 15
_MAX_QUEUED = 20_000


class BrokerError(Error):
    pass


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool = False


class Broker:
    def __init__(self, address: Address, settings: Settings, name: str) -> None:
        self.address = address
        self._name = name
        self._tls = client_tls(address, settings.tls_ca)
        self._password = read_secret(settings.broker_password_file)
        self._username = settings.broker_username or (name if self._password else None)
        self._client: aiomqtt.Client | None = None

    @property
    def connected(self) -> bool:
        return self._client is not None

    @asynccontextmanager
    async def session(
        self, topics: Sequence[str], will: Message | None = None
    ) -> AsyncIterator[AsyncIterator[Message]]:
        """One connection, subscribed to `topics`. A random client id keeps twins from evicting each other."""
        client = aiomqtt.Client(
            self.address.host,
            self.address.port,
            identifier=f"msprof-{self._name}-{secrets.token_hex(4)}",
            username=self._username,
            password=self._password,
            tls_context=self._tls,
            will=aiomqtt.Will(will.topic, will.payload, qos=1, retain=will.retained) if will else None,
            keepalive=_KEEPALIVE_SECONDS,
            max_queued_incoming_messages=_MAX_QUEUED,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        client.pending_calls_threshold = _MAX_QUEUED
        try:
            async with client:
                await client.subscribe([(topic, 1) for topic in topics])
                self._client = client
                yield (Message(m.topic.value, bytes(m.payload), m.retain) async for m in client.messages)
        except aiomqtt.MqttError as error:
            raise BrokerError(f"no connection to the broker at {self.address}: {error}") from None
        finally:
            self._client = None
            # aiomqtt leaves the cause of a disconnection here, and asyncio logs it unless it is read.
            client._disconnected.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    async def stay_connected(
        self,
        topics: Sequence[str],
        serve: Callable[[AsyncIterator[Message]], Awaitable[None]],
        will: Message | None = None,
    ) -> None:
        waiting, last_problem = pauses(), ""
        while True:
            try:
                async with self.session(topics, will) as messages:
                    log.info("connected to the broker", broker=str(self.address))
                    waiting, last_problem = pauses(), ""
                    await serve(messages)
            except BrokerError as error:
                if str(error) != last_problem:
                    log.warning(last_problem := str(error), fix="trying again; check the broker setting")
            await asyncio.sleep(next(waiting))

    async def publish(self, message: Message) -> bool:
        """False if there is no connection. True proves little: a broker drops denied messages in silence."""
        if self._client is None:
            return False
        try:
            await self._client.publish(message.topic, message.payload, qos=1, retain=message.retained)
        except aiomqtt.MqttError:
            return False
        return True
