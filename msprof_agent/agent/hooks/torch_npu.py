"""torch_npu's dynamic profiler, which polls a file in the job's `PROF_CONFIG_PATH`.

That path is `torch_config_dir` or, so that jobs can be profiled apart, a folder just below it.
"""

import asyncio
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msprof_agent.agent.hooks import torch_logs
from msprof_agent.agent.hooks.base import (
    MAX_QUOTED_CHARACTERS,
    Hook,
    HookError,
    asks_for,
    level_of,
    torch_metrics,
)
from msprof_agent.agent.hooks.torch_config import NEXT_STEP, ConfigFolder, Request
from msprof_agent.agent.hooks.torch_logs import WorkerLog
from msprof_agent.protocol.commands import Command

_LOOK_SECONDS = 0.1
_STEPS_UNTIL_START = 2
"""One step passes until the config is polled, and another until the profiler starts."""
_GC_THRESHOLD_MS = 1.0
"""Garbage collections that take longer than this are recorded."""
_REJECTS_NEXT_STEP = "Start step is not valid"
_TOO_OLD = (
    "the job's log says that the start step is not valid: torch_npu up to 7.1.0 cannot start at the next "
    "step; upgrade to 7.2.0, or use the msprof hook"
)


class TorchNpuHook(Hook):
    """Writes the request, and waits until a worker of this node logs that it has begun."""

    if_silent = (
        "check that the job runs with PROF_CONFIG_PATH set to torch_config_dir or a folder just below it, "
        "and that a torch optimizer is taking steps; for steps of over 50 s, raise hook_timeout"
    )

    @property
    def _root(self) -> Path:
        assert self.settings.torch_config_dir
        return self.settings.torch_config_dir

    async def expected_delay(self, command: Command) -> float:
        def longest() -> float:
            return max(map(_delay_of, self._own_logs(command)), default=0.0)

        return await asyncio.to_thread(longest)

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        config = self._config(command)
        folders = await asyncio.to_thread(self._folders, command)
        requests: dict[Path, Request] = {}
        try:
            for folder in folders:
                requests[folder.path] = await asyncio.to_thread(
                    folder.request, _key(command), config, is_unique=command.id is not None
                )
            while not (receipt := await asyncio.to_thread(self._find_receipt, command, requests)):
                await asyncio.sleep(_LOOK_SECONDS)
        except BaseException:
            await asyncio.to_thread(self._withdraw, command)
            raise
        return receipt

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        """Withdraw the request. A profile that has begun cannot be stopped, and ends after its steps."""
        if remaining:
            return ""
        # A capture by steps ends on each node by itself, perhaps before another node has read the request.
        if not command.steps:
            await asyncio.to_thread(self._withdraw, command)
        if await asyncio.to_thread(self._is_still_profiling, command):
            return "torch_npu cannot be stopped, so it profiles on until its steps are done"
        return ""

    def check(self) -> None:
        if not os.access(self._root, os.R_OK | os.W_OK | os.X_OK):
            raise HookError(f"the agent cannot write in {self._root}; create it and share it with the job")

    def _config(self, command: Command) -> dict[str, Any]:
        marks = asks_for(command, "msproftx")
        return {
            "activities": ["CPU", "NPU"],
            "prof_dir": self.output,
            "analyse": False,
            "start_step": NEXT_STEP,
            "warmup": 0,
            "active": command.steps or self.settings.torch_steps,
            "is_rank": False,
            "rank_list": [],
            "record_shapes": command.shapes,
            "profile_memory": command.memory,
            "with_stack": False,
            "experimental_config": {
                "profiler_level": f"Level{level_of(command)}",
                "aic_metrics": torch_metrics(command),
                "l2_cache": "l2cache" in (command.switches or ()),
                "gc_detect_threshold": _GC_THRESHOLD_MS,
                "msprof_tx": marks,
                "mstx": marks,
                "data_simplification": False,
            },
        }

    def _candidate_folders(self) -> list[Path]:
        below = (log_folder.parent for log_folder in self._root.glob("*/log"))
        return [self._root, *(folder for folder in below if not folder.is_symlink())]

    def _all_logs(self) -> list[WorkerLog]:
        return [log for folder in self._candidate_folders() for log in torch_logs.logs_in(folder)]

    def _own_logs(self, command: Command) -> list[WorkerLog]:
        """Return the logs of those workers on this node that the start is meant for."""
        logs = self._all_logs()
        if command.workers:
            logs = [log for log in logs if log.is_of(command.workers)]
        other_nodes = set(command.nodes or ()) - {self.settings.node}
        return torch_logs.own_logs(logs, (self.settings.node, socket.gethostname()), other_nodes)

    def _folders(self, command: Command) -> list[ConfigFolder]:
        """Return the folders to write the request to: the job's, or else those of all this node's jobs."""
        paths = {log.folder for log in self._own_logs(command)}
        if not command.workers:
            return [ConfigFolder(path) for path in sorted(paths | {self._root})]
        if not paths:
            raise HookError(
                f"no worker of {command.job} has a log below {self._root}; "
                "launch the job with PROF_CONFIG_PATH set to a folder just below that one"
            )
        if shared := paths & {log.folder for log in self._all_logs() if log.is_of(command.bystanders)}:
            raise HookError(
                f"another job reads {min(shared)} too, and would be profiled with it; "
                f"give each job its own PROF_CONFIG_PATH below {self._root}"
            )
        return [ConfigFolder(path) for path in sorted(paths)]

    def _find_receipt(self, command: Command, requests: Mapping[Path, Request]) -> str | None:
        """Return the line in which a worker says that it has begun, or raise the reason why it will not."""
        for log in self._own_logs(command):
            if log.folder not in requests:
                continue
            news = log.text_from(requests[log.folder].log_sizes.get(log.name, 0))
            if started := torch_logs.STARTED.search(news):
                return f"torch_npu, rank {log.rank} on {log.host}: {started[0]}"
            if _REJECTS_NEXT_STEP in news:
                raise HookError(_TOO_OLD)
            for line in news.splitlines():
                if "[ERROR]" in line:
                    raise HookError(f"{log.path} says: {line[-MAX_QUOTED_CHARACTERS:]}")
        return None

    def _withdraw(self, command: Command) -> None:
        for folder in map(ConfigFolder, self._candidate_folders()):
            if folder.latest_request().key == _key(command):
                folder.withdraw(_key(command))

    def _is_still_profiling(self, command: Command) -> bool:
        return any(_remaining_profile_seconds(log) for log in self._own_logs(command))


def _key(command: Command) -> str:
    return f"{command.capture}/{command.id}"


def _delay_of(log: WorkerLog) -> float:
    """Return how long a worker may take to act on a request, by what its log says."""
    step_seconds = torch_logs.step_seconds(log.text_from()) or 0
    return _STEPS_UNTIL_START * step_seconds + _remaining_profile_seconds(log)


def _remaining_profile_seconds(log: WorkerLog) -> float:
    """Return how long an earlier profile may yet last. A worker takes up a new request only after it.

    This falls to zero for a worker that died in mid-profile, whose log never says that it stopped.
    """
    text = log.text_from()
    if not torch_logs.is_profiling(text):
        return 0.0
    steps: int = ConfigFolder(log.folder).latest_request().config.get("active", 1)
    # The log gives whole seconds, rounded down.
    step_seconds = (torch_logs.step_seconds(text) or torch_logs.LONGEST_POLL_SECONDS) + 1
    return max(log.path.stat().st_mtime + steps * step_seconds - time.time(), 0.0)
