"""`msprof --dynamic`: one interactive client for each worker of a job that has `PROFILING_MODE=dynamic`."""

import asyncio
import re
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import Collection
from contextlib import suppress

from msprof_agent.agent.hooks.base import MAX_QUOTED_CHARACTERS, Hook, HookError, asks_for, level_of
from msprof_agent.agent.hooks.programs import check_programs, kill, launch, run
from msprof_agent.protocol.commands import Command
from msprof_agent.settings import AgentSettings
from msprof_agent.text import count

_ANSWER = re.compile(
    r"dynamic profiling.*(start success|stop success|already started|not started|failed|not been set up)",
    re.IGNORECASE,
)
"""From CANN 9 on, an answer may have the worker's pid in its middle."""
_SUCCESSES = {"start": ("start success",), "stop": ("stop success", "not started")}
_WORKER_LINE = re.compile(r"\s*(?P<pid>\d+)(?:\s+(?P<device>\d+))?\s*")
_SWITCH_FLAGS = {"aicpu": "--aicpu=on", "msproftx": "--msproftx=on", "runtime-api": "--runtime-api=on"}
_QUIT_SECONDS = 2.0

Devices = dict[int, int | None]
"""The device of each worker by its pid, or None where that is not known."""


class MsprofHook(Hook):
    """Keeps a client attached to each worker that is profiled, since the profile ends with the client."""

    if_silent = "check that the workers run with PROFILING_MODE=dynamic and have no other client"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._clients: dict[int, Process] = {}
        self._workers_by_capture: dict[str | None, Devices] = {}

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        if command.steps:
            raise HookError("msprof cannot count steps; give a duration, or use the torch_npu or dyno hook")
        workers = await self._find_workers(command, devices)
        if busy := workers.keys() & self._clients.keys():
            raise HookError(f"another capture is profiling pid {min(busy)}; print a device after each pid")
        try:
            await self._ask_all(workers, command, "start")
        except BaseException:
            await self._quit(workers, b"stop\nquit\n")
            raise
        self._workers_by_capture[command.capture] = workers
        return f"msprof: started in {count(len(workers), 'worker')}"

    async def resume(self, command: Command, devices: frozenset[int]) -> str:
        lapse = "the agent restarted, which ended msprof's profile"
        try:
            await self.start(command, devices)
        except HookError as error:
            raise HookError(f"{lapse}, and {error}") from None
        return f"{lapse}; a second one was started, and the time between them is not profiled"

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        workers = self._workers_by_capture.pop(command.capture, {})
        staying = {pid: device for pid, device in workers.items() if remaining and device not in devices}
        if staying:
            self._workers_by_capture[command.capture] = staying
        leaving = sorted(workers.keys() - staying.keys())
        try:
            await self._ask_all(leaving, command, "stop")
        finally:
            await self._quit(leaving)
        return f"msprof: stopped in {count(len(leaving), 'worker')}"

    async def close(self) -> None:
        await self._quit(list(self._clients))

    def check(self) -> None:
        check_programs(self.settings.msprof_command, self.settings.msprof_pids_command)

    async def _find_workers(self, command: Command, devices: frozenset[int]) -> Devices:
        """Return the workers of the job that the start names, or else what `msprof_pids_command` lists."""
        if command.workers:
            return {worker.pid: worker.device for worker in command.workers if worker.device in devices}
        if not self.settings.msprof_pids_command:
            raise HookError("no worker is known; start with --job, or set msprof_pids_command")
        workers: Devices = {}
        for line in await run(self.settings.msprof_pids_command):
            match = _WORKER_LINE.fullmatch(line)
            if match and match["device"] is None:
                workers[int(match["pid"])] = None
            elif match and int(match["device"]) in devices:
                workers[int(match["pid"])] = int(match["device"])
        if not workers:
            raise HookError("msprof_pids_command printed no worker for these devices")
        return workers

    async def _ask_all(self, pids: Collection[int], command: Command, word: str) -> None:
        answers = await asyncio.gather(*(self._ask(pid, command, word) for pid in pids))
        for pid, answer in zip(pids, answers, strict=True):
            if not any(success in answer.lower() for success in _SUCCESSES[word]):
                raise HookError(f"msprof, for pid {pid}: {answer}")

    async def _ask(self, pid: int, command: Command, word: str) -> str:
        """Type a word to a worker's client, and return the line that answers it."""
        client = await self._attached_to(pid, command)
        assert client.stdout
        _type(client, f"{word}\n".encode())
        last = ""
        with suppress(ValueError):  # This is raised by a line past the reader's limit.
            while line := await client.stdout.readline():
                last = line.decode(errors="replace").strip("> .\r\n")[:MAX_QUOTED_CHARACTERS] or last
                if _ANSWER.search(last):
                    return last
        return f"it exited without an answer ({last or 'and printed nothing'})"

    async def _attached_to(self, pid: int, command: Command) -> Process:
        """Return the worker's client. One leaves after 30 idle minutes, and is then replaced."""
        if pid not in self._clients or self._clients[pid].returncode is not None:
            arguments = self._arguments(pid, command)
            self._clients[pid] = await launch(arguments, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
        return self._clients[pid]

    def _arguments(self, pid: int, command: Command) -> list[str]:
        # The level selects HCCL's records too. The flag --hccl is announced to be dropped.
        flags = [
            "--dynamic=on",
            f"--pid={pid}",
            f"--output={self.output}",
            f"--task-time=l{level_of(command)}",
        ]
        flags += (flag for switch, flag in _SWITCH_FLAGS.items() if asks_for(command, switch))
        if command.memory:
            flags.append("--task-memory=on")
        if command.metrics:
            flags.append(f"--aic-metrics={command.metrics}")
        return [*self.settings.msprof_command, *flags]

    async def _quit(self, pids: Collection[int], words: bytes = b"quit\n") -> None:
        """End these workers' clients. One whose input closes without `quit` would spin for ever."""
        clients = [self._clients.pop(pid) for pid in pids if pid in self._clients]
        try:
            for client in clients:
                _type(client, words)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(client.wait() for client in clients)), _QUIT_SECONDS)
        finally:
            for client in clients:
                kill(client)


def _type(client: Process, words: bytes) -> None:
    if client.stdin and not client.stdin.is_closing():
        client.stdin.write(words)
