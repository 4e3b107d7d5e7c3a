"""The bytes of each record that the simulator writes. Fields that it leaves at zero are not listed."""

from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import Array

BOOT_NS = 10**14
"""The host's monotonic time when the job starts."""
FIRST_TICK = 5 * 10**12
TICK_NS = 20
TICK_NS_2021 = 10

LAUNCH_THREAD = 900
HOST_MAGIC = 0x5A5A
DEVICE_MAGIC = 0x6BD3
RUNTIME_LEVEL = 5000
HCCL_LEVEL = 5500
AI_CPU_LEVEL = 6000
NODE_LEVEL = 10000

COMPACT_BYTES = 64
ADDITIONAL_BYTES = 256
HEADER_BYTES = 24

Field = tuple[str, int]
"""A field's numpy format and its offset."""


@dataclass(frozen=True)
class Layout:
    """A record's fields, and the values that some of them always have."""

    dtype: np.dtype[np.void]
    fixed: dict[str, object]

    def pack(self, count: int, /, **values: object) -> Array:
        """Make records as opaque rows. A field keeps the low bits of its value, so -1 fills it with ones."""
        records = np.zeros(count, self.dtype)
        for name, value in (self.fixed | values).items():
            records[name] = np.asarray(value).astype(self.dtype[name].base, copy=False)
        return records.view(f"V{self.dtype.itemsize}")


def layout(size: int, fixed: dict[str, object], /, **fields: Field) -> Layout:
    formats = [f"<{code}" for code, _ in fields.values()]
    offsets = [offset for _, offset in fields.values()]
    dtype = np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})
    return Layout(dtype, fixed)


