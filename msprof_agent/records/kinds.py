"""The layout table: one row for each kind of record.

Validation, decoding, the simulator's encoding and `docs/tables.md` all follow from it. A 2021 kind
keeps the header's fields as they were written; its `*_ns` columns read the same bytes through the clocks.
"""

from msprof_agent.records import enums as e
from msprof_agent.records.layout import (
    Field,
    Kind,
    device_time,
    f64,
    hashed,
    host_time,
    i32,
    mixed,
    tensors,
    text,
    typed,
    u8,
    u16,
    u32,
    u64,
)

FAMILY_SIZES = {"api_event": 40, "compact": 64, "additional": 256}
STAMP = (u16("level", 2, e.LEVEL), u32("thread_id", 8), host_time("time_ns", 16))


# fmt: off
def _tagged(tag: int, table: str, size: int, about: str, *fields: Field, **arms: tuple[Field, ...]) -> Kind:
    return Kind(table, size, about, fields, tag=tag, arms=arms)


def _host(stream: str, level: int, type: int, about: str, *fields: Field, table: str = "") -> Kind:
    family, name = stream.split(".")
    return Kind(table or name, FAMILY_SIZES[family], about, STAMP + fields, None, stream, level, type)


def _span(start: int, end: int) -> tuple[Field, Field]:
    return host_time("start_ns", start), host_time("end_ns", end)


def _memory(offset: int) -> tuple[Field, ...]:
    parts = ("input", "output", "weight", "workspace", "total")
    return tuple(u64(f"{part}_mem_size", offset + 8 * n) for n, part in enumerate(parts))


_COPY = (u32("task_id", 40), u64("src", 44), u64("dst", 52), u64("size", 60), u32("link_type", 76, e.LINK),
         u32("remote_rank", 80), u32("transport_type", 84, e.TRANSPORT), u32("role", 88, e.ROLE))

