"""The facts in today's records. Each function takes the records of one table, and names what it finds."""

from collections.abc import Callable
from functools import partial

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, mix, unset_as_none, widened
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.meanings import USUAL_NAMES
from msprof_agent.readers.raw.shapes import tensor_facts
from msprof_agent.readers.raw.task_ids import IdFormat, stream_key, unique_key, with_context
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of
from msprof_agent.records.kinds_device import FUNCTION_BITS
from msprof_agent.records.kinds_host import DEVICE_BITS

Projection = Callable[[Array, RunContext], dict[str, Rows]]

_LAUNCH_CALL = 5
"""The type of the call that a run's `type_info_dic` names `launch`."""
_SLAVE_CALL = 0x10002
"""The type of an HCCL call that queues its task on a stream other than the caller's."""
_WORD_BITS = 16
"""A task's id has this many bits, and its batch counts how often they have wrapped."""
_END = number_of(enums.DEVICE_EVENT, "END")
_SUBTASK_START = number_of(enums.DEVICE_EVENT, "SUBTASK_START")
_SUBTASK_END = number_of(enums.DEVICE_EVENT, "SUBTASK_END")

# The bits of a record of counts, as Huawei's parser reads them in `ffts_pmu.py` and `ffts_block_pmu.py`.
_SCHEDULING_SHIFT = 13
_AS_SUBTASK = 4
_CUBE_TASKS = (0, 5)
_SUBTASK_TYPE_BITS = 0xFF
_CUBE_SUBTASKS = (0, 6)
_MIXED_SUBTASKS = (6, 7)
_OVERFLOWED = 0x400
_ON_VECTOR_CORE = 0x1


def _stamp(values: Array, context: RunContext) -> dict[str, Array]:
    """Return when and on which thread each record was written, which ties it to a call."""
    return {
        "time": context.host_clock.to_ns(values["time_ns"]),
        "thread": values["thread_id"].astype(np.int64),
    }


def _calls(values: Array, context: RunContext) -> dict[str, Rows]:
    def calls(chosen: Array) -> Rows:
        rows = Rows(
            time=context.host_clock.to_ns(values["start_ns"][chosen]),
            end=context.host_clock.to_ns(values["end_ns"][chosen]),
            thread=values["thread_id"][chosen].astype(np.int64),
            name=values["item"][chosen],
            is_slave=values["name"][chosen] == _SLAVE_CALL,
        )
        return rows.where((rows["time"] != NONE) & (rows["end"] != NONE))

    is_launch = (values["level"] == enums.NODE_LEVEL) & (values["name"] == _LAUNCH_CALL)
    is_hccl_call = values["level"] == enums.HCCL_LEVEL
    launches = calls(np.flatnonzero(is_launch))
    del launches["is_slave"]
    launches["id"] = mix(launches["thread"], launches["time"], launches["end"])
    return {"launch": launches, "hccl_call": calls(np.flatnonzero(is_hccl_call))}


def _tracks(values: Array, context: RunContext) -> dict[str, Rows]:
    """A track is the host's record of a task that it queued. A wide one has its batch inside its id."""
    is_wide = "batch_id" not in (values.dtype.names or ())
    task = values["task_id"].astype(np.int64)
    batch = task >> _WORD_BITS
    if not is_wide:
        batch = values["batch_id"].astype(np.int64)
    if context.id_format is IdFormat.UNIQUE:
        task |= batch << _WORD_BITS
        batch = np.full(len(values), NONE)
    stream = values["stream_id"].astype(np.int64)
    tracks = Rows(
        _stamp(values, context),
        key=context.id_format.key(values["device_id"], stream, task),
        stream=stream,
        task=task,
        batch=batch,
        type=context.type_hashes(enums.RUNTIME_LEVEL, values["task_type"]),
        type_number=values["task_type"].astype(np.int32),
        kernel_name=values["kernel_name"].copy(),
        executed_model=values["executed_model"].copy(),
    )
    return {"wide_track" if is_wide else "track": tracks}


