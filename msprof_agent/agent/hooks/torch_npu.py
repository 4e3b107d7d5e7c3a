"""torch_npu's dynamic profiler, which polls a file in the job's `PROF_CONFIG_PATH`."""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from msprof_agent.agent.hooks.base import MAX_OUTPUT_BYTES, Hook, HookError
from msprof_agent.disk.runs import open_below
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.switches import ALL, METRICS

_NEXT_STEP, _OFF = -1, 0
_RECEIPT = re.compile(rb"Start Dynamic Profiler at \d+ step\.")
_LOOK_SECONDS = 0.2


class TorchNpuHook(Hook):
    if_silent = "check that the job runs with PROF_CONFIG_PATH set to torch_config_dir, and is taking steps"

    @property
    def _folder(self) -> Path:
        assert self.settings.torch_config_dir
        return self.settings.torch_config_dir

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        if command.metrics in (METRICS[2], METRICS[255]):
            raise HookError(f"torch_npu has no {command.metrics} metrics; choose others")
        read_up_to = {log: log.stat().st_size for log in self._logs()}
        self._write(command, _NEXT_STEP)
        try:
            while not (receipt := self._find_receipt(read_up_to)):
                await asyncio.sleep(_LOOK_SECONDS)
        except asyncio.CancelledError:
            self._write(command, _OFF)
            raise
        return f"torch_npu: {receipt}"

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        """The profiler ends by itself after its steps. This only keeps a later job from starting it."""
        if not remaining:
            self._write(command, _OFF)
        return ""

    def check(self) -> None:
        if not os.access(self._folder, os.R_OK | os.W_OK | os.X_OK):
            raise HookError(f"the agent cannot write in {self._folder}; create it and share it with the job")

    def _write(self, command: Command, start_step: int) -> None:
        switches = command.switches or frozenset()
        marks = bool(switches & {ALL, "msproftx"})
        config = {
            "activities": ["CPU", "NPU"],
            "prof_dir": self.output,
            "analyse": False,
            "start_step": start_step,
            "warmup": 0,
            "active": self.settings.torch_steps,
            "is_rank": False,
            "rank_list": [],
            "with_stack": False,
            "experimental_config": {
                "profiler_level": "Level1",
                "aic_metrics": command.metrics or "AiCoreNone",
                "l2_cache": "l2cache" in switches,
                "msprof_tx": marks,
                "mstx": marks,
                "data_simplification": False,
            },
        }
        target, draft = self._folder / "profiler_config.json", self._folder / ".profiler_config.new"
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.write(msgspec.json.encode(config))
            file.flush()
            os.fchmod(file.fileno(), 0o664)
            # The job notices a change only by the modification time, in whole seconds.
            second = max(int(time.time()), int(target.stat().st_mtime) + 1 if target.exists() else 0)
            os.utime(file.fileno(), (second, second))
        draft.replace(target)

    def _logs(self) -> list[Path]:
        return list(self._folder.glob("log/dp_*_rank_*.log"))

    def _find_receipt(self, read_up_to: dict[Path, int]) -> str | None:
        for log in self._logs():
            with suppress(FileNotFoundError), open_below(self._folder, f"log/{log.name}") as descriptor:
                news = os.pread(descriptor, MAX_OUTPUT_BYTES, read_up_to.get(log, 0))
                if match := _RECEIPT.search(news):
                    return match[0].decode()
                read_up_to[log] = read_up_to.get(log, 0) + news.rfind(b"\n") + 1
        return None
