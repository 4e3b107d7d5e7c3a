"""Turns what the joins found into rows of the model's tables."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, Rows, distinct, mix
from msprof_agent.model import tables
from msprof_agent.model.schema import Table
from msprof_agent.model.tables import TaskKind
from msprof_agent.readers.raw.arrow import constant, hashes, named, numbers, optional, texts
from msprof_agent.readers.raw.chunks import Records
from msprof_agent.readers.raw.columns import Columns
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.hccl import COUNTS_AS, Sums, add_up
from msprof_agent.readers.raw.joined import KIND_NUMBERS
from msprof_agent.readers.raw.meanings import POINT_TO_POINT, Meanings, means
from msprof_agent.readers.raw.shapes import SHAPE_COLUMNS, Shapes
from msprof_agent.records import enums
from msprof_agent.records.layout import Names
from msprof_agent.records.sidecars import fixed_text

TableRows = tuple[Table, pa.Table]

_STEP_RANGE = re.compile(r"step (\d{1,18})")


def identify_members(ops: Rows, context: RunContext, meanings: Meanings) -> None:
    """Give each op its `member`: the place of this device in the op's group.

    Sends and receives involve two ranks only, and fused operators are not judged, so each is counted apart.
    """
    ops["p2p"] = means(ops["name"], POINT_TO_POINT, meanings.names)
    sort = ops["p2p"] + 2 * ops["fused"]
    ops["member"] = mix(context.run_id, ops["device"], ops["group"], sort)


def origin_columns(context: RunContext, rows: int) -> Columns:
    """Return the columns that say whose rows these are."""
    return {
        "node": constant(context.node, rows),
        "run": constant(context.run, rows),
        "run_id": numbers(np.full(rows, context.run_id)),
    }


def launch_table(launches: Rows, context: RunContext) -> pa.Table:
    return tables.LAUNCHES.rows(
        {
            "run_id": numbers(np.full(launches.size, context.run_id)),
            "name_hash": hashes(launches["name"]),
            **_renamed(launches, launch_id="id", thread_id="thread", start_ns="time", end_ns="end"),
        }
    )


def task_table(tasks: Rows, context: RunContext) -> pa.Table:
    is_kernel = tasks["kind"] == KIND_NUMBERS[TaskKind.KERNEL]
    return tables.TASKS.rows(
        {
            **origin_columns(context, tasks.size),
            **_renamed(tasks, device_id="device", stream_id="stream", task_id="task", batch_id="batch"),
            **_renamed(tasks, start_ns="start", end_ns="end", launch_id="launch_id", launch_ns="launched"),
            **_renamed(tasks, block_dims="block_dims", model_id="model"),
            "name_hash": hashes(tasks["name"]),
            "task_type_hash": hashes(tasks["type"]),
            "op_type_hash": hashes(tasks["op_type"]),
            "shape_id": hashes(tasks["shape"]),
            "kind": texts(tasks["kind"], [kind.value for kind in KIND_NUMBERS]),
            "core": _enum(np.where(is_kernel, tasks["core"], NONE), enums.CORE),
            "is_hccl": numbers(tasks["in_collective"]),
        }
    )


def rank_tables(ops: Rows, tasks: Rows, context: RunContext, meanings: Meanings) -> Iterator[TableRows]:
    """Yield this rank's own view of its collectives: its own count, and peers as the group numbers them."""
    sums = add_up(ops, tasks, meanings.names)
    own_ops = _op_keys(ops, np.arange(ops.size)) | _op_columns(ops) | total_columns(sums)
    planes = _op_keys(ops, sums.planes["op"]) | plane_columns(sums)
    links = _op_keys(ops, sums.links["op"]) | link_columns(sums)
    own_tasks = _op_keys(ops, tasks["op"]) | _hccl_task_columns(tasks) | counts_as_column(sums)
    yield tables.RANK_MEMBERS, _member_table(ops, context)
    yield tables.RANK_OPS, tables.RANK_OPS.rows(own_ops)
    yield tables.RANK_PLANES, tables.RANK_PLANES.rows(planes)
    yield tables.RANK_LINKS, tables.RANK_LINKS.rows(links)
    yield tables.RANK_TASKS, tables.RANK_TASKS.rows(own_tasks)


def total_columns(sums: Sums) -> Columns:
    """Return the columns of `rank_ops` that are added up from each collective's tasks."""
    return {
        **_renamed(sums.ops, bytes="bytes", transit_ns="transit", wait_ns="wait", sync_ns="sync"),
        **_renamed(sums.ops, waited_for="waited_for", longest_wait_ns="longest_wait"),
    }


def plane_columns(sums: Sums) -> Columns:
    """Return the columns of `rank_planes`, less those that name the collective."""
    return _renamed(
        sums.planes, plane_id="plane_id", tasks="tasks", bytes="bytes", transit_ns="transit", wait_ns="wait"
    )