KINDS = (
    # The 2021 format, as in prof_common.h.
    _tagged(0, "acl_api", 128, "ACL calls",
            u32("api_type", 4, e.ACL_API_TYPE), u64("begin_time", 8), u64("end_time", 16),
            u32("process_id", 24), u32("thread_id", 28), text("api_name", 32, 64), *_span(8, 16)),
    _tagged(0, "acl_api", 64, "ACL calls, with the name as a hash",
            u32("api_type", 4, e.ACL_API_TYPE), hashed("api_name", 8), u64("begin_time", 16),
            u64("end_time", 24), u32("process_id", 32), u32("thread_id", 36), *_span(16, 24)),
    _tagged(20, "ge_model_load", 256, "model loads",
            u32("model_id", 4), mixed("model_name", 8), u64("start_time", 136), u64("end_time", 144),
            *_span(136, 144)),
    _tagged(21, "ge_fusion", 256, "fused operators, eight to a record",
            u32("model_id", 4), mixed("fusion_name", 8), *_memory(136), u64("fusion_op_num", 176),
            hashed("fusion_op", 184, length=8, counted_by="fusion_op_num")),
    _tagged(22, "ge_infer", 256, "model executions",
            u32("model_id", 4), mixed("model_name", 8), u32("request_id", 136), u32("thread_id", 140),
            u64("input_data_start_time", 144), u64("input_data_end_time", 152), u64("infer_start_time", 160),
            u64("infer_end_time", 168), u64("output_data_start_time", 176), u64("output_data_end_time", 184),
            *_span(160, 168)),
    _tagged(23, "ge_task", 256, "the operator behind each task",
            u32("task_type", 4, e.TASK_TYPE), mixed("op_name", 8), mixed("op_type", 136, 56),
            u64("cur_iter_num", 200), u64("time_stamp", 208), u32("shape_type", 216, e.SHAPE_TYPE),
            u32("block_dims", 220), u32("model_id", 224), u32("stream_id", 228), u32("task_id", 232),
            u32("thread_id", 236), host_time("time_ns", 208)),
    _tagged(24, "ge_tensor", 256, "a task's tensors, five to a record",
            u32("model_id", 4), u64("cur_iter_num", 8), u32("stream_id", 16), u32("task_id", 20),
            u32("tensor_num", 24), tensors("tensor_data", 28, e.DATA_TYPE_2021)),
    _tagged(25, "ge_step", 64, "where steps begin and end",
            u32("model_id", 4), u32("stream_id", 8), u32("task_id", 12), u64("time_stamp", 16),
            u64("cur_iter_num", 24), u32("thread_id", 32), u8("tag", 36, e.STEP_TAG),
            host_time("time_ns", 16)),
    _tagged(26, "ge_id_map", 32, "which graph became which model",
            u32("graph_id", 4), u32("model_id", 8), u32("session_id", 12), u64("time_stamp", 16),
            u16("mode", 24), host_time("time_ns", 16)),
    _tagged(27, "ge_host_sch", 64, "host scheduling of dynamic operators",
            u32("thread_id", 4), hashed("element", 8), hashed("event", 16), u64("start_time", 24),
            u64("end_time", 32), *_span(24, 32)),
    _tagged(40, "runtime_api", 256, "runtime calls",
            u32("thread_id", 4), u64("entry_time", 8), u64("exit_time", 16), u64("data_size", 24),
            text("api_name", 32, 64), u32("ret_code", 96), u32("stream_id", 100), u32("task_num", 104),
            u32("task_id", 108, length=10, counted_by="task_num"),
            u16("memcpy_direction", 148, e.MEMCPY_DIRECTION), *_span(8, 16)),
    _tagged(41, "runtime_track", 64, "tasks sent to the device",
            u32("thread_id", 4), u64("time_stamp", 8), text("task_type", 16, 32), u32("task_id", 48),
            u16("stream_id", 52), host_time("time_ns", 8)),
    _tagged(60, "aicpu", 128, "AI CPU operators; `*_time` is in device microseconds",
            u16("stream_id", 4), u16("task_id", 6), u64("run_start_time", 8), u64("run_start_tick", 16),
            u64("compute_start_time", 24), u64("memcpy_start_time", 32), u64("memcpy_end_time", 40),
            u64("run_end_time", 48), u64("run_end_tick", 56), u32("thread_id", 64), u32("device_id", 68),
            u64("submit_tick", 72), u64("schedule_tick", 80), u64("tick_before_run", 88),
            u64("tick_after_run", 96), u32("kernel_type", 104), u32("dispatch_time", 108),
            u32("total_time", 112), u16("ffts_thread_id", 116), u8("version", 118),
            device_time("start_ns", 16), device_time("end_ns", 56)),
    _tagged(61, "aicpu_model", 64, "AI CPU model events",
            u64("time_stamp", 8), u64("index_id", 16), u32("model_id", 24), u16("tag_id", 28),
            u64("event_id", 32)),
    _tagged(80, "hccl", 104, "HCCL tasks and their markers; the name picks the remaining fields",
            u32("plane_id", 4), u32("device_id", 8), u32("stream_id", 12), f64("ts", 16),
            text("name", 24, 16),
            flag=(hashed("ccl_tag", 40), hashed("group_name", 48), u32("local_rank", 56),
                  u32("work_flow_mode", 60)),
            stage=(u32("rank", 40), u32("rank_size", 44)),
            notify=(u32("task_id", 40), u64("notify_id", 44), u32("stage", 52), u32("remote_rank", 56),
                    u32("transport_type", 60, e.TRANSPORT), u32("role", 64, e.ROLE),
                    f64("duration_estimated", 68)),
            reduce=(*_COPY, u32("op", 68, e.REDUCE_OP), u32("data_type", 72, e.HCCL_DATA_TYPE),
                    f64("duration_estimated", 92)),
            memcpy=(*_COPY, u64("notify_id", 68), f64("duration_estimated", 92)),
            rdmasend=(*_COPY, u64("notify_id", 68), u32("type", 92, e.RDMA_TYPE),
                      f64("duration_estimated", 96)),
            end=()),
    _tagged(100, "dp", 128, "the data pipeline; `time_stamp` is in device microseconds",
            u64("time_stamp", 8), text("action", 16, 16), text("source", 32, 64), u64("index", 96),
            u64("size", 104)),
    _tagged(120, "msproftx", 256, "marks and ranges that the job set",
            u32("process_id", 4), u32("thread_id", 8), u32("category", 12),
            u32("event_type", 16, e.MARK_EVENT), i32("payload_type", 20), u64("payload", 24),
            u64("start_time", 32), u64("end_time", 40), i32("message_type", 48), text("message", 52, 128),
            *_span(32, 40)),

    # Today's format: host streams.
    Kind("api_event", 40, "calls at every level; an event has no end", stream="api_event", fields=(
         u16("level", 2, e.LEVEL), typed("name", 4, "I"), u32("thread_id", 8), host_time("start_ns", 16),
         host_time("end_ns", 24, optional=True), hashed("item", 32))),
    _host("compact.task_track", 5000, 802, "tasks sent to the device",
          u16("device_id", 24, mask=0xFFF), u16("stream_id", 26), u16("task_id", 28), u16("batch_id", 30),
          typed("task_type", 32, "Q"), hashed("kernel_name", 40)),
    _host("compact.task_track_v2", 5000, 808, "tasks sent to the device, with wider ids",
          u16("device_id", 24), u32("stream_id", 28), u32("task_id", 32), typed("task_type", 36, "I"),
          hashed("kernel_name", 40), table="task_track"),
    _host("compact.memcpy_info", 5000, 801, "copies", u64("bytes", 24), u16("kind", 32)),
    _host("compact.expand_stream_spec", 5000, 0, "whether stream ids are widened", u8("expanded", 24)),
    _host("compact.node_basic_info", 10000, 0, "the operator behind each launch",
          hashed("op_name", 24), u32("task_type", 32, e.TASK_TYPE), hashed("op_type", 36),
          u16("block_dims", 44), u32("flags", 48)),
    _host("additional.tensor_info", 10000, 1, "a launch's tensors, five to a record",
          hashed("op_name", 24), u32("tensor_num", 32), tensors("tensor_data", 36, e.DATA_TYPE)),
    _host("additional.fusion_op_info", 10000, 2, "fused operators, eight to a record",
          hashed("fusion_name", 24), u32("fusion_op_num", 32), *_memory(36),
          hashed("fusion_op", 76, length=8, counted_by="fusion_op_num")),
    _host("additional.context_id_info", 10000, 4, "sub-tasks of a launch; at level hccl, a range",
          hashed("op_name", 24), u32("context_num", 32),
          u32("context_ids", 36, length=55, counted_by="context_num")),
    _host("compact.hccl_op_info", 10000, 10, "collectives",
          u8("flags", 24), u8("data_type", 25, e.HCCL_DATA_TYPE, optional=True), hashed("algorithm", 26),
          u64("count", 34), hashed("group_name", 42)),
    _host("additional.hccl_info", 5500, 0, "HCCL tasks",
          hashed("name", 24), hashed("ccl_tag", 32), hashed("group_name", 40), u32("local_rank", 48),
          u32("remote_rank", 52, optional=True), u32("rank_size", 56), u32("work_flow_mode", 60),
          u32("plane_id", 64), u32("context_id", 68, optional=True), u64("notify_id", 72, optional=True),
          u32("stage", 80, optional=True), u32("role", 84, e.ROLE, optional=True),
          f64("duration_estimated", 88), u64("src", 96, optional=True), u64("dst", 104, optional=True),
          u64("size", 112, optional=True), u32("op", 120, e.REDUCE_OP, optional=True),
          u32("data_type", 124, e.HCCL_DATA_TYPE, optional=True),
          u32("link_type", 128, e.LINK, optional=True),
          u32("transport_type", 132, e.TRANSPORT, optional=True),
          u32("type", 136, e.RDMA_TYPE, optional=True)),
    _host("additional.graph_id_map", 15000, 0, "which graph became which model",
          hashed("model_name", 24), u32("graph_id", 32), u32("model_id", 36)),
    _host("additional.msproftx", 20500, 0, "marks and ranges that the job set",
          u32("process_id", 36), u32("thread_id", 40), u32("category", 44),
          u32("event_type", 48, e.MARK_EVENT), u64("payload", 56), *_span(64, 72), u64("mark_id", 80),
          hashed("domain", 88), text("message", 100, 156)),

    # What devices write.
    Kind("device_log", 64, "starts and ends of tasks; the two words hold the stream and the task",
         stream="stars_soc", fields=(
         u16("event", 0, e.DEVICE_EVENT, mask=0x3F), u16("stream_word", 4), u16("task_word", 6),
         device_time("time_ns", 8), u16("context_id", 18))),
    Kind("hwts", 64, "starts and ends of tasks, in 2021", stream="hwts", fields=(
         u8("event", 0, e.DEVICE_EVENT, mask=0x7), u16("task_id", 6), device_time("time_ns", 8),
         u32("stream_id", 16))),
    Kind("task_flips", 40, "where a stream's task ids start over", stream="ts_track", type=14, fields=(
         device_time("time_ns", 8), u16("stream_id", 16), u16("flip_num", 18))),
)
# fmt: on

BY_TAG = {(kind.tag, kind.size): kind for kind in KINDS if kind.tag is not None}
BY_STREAM = {kind.stream: kind for kind in KINDS if kind.stream}


def kind_of(table: str) -> Kind:
    """The first kind that fills this table."""
    return next(kind for kind in KINDS if kind.table == table)
