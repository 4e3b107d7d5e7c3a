"""The part of each record that the joins need, as plain columns.

Every kind of fact has a `time`. 2021 records have none that can be trusted, so theirs is NEVER: they
are always joined whole.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, distinct, dtype_of, mix, row_hashes
from msprof_agent.readers.raw.columns import Context, arms_of
from msprof_agent.readers.raw.reader import Records
from msprof_agent.records import enums
from msprof_agent.records.kinds import KINDS
from msprof_agent.records.layout import plain
from msprof_agent.records.sidecars import fixed_text
from msprof_agent.records.streams import base_name

LAUNCH = 5
HCCL_TASK_NAMES = {
    plain(name): name
    for name in ("Notify_Wait", "Notify_Record", "Memcpy", "Reduce_Inline", "Reduce_TBE", "RDMASend")
}
_CONTEXT_BITS = 17

Facts = Iterator[tuple[str, Rows]]


def task_key(device: Array | int, stream: Array, task: Array) -> Array:
    """Device, stream and task in one number, which leaves room below for a sub-task's context."""
    key: Array = (np.asarray(device, np.int64) << 16 | stream.astype(np.int64) & 0xFFFF) << 16
    return np.asarray((key | task.astype(np.int64) & 0xFFFF) << _CONTEXT_BITS)


def split_key(key: Array) -> tuple[Array, Array, Array, Array]:
    """Device, stream, task and context; the context is NONE for a whole task."""
    task = key >> _CONTEXT_BITS
    return task >> 32, task >> 16 & 0xFFFF, task & 0xFFFF, (key & (1 << _CONTEXT_BITS) - 1) - 1


def whole_task(key: Array) -> Array:
    return key >> _CONTEXT_BITS << _CONTEXT_BITS


def facts_of(records: Records, context: Context, path: str) -> Facts:
    if records.kind.table == "hccl":
        return _hccl_2021(records, context, path)
    return _PROJECTIONS.get(records.kind.table, lambda *_: iter(()))(records.values, context)


def _wide(values: Array, *names: str) -> dict[str, Array]:
    return {name: values[name].astype(np.int64) for name in names}


def _unset_as_none(values: Array) -> Array:
    """Read as signed, all ones is NONE."""
    return values.view(np.int32).copy()


def _stamp(values: Array, context: Context) -> dict[str, Array]:
    return {
        "time": context.host_clock.to_ns(values["time_ns"]),
        "thread": values["thread_id"].astype(np.int64),
    }


def _timeless(values: Array) -> Array:
    return np.broadcast_to(np.int64(NEVER), len(values))


def _api(values: Array, context: Context) -> Facts:
    level = values["level"]
    launches = (level == enums.NODE_LEVEL) & (values["name"] == LAUNCH)
    for fact, chosen in (("launch", launches), ("hccl_call", level == enums.HCCL_LEVEL)):
        start, end = (context.host_clock.to_ns(values[name][chosen]) for name in ("start_ns", "end_ns"))
        thread, name = values["thread_id"][chosen].astype(np.int64), values["item"][chosen]
        calls = Rows(time=start, end=end, thread=thread, name=name, id=mix(thread, start, end))
        yield fact, calls.take((start != NONE) & (end != NONE))


def _track(values: Array, context: Context) -> Facts:
    narrow = "batch_id" in (values.dtype.names or ())
    yield (
        "track",
        Rows(
            _stamp(values, context),
            key=task_key(values["device_id"] & 0xFFF, values["stream_id"], values["task_id"]),
            batch=(values["batch_id"] if narrow else values["task_id"] >> 16).astype(np.int64),
            type=context.type_hashes(enums.RUNTIME_LEVEL, values["task_type"]),
        ),
    )


def _operator(values: Array, context: Context) -> Facts:
    yield (
        "operator",
        Rows(_stamp(values, context), **_wide(values, "op_name", "op_type", "block_dims", "task_type")),
    )


def _tensor_words(values: Array) -> dict[str, Array]:
    """Few tensor records differ, so each row holds a hash and a shared reference to its tensors."""
    words, counts = values["tensor_data"], np.minimum(values["tensor_num"], 5)
    hashes = mix(row_hashes(words.reshape(len(values), -1)), counts)
    _, first, index = np.unique(hashes, return_index=True, return_inverse=True)
    shared = np.fromiter((words[row, : counts[row]].tolist() for row in first), object, len(first))
    return {"hash": hashes, "tensors": shared[index]}


def _tensors(values: Array, context: Context) -> Facts:
    yield "tensors", Rows(_stamp(values, context), **_wide(values, "op_name"), **_tensor_words(values))


def _collective(values: Array, context: Context) -> Facts:
    yield "collective", Rows(_stamp(values, context))


def _hccl(values: Array, context: Context) -> Facts:
    unsettable = ("remote_rank", "context_id", "role", "link_type", "transport_type", "type")
    yield (
        "hccl",
        Rows(
            _stamp(values, context),
            **_wide(values, "name", "plane_id"),
            **{name: values[name].copy() for name in ("group_name", "local_rank", "rank_size")},
            **{name: _unset_as_none(values[name]) for name in unsettable},
            size=np.maximum(values["size"].astype(np.int64), 0),
        ),
    )


