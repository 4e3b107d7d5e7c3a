"""The records of the 2021 format, as in `prof_common.h`. The tag gives the layout, and kinds may be mixed.

Each table keeps the header's fields as they were written. Its `*_ns` columns read the same bytes through
the clocks.
"""

from msprof_agent.records import enums as e
from msprof_agent.records.layout import (
    Field,
    Kind,
    Sign,
    device_time,
    f64,
    fused_operators,
    hashed,
    host_span,
    host_time,
    i32,
    memory_sizes,
    mixed,
    tensors,
    text,
    u8,
    u16,
    u32,
    u64,
)

TAG_OFFSET = 2


def _tagged(tag: int, table: str, size: int, about: str, *fields: Field, **arms: tuple[Field, ...]) -> Kind:
    return Kind(table, size, about, fields, Sign(TAG_OFFSET, tag), level=tag, arms=arms)


# fmt: off
_COPY = (u32("task_id", 40), u64("src", 44), u64("dst", 52), u64("size", 60), u32("link_type", 76, e.LINK),
         u32("remote_rank", 80), u32("transport_type", 84, e.TRANSPORT), u32("role", 88, e.ROLE))

KINDS_2021 = (
    _tagged(0, "acl_api", 128, "ACL calls",
            u32("api_type", 4, e.ACL_API_TYPE), u64("begin_time", 8), u64("end_time", 16),
            u32("process_id", 24), u32("thread_id", 28), text("api_name", 32, 64), *host_span(8, 16)),
    _tagged(0, "acl_api", 64, "ACL calls, with the name as a hash",
            u32("api_type", 4, e.ACL_API_TYPE), hashed("api_name", 8), u64("begin_time", 16),
            u64("end_time", 24), u32("process_id", 32), u32("thread_id", 36), *host_span(16, 24)),
    _tagged(20, "ge_model_load", 256, "model loads",
            u32("model_id", 4), mixed("model_name", 8), u64("start_time", 136), u64("end_time", 144),
            *host_span(136, 144)),
    _tagged(21, "ge_fusion", 256, "fused operators, eight to a record",
            u32("model_id", 4), mixed("fusion_name", 8), *memory_sizes(136), u64("fusion_op_num", 176),
            fused_operators(184)),
    _tagged(22, "ge_infer", 256, "model executions",
            u32("model_id", 4), mixed("model_name", 8), u32("request_id", 136), u32("thread_id", 140),
            u64("input_data_start_time", 144), u64("input_data_end_time", 152), u64("infer_start_time", 160),
            u64("infer_end_time", 168), u64("output_data_start_time", 176), u64("output_data_end_time", 184),
            *host_span(160, 168)),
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
            u64("end_time", 32), *host_span(24, 32)),
    _tagged(40, "runtime_api", 256, "runtime calls",
            u32("thread_id", 4), u64("entry_time", 8), u64("exit_time", 16), u64("data_size", 24),
            text("api_name", 32, 64), u32("ret_code", 96), u32("stream_id", 100), u32("task_num", 104),
            u32("task_id", 108, length=10, counted_by="task_num"),
            u16("memcpy_direction", 148, e.MEMCPY_DIRECTION), *host_span(8, 16)),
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
            *host_span(32, 40)),
)
# fmt: on

BY_TAG = {(kind.level, kind.size): kind for kind in KINDS_2021}
"""Each kind by its tag and its size. A tag stands where today's records have their level."""
