"""The agents as the broker shows them: who is online, and what each answers."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from msprof_agent import clock
from msprof_agent.aggregator.orders import Fields, Order
from msprof_agent.errors import Error, UsageError
from msprof_agent.mqtt import Broker, Message
from msprof_agent.protocol.names import check_name
from msprof_agent.protocol.requests import Receipt
from msprof_agent.protocol.status import HEARTBEAT_SECONDS, NodeStatus, Reply, Topics
from msprof_agent.service import Wakeup
from msprof_agent.settings import AggregatorSettings

MAX_NODES = 65_536
MAX_MESSAGE_BYTES = 1024 * 1024
REPLY_SECONDS = 5.0
_OFFLINE_REPLY_SECONDS = 1.0
"""A node that seems offline gets this long to answer, since its status may still be on its way."""

_STALE_SECONDS = 4 * HEARTBEAT_SECONDS
"""A node counts as offline after this silence, since a broker may send no will for a frozen client."""

_LOOK_SECONDS = 0.2

OnCommand = Callable[[str, str | None, bytes], None]
"""It is given the node and the capture that a command's topic names, and the payload."""

OnReply = Callable[[Reply], None]


class _LastStatus(NamedTuple):
    status: NodeStatus
    heard_at: float


@dataclass
class _Question:
    """A command whose replies are being collected."""

    awaited: set[str]
    replies: dict[str, Reply] = field(default_factory=dict)
    all_answered: Wakeup = field(default_factory=Wakeup)


class Fleet:
    """It keeps each node's last status, sends commands, and matches the replies to them."""

    def __init__(self, settings: AggregatorSettings) -> None:
        self.broker = Broker(settings.broker or settings.embedded_broker, settings, "aggregator")
        self._topics = Topics(settings.topic_prefix)
        self._statuses: dict[str, _LastStatus] = {}
        self._questions: dict[object, _Question] = {}

    def status(self, node: str) -> NodeStatus | None:
        """Return the node's status if it is online, and otherwise None."""
        last = self._statuses.get(node)
        if last and last.status.online and clock.now() - last.heard_at < _STALE_SECONDS:
            return last.status
        return None

    def nodes(self) -> list[NodeStatus]:
        """Return the last status of every node that the broker knows, online or not."""
        return [
            self.status(node) or msgspec.structs.replace(self._statuses[node].status, online=False)
            for node in sorted(self._statuses)
        ]

    def online(self) -> list[str]:
        return sorted(filter(self.status, self._statuses))

    async def run(self, on_command: OnCommand, on_reply: OnReply) -> None:
        """Follow the statuses, and pass on every command and reply, whoever sent or asked for it."""

        async def serve(messages: AsyncIterator[Message]) -> None:
            async for message in messages:
                # Anyone may publish junk, and a plan that a full disk refuses is saved later.
                with suppress(ValueError, RecursionError, UsageError, OSError):
                    self._take(message, on_command, on_reply)

        topics = self._topics
        await self.broker.stay_connected([topics.status("+"), topics.reply("+"), topics.command("#")], serve)

    def require_broker(self) -> None:
        if not self.broker.connected:
            raise Error(
                f"the aggregator has no connection to its broker at {self.broker.address}; start that"
            )

    async def send(self, node: str, fields: Fields) -> None:
        await self.broker.publish(Message(self._topics.command(node), msgspec.json.encode(fields)))

    async def ask(self, order: Order) -> list[Receipt]:
        """Send a command, and return its nodes' answers.

        Only a reply counts, since a broker can accept a command and then drop it.
        """
        fields = order.fields
        question = _Question(set(order.nodes))
        self._questions[fields["id"]] = question
        try:
            await asyncio.gather(*(self.send(node, message) for node, message in order.messages()))
            began = clock.now()
            while any(self._may_answer(node, fields, clock.now() - began) for node in question.awaited):
                answered = len(question.replies)
                await question.all_answered.wait(_LOOK_SECONDS)
                if len(question.replies) > answered:
                    began = clock.now()  # A crowd's replies take a while to pass.
        finally:
            del self._questions[fields["id"]]
        return [self._receipt(node, question.replies.get(node)) for node in order.nodes]

    def _may_answer(self, node: str, fields: Fields, waited: float) -> bool:
        """Return whether it is worth waiting on. A node whose hook is at work gets as long as that takes."""
        status = self.status(node)
        if status is None:
            return waited < _OFFLINE_REPLY_SECONDS
        capture = status.captures.get(fields.get("capture", ""))
        return waited < REPLY_SECONDS or (capture is not None and capture.phase == "starting")

    def _receipt(self, node: str, reply: Reply | None) -> Receipt:
        if reply and reply.code:
            return Receipt(node, "refused", reply.code, reply.error, reply.message)
        if reply:
            return Receipt(node, "accepted", reply.code, reply.error, reply.message)
        if self.status(node):
            return Receipt(
                node, "silent", None, None, "it is online and did not answer; check the broker's ACL"
            )
        return Receipt(node, "silent", None, None, "it is offline")

    def _take(self, message: Message, on_command: OnCommand, on_reply: OnReply) -> None:
        kind, node, capture = self._topics.split(message.topic)
        if len(message.payload) > MAX_MESSAGE_BYTES:
            return
        if kind == "status":
            self._take_status(check_name(node, "node"), message.payload)
        elif kind == "cmd" and not message.retained:
            on_command(node, capture, message.payload)
        elif kind == "reply" and not message.retained:
            self._take_reply(node, message.payload, on_reply)

    def _take_status(self, node: str, payload: bytes) -> None:
        """Keep a status under its topic's node, which the ACL guards. An empty payload deletes the status."""
        if not payload:
            self._statuses.pop(node, None)
        elif node in self._statuses or len(self._statuses) < MAX_NODES:
            status = msgspec.json.decode(payload, type=NodeStatus)
            self._statuses[node] = _LastStatus(msgspec.structs.replace(status, node=node), clock.now())

    def _take_reply(self, node: str, payload: bytes, on_reply: OnReply) -> None:
        reply = msgspec.json.decode(payload, type=Reply)
        if reply.node != node:
            return
        on_reply(reply)
        if question := self._questions.get(reply.id):
            question.replies[node] = reply
            question.awaited.discard(node)
            if not question.awaited:
                question.all_answered.ring()
