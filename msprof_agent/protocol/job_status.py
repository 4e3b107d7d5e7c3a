"""What an agent tells the aggregator each second about the status files on its node.

Every time in a report is a length of time up to the moment of sending, so the nodes' clocks need not agree.
"""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

REPORT_SECONDS = 1.0
FORGET_SECONDS = 3600.0
"""How long a job is remembered after its last sign of life. HCCL itself gives up after half of this."""

MAX_WORLD_SIZE = 131_072
MAX_GROUPS = 256
MAX_RANKS_PER_NODE = 512
MAX_REPORT_BYTES = 1_000_000
"""The shipped broker drops a client that sends more than 1 MiB at once."""

STACK_REQUEST_SECONDS = 5 * REPORT_SECONDS
"""A request for stacks lapses after this time, unless it is repeated."""

POINT_TO_POINT = frozenset({"SEND", "RECV", "RECVANYSOURCE"})
UNKNOWN_OPERATION = "UNKNOWN"

RankNumber = Annotated[int, Meta(ge=0, le=MAX_WORLD_SIZE)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Elapsed = Annotated[float, Meta(ge=0, le=1e12)]

Members = tuple[tuple[RankNumber, RankNumber, Annotated[int, Meta(gt=0)]], ...]
"""A group's ranks as the arguments of `range`, which keeps a group of thousands to a few bytes."""


class WatchedGroup(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """A process group of one job."""

    name: str
    members: Members

    def ranks(self) -> list[int]:
        return [rank for span in self.members for rank in range(*span)]

    @property
    def size(self) -> int:
        return sum(len(range(*span)) for span in self.members)


class LatestOperation(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The latest operation that a rank has begun in one group."""

    group: WatchedGroup
    seq: Count
    """How many collectives the rank has begun in the group. Sends and receives do not count."""
    op_type: str
    finished: bool

    @property
    def is_point_to_point(self) -> bool:
        return self.op_type in POINT_TO_POINT


class RankReport(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One status file, and so one process."""

    id: str
    """A digest of the file's path below the watched folder. Agents that share a folder agree on it."""
    folder: str = ""
    master_addr: str
    world_size: RankNumber
    rank: RankNumber
    device: int
    pid: int
    host_pid: int | None = None
    scheduler_ids: dict[str, str] = {}

    age_seconds: Elapsed
    """How long ago the file was first written."""
    quiet_seconds: Elapsed
    """How long ago it was last written."""
    still_seconds: Elapsed = 0.0
    """For how long, up to the last write, the operations have been the same."""
    heartbeat_seconds: Elapsed | None = None
    """The time between its last two writes, once the agent has seen two."""

    operations: Annotated[tuple[LatestOperation, ...], Meta(max_length=MAX_GROUPS)] = ()
    ended: bool = False
    error: str = ""
    problem: str = ""
    """Why the file cannot be read. The operations then mean nothing."""
    stack: str = ""


class NodeReport(msgspec.Struct):
    """The payload of the topic `jobs/<node>`."""

    ranks: Annotated[list[RankReport], Meta(max_length=MAX_RANKS_PER_NODE)]


class StackRequest(msgspec.Struct):
    """The payload of the topic `stacks/<node>`: the ids of the processes whose stacks an alert lacks."""

    ids: Annotated[list[str], Meta(max_length=MAX_RANKS_PER_NODE)]


class WatchTopics(msgspec.Struct, frozen=True):
    """The topics of watching. Release 1.0 subscribes to none of them, and so is not disturbed."""

    prefix: str

    def jobs(self, node: str) -> str:
        return f"{self.prefix}/jobs/{node}"

    def stacks(self, node: str) -> str:
        return f"{self.prefix}/stacks/{node}"

    def alert(self, alert_id: str) -> str:
        return f"{self.prefix}/alert/{alert_id}"


def fold_members(ranks: Iterable[int]) -> Members:
    """Return these ranks as a few evenly spaced ranges."""
    spans: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if spans and (len(spans[-1]) == 1 or rank - spans[-1][-1] == spans[-1][1] - spans[-1][0]):
            spans[-1].append(rank)
        else:
            spans.append([rank])
    return tuple((span[0], span[-1] + 1, _stride(span)) for span in spans)


def position_of(operations: Iterable[LatestOperation]) -> int:
    """Return a number that changes whenever a rank begins or finishes an operation."""
    return sum(2 * operation.seq + operation.finished for operation in operations)


def _stride(span: list[int]) -> int:
    if len(span) == 1:
        return 1
    return span[1] - span[0]
