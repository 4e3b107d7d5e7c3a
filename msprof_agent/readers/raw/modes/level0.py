"""Level0, torch_npu's default: a collective has a launch, a group and tracks, but no record of its tasks.

Its window is then that of the tasks that its launch queued on the caller's stream. A collective whose HCCL
records were lost is timed in the same way.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, at, mix, reduce_by
from msprof_agent.readers.raw.task_ids import context_of
from msprof_agent.readers.raw.timetable import Timetable


def windows(timetable: Timetable, op: Array, track: Array, replay: Array, ops: int) -> Rows:
    """Return each collective's `start`, `end` and when it was `over`.

    The tracks are given in the order of their queue, each with its collective and its replay. A collective
    is over once its last task has ended.
    """
    spans = timetable.spans
    whole = timetable.span_of(track, replay)
    start = at(spans["start"], whole, NEVER)
    end = at(spans["end"], whole)

    # Where the log has sub-tasks, they bound the window, as they do at the higher levels.
    subtasks = spans.where(context_of(spans["key"]) != NONE)
    row, subtask = Index(mix(subtasks["track"], subtasks["replay"])).matches(mix(track, replay))
    first = reduce_by(np.minimum, row, subtasks["start"][subtask], len(track), NEVER)
    last = reduce_by(np.maximum, row, subtasks["end"][subtask], len(track), NONE)
    start = np.where(first == NEVER, start, first)
    end = np.where((last == NONE) | (end == NONE), end, last)

    op_start = reduce_by(np.minimum, op, start, ops, NEVER)
    final_task = reduce_by(np.maximum, op, np.arange(len(op)), ops, NONE)
    is_over = at(end, final_task) != NONE
    return Rows(
        start=np.where(op_start == NEVER, NONE, op_start),
        end=np.where(is_over, reduce_by(np.maximum, op, end, ops, NONE), NONE),
        over=np.where(is_over, reduce_by(np.maximum, op, at(spans["end"], whole), ops, NONE), NEVER),
    )
