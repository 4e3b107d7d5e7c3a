"""The agent on the broker: commands in, replies and a retained status out."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import msgspec
import structlog

from msprof_agent.agent.control import Control
from msprof_agent.errors import UsageError
from msprof_agent.mqtt import Broker, Message
from msprof_agent.protocol.names import EVERY_NODE
from msprof_agent.protocol.status import HEARTBEAT_SECONDS, NodeStatus, Topics
from msprof_agent.service import Background, Wakeup, together
from msprof_agent.settings import AgentSettings

log = structlog.get_logger()

BUSY_HEARTBEAT_SECONDS = 1.0
"""During a capture the status is published this often, since it shows the lag."""
MAX_PENDING_COMMANDS = 1000
"""A flood of commands must not take the agent's memory."""
_GATHER_SECONDS = 0.05
"""Changes that come within this time share one status."""
_FAREWELL_SECONDS = 1.0
"""An agent that exits waits this long for the broker to take its last status."""
_MAX_CAPTURE_CHARACTERS = 256
"""A longer name is refused anyway, and the refusal need not repeat all of it."""


class NameTaken(UsageError):
    """An older agent is online under this node's name."""


class Presence:
    """It passes commands to `control`, and publishes what `status` returns at each heartbeat or change."""

    def __init__(
        self,
        settings: AgentSettings,
        control: Control,
        background: Background,
        status: Callable[[], NodeStatus],
    ) -> None:
        self._node = settings.node
        self._control = control
        self._background = background
        self._status = status
        self._topics = Topics(settings.topic_prefix)
        self._broker = Broker(settings.broker, settings, settings.node)
        self._offline = self._status_message(NodeStatus(settings.node, online=False))
        self.wakeup = Wakeup()
        """Ring it when the status has changed."""

    async def run(self) -> None:
        commands = [f"{self._topics.command(name)}/#" for name in (self._node, EVERY_NODE)]
        await self._broker.stay_connected([*commands, self._offline.topic], self._serve, self._offline)

    async def _serve(self, messages: AsyncIterator[Message]) -> None:
        try:
            await together(self._listen(messages), self._announce())
        except asyncio.CancelledError:
            # The broker sends no will after a clean disconnect, so the agent says it itself.
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._broker.publish(self._offline), _FAREWELL_SECONDS)
            raise

    async def _announce(self) -> None:
        while True:
            status = self._status()
            await self._broker.publish(self._status_message(status))
            if any(capture.phase != "ended" for capture in status.captures.values()):
                await self.wakeup.wait(BUSY_HEARTBEAT_SECONDS)
            else:
                await self.wakeup.wait(HEARTBEAT_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)

    async def _listen(self, messages: AsyncIterator[Message]) -> None:
        async for message in messages:
            kind, node, capture = self._topics.split(message.topic)
            if message.retained or not message.payload:
                continue  # A retained command would be obeyed again at every connection.
            if kind == "status" and node == self._node:
                self._check_own_status(message.payload)
            elif kind == "cmd" and node in (self._node, EVERY_NODE):
                self._take_command(message.payload, capture, to_all=node == EVERY_NODE)

    def _take_command(self, payload: bytes, capture: str | None, *, to_all: bool) -> None:
        """Answer a command in the background, so that a slow hook does not hold up the next."""
        if len(self._background) < MAX_PENDING_COMMANDS:
            self._background.start(self._reply(payload, capture, to_all=to_all))
        else:
            log.warning("dropped a command", reason=f"{MAX_PENDING_COMMANDS} are waiting")

    async def _reply(self, payload: bytes, capture: str | None, *, to_all: bool) -> None:
        if capture:
            capture = capture[:_MAX_CAPTURE_CHARACTERS]
        if reply := await self._control.answer(payload, capture, to_all=to_all):
            await self._broker.publish(Message(self._topics.reply(self._node), msgspec.json.encode(reply)))

    def _check_own_status(self, payload: bytes) -> None:
        """Act on a status on this node's topic that this agent did not send.

        It is the will of an earlier run, which a new status overwrites, or it comes from a second agent of
        the same name. Then the younger of the two leaves.
        """
        with suppress(ValueError, RecursionError):
            seen = msgspec.json.decode(payload, type=NodeStatus)
            own = self._status()
            if seen.instance == own.instance:
                return
            if seen.online and (seen.started_at, seen.instance) < (own.started_at, own.instance):
                raise NameTaken(
                    f"another agent is already online as {self._node}; "
                    "give each node its own name with the node setting"
                )
            self.wakeup.ring()

    def _status_message(self, status: NodeStatus) -> Message:
        return Message(self._topics.status(self._node), msgspec.json.encode(status), retained=True)
