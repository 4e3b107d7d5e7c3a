"""Running the programs that the settings name. No shell is involved, and none outlives its time limit."""

import asyncio
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msprof_agent.agent.hooks.base import MAX_OUTPUT_BYTES, MAX_QUOTED_CHARACTERS, HookError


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
    """Run a program to its end, and return the last lines that it printed.

    The output goes to a file rather than a pipe, so the program may leave a child running.
    """
    environment = {**os.environ, **(variables or {})}
    with tempfile.TemporaryFile() as output:
        process = await launch(
            command, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
        try:
            status = await process.wait()
        finally:
            kill(process)
        size = os.fstat(output.fileno()).st_size
        tail = os.pread(output.fileno(), MAX_OUTPUT_BYTES, max(size - MAX_OUTPUT_BYTES, 0))
    lines = tail.decode(errors="replace").strip().splitlines()
    if status == 0:
        return lines
    failure = f"{command[0]} exited with {status}"
    if status < 0:
        failure = f"{command[0]} was killed by signal {-status}"
    if lines:
        failure += f": {lines[-1][:MAX_QUOTED_CHARACTERS]}"
    raise HookError(failure)
