"""What every hook is."""

from msprof_agent.errors import Error
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.switches import ALL, METRICS
from msprof_agent.settings import AgentSettings

MAX_OUTPUT_BYTES = 64 * 1024
"""How much of a program's output, or of a log, is read at once."""
MAX_QUOTED_CHARACTERS = 300
"""How much of one line is passed on to the operator."""
DEFAULT_LEVEL = 1
"""The vendor's default, level 0, records no planes, peers or bytes of a collective."""

_METRICS_THAT_TORCH_LACKS = (METRICS[2], METRICS[255])


class HookError(Error):
    """The profiler could not be switched. The message gives the job's own reason where there is one."""


class Hook:
    """Switches a job's profiler. This base class does nothing, for jobs that someone else profiles."""

    if_silent = "raise hook_timeout if it needs longer"
    """The advice for a start that gave no receipt in time."""

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.output = str(settings.hook_output or next(iter(settings.watch), ""))

    async def expected_delay(self, command: Command) -> float:
        """Return how many seconds a start is known to need, which are added to `hook_timeout`."""
        return 0.0

    async def start(self, command: Command, devices: frozenset[int]) -> str:
        """Switch the profiler on, and return the receipt. A failed or cancelled start leaves it off."""
        return ""

    async def resume(self, command: Command, devices: frozenset[int]) -> str:
        """Take up a capture after the agent's restart, and return a note if the restart harmed it."""
        return ""

    async def stop(self, command: Command, devices: frozenset[int], remaining: frozenset[int]) -> str:
        """Switch the profiler off on `devices`, and return a note if there is something to say."""
        return ""

    async def close(self) -> None:
        """Let go of the job, because the agent is exiting."""

    def check(self) -> None:
        """Raise a `HookError` if the hook cannot work as it is set up."""


def level_of(command: Command) -> int:
    if command.level is None:
        return DEFAULT_LEVEL
    return command.level


def asks_for(command: Command, switch: str) -> bool:
    """Return whether the start has this switch, by name or as one of all."""
    return bool({ALL, switch} & (command.switches or frozenset()))


def torch_metrics(command: Command) -> str:
    """Return the set of counters as torch_npu names it, whether it is asked by a file or by dyno."""
    if command.metrics in _METRICS_THAT_TORCH_LACKS:
        raise HookError(f"torch_npu has no {command.metrics} metrics; choose others")
    return command.metrics or "AiCoreNone"
