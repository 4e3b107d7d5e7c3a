"""The join of the 2021 format.

In graph mode one record describes a task that runs in every iteration; in single-operator mode an id
recurs only when it wraps. One rule covers both: an id's runs take its records in turn.
"""

import numpy as np

from msprof_agent.arrays import (
    NEVER,
    NONE,
    Array,
    Index,
    Rows,
    at,
    mix,
    ordinals,
    reduce_by,
    starts_of,
)
from msprof_agent.readers.raw.facts import FactSet, task_key
from msprof_agent.readers.raw.joined import Joined, shapes_of, spans_of
from msprof_agent.records.enums import DATA_TYPE_2021

UNFLAGGED = "HCCL tasks follow no Flag record, so they are only in hccl"


def join_2021(facts: FactSet) -> Joined:
    spans = spans_of(facts["hwts_event"])
    ops, hccl, unflagged = _collectives(facts["hccl_2021"], spans)
    described, tensors = facts["ge_task"], facts["ge_tensor"]
    if "hwts_event" in facts:
        tasks, record = Rows(spans), _in_turn(described["key"], spans["key"])
    else:
        never = np.full(described.size, NONE)
        tasks, record = Rows(key=described["key"], start=never, end=never), np.arange(described.size)
    tracks = facts["runtime_track"]
    sent_as = at(tracks["type"], _in_turn(tracks["key"], tasks["key"]), 0)
    as_hccl = at(hccl["name"], Index(hccl["key"]).nth(tasks["key"]), 0)
    shape, shapes = shapes_of(tensors["owner"], tensors, described["owner"], DATA_TYPE_2021)
    tasks["type"] = np.where(
        record == NONE, np.where(sent_as == 0, as_hccl, sent_as), at(described["type"], record)
    )
    tasks.update(
        name=np.where(record == NONE, tasks["type"], at(described["op_name"], record)),
        op_type=at(described["op_type"], record, 0),
        shape=at(shape, record, 0),
        is_hccl=as_hccl != 0,
        core=np.where(record == NONE, NONE, 0),
        launch_id=np.full(tasks.size, NONE),
        launched=np.full(tasks.size, NONE),
        **{name: at(described[name], record) for name in ("batch", "block_dims", "model_id")},
    )
    return Joined(tasks, ops, hccl, shapes, {UNFLAGGED: np.full(unflagged, NEVER)})


def _in_turn(records: Array, runs: Array) -> Array:
    """The record that describes each run."""
    index = Index(records)
    return index.nth(runs, ordinals(runs) % np.maximum(index.bounds(runs)[1], 1))


def _collectives(records: Rows, spans: Rows) -> tuple[Rows, Rows, int]:
    """A `Flag` opens a collective for the records that follow it, of its device and in its stream."""
    lanes = mix(records["file"], records["device_id"])
    order = np.argsort(lanes, kind="stable")
    records, position = records.take(order), np.arange(records.size)
    opener = np.maximum.accumulate(np.where(records["is_flag"] | starts_of(lanes[order]), position, 0))
    flagged = records["is_flag"][opener]
    # The group's size is in no record; these are what it cannot be less than.
    sizes = reduce_by(
        np.maximum, opener, np.maximum(records["rank_size"], records["remote_rank"] + 1), records.size, 0
    )

    chosen = np.flatnonzero(records["is_task"] & flagged)
    chosen = chosen[np.lexsort((order[chosen], records["ts"][opener[chosen]]))]
    keys = task_key(
        records["device_id"][chosen] & 0xFFF, records["stream_id"][chosen], records["task_id"][chosen]
    )
    sharing, turn = Index(keys).bounds(keys)[1], ordinals(keys)
    first_span, runs = Index(spans["key"]).bounds(keys)
    flag = opener[chosen]
    iterations = reduce_by(np.maximum, flag, (runs - turn + sharing - 1) // sharing, records.size, 1)[flag]

    task = np.repeat(np.arange(len(chosen)), iterations)
    iteration = ordinals(task)
    run = iteration * sharing[task] + turn[task]
    span = np.where(run < runs[task], first_span[task] + run, NONE)
    hccl = records.take(chosen[task])
    hccl.update(
        key=keys[task],
        start=at(spans["start"], span),
        end=at(spans["end"], span),
        size=np.maximum(hccl["size"], 0),
    )

    _, first, op = np.unique(flag[task] << 32 | iteration, return_index=True, return_inverse=True)
    began = reduce_by(np.minimum, op, np.where(span == NONE, NEVER, hccl["start"]), len(first), NEVER)
    in_order = np.lexsort((first, began))
    hccl["op"] = np.argsort(in_order)[op]
    flags = flag[task[first[in_order]]]
    ops = Rows(
        device=records["device_id"][flags],
        group=records["group_name"][flags],
        name=records["op_name"][flags],
        local_rank=np.full(len(flags), NONE),
        global_rank=records["local_rank"][flags],
        rank_size=sizes[flags],
        launch_id=np.full(len(flags), NONE),
        launched=np.full(len(flags), NONE),
        done=reduce_by(np.minimum, hccl["op"], hccl["end"], len(flags), NEVER) != NONE,
    )
    return ops, hccl, int((records["is_task"] & ~flagged).sum())
