"""msMonitor's `dyno nputrace`, which reaches jobs that run with `MSMONITOR_USE_DAEMON=1`."""

import re

from msprof_agent.agent.hooks.base import (
    MAX_QUOTED_CHARACTERS,
    Hook,
    HookError,
    asks_for,
    level_of,
    torch_metrics,
)
from msprof_agent.agent.hooks.programs import check_programs, run
from msprof_agent.protocol.commands import MAX_DEVICES, Command
from msprof_agent.text import count

_MATCHED = re.compile(r"Matched (\d+) processes")
_NO_CERTIFICATES = "NO_CERTS"
"""Releases up to MindStudio 26.0 need `--certs-dir`, and take this word where dynolog has no TLS."""
_NO_PROCESS = (
    "dyno matched no process; check that the job runs with MSMONITOR_USE_DAEMON=1, "
    "and dynolog with --enable-ipc-monitor"
)


class DynoHook(Hook):
    """Asks the node's dynolog for a number of steps. The profile ends by itself, and has no stop."""

    if_silent = "check that dynolog runs on this node"

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        lines = await run(self._arguments(command))
        # dyno exits with 0 whatever dynolog answered, so only its words tell whether anything began.
        output = "\n".join(lines)
        if matched := _MATCHED.search(output):
            return f"dyno: asked {count(int(matched[1]), 'worker')}"
        if "No processes were matched" in output:
            raise HookError(_NO_PROCESS)
        raise HookError(f"dyno started nothing: {output[-MAX_QUOTED_CHARACTERS:] or 'it printed nothing'}")

    def check(self) -> None:
        check_programs(self.settings.dyno_command)

    def _arguments(self, command: Command) -> list[str]:
        options = {
            "--start-step": "-1",
            "--iterations": str(command.steps or self.settings.torch_steps),
            "--log-file": self.output,
            "--profiler-level": f"Level{level_of(command)}",
            "--aic-metrics": torch_metrics(command),
            "--data-simplification": "false",
            # The default limit is three, which would leave most of a node's ranks out.
            "--process-limit": str(MAX_DEVICES),
        }
        if command.workers:
            options["--pids"] = ",".join(str(worker.pid) for worker in command.workers)
        flags = {
            "--profile-memory": command.memory,
            "--record-shapes": command.shapes,
            "--msprof-tx": asks_for(command, "msproftx"),
            "--l2-cache": "l2cache" in (command.switches or ()),
        }
        return [
            *self.settings.dyno_command,
            "--certs-dir",
            str(self.settings.dyno_certs_dir or _NO_CERTIFICATES),
            "nputrace",
            *(word for option in options.items() for word in option),
            *(flag for flag, wanted in flags.items() if wanted),
        ]
