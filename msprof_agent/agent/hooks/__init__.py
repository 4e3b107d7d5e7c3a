"""Switching the real profiler on and off. Programs and paths come from the settings, never from a command."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from msprof_agent.agent.hooks.base import Hook, HookError
from msprof_agent.agent.hooks.command import CommandHook
from msprof_agent.agent.hooks.dyno import DynoHook
from msprof_agent.agent.hooks.msprof import MsprofHook
from msprof_agent.agent.hooks.torch_npu import TorchNpuHook
from msprof_agent.protocol.commands import Command
from msprof_agent.settings import AgentSettings

T = TypeVar("T")

_HOOKS = {
    "none": Hook,
    "torch_npu": TorchNpuHook,
    "msprof": MsprofHook,
    "dyno": DynoHook,
    "command": CommandHook,
}


class Hooks:
    """The hook that the settings choose, under its time limit."""

    def __init__(self, settings: AgentSettings) -> None:
        self.hook = _HOOKS[settings.hook](settings)
        self.present = settings.hook != "none"
        self._seconds = settings.hook_timeout
        self._stopping = asyncio.Lock()

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        async with self._stopping:
            pass  # An earlier stop must not switch off what this start switches on.
        delay = await self._limited(self.hook.expected_delay(command))
        return await self._limited(self.hook.start(command, devices), delay)

    async def resume(self, command: Command, devices: frozenset[int]) -> str:
        async with self._stopping:
            return await self._limited(self.hook.resume(command, devices))

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        async with self._stopping:
            return await self._limited(self.hook.stop(command, devices, remaining))

    async def close(self) -> None:
        await self.hook.close()

    async def _limited(self, call: Awaitable[T], extra_seconds: float = 0.0) -> T:
        seconds = self._seconds + round(extra_seconds)
        try:
            return await asyncio.wait_for(call, seconds)
        except asyncio.TimeoutError:
            raise HookError(f"no receipt within {seconds:g} s; {self.hook.if_silent}") from None
        except OSError as error:
            raise HookError(str(error)) from None
