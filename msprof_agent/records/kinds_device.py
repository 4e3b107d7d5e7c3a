"""The records that a device writes. Their times are ticks of the device's clock."""

from msprof_agent.records import enums as e
from msprof_agent.records.layout import (
    PLATFORM_950,
    Entries,
    Field,
    Kind,
    Sign,
    device_time,
    hashed,
    u8,
    u16,
    u32,
    u64,
)

AICPU_BYTES = 256
COUNTER_BYTES = 128
COUNTED_EVENTS = 8
"""How many events a core counts at once."""

HWTS_FUNCTION_BITS = 0x7
FUNCTION_BITS = 0x3F
"""The bits of a device record's first byte that say what it is."""
_BEFORE_950 = range(PLATFORM_950)


def _aicpu(table: str, type: int, about: str, *fields: Field, entries: Entries | None = None) -> Kind:
    return Kind(table, AICPU_BYTES, about, fields, Sign(4, type), e.AICPU_LEVEL, type, entries=entries)


def _ticks(offset: int, names: str) -> tuple[Field, ...]:
    return tuple(device_time(f"{name}_ns", offset + 8 * n) for n, name in enumerate(names.split()))


def _counters(table: str, function: int, about: str) -> Kind:
    fields = (
        u16("stream_word", 4),
        u16("task_word", 6),
        u16("subtask_word", 16),
        u16("context_id", 18),
        u16("core_word", 20),
        u64("cycles", 32),
        u64("counts", 48, length=COUNTED_EVENTS),
        *_ticks(112, "start end"),
    )
    return Kind(table, COUNTER_BYTES, about, fields, Sign(0, function, FUNCTION_BITS), platforms=_BEFORE_950)


# fmt: off
DEVICE_LOG = Kind(
    "device_log", 64, "starts and ends of tasks; the two words hold the stream and the task",
    platforms=_BEFORE_950, fields=(
    u16("event", 0, e.DEVICE_EVENT, mask=FUNCTION_BITS), u16("stream_word", 4), u16("task_word", 6),
    device_time("time_ns", 8), u16("context_id", 18)))
DEVICE_LOG_950 = Kind(
    "device_log_950", 32, "starts and ends of tasks on a 950", platforms=range(PLATFORM_950, 2**32), fields=(
    u16("event", 0, e.DEVICE_EVENT, mask=FUNCTION_BITS), u32("task_id", 4), device_time("time_ns", 8)))
HWTS = Kind(
    "hwts", 64, "starts and ends of tasks, in 2021", fields=(
    u8("event", 0, e.DEVICE_EVENT, mask=HWTS_FUNCTION_BITS), u16("task_id", 6), device_time("time_ns", 8),
    u32("stream_id", 16)))
TASK_FLIPS = Kind(
    "task_flips", 40, "where a stream's task ids start over", sign=Sign(1, 14), fields=(
    device_time("time_ns", 8), u16("stream_id", 16), u16("flip_num", 18)))

AICPU_KINDS = (
    _aicpu("mc2_comm_rounds", 4, "an MC2 operator's rounds of communication",
           *_ticks(24, "start wait algorithm queueing queued executed end"),
           u16("stream_id", 92), u16("task_id", 94), u8("rounds", 97), u8("round", 98)),
    _aicpu("mc2_compute_rounds", 5, "an MC2 operator's rounds of compute",
           *_ticks(24, "wait start end"),
           u16("stream_id", 60), u16("task_id", 62), u8("rounds", 65), u8("round", 66)),
    _aicpu("aicpu_hccl_ops", 10, "collectives that the AI CPU ran",
           device_time("time_ns", 16), u8("flags", 24), u8("data_type", 25, e.HCCL_DATA_TYPE, optional=True),
           hashed("algorithm", 26), u64("count", 34), hashed("group_name", 42), u32("rank_size", 50),
           u16("stream_id", 54), u32("task_id", 56)),
    _aicpu("aicpu_flips", 11, "where the ids of the AI CPU's tasks start over",
           device_time("time_ns", 16), u16("stream_id", 24), u16("task_id", 26), u32("flip_num", 28)),
    _aicpu("aicpu_markers", 12, "the first and last task that an AI CPU kernel queued on its main stream",
           device_time("time_ns", 16), u16("kernel_stream", 24), u16("kernel_task", 26),
           u16("main_stream", 28), u16("main_task", 30), u16("marker", 32, e.MARKER)),
    _aicpu("aicpu_hccl_tasks", 13, "HCCL tasks that the AI CPU queued, two to a record",
           hashed("name", 0), hashed("group_name", 16), u32("local_rank", 24),
           u32("remote_rank", 28, optional=True), u32("rank_size", 32), u64("notify_id", 40, optional=True),
           device_time("time_ns", 48), u64("src", 64, optional=True), u64("dst", 72, optional=True),
           u64("size", 80, optional=True), u32("task_id", 88), u16("stream_id", 96), u16("plane_id", 98),
           u8("op", 100, e.REDUCE_OP, optional=True), u8("data_type", 101, e.HCCL_DATA_TYPE, optional=True),
           u8("link_type", 102, e.LINK, optional=True), u8("transport_type", 103, e.TRANSPORT, optional=True),
           u8("type", 104, e.RDMA_TYPE, optional=True), u8("role", 105, e.ROLE, optional=True),
           entries=Entries(24, 116, room=2, empty_without="group_name")),
)
CCU_INSTRUCTIONS = Kind(
    "ccu_instructions", 64, "a CCU's waits and loops; the delays are of signals 15 to 0, in units of 4 ticks",
    fields=(
    u16("signal_delays", 0, length=16), device_time("wait_ns", 32), u16("wait_instruction", 40),
    device_time("end_ns", 42), device_time("start_ns", 50), u16("loop_instruction", 58), u32("task_id", 60)))

COUNTER_KINDS = (
    _counters("kernel_counts", 40, "what the cores that led a kernel counted, summed over its blocks"),
    _counters("block_counts", 41, "what one core counted during one block of a kernel"),
)
FREQUENCY_CHANGES = Kind(
    "frequency_changes", 888, "changes in the AI cores' frequency, 55 to a record",
    (device_time("time_ns", 0), u32("mhz", 8)), entries=Entries(8, 16, room=55, counted_at=0))
# fmt: on