def _device_log(values: Array, context: Context) -> Facts:
    event, stream, task = values["event"] & 0x3F, values["stream_word"].copy(), values["task_word"].copy()
    widened = stream & 0x1000 != 0
    swapped = ~widened & (stream & 0x2000 != 0)
    key = task_key(
        context.device or 0,
        np.where(swapped, task, stream) & 0x7FF,
        np.select(
            [widened, swapped], [task & 0x1FFF | stream & 0xE000, task & 0xF000 | stream & 0xFFF], task
        ),
    )
    key += np.where(event > 1, values["context_id"].astype(np.int64) + 1, 0)
    events = Rows(time=context.device_clock.to_ns(values["time_ns"]), key=key, is_end=event & 1 == 1)
    yield "event", events.take(((event <= 1) | (event >> 1 == 17)) & (events["time"] != NONE))


def _hwts(values: Array, context: Context) -> Facts:
    event, key = values["event"] & 0x7, task_key(context.device or 0, values["stream_id"], values["task_id"])
    events = Rows(time=context.device_clock.to_ns(values["time_ns"]), key=key, is_end=event == 1)
    yield "hwts_event", events.take((event <= 1) & (events["time"] != NONE))


def _owner_2021(values: Array, context: Context) -> Array:
    return mix(
        context.device or 0, *(values[n] for n in ("model_id", "stream_id", "task_id", "cur_iter_num"))
    )


def _ge_task(values: Array, context: Context) -> Facts:
    types, index = np.unique(values["task_type"], return_inverse=True)
    yield (
        "ge_task",
        Rows(
            time=_timeless(values),
            key=task_key(context.device or 0, values["stream_id"], values["task_id"]),
            owner=_owner_2021(values, context),
            batch=(values["task_id"] >> 16).astype(np.int32),
            op_name=context.mixed_hashes(values["op_name"]),
            op_type=context.mixed_hashes(values["op_type"]),
            type=context.text_hashes([enums.TASK_TYPE.get(n, str(n)) for n in types.tolist()])[index],
            **_wide(values, "block_dims", "model_id"),
        ),
    )


def _ge_tensor(values: Array, context: Context) -> Facts:
    yield (
        "ge_tensor",
        Rows(time=_timeless(values), owner=_owner_2021(values, context), **_tensor_words(values)),
    )


def _runtime_track(values: Array, context: Context) -> Facts:
    types, index = distinct(values["task_type"])
    key = task_key(context.device or 0, values["stream_id"], values["task_id"])
    hashes = context.text_hashes([fixed_text(raw) for raw in types.tolist()])
    yield "runtime_track", Rows(time=_timeless(values), key=key, type=hashes[index])


def _hccl_2021(records: Records, context: Context, path: str) -> Facts:
    values, arms = records.values, arms_of(records)
    of_tasks = ("task_id", "remote_rank", "role", "link_type", "transport_type", "type", "size")
    wanted = (*of_tasks, "rank_size", "group_name", "ccl_tag", "local_rank")
    columns = {name: np.full(len(values), NONE, np.int64) for name in wanted}
    for arm, fields in records.kind.arms.items():
        for name in columns.keys() & {field.name for field in fields}:
            chosen = records.arm(arm)[name][arms == arm]
            columns[name][arms == arm] = _unset_as_none(chosen) if chosen.itemsize == 4 else chosen
    names, index = distinct(values["name"])
    spelt = [fixed_text(raw).strip("\"' ") for raw in names.tolist()]
    in_file_name = re.match(r"HCCL\.(hcom_[A-Za-z]+)_", base_name(path))
    yield (
        "hccl_2021",
        Rows(
            columns,
            time=_timeless(values),
            **_wide(values, "plane_id", "device_id", "stream_id"),
            ts=np.nan_to_num(values["ts"]),
            name=context.text_hashes([HCCL_TASK_NAMES.get(plain(name), name) for name in spelt])[index],
            op_name=np.repeat(context.text_hashes([f"{in_file_name[1]}_"]), len(values))
            if in_file_name
            else columns["ccl_tag"],
            file=np.repeat(context.text_hashes([path.rpartition(".slice_")[0]]), len(values)),
            is_flag=arms == "flag",
            is_task=~np.isin(arms, ["flag", "stage", "end", ""]),
        ),
    )


_PROJECTIONS: dict[str, Callable[[Array, Context], Facts]] = {
    "api_event": _api,
    "task_track": _track,
    "node_basic_info": _operator,
    "tensor_info": _tensors,
    "hccl_op_info": _collective,
    "hccl_info": _hccl,
    "device_log": _device_log,
    "hwts": _hwts,
    "ge_task": _ge_task,
    "ge_tensor": _ge_tensor,
    "runtime_track": _runtime_track,
}
FACTS_2021 = ("hwts_event", "ge_task", "ge_tensor", "runtime_track", "hccl_2021")


class FactSet:
    """The facts in hand. A kind of which there are none reads as empty columns."""

    def __init__(self, parts: Iterable[tuple[str, Rows]]) -> None:
        self._parts: dict[str, list[Rows]] = {}
        for fact, rows in parts:
            self._parts.setdefault(fact, []).append(rows)

    def __contains__(self, fact: str) -> bool:
        return fact in self._parts

    def __getitem__(self, fact: str) -> Rows:
        return Rows.concat(self._parts.get(fact) or [_no_facts()[fact]])


@cache
def _no_facts() -> dict[str, Rows]:
    blank = (Records(kind, np.zeros(1, dtype_of(kind.fields, kind.size)), np.zeros(1)) for kind in KINDS)
    return {
        fact: rows.take(np.arange(0)) for records in blank for fact, rows in facts_of(records, Context(), "")
    }
