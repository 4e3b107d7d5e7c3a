"""Obeying commands: the state table, hooks, and the limits that the agent enforces by itself."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from msprof_agent.agent.capture import Capture
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.hooks.base import HookError
from msprof_agent.agent.run_finder import take_stock
from msprof_agent.agent.sockets import RecordSocket
from msprof_agent.agent.state import Saved
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Envelope, Resend, envelope_of, parse_command, read_payload
from msprof_agent.protocol.states import Rules, Table, transition
from msprof_agent.protocol.status import Reply
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.service import Background
from msprof_agent.settings import AgentSettings
from msprof_agent.text import fold_numbers

log = structlog.get_logger()

REMEMBERED_REPLIES = 256
_YIELD_SECONDS, _MAX_YIELD_SECONDS = 0.002, 1.0
"""For each node that a start names, and in all."""


class Control:
    def __init__(
        self, settings: AgentSettings, collector: Collector, sockets: RecordSocket, wake: Callable[[], None]
    ) -> None:
        self._settings, self._collector, self._sockets, self._wake = settings, collector, sockets, wake
        self._captures, self._memory = collector.captures, collector.state.memory
        self.rules = Rules(settings.devices | {HOST_DEVICE}, settings.require_init)
        self.hooks = Hooks(settings)
        self.background = Background()
        self._answering: dict[object, asyncio.Future[Reply]] = {}
        self._starting: dict[str, asyncio.Future[str]] = {}
        self._remembering = asyncio.Lock()

    @property
    def table(self) -> Table:
        holders = {d: capture.saved.command for capture in self._captures.values() for d in capture.running}
        return Table(self._memory.inited, holders)

    def resume(self) -> None:
        for saved in self._collector.state.active():
            capture = self._adopt(saved)
            capture.resume(time.time())
            log.info("capture resumed", capture=capture.name, phase=saved.phase)
            if untold := frozenset(saved.released - saved.stopped.keys()):
                self.background.start(self._halt(capture, untold))
            if capture.running:
                self.background.start(self._resume_hook(capture))

    async def _resume_hook(self, capture: Capture) -> None:
        try:
            if note := await self.hooks.resume(capture.saved.command, capture.running):
                capture.note(note)
        except HookError as error:
            capture.note(f"nothing more is profiled: {error}")

    def enforce_limits(self) -> None:
        for capture in self._captures.values():
            expired = capture.saved.deadline is not None and time.time() >= capture.saved.deadline
            if capture.running and (expired or capture.entry_builder.exhausted):
                capture.note(f"stopped by its {'duration' if expired else 'maxRecords'} limit")
                self._release(capture, capture.running)
            elif capture.running and self._steps_are_done(capture):
                self._release(capture, capture.running)

    def _steps_are_done(self, capture: Capture) -> bool:
        if capture.saved.command.steps is None or capture.saved.phase != "running":
            return False
        return capture.steps_end.is_reached(capture.saved.claims.values(), time.monotonic())

    async def answer(self, payload: bytes, capture: str | None, *, to_all: bool) -> Reply | None:
        """The reply to a command, or None if it is meant for other nodes."""
        envelope = Envelope()
        try:
            fields = read_payload(payload)
            envelope = envelope_of(fields)
            if envelope.nodes is not None and self._settings.node not in envelope.nodes:
                return None
            return await self._answer_once(fields, envelope, capture, to_all)
        except Refusal as refusal:
            return self._refused(envelope.id, capture or envelope.capture, refusal)

    async def _answer_once(
        self, fields: dict[str, Any], sent: Envelope, name: str | None, to_all: bool
    ) -> Reply:
        """A command that is delivered again answers as it did the first time."""
        name_sent = name or sent.capture
        if sent.id is None:
            return await self._obey(parse_command(fields, self._settings.switch_layout, name), to_all)
        for reply in self._memory.replies:
            if reply.id == sent.id and name_sent in (None, reply.capture):
                return reply
        key = (sent.id, name_sent)
        if key in self._answering:
            return await asyncio.shield(self._answering[key])
        self._answering[key] = answered = asyncio.get_running_loop().create_future()
        try:
            reply = await self._obey(parse_command(fields, self._settings.switch_layout, name), to_all)
        except Refusal as refusal:
            reply = self._refused(sent.id, name_sent, refusal)
            self._keep(reply)
        finally:
            del self._answering[key]
        answered.set_result(reply)
        return reply

    async def _obey(self, command: Command | Resend, to_all: bool) -> Reply:
        if isinstance(command, Resend):
            return self._accepted(command.id, command.capture, self._resend(command.capture))
        if command.expires_at is not None and time.time() > command.expires_at:
            raise Refusal(Code.FAILURE, "the command has expired; send it again, or check the clocks")
        if command.type.begins:
            command = self._named(command, to_all)
            receipt = await self._start(command)
            return self._accepted(command.id, command.capture, receipt, crowd=len(command.nodes or ()))
        # A stop takes its turn after the starts that it would end.
        while pending := [
            self._starting[name] for name in self._touched_by(command) if name in self._starting
        ]:
            await asyncio.wait(pending)
        after = transition(self.table, command, self.rules, self._used_names())
        self._memory.inited = after.inited
        freed = {c: c.running - after.holders.keys() for c in self._captures.values()}
        stopped = [capture for capture, devices in freed.items() if devices]
        for capture in stopped:
            self._release(capture, freed[capture])
        for capture in stopped:
            await self._collector.try_to_save(capture)
        told = "; ".join(f"{capture.name} on devices {self._listed(freed[capture])}" for capture in stopped)
        name = command.capture or (stopped[0].name if len(stopped) == 1 else None)
        idle = "it had already ended" if command.type.ends else command.type.name.lower()
        return self._accepted(command.id, name, told or idle)

    def _touched_by(self, command: Command) -> set[str]:
        if command.capture:
            return {command.capture}
        devices = command.devices or self.rules.devices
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

    def _listed(self, devices: frozenset[int]) -> str:
        return "all" if devices == self.rules.devices else fold_numbers(devices)

    def _used_names(self) -> set[str]:
        return {*self._captures, *self._collector.state.ended}

    async def _start(self, command: Command) -> str:
        name, before = str(command.capture), self.table
        after = transition(before, command, self.rules, self._used_names())
        if after is before:
            return await asyncio.shield(self._starting[name]) if name in self._starting else "already running"
        capture = self._adopt(Saved(command, after.devices_of(name), time.time()))
        self._starting[name] = asyncio.ensure_future(self._arm(capture))
        return await self._starting[name]

    async def _arm(self, capture: Capture) -> str:
        """Switch the profiler on. The devices are held meanwhile, and given back if that fails."""
        saved, command = capture.saved, capture.saved.command
        try:
            try:
                dumps = self._check_folders(command)
                saved.before = take_stock(self._settings.watch, dumps, existing=command.existing)
                self._sockets.follow_captures()
                if self.hooks.present:
                    self._wake()
                    await self._collector.save(capture)
                receipt = await self.hooks.start(command, saved.devices)
                capture.begin(time.time(), receipt)
                await self._collector.save(capture)
            except HookError as error:
                raise Refusal(Code.FAILURE, f"the profiler hook failed: {error}") from None
            except OSError as error:
                place = error.filename or self._settings.state
                raise Refusal(Code.DIR_NO_ACCESS, f"cannot use {place}: {error.strerror}") from None
        except Refusal:
            del self._captures[capture.name]
            self._collector.state.forget(capture.name)
            self._on_change()
            raise
        finally:
            del self._starting[capture.name]
        capture.armed = self._memory.inited = True
        switches = ",".join(sorted(command.switches or ()))
        devices = self._listed(saved.devices)
        log.info("capture started", capture=capture.name, devices=devices, switches=switches)
        return "; ".join(filter(None, (f"devices {devices}, switches {switches}", receipt)))

    def _check_folders(self, command: Command) -> list[Path]:
        """The dump folders that a start asks for. Any folder that cannot be listed raises."""
        if unset := command.dump - self._settings.dumps.keys():
            raise Refusal(Code.DIR_NO_ACCESS, f"set {min(unset)}_dump in this agent's settings")
        dumps = [self._settings.dumps[kind] for kind in command.dump]
        for folder in (*self._settings.watch, *dumps):
            os.scandir(folder).close()
        return dumps

    def _resend(self, name: str) -> str:
        capture = self._captures.get(name)
        if capture and capture.saved.phase not in ("closing", "ended"):
            raise Refusal(Code.REPEAT_START, f"{name} is still being collected; stop it first")
        if capture is None:
            if (saved := self._collector.state.load_ended(name)) is None:
                raise Refusal(Code.NOT_STARTED, f"this node does not remember {name}")
            capture = self._adopt(saved)
        capture.ask_again(time.time())
        return "sending what the store lacks"

    def _adopt(self, saved: Saved) -> Capture:
        capture = Capture(saved, self._settings, self._collector.counters)
        self._captures[capture.name] = capture
        return capture

    def _release(self, capture: Capture, devices: frozenset[int]) -> None:
        capture.saved.released |= devices
        log.info("capture stopped", capture=capture.name, devices=self._listed(devices))
        self.background.start(self._halt(capture, devices))

    async def _halt(self, capture: Capture, devices: frozenset[int]) -> None:
        await self._collector.try_to_save(capture)
        self._on_change()
        try:
            if receipt := await self.hooks.stop(capture.saved.command, devices, capture.running):
                capture.note(receipt)
        except HookError as error:
            log.warning("the profiler hook failed to stop", capture=capture.name, reason=str(error))
            capture.note(f"the profiler hook failed to stop, so the profiler may still be on: {error}")
        capture.halt(devices)
        self._on_change()

    def _on_change(self) -> None:
        self._sockets.follow_captures()
        self._wake()

    def _accepted(self, id: str | int | None, capture: str | None, message: str, crowd: int = 0) -> Reply:
        self._keep(reply := Reply(id, self._settings.node, capture, message=message))
        self._sockets.follow_captures()
        self.background.start(self._follow_up(crowd))
        return reply

    def _refused(self, id: str | int | None, capture: str | None, refusal: Refusal) -> Reply:
        log.warning("refused a command", code=refusal.code.label, reason=str(refusal))
        return Reply(id, self._settings.node, capture, refusal.code.value, refusal.code.label, str(refusal))

    def _keep(self, reply: Reply) -> None:
        if reply.id is not None:
            self._memory.replies = [*self._memory.replies, reply][-REMEMBERED_REPLIES:]

    async def _follow_up(self, crowd: int) -> None:
        """Statuses and first entries let a crowd's replies go first: the operator is waiting for those."""
        await asyncio.sleep(min(crowd * _YIELD_SECONDS, _MAX_YIELD_SECONDS))
        self._wake()
        async with self._remembering:
            try:
                await asyncio.to_thread(self._collector.state.save_memory, msgspec.json.encode(self._memory))
            except OSError as error:
                log.warning("cannot save the agent's state", reason=error.strerror)
