"""The facts in the records of 2021."""

import re

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, distinct, mix, unset_as_none, widened
from msprof_agent.readers.raw.chunks import Records
from msprof_agent.readers.raw.columns import arms_of
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.facts_cann8 import Projection
from msprof_agent.readers.raw.meanings import USUAL_NAMES
from msprof_agent.readers.raw.shapes import tensor_facts
from msprof_agent.readers.raw.task_ids import task_key
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of
from msprof_agent.records.kinds_device import HWTS_FUNCTION_BITS
from msprof_agent.records.layout import plain
from msprof_agent.records.sidecars import fixed_text
from msprof_agent.records.streams import base_name

FACTS_2021 = ("hwts_event", "ge_task", "ge_tensor", "ge_step", "runtime_track", "hccl_2021")

_USUAL_SPELLING = {plain(name): name for name in USUAL_NAMES.values()}
_END = number_of(enums.DEVICE_EVENT, "END")
_TASK_BITS = 16
_ARM_FIELDS = (
    *("task_id", "remote_rank", "role", "link_type", "transport_type", "type", "size", "notify_id"),
    *("rank_size", "group_name", "ccl_tag", "local_rank"),
)
_ARMS_OF_NO_TASK = ["flag", "stage", "end", ""]


def _timeless(values: Array) -> Array:
    """Return the time NEVER for each record, so that no cut lets its fact go."""
    return np.broadcast_to(np.int64(NEVER), len(values))


def _key(values: Array, context: RunContext) -> Array:
    return task_key(context.device or 0, values["stream_id"], values["task_id"])


def _owner(values: Array, context: RunContext) -> Array:
    """Return one number for what a task's record and its tensors' records have in common."""
    shared = ("model_id", "stream_id", "task_id", "cur_iter_num")
    return mix(context.device or 0, *(values[name] for name in shared))


def _device_log(values: Array, context: RunContext) -> dict[str, Rows]:
    function = values["event"] & HWTS_FUNCTION_BITS
    times = context.device_clock.to_ns(values["time_ns"])
    events = Rows(time=times, key=_key(values, context), is_end=function == _END)
    return {"hwts_event": events.where((function <= _END) & (times != NONE))}


def _tasks(values: Array, context: RunContext) -> dict[str, Rows]:
    types, index = np.unique(values["task_type"], return_inverse=True)
    tasks = Rows(
        time=_timeless(values),
        key=_key(values, context),
        owner=_owner(values, context),
        batch=(values["task_id"] >> _TASK_BITS).astype(np.int32),
        op_name=context.mixed_hashes(values["op_name"]),
        op_type=context.mixed_hashes(values["op_type"]),
        type=context.text_hashes([enums.TASK_TYPE.get(n, str(n)) for n in types.tolist()])[index],
        core=unset_as_none(values["task_type"]),
        **widened(values, "block_dims", "model_id"),
    )
    return {"ge_task": tasks}


def _tensors(values: Array, context: RunContext) -> dict[str, Rows]:
    return {"ge_tensor": Rows(time=_timeless(values), owner=_owner(values, context), **tensor_facts(values))}


def _steps(values: Array, context: RunContext) -> dict[str, Rows]:
    edges = Rows(
        time=_timeless(values),
        stamp=context.host_clock.to_ns(values["time_ns"]),
        step=values["cur_iter_num"].astype(np.int64),
        is_end=values["tag"] == number_of(enums.STEP_TAG, "END"),
    )
    return {"ge_step": edges}


def _tracks(values: Array, context: RunContext) -> dict[str, Rows]:
    types, index = distinct(values["task_type"])
    hashes = context.text_hashes([fixed_text(raw) for raw in types.tolist()])
    return {"runtime_track": Rows(time=_timeless(values), key=_key(values, context), type=hashes[index])}


def hccl_facts(records: Records, context: RunContext, path: str) -> Rows:
    """Return every arm's fields in one set of columns. A collective's name is in the name of its file."""
    values = records.values
    arms = arms_of(records)
    columns = _fields_of_all_arms(records, arms)
    raw_names, index = distinct(values["name"])
    names = [_usual_spelling(fixed_text(raw)) for raw in raw_names.tolist()]
    op_name = columns["ccl_tag"]
    if in_file_name := re.match(r"HCCL\.(hcom_[A-Za-z]+)_", base_name(path)):
        op_name = np.repeat(context.text_hashes([f"{in_file_name[1]}_"]), len(values))
    return Rows(
        columns,
        time=_timeless(values),
        **widened(values, "plane_id", "device_id", "stream_id"),
        ts=np.nan_to_num(values["ts"]),
        name=context.text_hashes(names)[index],
        op_name=op_name,
        file=np.repeat(context.text_hashes([path.rpartition(".slice_")[0]]), len(values)),
        is_flag=arms == "flag",
        is_task=~np.isin(arms, _ARMS_OF_NO_TASK),
    )


def _fields_of_all_arms(records: Records, arms: Array) -> dict[str, Array]:
    """Return a column for each field that the join reads. It is NONE where a record's arm lacks the field."""
    columns = {name: np.full(len(arms), NONE, np.int64) for name in _ARM_FIELDS}
    for arm, fields in records.kind.arms.items():
        in_arm = arms == arm
        for name in columns.keys() & {field.name for field in fields}:
            columns[name][in_arm] = unset_as_none(records.arm(arm)[name][in_arm])
    return columns


def _usual_spelling(name: str) -> str:
    """Return a task's name as today's releases spell it."""
    return _USUAL_SPELLING.get(plain(name), name.strip("\"' "))


PROJECTIONS: dict[str, Projection] = {
    "hwts": _device_log,
    "ge_task": _tasks,
    "ge_tensor": _tensors,
    "ge_step": _steps,
    "runtime_track": _tracks,
}
