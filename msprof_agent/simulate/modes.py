"""The ways in which chips and CANN releases record the same work."""

from dataclasses import dataclass
from functools import cache

from msprof_agent.errors import UsageError

MODES = ("host", "expanded", "solo", "aicpu", "aiv", "graph", "mc2", "950", "level0")


@dataclass(frozen=True)
class Mode:
    """The modes that a job combines. With none of them, the host runs HCCL, as on an A2 with CANN 8.0."""

    expanded: bool
    """Stream ids have 15 bits, as from CANN 8.5."""
    solo: bool
    """The job also all-reduces in a group of one rank, which runs nothing."""
    aicpu: bool
    """The AI CPU runs HCCL, as on an A3 and a 950."""
    aiv: bool
    """A collective is one kernel on the vector cores. Sends and receives are not."""
    graph: bool
    """A step is a graph that was captured before the profile began."""
    mc2: bool
    """Tensor-parallel all-reduces are fused with a matmul."""
    chip_950: bool
    """Device records have 32 bytes, and task ids are unique on the device."""
    level0: bool
    """Neither operators nor HCCL's tasks are described."""

    @property
    def devices(self) -> int:
        """How many devices a node of this mode's chip has."""
        if self.aicpu and not self.chip_950:
            return 16
        return 8


@cache
def parse_mode(text: str) -> Mode:
    """Read names joined by `+`, such as `expanded+solo+aicpu`."""
    names = {name.strip().lower() for name in text.split("+")}
    if unknown := sorted(names - set(MODES)):
        raise UsageError(f"there is no mode {unknown[0]!r}; join any of {', '.join(MODES)} with +")
    aicpu = bool(names & {"aicpu", "950"})
    if aicpu and "host" in names:
        raise UsageError("HCCL runs from the host or from the AI CPU; leave out host, or aicpu and 950")
    return Mode(
        expanded="expanded" in names,
        solo="solo" in names,
        aicpu=aicpu,
        aiv="aiv" in names,
        graph="graph" in names,
        mc2="mc2" in names,
        chip_950="950" in names,
        level0="level0" in names,
    )
