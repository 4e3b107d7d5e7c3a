"""Any program as a hook. No shell is involved: values arrive as arguments and as variables."""

import re

from msprof_agent.agent.hooks.base import Hook, check_programs, run
from msprof_agent.protocol.commands import Command
from msprof_agent.records.streams import HOST_DEVICE


class CommandHook(Hook):
    async def start(self, command: Command, devices: frozenset[int]) -> str:
        return await self._run(self.settings.start_command, command, devices)

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        return await self._run(self.settings.stop_command, command, devices)

    def check(self) -> None:
        check_programs(self.settings.start_command, self.settings.stop_command)

    async def _run(self, template: tuple[str, ...], command: Command, devices: frozenset[int]) -> str:
        if not template:
            return ""
        values = {
            "capture": str(command.capture),
            "devices": "all" if len(devices) > HOST_DEVICE else ",".join(map(str, sorted(devices))),
            "switches": ",".join(sorted(command.switches or ())),
            "metrics": command.metrics or "",
            "model_id": "" if command.model_id is None else str(command.model_id),
            "duration": f"{command.duration:g}",
            "output": self.output,
        }
        arguments = [re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), word) for word in template]
        lines = await run(arguments, {f"MSPROF_{key.upper()}": value for key, value in values.items()})
        return lines[-1][:300] if lines else f"{template[0]} succeeded"