def ticks(times: Array, tick_ns: int = TICK_NS) -> Array:
    """Return what the device's counter reads at these times."""
    return np.asarray(FIRST_TICK + times // tick_ns)


# fmt: off
_HEADER = {"magic": ("u2", 0), "level": ("u2", 2), "type": ("u4", 4), "thread": ("u4", 8)}


def _stamped(size: int, level: int, type: int, /, **fields: Field) -> Layout:
    fixed = {"magic": HOST_MAGIC, "level": level, "type": type, "thread": LAUNCH_THREAD}
    return layout(size, {**fixed, "length": size - HEADER_BYTES},
                  **_HEADER, length=("u4", 12), time=("u8", 16), **fields)


def _call(level: int, type: int) -> Layout:
    return layout(40, {"magic": HOST_MAGIC, "level": level, "type": type, "thread": LAUNCH_THREAD},
                  **_HEADER, time=("u8", 16), end=("u8", 24), name=("i8", 32))


def _tagged(size: int, tag: int, /, **fields: Field) -> Layout:
    return layout(size, {"magic": HOST_MAGIC, "tag": tag}, magic=("u2", 0), tag=("u2", 2), **fields)


# What the host writes.
LAUNCH = _call(NODE_LEVEL, 5)
HCCL_CALL = _call(HCCL_LEVEL, 0x10001)
NODE_BASIC_INFO = _stamped(COMPACT_BYTES, NODE_LEVEL, 0,
    name=("i8", 24), task_type=("u4", 32), op_type=("i8", 36), blocks=("u2", 44))
HCCL_OP_INFO = _stamped(COMPACT_BYTES, NODE_LEVEL, 10,
    data_type=("u1", 25), algorithm=("i8", 26), count=("u8", 34), group=("i8", 42))
TASK_TRACK = _stamped(COMPACT_BYTES, RUNTIME_LEVEL, 802,
    device=("u2", 24), stream=("u2", 26), task=("u4", 28), task_type=("u8", 32), name=("i8", 40),
    model=("u4", 48))
"""The upper half of `task` is the batch, which counts how often the lower half has wrapped."""
TASK_TRACK_V2 = _stamped(COMPACT_BYTES, RUNTIME_LEVEL, 808,
    device=("u2", 24), stream=("u4", 28), task=("u4", 32), task_type=("u4", 36), name=("i8", 40))
EXPAND_STREAM_SPEC = _stamped(COMPACT_BYTES, RUNTIME_LEVEL, 804, expanded=("u1", 24))
CAPTURE_STREAM_INFO = _stamped(COMPACT_BYTES, RUNTIME_LEVEL, 803,
    model_stream=("u2", 26), stream=("u2", 28), model=("u2", 30), device=("u2", 32))
CAPTURE_STREAM_INFO_V2 = _stamped(COMPACT_BYTES, RUNTIME_LEVEL, 809,
    device=("u2", 24), model_stream=("u4", 28), stream=("u4", 32), model=("u4", 36))
CAPTURE_OP_INFO = _stamped(88, RUNTIME_LEVEL, 805,
    model=("u4", 24), device=("u4", 28), stream=("u4", 32), task=("u4", 36), task_type=("u4", 40),
    blocks=("u4", 44), name=("i8", 48), op_type=("i8", 56))
CONTEXT_ID_INFO = _stamped(ADDITIONAL_BYTES, HCCL_LEVEL, 4,
    name=("i8", 24), count=("u4", 32), last_context=("u4", 40))
HCCL_INFO = _stamped(ADDITIONAL_BYTES, HCCL_LEVEL, 0,
    name=("i8", 24), tag=("i8", 32), group=("i8", 40), place=("u4", 48), peer=("u4", 52), members=("u4", 56),
    workflow=("u4", 60), plane=("u4", 64), context=("u4", 68), notify=("u8", 72), role=("u4", 84),
    bytes=("u8", 112), reduction=("u4", 120), data_type=("u4", 124), link=("u4", 128), transport=("u4", 132),
    rdma_type=("u4", 136))
STREAMS_IN_COMM_INFO = 8
MC2_COMM_INFO = _stamped(ADDITIONAL_BYTES, NODE_LEVEL, 12,
    group=("i8", 24), members=("u4", 32), place=("u4", 36), user_rank=("u4", 40), kernel_stream=("u4", 44),
    count=("u4", 48), streams=(f"{STREAMS_IN_COMM_INFO}u4", 52))

# What the AI CPU writes. On a 950 a `stream` of 16 bits and the `task` after it are one id.
AI_CPU_COLLECTIVE = _stamped(ADDITIONAL_BYTES, AI_CPU_LEVEL, 10,
    data_type=("u1", 25), algorithm=("i8", 26), count=("u8", 34), group=("i8", 42), members=("u4", 50),
    stream=("u2", 54), task=("u4", 56))
AI_CPU_FLIP = _stamped(ADDITIONAL_BYTES, AI_CPU_LEVEL, 11, stream=("u2", 24), flips=("u4", 28))
AI_CPU_MARKER = _stamped(ADDITIONAL_BYTES, AI_CPU_LEVEL, 12,
    kernel=("u4", 24), marked=("u4", 28), is_tail=("u2", 32))
AI_CPU_TASKS = _stamped(ADDITIONAL_BYTES, AI_CPU_LEVEL, 13, entries=("2V116", 24))
AI_CPU_ENTRY = layout(116, {"reduction": -1, "data_type": -1},
    name=("i8", 0), group=("i8", 16), place=("u4", 24), peer=("u4", 28), members=("u4", 32),
    notify=("u8", 40), queued=("u8", 48), bytes=("u8", 80), task=("u4", 88), stream=("u2", 96),
    reduction=("u1", 100), data_type=("u1", 101), link=("u1", 102), transport=("u1", 103),
    rdma_type=("u1", 104), role=("u1", 105))

# What the device's scheduler writes.
DEVICE_LOG = layout(64, {"magic": DEVICE_MAGIC},
    head=("u2", 0), magic=("u2", 2), id=("u4", 4), tick=("u8", 8), context=("u2", 18))
DEVICE_LOG_950 = layout(32, {"magic": DEVICE_MAGIC},
    head=("u2", 0), magic=("u2", 2), id=("u4", 4), tick=("u8", 8), context=("u2", 18))
DEVICE_FLIP = layout(40, {"mode": 1, "tag": 14, "length": 40},
    mode=("u1", 0), tag=("u1", 1), length=("u2", 2), tick=("u8", 8), stream=("u2", 16), flips=("u2", 18))

# The 2021 format.
GE_TASK = _tagged(256, 23,
    task_type=("u4", 4), name=("S120", 16), op_type=("S56", 144), time=("u8", 208), blocks=("u4", 220),
    stream=("u4", 228), task=("u4", 232))
_HCCL = {"plane": ("u4", 4), "device": ("u4", 8), "stream": ("u4", 12), "time": ("f8", 16),
         "name": ("S16", 24)}
HCCL_FLAG = _tagged(104, 80, **_HCCL, ccl_tag=("i8", 40), group=("i8", 48), rank=("u4", 56))
HCCL_STAGE = _tagged(104, 80, **_HCCL, place=("u4", 40), members=("u4", 44))
HCCL_NOTIFY = _tagged(104, 80, **_HCCL, task=("u4", 40), peer=("u4", 56), transport=("u4", 60),
    role=("u4", 64))
_COPY = {"task": ("u4", 40), "bytes": ("u8", 60), "link": ("u4", 76), "peer": ("u4", 80),
         "transport": ("u4", 84), "role": ("u4", 88)}
HCCL_COPY = _tagged(104, 80, **_HCCL, **_COPY)
HCCL_RDMA = _tagged(104, 80, **_HCCL, **_COPY, rdma_type=("u4", 92))
HWTS_LOG = layout(64, {}, is_end=("u1", 0), task=("u2", 6), tick=("u8", 8), stream=("u4", 16))
# fmt: on
