"""The records that a host writes today. A stream holds one kind, whose size comes from its family."""

from dataclasses import replace

from msprof_agent.records import enums as e
from msprof_agent.records.layout import (
    TENSOR_BYTES,
    Field,
    Kind,
    before_start,
    f64,
    fused_operators,
    hashed,
    host_span,
    host_time,
    memory_sizes,
    tensors,
    text,
    typed,
    u8,
    u16,
    u32,
    u64,
)

API_BYTES = 40
COMPACT_BYTES = 64
ADDITIONAL_BYTES = 256
DEVICE_BITS = 0xFFF
MAX_GRAPH_TENSORS = 48
"""How many tensors of an operator in a graph are decoded. The record itself has no limit."""

_HEADER = (u16("level", 2, e.LEVEL), u32("thread_id", 8), host_time("time_ns", 16))


def _compact(table: str, level: int, type: int, about: str, *fields: Field) -> Kind:
    return Kind(table, COMPACT_BYTES, about, _HEADER + fields, level=level, type=type, per_device=False)


def _additional(table: str, level: int, type: int, about: str, *fields: Field) -> Kind:
    return replace(_compact(table, level, type, about, *fields), size=ADDITIONAL_BYTES)


# fmt: off
API_EVENT = Kind(
    "api_event", API_BYTES, "calls at every level; an event has no end", per_device=False, fields=(
    u16("level", 2, e.LEVEL), typed("name", 4, "I"), u32("thread_id", 8), host_time("start_ns", 16),
    host_time("end_ns", 24, optional=True), hashed("item", 32), before_start("before_start", 24)))

TASK_TRACK = _compact(
    "task_track", 5000, 802, "tasks sent to the device",
    u16("device_id", 24, mask=DEVICE_BITS), u16("stream_id", 26), u16("task_id", 28), u16("batch_id", 30),
    typed("task_type", 32, "Q"), hashed("kernel_name", 40), u32("executed_model", 48))
TASK_TRACK_V2 = _compact(
    "task_track", 5000, 808, "tasks sent to the device, with wider ids",
    u16("device_id", 24), u32("stream_id", 28), u32("task_id", 32), typed("task_type", 36, "I"),
    hashed("kernel_name", 40), u32("executed_model", 48))
MEMCPY_INFO = _compact("memcpy_info", 5000, 801, "copies", u64("bytes", 24), u16("kind", 32))
EXPAND_STREAM_SPEC = _compact(
    "expand_stream_spec", 5000, 804, "whether stream ids are widened", u8("expanded", 24))

NODE_BASIC_INFO = _compact(
    "node_basic_info", 10000, 0, "the operator behind each launch",
    hashed("op_name", 24), u32("task_type", 32, e.TASK_TYPE), hashed("op_type", 36),
    u16("block_dims", 44), u16("mix_ratio", 46), u32("flags", 48))
TENSOR_INFO = _additional(
    "tensor_info", 10000, 1, "a launch's tensors, five to a record",
    hashed("op_name", 24), u32("tensor_num", 32), tensors("tensor_data", 36, e.DATA_TYPE))
FUSION_OP_INFO = _additional(
    "fusion_op_info", 10000, 2, "fused operators, eight to a record",
    hashed("fusion_name", 24), u32("fusion_op_num", 32), *memory_sizes(36), fused_operators(76))
CONTEXT_ID_INFO = _additional(
    "context_id_info", 10000, 4, "sub-tasks of a launch; at level hccl, a range",
    hashed("op_name", 24), u32("context_num", 32),
    u32("context_ids", 36, length=55, counted_by="context_num"))
GRAPH_ID_MAP = _additional(
    "graph_id_map", 15000, 0, "which graph became which model",
    hashed("model_name", 24), u32("graph_id", 32), u32("model_id", 36))
MSPROFTX = _additional(
    "msproftx", 20500, 0, "marks and ranges that the job set",
    u32("process_id", 36), u32("thread_id", 40), u32("category", 44),
    u32("event_type", 48, e.MARK_EVENT), u64("payload", 56), *host_span(64, 72), u64("mark_id", 80),
    hashed("domain", 88), text("message", 100, 156))

