"""Obeying commands: each is checked against the state table, carried out once, and answered."""

import asyncio
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from msprof_agent.agent.collector import Collector
from msprof_agent.agent.lifecycle import Lifecycle
from msprof_agent.agent.replies import Replies
from msprof_agent.agent.sockets import RecordSocket
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Envelope, Resend, envelope_of, parse_command, read_payload
from msprof_agent.protocol.states import Rules, Table, transition
from msprof_agent.protocol.status import Reply
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.settings import AgentSettings

log = structlog.get_logger()

_YIELD_SECONDS = 0.002
"""For each node that a start names, statuses and first entries wait this long for the replies to pass."""
_MAX_YIELD_SECONDS = 1.0


class Control:
    """It turns the payloads of commands into replies."""

    def __init__(
        self, settings: AgentSettings, collector: Collector, sockets: RecordSocket, wake: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._collector = collector
        self._captures = collector.captures
        self._sockets = sockets
        self._wake = wake
        self._rules = Rules(settings.devices | {HOST_DEVICE}, settings.require_init)
        self._replies = Replies(collector.state)
        self.lifecycle = Lifecycle(settings, collector, sockets, wake)
        self.background = self.lifecycle.background

    @property
    def table(self) -> Table:
        captures = self._captures.values()
        holders = {device: capture.saved.command for capture in captures for device in capture.running}
        return Table(self._collector.state.memory.inited, holders)

    async def answer(self, payload: bytes, capture: str | None, *, to_all: bool) -> Reply | None:
        """The reply to a command, or None if it is meant for other nodes. `capture` is the topic's."""
        try:
            fields = read_payload(payload)
        except Refusal as refusal:
            return self._refused(Envelope(capture=capture), refusal)
        envelope = envelope_of(fields)
        if envelope.nodes is not None and self._settings.node not in envelope.nodes:
            return None
        envelope.capture = capture or envelope.capture
        obey = partial(self._obey_or_refuse, fields, envelope, capture, to_all)
        return await self._replies.once(envelope.id, envelope.capture, obey)

    async def _obey_or_refuse(
        self, fields: dict[str, Any], envelope: Envelope, capture: str | None, to_all: bool
    ) -> Reply:
        try:
            command = parse_command(fields, self._settings.switch_layout, capture)
            name, message = await self._obey(command, to_all)
        except Refusal as refusal:
            return self._refused(envelope, refusal)
        self._sockets.follow_captures()
        is_start = isinstance(command, Command) and command.type.begins
        self.background.start(self._follow_up(len(envelope.nodes or ()) if is_start else 0))
        return Reply(command.id, self._settings.node, name, message=message)

    async def _obey(self, command: Command | Resend, to_all: bool) -> tuple[str | None, str]:
        """Return the capture that was acted on, and the reply's message."""
        if isinstance(command, Resend):
            return command.capture, self.lifecycle.resend(command.capture)
        if command.expires_at is not None and time.time() > command.expires_at:
            raise Refusal(Code.FAILURE, "the command has expired; send it again, or check the clocks")
        if command.type.begins:
            command = self._named(command, to_all)
            return command.capture, await self._start(command)
        return await self._change_table(command)

    async def _start(self, command: Command) -> str:
        name = str(command.capture)
        before = self.table
        after = transition(before, command, self._rules, self._used_names())
        if after is not before:
            return await self.lifecycle.start(command, after.devices_of(name))
        if name in self.lifecycle.starting:
            return await asyncio.shield(self.lifecycle.starting[name])
        return "already running"

    async def _change_table(self, command: Command) -> tuple[str | None, str]:
        """Obey a stop, an init or a finalize. It takes its turn after the starts that it would end."""
        starting = self.lifecycle.starting
        while pending := [starting[name] for name in self._touched_by(command) if name in starting]:
            await asyncio.wait(pending)
        after = transition(self.table, command, self._rules, self._used_names())
        self._collector.state.memory.inited = after.inited
        stopped = {}
        for capture in self._captures.values():
            if freed := capture.running - after.holders.keys():
                self.lifecycle.release(capture, freed)
                stopped[capture] = f"{capture.name} on devices {self.lifecycle.listed(freed)}"
        for capture in stopped:
            await self._collector.try_to_save(capture)
        name = command.capture
        if name is None and len(stopped) == 1:
            name = next(iter(stopped)).name
        if stopped:
            return name, "; ".join(stopped.values())
        return name, "it had already ended" if command.type.ends else command.type.name.lower()

    def _touched_by(self, command: Command) -> set[str]:
        if command.capture:
            return {command.capture}
        devices = command.devices or self._rules.devices
        return {name for name, capture in self._captures.items() if capture.running & devices}

    def _named(self, command: Command, to_all: bool) -> Command:
        if command.capture:
            return command
        if to_all:
            raise Refusal(
                Code.PARAM_INVALID, "a start for all nodes needs a name: publish to cmd/all/<capture>"
            )
        name = f"{self._settings.node[:24]}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        return replace(command, capture=name, nodes=(self._settings.node,))

    def _used_names(self) -> set[str]:
        return {*self._captures, *self._collector.state.ended}

    def _refused(self, envelope: Envelope, refusal: Refusal) -> Reply:
        code = refusal.code
        log.warning("refused a command", code=code.label, reason=str(refusal))
        return Reply(envelope.id, self._settings.node, envelope.capture, code.value, code.label, str(refusal))

    async def _follow_up(self, crowd: int) -> None:
        """Let a crowd's replies go first, since the operator is waiting for those."""
        await asyncio.sleep(min(crowd * _YIELD_SECONDS, _MAX_YIELD_SECONDS))
        self._wake()
        await self._replies.save()
