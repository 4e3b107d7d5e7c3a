"""What the joins of both formats are told of a run, what they produce, and the step that they share."""

from dataclasses import dataclass, field
from enum import Enum

import msgspec
import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, at
from msprof_agent.model.tables import TaskKind
from msprof_agent.readers.raw.shapes import Shapes
from msprof_agent.readers.raw.task_ids import IdFormat

KIND_NUMBERS = {kind: number for number, kind in enumerate(TaskKind)}

HCCL_TASK_COLUMNS = (
    *("op", "plane_id", "name", "remote_rank", "role", "link_type", "transport_type", "type", "size"),
    *("notify_id", "stream", "task", "start", "end"),
)


class Traits(msgspec.Struct, frozen=True):
    """What the join assumes of a run. If any of it changes, the rows that were settled are wrong."""

    has_device_log: bool = False
    has_graphs: bool = False
    has_counters: bool = False
    aligned: bool = True
    """Whether the times of host and device lie on one line."""
    timed: bool = True
    """Whether the device's ticks can be turned into nanoseconds at all."""
    id_format: IdFormat = IdFormat.FLAGGED
    started_ns: int = NONE
    """When the profile began. Work from before that is left out."""


class Tally(str, Enum):
    """Something that a join counts as it goes. The run's description is made from the counts."""

    TIMED_TASK = "timed task"
    LAUNCHED_TASK = "launched task"
    TIMED_COLLECTIVE = "timed collective"
    DETAILED_COLLECTIVE = "timed collective with tasks"
    HOST_COLLECTIVE = "collective whose tasks the host queued"
    BARE_COLLECTIVE = "collective with no HCCL records"
    AICPU_COLLECTIVE = "collective run from the AI CPU"
    AICPU_TASKS = "collective with tasks from the AI CPU"
    AIV_COLLECTIVE = "AIV collective"
    CCU_COLLECTIVE = "CCU collective"
    MC2_OPERATOR = "MC2 operator"
    EMPTY_COLLECTIVE = "collective that ran nothing"
    RERUN_TASK = "task that ran more often than it was launched"
    UNLAUNCHED_HCCL = "HCCL record in no launch"
    UNFLAGGED_HCCL = "HCCL record after no flag"


Sightings = dict[Tally, Array]
"""The time of each sighting, so that each is counted in one window only."""


@dataclass
class Joined:
    """The tasks and collectives of a run. An absent number or time is NONE, and an absent hash is 0."""

    tasks: Rows
    """Each execution of a task, in the columns that `model_rows.task_table` reads."""
    ops: Rows
    """Each part that this rank had in a collective, in the order of their launches."""
    hccl: Rows
    """The collectives' tasks in the order in which they were queued, in `HCCL_TASK_COLUMNS`."""
    shapes: Shapes
    sightings: Sightings = field(default_factory=dict)

    def only(self, tasks: Array, ops: Array) -> "Joined":
        """Return the chosen tasks, and the chosen collectives with their own tasks."""
        hccl = self.hccl.where(ops[self.hccl["op"]])
        new_numbers = np.cumsum(ops) - 1
        hccl["op"] = new_numbers[hccl["op"]]
        return Joined(self.tasks.where(tasks), self.ops.where(ops), hccl, self.shapes, self.sightings)


def spans_of(events: Rows) -> Rows:
    """Pair each start with the end that follows it, if there is one. Spans are in order of key, then time."""
    # Of a start and an end at the same time, the start comes first: that task took no measurable time.
    by_time = np.argsort(events["time"] * 2 + events["is_end"], kind="stable")
    by_key = np.argsort(events["key"][by_time], kind="stable")
    events = events.take(by_time[by_key])
    key = events["key"]
    is_ended_by_next = np.append((key[1:] == key[:-1]) & events["is_end"][1:], False)
    starts = np.flatnonzero(~events["is_end"])
    ends = np.where(is_ended_by_next[starts], starts + 1, NONE)
    return Rows(key=key[starts], start=events["time"][starts], end=at(events["time"], ends))
