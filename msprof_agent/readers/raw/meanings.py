"""What the names in a run mean to the joins.

A dictionary reaches the disk after its records, or never. But a name's hash is the same everywhere, and the
runtime numbers its types of task alike in every release, so the usual names are known beforehand.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from msprof_agent.arrays import Array
from msprof_agent.records.layout import plain
from msprof_agent.records.sidecars import name_hash

WAIT = "wait"
RECORD = "record"
COPY = "copy"
WRITE = "write"
"""A write is a copy that always goes to the peer, whatever role its record states."""
SEND = "send"
POINT_TO_POINT = "p2p"
COLLECTIVE = "collective"
OPAQUE_KERNEL = "opaque kernel"
"""An opaque kernel is a whole collective: it copies and waits inside, and leaves no record of that."""
AICPU_KERNEL = "aicpu kernel"
AICPU_SETUP = "aicpu setup"
CUBE_KERNEL = "cube kernel"
VECTOR_KERNEL = "vector kernel"
OTHER_KERNEL = "other kernel"
SUBTASKS = "subtasks"
"""A task of this type has sub-tasks: it is a kernel that uses both kinds of core, or a collective."""
REPLAY = "replay"
OTHER = "other"

_NAMES = {
    "notifywait": WAIT,
    "memcpy": COPY,
    "reduceinline": COPY,
    "ubwriteorread": COPY,
    "writewithnotify": WRITE,
    "writereducewithnotify": WRITE,
    "rdmasend": SEND,
    "ccu": OPAQUE_KERNEL,
    "hcomaicpuinit": AICPU_SETUP,
}
_TASK_TYPES = {
    "KERNEL_AICORE": CUBE_KERNEL,
    "KERNEL_AICPU": AICPU_KERNEL,
    "KERNEL_AIVEC": VECTOR_KERNEL,
    "KERNEL_MIX_AIC": OTHER_KERNEL,
    "KERNEL_MIX_AIV": OTHER_KERNEL,
    "STARS_COMMON": OTHER_KERNEL,
    "FFTS": SUBTASKS,
    "FFTS_PLUS": SUBTASKS,
    "EVENT_RECORD": RECORD,
    "NOTIFY_RECORD": RECORD,
    "CAPTURE_RECORD": RECORD,
    "EVENT_WAIT": WAIT,
    "NOTIFY_WAIT": WAIT,
    "CAPTURE_WAIT": WAIT,
    "MEMCPY_ASYNC": COPY,
    "MODEL_EXECUTE": REPLAY,
}
_USUAL_TASK_TYPES = {
    0: "KERNEL_AICORE",
    1: "KERNEL_AICPU",
    2: "EVENT_RECORD",
    3: "EVENT_WAIT",
    5: "MEMCPY_ASYNC",
    13: "MODEL_EXECUTE",
    14: "NOTIFY_WAIT",
    15: "NOTIFY_RECORD",
    50: "STARS_COMMON",
    51: "FFTS",
    52: "FFTS_PLUS",
    66: "KERNEL_AIVEC",
}
"""These numbers are from the `type_info_dic` of a real run of CANN 8."""

_COLLECTIVES = ("allreduce", "allgather", "reducescatter", "alltoall", "alltoallv", "broadcast")
USUAL_NAMES = {
    name_hash(name): name
    for name in (
        *("Notify_Wait", "Notify_Record", "Memcpy", "Reduce_Inline", "Reduce_TBE", "RDMASend"),
        *("Inter_Rank_Record", "Inter_Processor_Sync", "hccl_info"),
        *("Ub_Write_Or_Read", "Ub_Inline_Write", "Write_With_Notify", "Write_Reduce_With_Notify"),
        *("hcom_send_", "hcom_receive_", "hcom_recv_", "hcom_batchSendRecv_"),
        *("hcom_allReduce_", "hcom_allGather_", "hcom_reduceScatter_", "hcom_broadcast_", "hcom_reduce_"),
        *("hcom_alltoall_", "hcom_alltoallv_", "hcom_alltoallvc_", "hcom_scatter_"),
        *("AivKernel", "Ccu", "hcomAicpuInit", "HcclLaunchAicpuKernel"),
        *(f"{collective}{core}Kernel" for collective in _COLLECTIVES for core in ("Aiv", "Aicpu")),
    )
}


def meaning_of(name: str) -> str | None:
    """Say what the name of an HCCL task or of a launch means, if anything."""
    name = plain(name)
    if name.startswith(("hcomsend", "hcomreceive", "hcomrecv", "hcombatchsendrecv")):
        return POINT_TO_POINT
    if name.endswith("aivkernel"):
        return OPAQUE_KERNEL
    if name.endswith("aicpukernel"):
        return AICPU_KERNEL
    if name.startswith("hcom"):
        return _NAMES.get(name, COLLECTIVE)
    return _NAMES.get(name)


def means(values: Array, meaning: str, meanings: Mapping[int, str]) -> Array:
    """Say for each hash, or each number of a type, whether it has this meaning."""
    found = np.zeros(len(values), bool)
    for value, known in meanings.items():
        if known == meaning:
            found |= values == value
    return found


def _usual_names() -> dict[int, str]:
    return {key: meaning for key, name in USUAL_NAMES.items() if (meaning := meaning_of(name))}


def _usual_task_types() -> dict[int, str]:
    return {number: _TASK_TYPES[name] for number, name in _USUAL_TASK_TYPES.items()}


class Meanings(msgspec.Struct):
    """The meanings that hold in one run."""

    names: dict[int, str] = msgspec.field(default_factory=_usual_names)
    task_types: dict[int, str] = msgspec.field(default_factory=_usual_task_types)

    def learn_name(self, key: int, name: str) -> bool:
        """Take a line of the dictionary of hashes, and say whether it changed a meaning."""
        meaning = meaning_of(name)
        if meaning is None or key in self.names:
            return False
        self.names[key] = meaning
        return True

    def learn_task_type(self, number: int, name: str) -> bool:
        """Take a line of the dictionary of types, and say whether it changed a meaning."""
        meaning = _TASK_TYPES.get(name.strip(), OTHER)
        if meaning == self.task_types.get(number, OTHER):
            return False
        self.task_types[number] = meaning
        return True
