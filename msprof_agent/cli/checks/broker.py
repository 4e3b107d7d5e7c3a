"""Checks of the broker and its ACL.

A broker drops a denied message in silence. So a check publishes probes, and sees which of them come back.
Probes do no harm: agents ignore an empty command, and everyone ignores a status that is not JSON.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

import uvloop

from msprof_agent.cli.checks.results import Unadvisable
from msprof_agent.errors import Error
from msprof_agent.mqtt import Broker, BrokerError, Message
from msprof_agent.net import Address
from msprof_agent.protocol.names import EVERY_NODE
from msprof_agent.protocol.status import Topics
from msprof_agent.settings import AgentSettings, AggregatorSettings, Settings

_LISTENING_SECONDS = 1.0


def admits_agent(settings: AgentSettings) -> str:
    """Check that the node may publish its status and, beyond loopback, that it may not publish commands."""
    topics = Topics(settings.topic_prefix)
    status = Message(topics.status(settings.node), secrets.token_hex().encode())
    command = Message(topics.command(settings.node), b"")
    allowed = uvloop.run(_allowed_topics(settings, settings.broker, settings.node, [status, command]))
    if status.topic not in allowed:
        raise Error(f"the ACL denies {status.topic}; use config/mosquitto.acl, with the node's name as user")
    if command.topic not in allowed:
        return f"connected to {settings.broker}; this node may not publish commands"
    if not settings.broker.is_loopback:
        raise Unadvisable(
            "this node may publish commands; use config/mosquitto.acl, under which only operators do"
        )
    return f"connected to {settings.broker}; this node may publish commands"


def admits_aggregator(settings: AggregatorSettings) -> str:
    """Check that the aggregator may publish commands."""
    if settings.broker is None:
        return f"embedded, on {settings.embedded_broker}"
    command = Message(Topics(settings.topic_prefix).command(EVERY_NODE), b"")
    if not uvloop.run(_allowed_topics(settings, settings.broker, "aggregator", [command])):
        raise Error(
            f"the ACL keeps the aggregator from {command.topic}; list its user as in config/mosquitto.acl"
        )
    return f"connected to {settings.broker}, and may publish commands"


async def _allowed_topics(settings: Settings, address: Address, name: str, probes: list[Message]) -> set[str]:
    """Publish the probes as the client `name`, and return the topics of those that came back."""
    broker = Broker(address, settings, name)
    allowed = set()

    async def listen(messages: AsyncIterator[Message]) -> None:
        async for message in messages:
            if message in probes:
                allowed.add(message.topic)

    try:
        async with broker.session([probe.topic for probe in probes]) as messages:
            for probe in probes:
                await broker.publish(probe)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(listen(messages), _LISTENING_SECONDS)
    except BrokerError as error:
        fix = "check that it runs, and check the settings broker, broker_password_file and tls_ca"
        raise Error(f"{error}; {fix}") from None
    return allowed
