"""MC2: an operator that computes and communicates at once, such as `MatmulAllReduce`.

Its communication is an AI CPU task on the stream that `mc2_comm_info` names for a group, with no collective
around it. That task's span is the window, which includes the compute beside it. This is inferred from
Huawei's parser, so such operators are counted apart from the group's collectives.
"""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, Timeline
from msprof_agent.readers.raw.meanings import AICPU_KERNEL, AICPU_SETUP, Meanings, means


def fused_tracks(tracks: Rows, group_streams: Rows, meanings: Meanings) -> tuple[Array, Array]:
    """Return the tracks that are the communication of an MC2 operator, and the group of each."""
    if not group_streams.size:
        return np.arange(0), np.arange(0)
    on_aicpu = means(tracks["type_number"], AICPU_KERNEL, meanings.task_types)
    is_setup = means(tracks["name"], AICPU_SETUP, meanings.names)
    candidates = np.flatnonzero(on_aicpu & ~is_setup & ~tracks["in_collective"])
    # The group is the one that last named the track's stream, or else the first that names it afterwards.
    groups = Timeline(group_streams["kernel_stream"], group_streams["time"])
    stream = tracks["original_stream"][candidates]
    time = tracks["time"][candidates]
    record = groups.last_until(stream, time)
    record = np.where(record == NONE, groups.first_from(stream, time), record)
    is_fused = record != NONE
    return candidates[is_fused], group_streams["group_name"][record[is_fused]]