def _operator_columns(values: Array) -> dict[str, Array]:
    return {
        **widened(values, "op_name", "op_type"),
        **{name: values[name].astype(np.int32) for name in ("block_dims", "mix_ratio")},
        "core": unset_as_none(values["task_type"]),
    }


def _operators(values: Array, context: RunContext) -> dict[str, Rows]:
    return {"operator": Rows(_stamp(values, context), **_operator_columns(values))}


def _tensors(values: Array, context: RunContext) -> dict[str, Rows]:
    return {"tensors": Rows(_stamp(values, context), **widened(values, "op_name"), **tensor_facts(values))}


def _collectives(values: Array, context: RunContext) -> dict[str, Rows]:
    columns = widened(values, "group_name", "count", "algorithm")
    return {
        "collective": Rows(_stamp(values, context), **columns, data_type=unset_as_none(values["data_type"]))
    }


def _hccl_columns(values: Array) -> dict[str, Array]:
    """Return what the host and the AI CPU both say of an HCCL task."""
    unsettable = ("local_rank", "rank_size", "remote_rank", "role", "link_type", "transport_type", "type")
    return {
        **widened(values, "name", "group_name", "plane_id", "notify_id"),
        **{name: unset_as_none(values[name]) for name in unsettable},
        "size": np.maximum(values["size"].astype(np.int64), 0),
    }


def _hccl_tasks(values: Array, context: RunContext) -> dict[str, Rows]:
    contexts = unset_as_none(values["context_id"])
    return {"hccl": Rows(_stamp(values, context), **_hccl_columns(values), context_id=contexts)}


def _group_streams(values: Array, context: RunContext) -> dict[str, Rows]:
    in_use = np.arange(values["streams"].shape[1]) < values["stream_num"][:, None]
    groups = Rows(
        _stamp(values, context),
        **widened(values, "group_name", "rank_size", "local_rank", "kernel_stream"),
        streams=np.where(in_use, values["streams"].astype(np.int64), NONE),
    )
    return {"group_streams": groups}


def _graph_streams(values: Array, context: RunContext) -> dict[str, Rows]:
    device = values["device_id"] & DEVICE_BITS
    streams = Rows(
        _stamp(values, context),
        **widened(values, "original_stream", "model_id"),
        device=device.astype(np.int64),
        stream_key=stream_key(device, values["model_stream"]),
        destroyed=values["status"] == number_of(enums.GRAPH_STATUS, "DESTROYED"),
    )
    return {"graph_stream": streams}


def _graph_operators(values: Array, context: RunContext) -> dict[str, Rows]:
    operators = Rows(
        _stamp(values, context),
        **_operator_columns(values),
        **tensor_facts(values),
        **widened(values, "model_id"),
        key=context.id_format.key(values["device_id"], values["stream_id"], values["task_id"]),
    )
    return {"graph_operator": operators}


def _events(
    times: Array, key: Array, function: Array, is_known: Array, context: RunContext
) -> dict[str, Rows]:
    """Return the starts and ends of tasks. The function of a sub-task's end has the bit of an end too."""
    events = Rows(time=context.device_clock.to_ns(times), key=key, is_end=(function & _END) == _END)
    return {"event": events.where(is_known & (events["time"] != NONE))}


def _device_log(values: Array, context: RunContext) -> dict[str, Rows]:
    # Each of these fields is read several times, which is faster once its values lie side by side.
    header = values["event"].copy()
    stream_word = values["stream_word"].copy()
    task_word = values["task_word"].copy()
    function = header & FUNCTION_BITS
    of_subtask = (function == _SUBTASK_START) | (function == _SUBTASK_END)
    key = context.id_format.logged_key(context.device or 0, header, stream_word, task_word)
    key = with_context(key, np.where(of_subtask, values["context_id"].astype(np.int32), NONE))
    return _events(values["time_ns"], key, function, of_subtask | (function <= _END), context)


