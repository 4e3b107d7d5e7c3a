"""What a reader says about a run, apart from its tables."""

from enum import Enum

import msgspec


class Capability(str, Enum):
    """Something that a run's tables can tell. The timeline and the exports leave out what a run lacks."""

    KERNELS = "kernels"
    """Kernels have measured times."""
    LAUNCHES = "launches"
    """Tasks and collectives are tied to the moments at which the host queued them."""
    COLLECTIVES = "collectives"
    """Collectives have a group and a measured window."""
    LINKS = "links"
    """Collectives have tasks, so waits, transit and links are known."""
    HOST_OPS = "host_ops"
    """The framework's operators were recorded."""


class Limitation(msgspec.Struct, frozen=True):
    """Something that could not be tested on a run, which the report states in one line."""

    untested: str
    """What was not tested, such as "links and waits"."""
    cause: str
    """Why not, such as "AIV collectives copy and wait inside one kernel"."""
    remedy: str = ""
    """How to capture it, where there is a way."""


class Undecoded(msgspec.Struct):
    """Bytes that are stored but gave no rows."""

    file: str
    cause: str
    offset: int | None = None
    size: int = 0

    @property
    def end(self) -> int | None:
        if self.offset is None or not self.size:
            return None
        return self.offset + self.size


class RunInfo(msgspec.Struct):
    """The description of one run. A file that holds several ranks gives one for each."""

    id: int
    name: str
    size: int
    devices: list[int] = []
    host: str | None = None
    """The host name that the run states. In a container it is the container's."""
    node: str | None = None
    """The run's node, only where it is not the one under which its file is stored."""
    pid: int | None = None
    rank: int | None = None
    """The rank that a rank file, a database or a socket's producer states."""
    rank_variable: int | None = None
    """The value of `RANK_ID`, which is trusted less."""
    world_size: int | None = None
    groups: dict[int, list[int]] = {}
    """The global ranks of each group that the run lists, by the group's hash."""
    group_roles: dict[int, str] = {}
    """The role of each group that the run lists, such as `tp`, by the group's hash."""
    started_ns: int | None = None
    ended_ns: int | None = None
    """When profiling stopped. A live, hung or killed run has no such time."""
    last_ns: int | None = None
    """The time of the run's latest record."""
    device_last_ns: int | None = None
    """The time of the device log's latest record. Without `ended_ns`, later work may yet be in memory."""
    grown_at: float = 0.0
    """When the decoder last saw more bytes, by its own clock."""
    modes: list[str] = []
    """How the run was recorded, such as `expanded` and `aicpu`, or the kind of parsed output."""
    provides: set[Capability] = set()
    limitations: list[Limitation] = []
    doubtful_groups: set[int] = set()
    """The hashes of the groups whose collectives may be miscounted here, because records were lost."""
    undecoded: list[Undecoded] = []
    undecoded_bytes: int = 0
