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
from msprof_agent.readers.raw.context import Context
from msprof_agent.readers.raw.hccl import COUNTS_AS, add_up
from msprof_agent.readers.raw.joined import KIND_NUMBERS
from msprof_agent.readers.raw.meanings import POINT_TO_POINT, Meanings, means
from msprof_agent.readers.raw.shapes import SHAPE_COLUMNS, Shapes
from msprof_agent.records import enums
from msprof_agent.records.layout import Names
from msprof_agent.records.sidecars import fixed_text

TableRows = tuple[Table, pa.Table]

_STEP_RANGE = re.compile(r"step (\d{1,18})")


def identify_members(ops: Rows, context: Context, meanings: Meanings) -> None:
    """Give each op its `member`. Sends and receives involve two ranks only, so they are counted apart."""
    ops["p2p"] = means(ops["name"], POINT_TO_POINT, meanings.names)
    ops["member"] = mix(context.run_id, ops["device"], ops["group"], ops["p2p"] + 2 * ops["fused"])


def origin_columns(context: Context, rows: int) -> dict[str, pa.Array]:
    return {
        "node": constant(context.node, rows),
        "run": constant(context.run, rows),
        "run_id": numbers(np.full(rows, context.run_id)),
    }


def _optional_columns(rows: Rows, **sources: str) -> dict[str, pa.Array]:
    return {name: optional(rows[source]) for name, source in sources.items()}


def _enum(values: Array, names: Names) -> pa.Array:
    return named(values, names, values == NONE)


def launch_table(launches: Rows, context: Context) -> pa.Table:
    columns = _optional_columns(launches, launch_id="id", thread_id="thread", start_ns="time", end_ns="end")
    columns.update(run_id=numbers(np.full(launches.size, context.run_id)), name_hash=hashes(launches["name"]))
    return tables.LAUNCHES.rows(columns)


def task_table(tasks: Rows, context: Context) -> pa.Table:
    is_kernel = tasks["kind"] == KIND_NUMBERS[TaskKind.KERNEL]
    return tables.TASKS.rows(
        {
            **origin_columns(context, tasks.size),
            **_optional_columns(
                tasks, device_id="device", stream_id="stream", task_id="task", batch_id="batch"
            ),
            **_optional_columns(
                tasks, start_ns="start", end_ns="end", launch_id="launch_id", launch_ns="launched"
            ),
            **_optional_columns(tasks, block_dims="block_dims", model_id="model"),
            "name_hash": hashes(tasks["name"]),
            "task_type_hash": hashes(tasks["type"]),
            "op_type_hash": hashes(tasks["op_type"]),
            "shape_id": hashes(tasks["shape"]),
            "kind": texts(tasks["kind"], [kind.value for kind in KIND_NUMBERS]),
            "core": _enum(np.where(is_kernel, tasks["core"], NONE), enums.CORE),
            "is_hccl": numbers(tasks["in_collective"]),
        }
    )


