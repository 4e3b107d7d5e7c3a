"""The tables that come from the joins.

The `rank_*` tables hold each run's own view of its collectives: its own count, and peers as the group
numbers them. A `member` is one device's place in one group. The merge across ranks builds on them.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, Rows, mix
from msprof_agent.model.tables import LAUNCHES, TABLES, TASKS, TaskKind
from msprof_agent.readers.raw.columns import Context, constant, named, numbers, optional, texts
from msprof_agent.readers.raw.facts import split_key
from msprof_agent.readers.raw.hccl import POINT_TO_POINT, add_up, means
from msprof_agent.readers.raw.joined import SHAPE_COLUMNS
from msprof_agent.records import enums

Tables = dict[str, pa.Table]


def identify(ops: Rows, context: Context, meanings: Mapping[int, str]) -> None:
    """Sends and receives involve two ranks only, so they are counted apart from the group's collectives."""
    ops["p2p"] = means(ops["name"], POINT_TO_POINT, meanings)
    ops["member"] = mix(context.run_id, ops["device"], ops["group"], ops["p2p"])


def task_table(tasks: Rows, context: Context) -> pa.Table:
    device, stream, task, _ = split_key(tasks["key"])
    kind = np.select([tasks["is_hccl"], tasks["core"] != NONE], [1, 0], 5)
    return TASKS.rows(
        {
            **_whose(context, tasks.size),
            "kind": texts(kind, [kind.value for kind in TaskKind]),
            "core": named(tasks["core"], enums.TASK_TYPE, kind != 0),
            "launch_id": optional(tasks["launch_id"]),
            "launch_ns": optional(tasks["launched"]),
            "device_id": numbers(device.astype(np.int16)),
            "stream_id": numbers(stream.astype(np.int32)),
            "task_id": numbers(task.astype(np.int32)),
            "name_hash": numbers(tasks["name"]),
            "start_ns": optional(tasks["start"]),
            "end_ns": optional(tasks["end"]),
            "batch_id": optional(tasks["batch"].astype(np.int32)),
            "task_type_hash": numbers(tasks["type"]),
            "op_type_hash": numbers(tasks["op_type"]),
            "block_dims": optional(tasks["block_dims"]),
            "model_id": optional(tasks["model_id"]),
            "is_hccl": numbers(tasks["is_hccl"]),
            "shape_id": numbers(tasks["shape"]),
            "run_id": numbers(np.full(tasks.size, context.run_id)),
        }
    )


def rank_tables(ops: Rows, tasks: Rows, context: Context, meanings: Mapping[int, str]) -> Tables:
    sums = add_up(ops, tasks, meanings)
    planes, links, own = sums.planes, sums.links, sums.ops
    _, stream, task, _ = split_key(tasks["key"])
    _, first, member = np.unique(ops["member"], return_index=True, return_inverse=True)
    members = ops.take(first)
    np.maximum.at(members["rank_size"], member, ops["rank_size"])

    def keys(op: Array) -> dict[str, pa.Array]:
        return {
            "member": numbers(ops["member"][op]),
            "own_seq": numbers(ops["seq"][op]),
            "op_name_hash": numbers(ops["name"][op]),
        }

    def nullable(rows: Rows, **columns: str) -> dict[str, pa.Array]:
        return {name: optional(rows[source].astype(np.int64, copy=False)) for name, source in columns.items()}

    def enum(values: Array, names: Mapping[int, str]) -> pa.Array:
        return named(values, names, values == NONE)

    columns = {
        "rank_members": {
            **_whose(context, members.size),
            "run_id": numbers(np.full(members.size, context.run_id)),
            "member": numbers(members["member"]),
            "group_hash": numbers(members["group"]),
            "p2p": numbers(members["p2p"]),
            "fused": np.zeros(members.size, bool),
            **nullable(members, device_id="device", local_rank="local_rank", global_rank="global_rank"),
            "rank_size": numbers(members["rank_size"].astype(np.int64)),
        },
        "rank_ops": {
            **keys(np.arange(ops.size)),
            **nullable(ops, launch_id="launch_id", launch_ns="launched"),
            **nullable(
                own, start_ns="start", end_ns="end", bytes="bytes", transit_ns="transit", wait_ns="wait"
            ),
            **nullable(own, sync_ns="sync", waited_for="waited_for", longest_wait_ns="longest_wait"),
        },
        "rank_planes": {
            **keys(planes["op"]),
            **nullable(planes, plane_id="plane_id", tasks="tasks", bytes="bytes"),
            **nullable(planes, transit_ns="transit", wait_ns="wait"),
        },
        "rank_links": {
            **keys(links["op"]),
            **nullable(links, plane_id="plane_id", peer="remote_rank", transfers="transfers", bytes="bytes"),
            **nullable(links, start_ns="start", transit_ns="transit"),
            "link": enum(links["link_type"], enums.LINK),
            "pulled": numbers(links["pulled"]),
        },
        "rank_tasks": {
            **keys(tasks["op"]),
            "name_hash": numbers(tasks["name"]),
            **nullable(
                tasks, plane_id="plane_id", peer="remote_rank", bytes="size", start_ns="start", end_ns="end"
            ),
            "link": enum(tasks["link_type"], enums.LINK),
            "transport": enum(tasks["transport_type"], enums.TRANSPORT),
            "stream_id": numbers(stream.astype(np.int32), tasks["key"] == NONE),
            "task_id": numbers(task.astype(np.int32), tasks["key"] == NONE),
        },
    }
    return {name: TABLES[name].rows(table) for name, table in columns.items()}


def shape_table(shapes: Mapping[int, tuple[str, ...]]) -> pa.Table:
    described = {name: [row[n] or None for row in shapes.values()] for n, name in enumerate(SHAPE_COLUMNS)}
    schema = pa.schema([("shape_id", pa.int64()), *((name, pa.string()) for name in SHAPE_COLUMNS)])
    return pa.table({"shape_id": list(shapes), **described}, schema=schema)


def name_table(names: Mapping[int, str], *, from_dictionary: bool) -> pa.Table:
    return pa.table(
        {
            "hash": pa.array(list(names), pa.int64()),
            "name": pa.array(list(names.values()), pa.string()),
            "from_dictionary": numbers(np.full(len(names), from_dictionary)),
        }
    )


def launch_table(launches: Rows, context: Context) -> pa.Table:
    return LAUNCHES.rows(
        {
            "run_id": np.full(launches.size, context.run_id),
            "launch_id": launches["id"],
            "thread_id": launches["thread"],
            "name_hash": launches["name"],
            "start_ns": launches["time"],
            "end_ns": launches["end"],
        }
    )


def _whose(context: Context, rows: int) -> dict[str, pa.Array]:
    return {"node": constant(context.node, rows), "run": constant(context.run, rows)}
