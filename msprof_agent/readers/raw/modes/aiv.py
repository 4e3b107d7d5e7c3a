"""AIV collectives, and those of a 950's CCU: one kernel that copies and waits inside.

The kernel's span is the window, so lateness can be judged. Waits, transit and links are unknown.
"""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.readers.raw.meanings import OPAQUE_KERNEL, Meanings, means
from msprof_agent.records.sidecars import name_hash

CCU_TASK = name_hash("Ccu")


def mark_opaque(hccl: Rows, call_names: Array, meanings: Meanings) -> None:
    """Set `is_opaque` for each HCCL record, and unset the fields that HCCL never assigns in such a one."""
    is_opaque = means(hccl["name"], OPAQUE_KERNEL, meanings.names)
    is_opaque |= means(call_names, OPAQUE_KERNEL, meanings.names)
    hccl["is_opaque"] = is_opaque
    if is_opaque.any():
        for column in ("remote_rank", "context_id", "link_type", "transport_type"):
            hccl[column] = np.where(is_opaque, NONE, hccl[column])
