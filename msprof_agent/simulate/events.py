"""What happened on hosts and devices: the seam between the shapes of jobs and the encoders.

Times are nanoseconds from the job's start. What never happens, as after a hang, has a time of at least
`FOR_EVER`. The player makes each event for all ranks of a stage at once, and an encoder takes one rank's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.records.sidecars import name_hash

FOR_EVER = 1e15
HORIZON = FOR_EVER / 2
"""Every time before this one is a time at which something did happen."""
LAUNCH_LATENCY_NS = 12_000
"""An operation starts no sooner than this after its launch began."""
COMPUTE_STREAM = 2

hashed = cache(name_hash)
PerRank = Array | int
"""A value for each rank of a stage, or one for all of them."""


class Activity(IntEnum):
    """What an operation is."""

    KERNEL = 0
    AI_CPU_KERNEL = 1
    EVENT_RECORD = 2
    EVENT_WAIT = 3
    COLLECTIVE = 4
    POINT_TO_POINT = 5
    HOST_WORK = 6
    """The host does something else than launch, from `start` to `end`."""
    STEP = 7
    """The host is in one step, from `start` to `end`."""


class LinkKind(IntEnum):
    """The kinds of link, with HCCL's numbers for them."""

    ON_CHIP = 0
    HCCS = 1
    ROCE = 3
    SIO = 4
    HCCS_SW = 5


class Transport(IntEnum):
    """The ways in which a task moves data, with HCCL's numbers for them."""

    SDMA = 0
    RDMA = 1
    LOCAL = 2


# HCCL's numbers for a task's `role`, and for its `rdma_type`.
PULLS = 0
PUSHES = 1
RDMA_NOTIFY = 0
RDMA_PAYLOAD = 1


@dataclass
class Task:
    """One of HCCL's tasks. The tasks of one plane follow each other."""

    name: str
    plane: int
    start: Array
    end: Array
    peer: PerRank = NONE
    """The peer's place in the group."""
    bytes: PerRank = 0
    link: PerRank = NONE
    transport: int = Transport.LOCAL
    role: int = NONE
    rdma_type: int = NONE


@dataclass
class Operation:
    """Something that a host launched on a stream, or did itself."""

    activity: Activity
    name: str
    step: int
    stream: int
    launch: Array
    start: Array
    end: Array
    group: PerRank = 0
    """The hash of the group's name."""
    place: PerRank = 0
    members: int = 0
    bytes: PerRank = 0
    fusable: bool = False
    """MC2 can fuse it with a matmul."""
    tasks: list[Task] = field(default_factory=list)


@dataclass
class RankEvents:
    """One rank's operations in the order of their launches, and their tasks in the same order.

    The columns are the fields of `Operation` and `Task`, with names as hashes. A task's `operation` is a row
    number in `operations`.
    """

    operations: Rows
    tasks: Rows
    names: Mapping[int, str]
    """The text of every hash, and perhaps of more."""

    def select(self, chosen: Array) -> "RankEvents":
        """Keep the operations that a mask chooses, with their tasks."""
        if chosen.all():
            return RankEvents(Rows(self.operations), Rows(self.tasks), self.names)
        tasks = self.tasks.take(chosen[self.tasks["operation"]])
        tasks["operation"] = (np.cumsum(chosen) - 1)[tasks["operation"]]
        return RankEvents(self.operations.take(chosen), tasks, self.names)

    def on_device(self) -> "RankEvents":
        """Leave out what only the host did."""
        return self.select(self.operations["activity"] < Activity.HOST_WORK)

    def of_tasks(self, column: str) -> Array:
        """Return a column of the operations, with a row for each task."""
        return np.asarray(self.operations[column][self.tasks["operation"]])


class StageEvents:
    """The events of one stage, stacked so that a rank's are one row of each array."""

    def __init__(self, operations: Sequence[Operation], group_names: Mapping[int, str]) -> None:
        tasks = [task for operation in operations for task in operation.tasks]
        names = {operation.name for operation in operations} | {task.name for task in tasks}
        self._names = {**group_names, **{hashed(name): name for name in names}}
        self._operations = _stack(operations, Operation)
        self._tasks = _stack(tasks, Task)
        counts = [len(operation.tasks) for operation in operations]
        self._tasks["operation"] = np.repeat(np.arange(len(operations)), counts)

    def of_rank(self, index: int) -> RankEvents:
        """Return the events of the rank with this index in the stage."""
        return RankEvents(_row(self._operations, index), _row(self._tasks, index), self._names)


def _stack(events: Sequence[Operation | Task], kind: type[Operation | Task]) -> dict[str, Array]:
    """Make a column of each field. It has a row for each rank only if the ranks differ."""
    columns = {"name": np.array([hashed(event.name) for event in events], np.int64)}
    for name in {column.name for column in fields(kind)} - {"name", "tasks"}:
        values = [getattr(event, name) for event in events]
        ranks = next((value.shape for value in values if isinstance(value, np.ndarray)), ())
        stacked = np.empty((len(values), *ranks), np.int64)
        for position, value in enumerate(values):
            stacked[position] = value
        columns[name] = stacked.T
    return columns


def _row(columns: dict[str, Array], index: int) -> Rows:
    row = Rows(columns)
    row.update({name: column[index].copy() for name, column in columns.items() if column.ndim == 2})
    return row