def _device_log_950(values: Array, context: RunContext) -> dict[str, Rows]:
    function = values["event"] & FUNCTION_BITS
    key = unique_key(context.device or 0, values["task_id"])
    return _events(values["time_ns"], key, function, function <= _END, context)


def _markers(values: Array, context: RunContext) -> dict[str, Rows]:
    """The AI CPU's kernel writes a marker before a collective's first task, and another after its last."""
    device = context.device or 0
    markers = Rows(
        time=context.device_clock.to_ns(values["time_ns"]),
        kernel=context.id_format.key_of_words(device, values["kernel_stream"], values["kernel_task"]),
        key=context.id_format.key_of_words(device, values["main_stream"], values["main_task"]),
        is_tail=values["marker"] == number_of(enums.MARKER, "TAIL"),
    )
    return {"marker": markers}


def _aicpu_tasks(values: Array, context: RunContext) -> dict[str, Rows]:
    # Names that were hashed on the device reach the dictionary only when the profile stops.
    context.guesses.update(USUAL_NAMES)
    tasks = Rows(
        _hccl_columns(values),
        time=context.device_clock.to_ns(values["time_ns"]),
        key=context.id_format.key(context.device or 0, values["stream_id"], values["task_id"]),
        stream=values["stream_id"].astype(np.int64),
    )
    return {"aicpu_task": tasks}


def _counts(values: Array, context: RunContext, *, of_block: bool) -> dict[str, Rows]:
    """Return the counts that can be used. Of blocks, those are the ones of the cores that do not lead."""
    scheduling = values["core_word"] >> _SCHEDULING_SHIFT
    subtask_type = values["subtask_word"] & _SUBTASK_TYPE_BITS
    is_subtask = scheduling == _AS_SUBTASK
    cube_leads = np.where(is_subtask, np.isin(subtask_type, _CUBE_SUBTASKS), np.isin(scheduling, _CUBE_TASKS))
    on_vector = ~cube_leads
    usable = (values["subtask_word"] & _OVERFLOWED) == 0
    if of_block:
        on_vector = (values["core_word"] & _ON_VECTOR_CORE) != 0
        usable = is_subtask & np.isin(subtask_type, _MIXED_SUBTASKS) & (on_vector == cube_leads)
    counts = Rows(
        time=context.device_clock.to_ns(values["start_ns"]),
        end=context.device_clock.to_ns(values["end_ns"]),
        key=context.id_format.logged_key(context.device or 0, 0, values["stream_word"], values["task_word"]),
        cycles=values["cycles"].astype(np.float64),
        counts=values["counts"].astype(np.float64),
        on_vector=on_vector,
        of_block=np.full(len(values), of_block),
    )
    return {"count": counts.where(usable & (counts["time"] != NONE))}


def _frequencies(values: Array, context: RunContext) -> dict[str, Rows]:
    changes = Rows(
        time=context.device_clock.to_ns(values["time_ns"]),
        device=np.full(len(values), context.device or 0),
        mhz=values["mhz"].astype(np.int64),
    )
    return {"frequency": changes}


PROJECTIONS: dict[str, Projection] = {
    "api_event": _calls,
    "task_track": _tracks,
    "node_basic_info": _operators,
    "tensor_info": _tensors,
    "hccl_op_info": _collectives,
    "hccl_info": _hccl_tasks,
    "mc2_comm_info": _group_streams,
    "capture_stream_info": _graph_streams,
    "capture_op_info": _graph_operators,
    "device_log": _device_log,
    "device_log_950": _device_log_950,
    "aicpu_markers": _markers,
    "aicpu_hccl_tasks": _aicpu_tasks,
    "kernel_counts": partial(_counts, of_block=False),
    "block_counts": partial(_counts, of_block=True),
    "frequency_changes": _frequencies,
}
