"""Obeying commands: each is checked against the state table, carried out once, and answered."""

import asyncio
import secrets
import time
from functools import partial
from typing import Any, NamedTuple

import structlog
from msgspec.structs import replace

from msprof_agent.agent.lifecycle import Lifecycle
from msprof_agent.agent.replies import Replies
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Envelope, Resend, envelope_of, parse_command, read_payload
from msprof_agent.protocol.states import ProfilingState, Rules, transition
from msprof_agent.protocol.status import Reply
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.service import Background
from msprof_agent.settings import AgentSettings

log = structlog.get_logger()

_YIELD_SECONDS = 0.002
"""For each node that a start names, statuses and first entries wait this long for the replies to pass."""
_MAX_YIELD_SECONDS = 1.0
_NODE_CHARACTERS_IN_NAME = 24
"""A capture that the agent names begins with this much of the node's name."""


class _Outcome(NamedTuple):
    """What a command that was obeyed has done."""

    capture: str | None
    message: str


class Control:
    """It turns the payloads of commands into replies, and has the `Lifecycle` do what they ask."""

    def __init__(
        self, settings: AgentSettings, lifecycle: Lifecycle, replies: Replies, background: Background
    ) -> None:
        self._node = settings.node
        self._switch_layout = settings.switch_layout
        self._rules = Rules(settings.devices | {HOST_DEVICE}, settings.require_init)
        self._lifecycle = lifecycle
        self._replies = replies
        self._background = background

    async def answer(self, payload: bytes, capture: str | None, *, to_all: bool) -> Reply | None:
        """Return the reply to a command, or None if it is meant for other nodes.

        `capture` is the name in the command's topic, and `to_all` says whether that topic is every node's.
        """
        try:
            fields = read_payload(payload)
        except Refusal as refusal:
            return self._refused(Envelope(capture=capture), refusal)
        envelope = envelope_of(fields)
        if envelope.nodes is not None and self._node not in envelope.nodes:
            return None
        envelope.capture = capture or envelope.capture
        obey = partial(self._obey_or_refuse, fields, envelope, capture, to_all)
        return await self._replies.once(envelope.id, envelope.capture, obey)

    async def _obey_or_refuse(
        self, fields: dict[str, Any], envelope: Envelope, capture: str | None, to_all: bool
    ) -> Reply:
        try:
            command = parse_command(fields, self._switch_layout, capture)
            outcome = await self._obey(command, to_all)
        except Refusal as refusal:
            return self._refused(envelope, refusal)
        self._lifecycle.tell_producers()
        self._background.start(self._follow_up(_yield_seconds(command)))
        return Reply(command.id, self._node, outcome.capture, message=outcome.message)

    async def _obey(self, command: Command | Resend, to_all: bool) -> _Outcome:
        if isinstance(command, Resend):
            self._lifecycle.resend(command.capture)
            return _Outcome(command.capture, "sending what the store lacks")
        if command.expires_at is not None and time.time() > command.expires_at:
            raise Refusal(Code.FAILURE, "the command has expired; send it again, or check the clocks")
        if command.type.begins:
            command = self._named(command, to_all)
            return _Outcome(command.capture, await self._start(command))
        return await self._change_table(command)

    async def _start(self, command: Command) -> str:
        """Obey a start, and return its receipt. The same start, sent again, shares the first one's."""
        name = str(command.capture)
        before = self._lifecycle.table
        after = self._table_after(before, command)
        if after is not before:
            return await self._lifecycle.start(command, after.devices_of(name))
        if name in self._lifecycle.starting:
            return await asyncio.shield(self._lifecycle.starting[name])
        return "already running"

    async def _change_table(self, command: Command) -> _Outcome:
        """Obey a stop, an init or a finalize. It takes its turn after the starts that it would end."""
        starting = self._lifecycle.starting
        while pending := [starting[name] for name in self._touched_by(command) if name in starting]:
            await asyncio.wait(pending)
        stopped = await self._lifecycle.shrink_to(self._table_after(self._lifecycle.table, command))
        name = command.capture
        if name is None and len(stopped) == 1:
            [name] = stopped
        if stopped:
            parts = [f"{capture} on devices {devices}" for capture, devices in stopped.items()]
            return _Outcome(name, "; ".join(parts))
        if command.type.ends:
            return _Outcome(name, "it had already ended")
        return _Outcome(name, command.type.name.lower())

    def _table_after(self, table: ProfilingState, command: Command) -> ProfilingState:
        return transition(table, command, self._rules, self._lifecycle.used_names)

    def _touched_by(self, command: Command) -> set[str]:
        """Return the captures that a command could end."""
        if command.capture:
            return {command.capture}
        devices = command.devices or self._rules.devices
        holders = self._lifecycle.table.holders
        return {str(start.capture) for device, start in holders.items() if device in devices}

    def _named(self, command: Command, to_all: bool) -> Command:
        """Return a start with a name. One that lacks it is given a name that no other node will choose."""
        if command.capture:
            return command
        if to_all:
            raise Refusal(
                Code.PARAM_INVALID, "a start for all nodes needs a name: publish to cmd/all/<capture>"
            )
        parts = (self._node[:_NODE_CHARACTERS_IN_NAME], time.strftime("%Y%m%d-%H%M%S"), secrets.token_hex(2))
        return replace(command, capture="-".join(parts), nodes=(self._node,))

    def _refused(self, envelope: Envelope, refusal: Refusal) -> Reply:
        code = refusal.code
        log.warning("refused a command", code=code.label, reason=str(refusal))
        return Reply(envelope.id, self._node, envelope.capture, code.value, code.label, str(refusal))

    async def _follow_up(self, delay: float) -> None:
        await asyncio.sleep(delay)
        self._lifecycle.wake()
        await self._replies.save()


def _yield_seconds(command: Command | Resend) -> float:
    """Return how long the agent's other parts wait, so that a start's replies reach the operator first."""
    if isinstance(command, Resend) or not command.type.begins:
        return 0.0
    return min(len(command.nodes or ()) * _YIELD_SECONDS, _MAX_YIELD_SECONDS)