HCCL_OP_INFO = _compact(
    "hccl_op_info", 10000, 10, "collectives",
    u8("flags", 24), u8("data_type", 25, e.HCCL_DATA_TYPE, optional=True), hashed("algorithm", 26),
    u64("count", 34), hashed("group_name", 42))
HCCL_INFO = _additional(
    "hccl_info", 5500, 0, "HCCL tasks that the host queued",
    hashed("name", 24), hashed("ccl_tag", 32), hashed("group_name", 40), u32("local_rank", 48),
    u32("remote_rank", 52, optional=True), u32("rank_size", 56), u32("work_flow_mode", 60),
    u32("plane_id", 64), u32("context_id", 68, optional=True), u64("notify_id", 72, optional=True),
    u32("stage", 80, optional=True), u32("role", 84, e.ROLE, optional=True),
    f64("duration_estimated", 88), u64("src", 96, optional=True), u64("dst", 104, optional=True),
    u64("size", 112, optional=True), u32("op", 120, e.REDUCE_OP, optional=True),
    u32("data_type", 124, e.HCCL_DATA_TYPE, optional=True), u32("link_type", 128, e.LINK, optional=True),
    u32("transport_type", 132, e.TRANSPORT, optional=True), u32("type", 136, e.RDMA_TYPE, optional=True))
MC2_COMM_INFO = _additional(
    "mc2_comm_info", 10000, 12, "the streams on which the AI CPU runs a group's tasks, eight to a record",
    hashed("group_name", 24), u32("rank_size", 32), u32("local_rank", 36), u32("user_rank", 40),
    u32("kernel_stream", 44), u32("stream_num", 48),
    u32("streams", 52, length=8, counted_by="stream_num", continues=True))

CAPTURE_STREAM_INFO = _compact(
    "capture_stream_info", 5000, 803, "the streams of captured graphs",
    u16("status", 24, e.GRAPH_STATUS), u16("model_stream", 26), u16("original_stream", 28),
    u16("model_id", 30), u16("device_id", 32))
CAPTURE_STREAM_INFO_V2 = _compact(
    "capture_stream_info", 5000, 809, "the streams of captured graphs, with wider ids",
    u8("status", 26, e.GRAPH_STATUS), u32("model_stream", 28), u32("original_stream", 32),
    u32("model_id", 36), u16("device_id", 24))
_GRAPH_OPERATOR = (
    u32("model_id", 24), u32("device_id", 28), u32("stream_id", 32), u32("task_id", 36),
    u32("task_type", 40, e.TASK_TYPE), u16("block_dims", 44), u16("mix_ratio", 46), hashed("op_name", 48),
    hashed("op_type", 56), u32("flags", 80), u32("tensor_num", 84))
CAPTURE_OP_INFO = _additional(
    "capture_op_info", 5000, 805, "the operator behind each task of a captured graph",
    *_GRAPH_OPERATOR, tensors("tensor_data", 88, e.DATA_TYPE, room=3))
CAPTURE_OP_INFO_VARIABLE = replace(
    CAPTURE_OP_INFO, size=88 + MAX_GRAPH_TENSORS * TENSOR_BYTES, least_size=88,
    fields=(*_HEADER, *_GRAPH_OPERATOR, tensors("tensor_data", 88, e.DATA_TYPE, room=MAX_GRAPH_TENSORS)))

_CCU_TASK = (
    hashed("name", 32), hashed("group_name", 40), u32("local_rank", 48), u32("rank_size", 52),
    u32("task_id", 60), u8("die_id", 64), u16("instruction", 66))
_CCU_STEP = (
    *_CCU_TASK, u16("stream_id", 58), u8("mission_id", 68), u16("channels", 80, length=16),
    u32("peers", 112, length=16))
CCU_TASK_INFO = _additional(
    "ccu_task_info", 5500, 14, "collectives that a 950's CCU ran",
    *_CCU_TASK, u16("stream_id", 56), u8("mission_id", 65))
CCU_WAIT_SIGNAL_INFO = _additional(
    "ccu_wait_signal_info", 5500, 15, "the signals that a CCU waits for",
    *_CCU_STEP, u32("signal", 72), u32("mask", 76))
CCU_GROUP_INFO = _additional(
    "ccu_group_info", 5500, 16, "the copies of a CCU", *_CCU_STEP, u64("bytes", 72))
# fmt: on