def rank_tables(ops: Rows, tasks: Rows, context: Context, meanings: Meanings) -> Iterator[TableRows]:
    """Yield this rank's own view of its collectives: its own count, and peers as the group numbers them."""
    sums = add_up(ops, tasks, meanings.names)

    def keys(op: Array) -> dict[str, pa.Array]:
        return {
            "member": numbers(ops["member"][op]),
            "own_seq": numbers(ops["seq"][op]),
            "op_name_hash": numbers(ops["name"][op]),
        }

    own = {
        **keys(np.arange(ops.size)),
        **_optional_columns(ops, start_ns="start", end_ns="end", stream_id="stream", count="count"),
        **_optional_columns(ops, launch_id="launch_id", launch_ns="launched"),
        **_optional_columns(sums.ops, bytes="bytes", transit_ns="transit", wait_ns="wait", sync_ns="sync"),
        **_optional_columns(sums.ops, waited_for="waited_for", longest_wait_ns="longest_wait"),
        "data_type": _enum(ops["data_type"], enums.HCCL_DATA_TYPE),
        "algorithm_hash": hashes(ops["algorithm"]),
    }
    planes = {
        **keys(sums.planes["op"]),
        **_optional_columns(sums.planes, plane_id="plane_id", tasks="tasks", bytes="bytes"),
        **_optional_columns(sums.planes, transit_ns="transit", wait_ns="wait"),
    }
    links = {
        **keys(sums.links["op"]),
        **_optional_columns(sums.links, plane_id="plane_id", peer="remote_rank", transfers="transfers"),
        **_optional_columns(sums.links, bytes="bytes", start_ns="start", transit_ns="transit"),
        "link": _enum(sums.links["link_type"], enums.LINK),
        "pulled": numbers(sums.links["pulled"]),
    }
    own_tasks = {
        **keys(tasks["op"]),
        **_optional_columns(
            tasks, plane_id="plane_id", peer="remote_rank", bytes="size", notify_id="notify_id"
        ),
        **_optional_columns(tasks, start_ns="start", end_ns="end", stream_id="stream", task_id="task"),
        "name_hash": numbers(tasks["name"]),
        "link": _enum(tasks["link_type"], enums.LINK),
        "transport": _enum(tasks["transport_type"], enums.TRANSPORT),
        "counts_as": _enum(sums.counts_as, COUNTS_AS),
    }
    yield tables.RANK_MEMBERS, _member_table(ops, context)
    yield tables.RANK_OPS, tables.RANK_OPS.rows(own)
    yield tables.RANK_PLANES, tables.RANK_PLANES.rows(planes)
    yield tables.RANK_LINKS, tables.RANK_LINKS.rows(links)
    yield tables.RANK_TASKS, tables.RANK_TASKS.rows(own_tasks)


def _member_table(ops: Rows, context: Context) -> pa.Table:
    _, first, member = np.unique(ops["member"], return_index=True, return_inverse=True)
    members = ops.take(first)
    for name in ("local_rank", "rank_size"):
        np.maximum.at(members[name], member, ops[name])
    return tables.RANK_MEMBERS.rows(
        {
            **origin_columns(context, members.size),
            **_optional_columns(members, device_id="device", local_rank="local_rank"),
            **_optional_columns(members, global_rank="global_rank", rank_size="rank_size"),
            **{name: numbers(members[name]) for name in ("member", "p2p", "fused")},
            "group_hash": numbers(members["group"]),
        }
    )


def shape_table(shapes: Shapes) -> pa.Table:
    described = {name: [row[n] or None for row in shapes.values()] for n, name in enumerate(SHAPE_COLUMNS)}
    return tables.SHAPES.rows({"shape_id": list(shapes), **described})


def name_table(names: Mapping[int, str], *, from_dictionary: bool) -> pa.Table:
    stated = np.full(len(names), from_dictionary)
    return tables.NAMES.rows({"hash": list(names), "name": list(names.values()), "from_dictionary": stated})


def step_table(steps: Rows, context: Context) -> pa.Table:
    return tables.STEP_MARKS.rows(
        {
            **_optional_columns(steps, step="step", start_ns="start", end_ns="end"),
            "run_id": np.full(steps.size, context.run_id),
            "on_device": np.zeros(steps.size, bool),
        }
    )


def unjoined_tables(records: Records, context: Context) -> Iterator[TableRows]:
    """Yield the model's rows that these records give by themselves."""
    values = records.values
    if records.kind.table == "msproftx":
        yield tables.STEP_MARKS, step_table(_step_ranges(values, context), context)
    if records.kind.table == "frequency_changes":
        columns = {
            **origin_columns(context, len(values)),
            "device_id": np.full(len(values), context.device or 0),
            "time_ns": optional(context.device_clock.to_ns(values["time_ns"])),
            "mhz": values["mhz"].astype(np.float64),
        }
        yield tables.FREQUENCIES, tables.FREQUENCIES.rows(columns)


def _step_ranges(values: Array, context: Context) -> Rows:
    """Return the ranges that the job named `step N`, less those of its warm-up."""
    messages, index = distinct(values["message"])
    matches = (_STEP_RANGE.fullmatch(fixed_text(raw)) for raw in messages.tolist())
    ranges = Rows(
        step=np.array([int(match[1]) if match else NONE for match in matches], np.int64)[index],
        start=context.host_clock.to_ns(values["start_ns"]),
        end=context.host_clock.to_ns(values["end_ns"]),
    )
    return ranges.where(
        (ranges["step"] != NONE) & (ranges["end"] > np.maximum(ranges["start"], context.started_ns))
    )
