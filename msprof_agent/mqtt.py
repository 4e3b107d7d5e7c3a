"""A connection to the broker that is made again whenever it is lost. No other module imports aiomqtt."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple

import aiomqtt
import structlog

from msprof_agent.errors import Error
from msprof_agent.net import Address, client_tls, pauses
from msprof_agent.settings import Settings, read_secret

log = structlog.get_logger()

_KEEPALIVE_SECONDS = 15
"""The broker sends a client's will once that client has been silent half as long again."""
_FINISH_CONNECTING_SECONDS = 2.0
"""A client that is cancelled while it connects gets this long to finish, so that it can disconnect."""
_MAX_QUEUED = 20_000
"""aiomqtt's queue is otherwise unbounded. This is as many as the shipped broker holds for a client."""


class BrokerError(Error):
    """The broker cannot be reached, or has ended the connection."""


class Message(NamedTuple):
    """A message, whether it is sent or received."""

    topic: str
    payload: bytes
    retained: bool = False


class Broker:
    """One client of the broker. `name` is its default user name, and `purpose` tells it apart in the log."""

    def __init__(self, address: Address, settings: Settings, name: str, purpose: str = "commands") -> None:
        self._purpose = purpose
        self.address = address
        self._name = name
        self._tls = client_tls(address, settings.tls_ca)
        self._password = read_secret(settings.broker_password_file)
        self._username = settings.broker_username
        if self._password and not self._username:
            self._username = name
        self._client: aiomqtt.Client | None = None

    @property
    def connected(self) -> bool:
        return self._client is not None

    @asynccontextmanager
    async def session(
        self, topics: Sequence[str], will: Message | None = None
    ) -> AsyncIterator[AsyncIterator[Message]]:
        """Connect once, subscribe to `topics`, and give the messages that arrive."""
        asyncio.get_running_loop().set_exception_handler(_log_unless_disconnection)
        last_will = None
        if will:
            last_will = aiomqtt.Will(will.topic, will.payload, qos=1, retain=will.retained)
        client = aiomqtt.Client(
            self.address.host,
            self.address.port,
            # A random id keeps two agents of one name from evicting each other.
            identifier=f"msprof-{self._name}-{secrets.token_hex(4)}",
            username=self._username,
            password=self._password,
            tls_context=self._tls,
            will=last_will,
            keepalive=_KEEPALIVE_SECONDS,
            max_queued_incoming_messages=_MAX_QUEUED,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        client.pending_calls_threshold = _MAX_QUEUED
        try:
            async with AsyncExitStack() as stack:
                await _connect(client, stack)
                await client.subscribe([(topic, 1) for topic in topics])
                self._client = client
                yield _messages_of(client)
        except aiomqtt.MqttError as error:
            raise BrokerError(f"no connection to the broker at {self.address}: {error}") from None
        finally:
            self._client = None

    async def stay_connected(
        self,
        topics: Sequence[str],
        serve: Callable[[AsyncIterator[Message]], Awaitable[None]],
        will: Message | None = None,
    ) -> None:
        """Run `serve` on each connection, for ever. A problem is logged once, not at each attempt."""
        waiting = pauses()
        last_problem = ""
        while True:
            try:
                async with self.session(topics, will) as messages:
                    log.info("connected to the broker", broker=str(self.address), purpose=self._purpose)
                    waiting = pauses()
                    last_problem = ""
                    await serve(messages)
            except BrokerError as error:
                if str(error) != last_problem:
                    last_problem = str(error)
                    log.warning(
                        last_problem, purpose=self._purpose, fix="trying again; check the broker setting"
                    )
            await asyncio.sleep(next(waiting))

    async def publish(self, message: Message, qos: int = 1) -> bool:
        """Return whether it was sent. That proves little, since a broker drops a denied one in silence."""
        if self._client is None:
            return False
        try:
            await self._client.publish(message.topic, message.payload, qos=qos, retain=message.retained)
        except aiomqtt.MqttError:
            return False
        return True


async def _connect(client: aiomqtt.Client, stack: AsyncExitStack) -> None:
    """Connect a client, and leave its disconnecting to `stack`.

    aiomqtt cannot be cancelled while it connects: its thread and its socket go on, and later fail with a
    traceback. So a cancellation first waits for the attempt to end.
    """
    connecting = asyncio.ensure_future(stack.enter_async_context(client))
    try:
        await asyncio.shield(connecting)
    except asyncio.CancelledError:
        with suppress(aiomqtt.MqttError, asyncio.TimeoutError):
            await asyncio.wait_for(connecting, _FINISH_CONNECTING_SECONDS)
        raise


async def _messages_of(client: aiomqtt.Client) -> AsyncIterator[Message]:
    async for message in client.messages:
        yield Message(message.topic.value, bytes(message.payload), message.retain)


def _log_unless_disconnection(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log what the event loop reports, but for two ways in which aiomqtt meets the end of a connection.

    It leaves the cause in a future that nobody reads, and that is logged elsewhere. And when a broker that
    never answered hangs up at last, a callback stumbles over the cancelled attempt.
    """
    error = context.get("exception")
    is_unread_future = "future" in context and not isinstance(context["future"], asyncio.Task)
    if is_unread_future and isinstance(error, aiomqtt.MqttError):
        return
    if "handle" in context and isinstance(error, asyncio.CancelledError):
        return
    loop.default_exception_handler(context)
