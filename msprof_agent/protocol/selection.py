"""Which streams a capture's switches and `profiling` mask select."""

import re
from collections.abc import Set

from msprof_agent.protocol.switches import ALL, PROFILING
from msprof_agent.records.streams import DONE, SOCKET_STREAM, base_name, dictionary_of, is_record_file

_TIMED = "task-time subtask-time hccl"

_STREAMS = (
    # The stream's name, the switches that select it, and its parts of the `profiling` mask.
    (r"AclModule\.", "acl-api", "cann-host"),
    (r"api_event", f"acl-api runtime-api {_TIMED}", "cann-host ge-host"),
    (r"runtime\.api", "runtime-api", "cann-host"),
    (r"task_track|memcpy_info|expand_stream_spec", f"runtime-trace {_TIMED}", "cann-host"),
    (r"HCCL\.|hccl_info", "hccl", "cann-host"),
    (r"msproftx", "msproftx", "cann-host"),
    (r"hccl_op_info", "hccl", "cann-host ge-host"),
    (r"node_basic_info|context_id_info", _TIMED, "ge-host"),
    (r"model_time_info", "model-execute", "ge-host"),
    (r"tensor_(data_)?info|dynamic_op_execute", "op-detail", "ge-host"),
    (
        r"(model_load|fusion_op|task_desc|single_op_task|step|id_map)_info|graph_id_map",
        "model-load",
        "ge-host",
    ),
    (r"DATA_PREPROCESS\.(\w+\.)?AICPU", "aicpu", "device"),
    (r"DATA_PREPROCESS\.(\w+\.)?DP", "data-process", "device"),
    (r"stars_soc\.|hwts\.", _TIMED, "device"),
    (r"ts_track", f"schedule-timeline schedule-trace training-trace {_TIMED}", "device"),
    (r"training_trace", "training-trace", "device"),
    (r"ffts_profile|aicore\.|aiVectorCore\.", "aicore-metrics aivector-metrics", "device"),
    (r"l2_cache", "l2cache", "device"),
)


def selects(path: str, switches: Set[str], profiling: Set[str]) -> bool:
    """Sidecar files and dictionaries always go; a `.done` goes with its slice."""
    name = base_name(path).removesuffix(DONE)
    if not is_record_file(name) or dictionary_of(name) or name.startswith(f"{SOCKET_STREAM}."):
        return True
    for pattern, selectors, parts in _STREAMS:
        if re.search(pattern, name, re.IGNORECASE):
            return bool(switches & {ALL, *selectors.split()} and profiling & set(parts.split()))
    unknown_parts = {"device"} if "device_" in path else set(PROFILING) - {"device"}
    return ALL in switches and bool(profiling & unknown_parts)
