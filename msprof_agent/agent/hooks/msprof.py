"""`msprof --dynamic`: one interactive client for each worker of a job that has `PROFILING_MODE=dynamic`."""

import asyncio
import re
from asyncio.subprocess import PIPE, STDOUT, Process
from contextlib import suppress

from msprof_agent.agent.hooks.base import Hook, HookError, check_programs, kill, launch, run
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.switches import ALL
from msprof_agent.settings import AgentSettings
from msprof_agent.text import count

_ANSWER = re.compile(
    r"dynamic profiling.*?(start success|stop success|already started|has not started|\w+ failed"
    r"|device has not been set up)",
    re.IGNORECASE,
)
_FLAGS = {
    "hccl": "--hccl=on",
    "aicpu": "--aicpu=on",
    "msproftx": "--msproftx=on",
    "runtime-api": "--runtime-api=on",
}
_QUIT_SECONDS = 2.0


class MsprofHook(Hook):
    if_silent = "check that the workers run with PROFILING_MODE=dynamic and have no other client"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._clients: dict[int, Process] = {}
        self._workers: dict[str | None, dict[int, int | None]] = {}
        """For each capture, the device of each worker's pid, where it is known."""

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        workers = await self._find_workers(devices)
        if not workers:
            raise HookError("msprof_pids_command printed no worker for these devices")
        if busy := workers.keys() & self._clients.keys():
            raise HookError(f"another capture is profiling pid {min(busy)}; print a device after each pid")
        try:
            await self._ask_all(list(workers), command, "start", ("start success",))
        except BaseException:
            await self._quit(list(workers), b"stop\nquit\n")
            raise
        self._workers[command.capture] = workers
        return f"msprof: started in {count(len(workers), 'worker')}"

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        if command.capture not in self._workers:  # The agent has restarted since the start.
            self._workers[command.capture] = await self._find_workers(devices | remaining)
        workers = self._workers[command.capture] if remaining else self._workers.pop(command.capture)
        pids = [pid for pid, device in workers.items() if device in devices or not remaining]
        try:
            await self._ask_all(pids, command, "stop", ("stop success", "has not started"))
        finally:
            await self._quit(pids)
            for pid in pids:
                del workers[pid]
        return f"msprof: stopped in {count(len(pids), 'worker')}"

    async def close(self) -> None:
        await self._quit(list(self._clients))

    def check(self) -> None:
        check_programs(self.settings.msprof_command, self.settings.msprof_pids_command)

    async def _find_workers(self, devices: frozenset[int]) -> dict[int, int | None]:
        lines = (
            re.fullmatch(r"\s*(\d+)(?:\s+(\d+))?\s*", line)
            for line in await run(self.settings.msprof_pids_command)
        )
        workers = {int(match[1]): int(match[2]) if match[2] else None for match in lines if match}
        return {pid: device for pid, device in workers.items() if device is None or device in devices}

    async def _ask_all(self, pids: list[int], command: Command, word: str, good: tuple[str, ...]) -> None:
        answers = await asyncio.gather(*(self._ask(pid, command, word) for pid in pids))
        for pid, answer in zip(pids, answers, strict=True):
            if answer not in good:
                raise HookError(f"msprof, for pid {pid}: {answer}")

    async def _ask(self, pid: int, command: Command, word: str) -> str:
        """A client leaves after 30 idle minutes, so one is attached again when needed."""
        if pid not in self._clients or self._clients[pid].returncode is not None:
            self._clients[pid] = await launch(
                self._arguments(pid, command), stdin=PIPE, stdout=PIPE, stderr=STDOUT
            )
        client, last = self._clients[pid], ""
        assert client.stdout
        _say(client, f"{word}\n".encode())
        with suppress(ValueError):  # A line past the reader's limit.
            while line := await client.stdout.readline():
                last = line.decode(errors="replace").strip() or last
                if match := _ANSWER.search(last):
                    return match[1].lower()
        return f"it exited without an answer ({last[:200] or 'and printed nothing'})"

    def _arguments(self, pid: int, command: Command) -> list[str]:
        flags = [flag for switch, flag in _FLAGS.items() if {ALL, switch} & (command.switches or set())]
        flags += [f"--aic-metrics={command.metrics}"] if command.metrics else []
        return [
            *self.settings.msprof_command,
            "--dynamic=on",
            f"--pid={pid}",
            f"--output={self.output}",
            *flags,
        ]

    async def _quit(self, pids: list[int], words: bytes = b"quit\n") -> None:
        """A client whose input closes without `quit` spins for ever."""
        clients = [self._clients.pop(pid) for pid in pids if pid in self._clients]
        try:
            for client in clients:
                _say(client, words)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(client.wait() for client in clients)), _QUIT_SECONDS)
        finally:
            for client in clients:
                kill(client)


def _say(client: Process, words: bytes) -> None:
    if client.stdin and not client.stdin.is_closing():
        client.stdin.write(words)
