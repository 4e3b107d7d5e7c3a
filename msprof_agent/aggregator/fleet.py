"""The agents as the broker shows them: who is online, and what each answers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from msprof_agent.errors import Error, UsageError
from msprof_agent.mqtt import Broker, Message
from msprof_agent.protocol.names import EVERY_NODE, check_name
from msprof_agent.protocol.requests import Receipt
from msprof_agent.protocol.status import HEARTBEAT_SECONDS, NodeStatus, Reply, Topics
from msprof_agent.service import Wakeup
from msprof_agent.settings import AggregatorSettings

MAX_NODES = 65_536
MAX_MESSAGE_BYTES = 1024 * 1024
REPLY_SECONDS = 5.0
_OFFLINE_REPLY_SECONDS = 1.0
_STALE_SECONDS = 4 * HEARTBEAT_SECONDS
_LOOK_SECONDS = 0.2


class Fleet:
    def __init__(self, settings: AggregatorSettings) -> None:
        self.broker = Broker(settings.broker or settings.embedded_broker, settings, "aggregator")
        self._topics = Topics(settings.topic_prefix)
        self._statuses: dict[str, tuple[NodeStatus, float]] = {}
        self._asking: dict[object, tuple[set[str], dict[str, Reply], Wakeup]] = {}

    def status(self, node: str) -> NodeStatus | None:
        """None unless the node is online."""
        status, heard_at = self._statuses.get(node, (None, 0))
        return status if status and status.online and time.monotonic() - heard_at < _STALE_SECONDS else None

    def nodes(self) -> list[NodeStatus]:
        known = sorted(self._statuses.items())
        return [self.status(node) or msgspec.structs.replace(last, online=False) for node, (last, _) in known]

    def online(self) -> list[str]:
        return sorted(filter(self.status, self._statuses))

    async def run(
        self, on_command: Callable[[str, str | None, bytes], None], on_reply: Callable[[Reply], None]
    ) -> None:
        async def serve(messages: AsyncIterator[Message]) -> None:
            async for message in messages:
                kind, node, capture = self._topics.split(message.topic)
                if len(message.payload) > MAX_MESSAGE_BYTES or (message.retained and kind != "status"):
                    continue
                # Anyone may publish junk; and a plan that a full disk refuses is saved later.
                with suppress(ValueError, RecursionError, UsageError, OSError):
                    if kind == "status":
                        self._take_status(check_name(node, "node"), message.payload)
                    elif kind == "cmd":
                        on_command(node, capture, message.payload)
                    elif kind == "reply":
                        self._take_reply(node, message.payload, on_reply)

        topics = self._topics
        await self.broker.stay_connected([topics.status("+"), topics.reply("+"), topics.command("#")], serve)

    def require_broker(self) -> None:
        if not self.broker.connected:
            raise Error(
                f"the aggregator has no connection to its broker at {self.broker.address}; start that"
            )

    async def send(self, node: str, fields: dict[str, Any]) -> None:
        await self.broker.publish(Message(self._topics.command(node), msgspec.json.encode(fields)))

    async def ask(
        self,
        nodes: Collection[str],
        fields: dict[str, Any],
        own_fields: Mapping[str, dict[str, Any]] | None = None,
    ) -> list[Receipt]:
        """Send a command, or with `own_fields` each node's own form of it, and return the nodes' answers.

        Only a reply counts, since a broker can accept a command and then drop it.
        """
        awaited, replies, wakeup = self._asking[fields["id"]] = set(nodes), dict[str, Reply](), Wakeup()
        began = time.monotonic()
        try:
            addressed = {"nodes": sorted(nodes)}
            if own_fields:
                await asyncio.gather(*(self.send(node, own_fields[node] | addressed) for node in nodes))
            else:
                await self.send(min(nodes) if len(nodes) == 1 else EVERY_NODE, fields | addressed)
            while any(self._may_answer(node, fields, time.monotonic() - began) for node in awaited):
                await wakeup.wait(_LOOK_SECONDS)
        finally:
            del self._asking[fields["id"]]
        return [self._receipt(node, replies.get(node)) for node in sorted(nodes)]

    def _may_answer(self, node: str, fields: dict[str, Any], waited: float) -> bool:
        if (status := self.status(node)) is None:
            return waited < _OFFLINE_REPLY_SECONDS
        state = status.captures.get(fields.get("capture", ""))
        return waited < REPLY_SECONDS or (state is not None and state.phase == "starting")

    def _receipt(self, node: str, reply: Reply | None) -> Receipt:
        if reply:
            return Receipt(
                node, "refused" if reply.code else "accepted", reply.code, reply.error, reply.message
            )
        reason = (
            "it is online and did not answer; check the broker's ACL"
            if self.status(node)
            else "it is offline"
        )
        return Receipt(node, "silent", None, None, reason)

    def _take_status(self, node: str, payload: bytes) -> None:
        if not payload:
            self._statuses.pop(node, None)
        elif node in self._statuses or len(self._statuses) < MAX_NODES:
            status = msgspec.json.decode(payload, type=NodeStatus)
            self._statuses[node] = msgspec.structs.replace(status, node=node), time.monotonic()

    def _take_reply(self, node: str, payload: bytes, on_reply: Callable[[Reply], None]) -> None:
        if (reply := msgspec.json.decode(payload, type=Reply)).node != node:
            return
        on_reply(reply)
        if reply.id in self._asking:
            awaited, replies, wakeup = self._asking[reply.id]
            replies[reply.node] = reply
            awaited.discard(reply.node)
            if not awaited:
                wakeup.ring()
