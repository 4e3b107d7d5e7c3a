"""Any program as a hook. No shell is involved: values arrive as arguments and as variables."""

import re

from msprof_agent.agent.hooks.base import MAX_QUOTED_CHARACTERS, Hook, level_of
from msprof_agent.agent.hooks.programs import check_programs, run
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.switches import ALL
from msprof_agent.records.streams import HOST_DEVICE

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class CommandHook(Hook):
    """Runs `start_command` and `stop_command`. An exit status of 0 is the receipt."""

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        return await self._run(self.settings.start_command, command, devices)

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        return await self._run(self.settings.stop_command, command, devices)

    def check(self) -> None:
        check_programs(self.settings.start_command, self.settings.stop_command)

    async def _run(self, template: tuple[str, ...], command: Command, devices: frozenset[int]) -> str:
        if not template:
            return ""
        values = self._values(command, devices)

        def fill(placeholder: re.Match[str]) -> str:
            return values.get(placeholder[1], placeholder[0])

        arguments = [_PLACEHOLDER.sub(fill, word) for word in template]
        lines = await run(arguments, {f"MSPROF_{key.upper()}": value for key, value in values.items()})
        if not lines:
            return f"{template[0]} succeeded"
        return lines[-1][:MAX_QUOTED_CHARACTERS]

    def _values(self, command: Command, devices: frozenset[int]) -> dict[str, str]:
        values = {
            "capture": str(command.capture),
            "devices": ",".join(map(str, sorted(devices))),
            "switches": ",".join(sorted(command.switches or ())),
            "metrics": command.metrics or "",
            "model_id": "" if command.model_id is None else str(command.model_id),
            "duration": f"{command.duration:g}",
            "output": self.output,
            "steps": str(command.steps or self.settings.torch_steps),
            "level": str(level_of(command)),
            "memory": str(int(command.memory)),
            "shapes": str(int(command.shapes)),
            "job": command.job or "",
            "pids": ",".join(str(worker.pid) for worker in command.workers),
            "ranks": ",".join(str(worker.rank) for worker in command.workers),
        }
        if len(devices) > HOST_DEVICE:
            values["devices"] = ALL
        return values
