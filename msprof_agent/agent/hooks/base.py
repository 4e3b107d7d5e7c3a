"""What hooks share."""

import asyncio
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msprof_agent.errors import Error
from msprof_agent.protocol.commands import Command
from msprof_agent.settings import AgentSettings

MAX_OUTPUT_BYTES = 64 * 1024


class HookError(Error):
    pass


class Hook:
    """The hook that does nothing: someone else starts the profiler."""

    if_silent = "raise hook_timeout if it needs longer"

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.output = str(settings.hook_output or next(iter(settings.watch), ""))

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        """The receipt. If this fails or is cancelled, it leaves the profiler off."""
        return ""

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        return ""

    async def close(self) -> None:
        """The agent is exiting."""

    def check(self) -> None:
        """Raise a `HookError` if the hook cannot work as it is set up."""


def check_programs(*commands: Sequence[str]) -> None:
    for command in filter(None, commands):
        if not shutil.which(command[0]):
            raise HookError(f"{command[0]} is not a program that the agent can run; give its full path")


async def launch(command: Sequence[str], **options: Any) -> asyncio.subprocess.Process:
    check_programs(command)
    return await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)


def kill(process: asyncio.subprocess.Process) -> None:
    """End a process that `launch` started, with its children."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


async def run(command: Sequence[str], variables: Mapping[str, str] | None = None) -> list[str]:
    """The last lines that a program printed. They go to a file, so it may leave a child running."""
    with tempfile.TemporaryFile() as output:
        environment = {**os.environ, **(variables or {})}
        process = await launch(
            command, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
        try:
            status = await process.wait()
        finally:
            kill(process)
        start = max(os.fstat(output.fileno()).st_size - MAX_OUTPUT_BYTES, 0)
        lines = (
            os.pread(output.fileno(), MAX_OUTPUT_BYTES, start).decode(errors="replace").strip().splitlines()
        )
    if status:
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        raise HookError(": ".join([f"{command[0]} {ending}", *(line[:300] for line in lines[-1:])]))
    return lines
