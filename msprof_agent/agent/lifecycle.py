"""Starting and ending captures on this node: the profiler's hook, and the limits that the agent enforces."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog

from msprof_agent import clock
from msprof_agent.agent.capture import ActiveCapture
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.hooks.base import HookError
from msprof_agent.agent.sockets import RecordSocket
from msprof_agent.agent.state import Saved, boot_id
from msprof_agent.disk.files import Damaged
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.states import ProfilingState
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.service import Background
from msprof_agent.settings import AgentSettings
from msprof_agent.text import fold_numbers

log = structlog.get_logger()

_SLOW_START_SECONDS = 1.0
"""A start that takes this long is shown in the node's status, or the node would count as silent."""


class Lifecycle:
    """It carries out what the state table has allowed."""

    def __init__(
        self,
        settings: AgentSettings,
        collector: Collector,
        sockets: RecordSocket,
        hooks: Hooks,
        background: Background,
        wake: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._collector = collector
        self._captures = collector.captures
        self._sockets = sockets
        self._hooks = hooks
        self._background = background
        self.wake = wake
        """It makes the agent act on a change, and publish its status."""
        self.starting: dict[str, asyncio.Future[str]] = {}
        """The starts whose hooks have not answered yet, each with its future receipt."""

    @property
    def table(self) -> ProfilingState:
        """The node's present state."""
        captures = self._captures.values()
        holders = {device: capture.saved.command for capture in captures for device in capture.running}
        return ProfilingState(self._collector.state.memory.inited, holders)

    @property
    def used_names(self) -> set[str]:
        """The names of the captures that are active or remembered."""
        return {*self._captures, *self._collector.state.ended}

    def resume(self) -> None:
        """Carry on with the captures that were active when the agent last stopped."""
        for saved in self._collector.state.active():
            capture = self._adopt(saved)
            capture.resume(clock.now())
            log.info("capture resumed", capture=capture.name, phase=saved.phase)
            if untold := frozenset(saved.released - saved.stopped.keys()):
                self._background.start(self._halt(capture, untold))
            if capture.running:
                self._background.start(self._resume_hook(capture))

    def enforce_limits(self) -> None:
        """Stop each capture that has run its time, or has all its records or steps."""
        now = clock.now()
        for capture in self._captures.values():
            if not capture.running:
                continue
            deadline = capture.saved.deadline
            if deadline is not None and now >= deadline:
                capture.note("stopped by its duration limit")
                self._release(capture, capture.running)
            elif capture.entries.exhausted:
                capture.note("stopped by its maxRecords limit")
                self._release(capture, capture.running)
            elif capture.has_all_steps(now):
                self._release(capture, capture.running)

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        """Switch the profiler on. The devices are held meanwhile, and given back if that fails."""
        capture = self._adopt(Saved(command, devices, clock.now()))
        self.starting[capture.name] = asyncio.ensure_future(self._arm(capture))
        return await self.starting[capture.name]

    async def shrink_to(self, table: ProfilingState) -> dict[str, str]:
        """Free the devices that this table no longer holds. Return them as text, by their captures' names."""
        self._collector.state.memory.inited = table.inited
        stopped = {}
        for capture in self._captures.values():
            if freed := capture.running - table.holders.keys():
                self._release(capture, freed)
                stopped[capture] = self._listed(freed)
        for capture in stopped:
            await self._collector.try_to_save(capture)
        return {capture.name: devices for capture, devices in stopped.items()}

    def resend(self, name: str) -> None:
        """Have a capture that has ended ask the store what it lacks."""
        capture = self._captures.get(name) or self._reopen(name)
        if capture.saved.phase not in ("closing", "ended"):
            raise Refusal(Code.REPEAT_START, f"{name} is still being collected; stop it first")
        capture.ask_again(clock.now())

    def tell_producers(self) -> None:
        """Give each connection to the record socket to the capture that now holds its device."""
        self._sockets.follow_captures()

    def _release(self, capture: ActiveCapture, devices: frozenset[int]) -> None:
        """Free these devices at once, and have their profilers stopped."""
        capture.saved.released |= devices
        log.info("capture stopped", capture=capture.name, devices=self._listed(devices))
        self._background.start(self._halt(capture, devices))

    def _listed(self, devices: frozenset[int]) -> str:
        if devices == self._settings.devices | {HOST_DEVICE}:
            return "all"
        return fold_numbers(devices)

    def _reopen(self, name: str) -> ActiveCapture:
        try:
            saved = self._collector.state.load_ended(name)
        except Damaged as damaged:
            raise Refusal(Code.FAILURE, str(damaged)) from None
        if saved is None:
            raise Refusal(Code.NOT_STARTED, f"this node does not remember {name}")
        return self._adopt(saved)

    def _adopt(self, saved: Saved) -> ActiveCapture:
        saved.set_clock(clock.now, boot_id())
        capture = ActiveCapture(saved, self._settings, self._collector.services)
        self._captures[capture.name] = capture
        return capture

    async def _arm(self, capture: ActiveCapture) -> str:
        """Switch a capture on and return its receipt, or forget it if it is refused."""
        try:
            receipt = await self._switch_on(capture)
        except Refusal:
            del self._captures[capture.name]
            self._collector.state.forget(capture.name)
            self._on_change()
            raise
        finally:
            del self.starting[capture.name]
        capture.armed = True
        self._collector.state.memory.inited = True
        switches = ",".join(sorted(capture.saved.command.switches or ()))
        devices = self._listed(capture.saved.devices)
        log.info("capture started", capture=capture.name, devices=devices, switches=switches)
        summary = f"devices {devices}, switches {switches}"
        if receipt:
            return f"{summary}; {receipt}"
        return summary

    async def _switch_on(self, capture: ActiveCapture) -> str:
        command = capture.saved.command
        slow_start = asyncio.get_running_loop().call_later(_SLOW_START_SECONDS, self.wake)
        try:
            await self._check_folders(command)
            await capture.take_stock(clock.now())
            self.tell_producers()
            if self._hooks.present:
                self.wake()
                # If the agent dies while the hook runs, its successor must know to switch the profiler off.
                await self._collector.save(capture)
            receipt = await self._hooks.start(command, capture.saved.devices)
            capture.begin(clock.now(), receipt)
            await self._collector.save(capture)
        except HookError as error:
            raise Refusal(Code.FAILURE, f"the profiler hook failed: {error}") from None
        except OSError as error:
            place = error.filename or self._settings.state
            raise Refusal(Code.DIR_NO_ACCESS, f"cannot use {place}: {error.strerror}") from None
        finally:
            slow_start.cancel()
        return receipt

    async def _check_folders(self, command: Command) -> None:
        """Raise an `OSError` if any folder of the capture cannot be listed."""
        if unset := command.dump - self._settings.dumps.keys():
            raise Refusal(Code.DIR_NO_ACCESS, f"set {min(unset)}_dump in this agent's settings")
        for folder in (*self._settings.watch, *(self._settings.dumps[kind] for kind in command.dump)):
            await self._collector.services.worker.call(folder, partial(_try_to_list, folder))

    async def _resume_hook(self, capture: ActiveCapture) -> None:
        try:
            if note := await self._hooks.resume(capture.saved.command, capture.running):
                capture.note(note)
        except HookError as error:
            capture.note(f"nothing more is profiled: {error}")

    async def _halt(self, capture: ActiveCapture, devices: frozenset[int]) -> None:
        """Tell the profilers of released devices to stop, and then let their files drain."""
        await self._collector.try_to_save(capture)
        self._on_change()
        try:
            if receipt := await self._hooks.stop(capture.saved.command, devices, capture.running):
                capture.note(receipt)
        except HookError as error:
            log.warning("the profiler hook failed to stop", capture=capture.name, reason=str(error))
            capture.note(f"the profiler hook failed to stop, so the profiler may still be on: {error}")
        capture.halt(devices, clock.now())
        self._on_change()

    def _on_change(self) -> None:
        self.tell_producers()
        self.wake()


def _try_to_list(folder: Path) -> None:
    os.scandir(folder).close()