def link_columns(sums: Sums) -> Columns:
    """Return the columns of `rank_links`, less those that name the collective."""
    return {
        **_renamed(sums.links, plane_id="plane_id", peer="remote_rank", transfers="transfers"),
        **_renamed(sums.links, bytes="bytes", start_ns="start", transit_ns="transit"),
        "link": _enum(sums.links["link_type"], enums.LINK),
        "pulled": numbers(sums.links["pulled"]),
    }


def counts_as_column(sums: Sums) -> Columns:
    """Return the column of `rank_tasks` that says which sum each task went into."""
    return {"counts_as": _enum(sums.counts_as, COUNTS_AS)}


def shape_table(shapes: Shapes) -> pa.Table:
    columns = {
        name: [shape[place] or None for shape in shapes.values()] for place, name in enumerate(SHAPE_COLUMNS)
    }
    return tables.SHAPES.rows({"shape_id": list(shapes), **columns})


def name_table(names: Mapping[int, str], *, from_dictionary: bool) -> pa.Table:
    stated = [from_dictionary] * len(names)
    return tables.NAMES.rows({"hash": list(names), "name": list(names.values()), "from_dictionary": stated})


def step_table(steps: Rows, context: RunContext) -> pa.Table:
    return tables.STEP_MARKS.rows(
        {
            **_renamed(steps, step="step", start_ns="start", end_ns="end"),
            "run_id": np.full(steps.size, context.run_id),
            "on_device": np.zeros(steps.size, bool),
        }
    )


def unjoined_tables(records: Records, context: RunContext) -> Iterator[TableRows]:
    """Yield the model's rows that these records give by themselves."""
    match records.kind.table:
        case "msproftx":
            yield tables.STEP_MARKS, step_table(_step_ranges(records.values, context), context)
        case "frequency_changes":
            yield tables.FREQUENCIES, _frequency_table(records.values, context)


def _renamed(rows: Rows, **sources: str) -> Columns:
    """Return columns of `rows` under the model's names, with null for NONE."""
    return {name: optional(rows[source]) for name, source in sources.items()}


def _enum(values: Array, names: Names) -> pa.Array:
    return named(values, names, values == NONE)


def _op_keys(ops: Rows, op: Array) -> Columns:
    """Return the columns that name the collective of each row."""
    return {
        "member": numbers(ops["member"][op]),
        "own_seq": numbers(ops["seq"][op]),
        "op_name_hash": numbers(ops["name"][op]),
    }


def _op_columns(ops: Rows) -> Columns:
    return {
        **_renamed(ops, start_ns="start", end_ns="end", stream_id="stream", count="count"),
        **_renamed(ops, launch_id="launch_id", launch_ns="launched"),
        "data_type": _enum(ops["data_type"], enums.HCCL_DATA_TYPE),
        "algorithm_hash": hashes(ops["algorithm"]),
    }


def _hccl_task_columns(tasks: Rows) -> Columns:
    return {
        **_renamed(tasks, plane_id="plane_id", peer="remote_rank", bytes="size", notify_id="notify_id"),
        **_renamed(tasks, start_ns="start", end_ns="end", stream_id="stream", task_id="task"),
        "name_hash": numbers(tasks["name"]),
        "link": _enum(tasks["link_type"], enums.LINK),
        "transport": _enum(tasks["transport_type"], enums.TRANSPORT),
    }


def _member_table(ops: Rows, context: RunContext) -> pa.Table:
    _, first_op, member_of_op = np.unique(ops["member"], return_index=True, return_inverse=True)
    members = ops.take(first_op)
    # Not every op states these, and NONE is less than any number that one does state.
    for name in ("local_rank", "rank_size"):
        np.maximum.at(members[name], member_of_op, ops[name])
    return tables.RANK_MEMBERS.rows(
        {
            **origin_columns(context, members.size),
            **_renamed(members, device_id="device", local_rank="local_rank"),
            **_renamed(members, global_rank="global_rank", rank_size="rank_size"),
            **{name: numbers(members[name]) for name in ("member", "p2p", "fused")},
            "group_hash": numbers(members["group"]),
        }
    )


def _frequency_table(values: Array, context: RunContext) -> pa.Table:
    return tables.FREQUENCIES.rows(
        {
            **origin_columns(context, len(values)),
            "device_id": np.full(len(values), context.device or 0),
            "time_ns": optional(context.device_clock.to_ns(values["time_ns"])),
            "mhz": values["mhz"].astype(np.float64),
        }
    )


def _step_ranges(values: Array, context: RunContext) -> Rows:
    """Return the ranges that the job named `step N`, less those of its warm-up."""
    messages, index = distinct(values["message"])
    steps = np.array([_step_named(fixed_text(raw)) for raw in messages.tolist()], np.int64)
    ranges = Rows(
        step=steps[index],
        start=context.host_clock.to_ns(values["start_ns"]),
        end=context.host_clock.to_ns(values["end_ns"]),
    )
    ends_in_profile = ranges["end"] > np.maximum(ranges["start"], context.started_ns)
    return ranges.where((ranges["step"] != NONE) & ends_in_profile)


def _step_named(message: str) -> int:
    if match := _STEP_RANGE.fullmatch(message):
        return int(match[1])
    return NONE
