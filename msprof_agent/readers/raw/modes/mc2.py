"""MC2: an operator that computes and communicates at once, such as `MatmulAllReduce`.

Its communication is an AI CPU task on the stream that `mc2_comm_info` names for a group, with no collective
around it. That task's span is the window, which includes the compute beside it. This is inferred from
Huawei's parser, so such operators are counted apart from the group's collectives.
"""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, Timeline, at
from msprof_agent.readers.raw.meanings import AICPU_KERNEL, AICPU_SETUP, Meanings, means


def fused_tracks(tracks: Rows, group_streams: Rows, meanings: Meanings) -> tuple[Array, Array]:
    """Return the tracks that are the communication of an MC2 operator, and the group of each."""
    if not group_streams.size:
        return np.arange(0), np.arange(0)
    on_aicpu = means(tracks["type_number"], AICPU_KERNEL, meanings.task_types)
    is_setup = means(tracks["name"], AICPU_SETUP, meanings.names)
    candidates = np.flatnonzero(on_aicpu & ~is_setup & ~tracks["in_collective"])
    groups = Timeline(group_streams["kernel_stream"], group_streams["time"])
    record = groups.last_until(tracks["original_stream"][candidates], tracks["time"][candidates])
    later = groups.first_from(tracks["original_stream"][candidates], tracks["time"][candidates])
    record = np.where(record == NONE, later, record)
    return candidates[record != NONE], at(group_streams["group_name"], record[record != NONE])
