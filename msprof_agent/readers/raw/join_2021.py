"""The join of the 2021 format.

In graph mode one record describes a task that runs in every iteration. In single-operator mode an id recurs
only when it wraps. One rule covers both: the executions of an id take its records in turn.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, at, mix, ordinals, reduce_by, starts_of
from msprof_agent.model.tables import TaskKind
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import HCCL_TASK_COLUMNS, KIND_NUMBERS, Joined, Tally, spans_of
from msprof_agent.readers.raw.shapes import Shapes, shapes_of
from msprof_agent.readers.raw.task_ids import IdFormat, device_in, task_key
from msprof_agent.records.enums import DATA_TYPE_2021

_ITERATION_BITS = 32


def join_2021(facts: FactSet) -> Joined:
    """Return the tasks and collectives of all the facts."""
    spans = spans_of(facts["hwts_event"])
    records, file_order = _flagged(facts["hccl_2021"])
    hccl = _executed_tasks(records, file_order, spans)
    ops = _collectives(records, hccl)
    tasks, shapes = _tasks(facts, spans, hccl)
    timed = ops["start"][ops["start"] != NONE]
    sightings = {
        Tally.TIMED_TASK: tasks["start"],
        Tally.TIMED_COLLECTIVE: timed,
        Tally.DETAILED_COLLECTIVE: timed,
        Tally.UNFLAGGED_HCCL: records["time"][records["is_task"] & (records["flag"] == NONE)],
    }
    return Joined(tasks, ops, hccl.select(HCCL_TASK_COLUMNS), shapes, sightings)


def step_marks(edges: Rows) -> Rows:
    """Return each step that GE's records state, from its first beginning to its last end."""
    edges = edges.where(edges["stamp"] != NONE)
    steps, step = np.unique(edges["step"], return_inverse=True)
    is_end = edges["is_end"]
    start = reduce_by(np.minimum, step[~is_end], edges["stamp"][~is_end], len(steps), NEVER)
    end = reduce_by(np.maximum, step[is_end], edges["stamp"][is_end], len(steps), NONE)
    return Rows(step=steps, start=start, end=end).where(start != NEVER)


def _tasks(facts: FactSet, spans: Rows, hccl: Rows) -> tuple[Rows, Shapes]:
    """Return the tasks that the device ran, or without a device log those that GE describes."""
    described = facts["ge_task"]
    if "hwts_event" in facts:
        tasks = Rows(spans)
        record = _in_turn(described["key"], spans["key"])
    else:
        absent = np.full(described.size, NONE)
        tasks = Rows(key=described["key"], start=absent, end=absent)
        record = np.arange(described.size)
    is_described = record != NONE
    # GE, the runtime and HCCL can each say what type a task has, and are believed in that order.
    tracks = facts["runtime_track"]
    runtime_type = at(tracks["type"], _in_turn(tracks["key"], tasks["key"]), 0)
    hccl_type = at(hccl["name"], Index(hccl["key"]).nth(tasks["key"]), 0)
    task_type = np.where(runtime_type != 0, runtime_type, hccl_type)
    task_type = np.where(is_described, at(described["type"], record), task_type)
    in_collective = hccl_type != 0
    kind = np.where(is_described, KIND_NUMBERS[TaskKind.KERNEL], KIND_NUMBERS[TaskKind.OTHER])
    kind[in_collective] = KIND_NUMBERS[TaskKind.COMMUNICATION]
    tensors = facts["ge_tensor"]
    shape, shapes = shapes_of(tensors["owner"], tensors, described["owner"], DATA_TYPE_2021)
    stream, task = IdFormat.FLAGGED.ids_of(tasks["key"])
    tasks.update(
        device=device_in(tasks["key"]),
        stream=stream,
        task=task,
        type=task_type,
        name=np.where(is_described, at(described["op_name"], record), task_type),
        op_type=at(described["op_type"], record, 0),
        shape=at(shape, record, 0),
        in_collective=in_collective,
        kind=kind,
        model=at(described["model_id"], record),
        **{name: at(described[name], record) for name in ("batch", "block_dims", "core")},
        **{name: np.full(tasks.size, NONE) for name in ("launch_id", "launched")},
    )
    return tasks, shapes


def _in_turn(records: Array, executions: Array) -> Array:
    """Return the record that describes each execution. Both are given as keys."""
    index = Index(records)
    _, records_of_key = index.bounds(executions)
    return index.nth(executions, ordinals(executions) % np.maximum(records_of_key, 1))


def _flagged(records: Rows) -> tuple[Rows, Array]:
    """Give each record the `flag` that opened its collective: the last one of its device in its file.

    Return the records sorted by file and device, and the place that each had before.
    """
    sources = mix(records["file"], records["device_id"])
    order = np.argsort(sources, kind="stable")
    records = records.take(order)
    opens = records["is_flag"] | starts_of(sources[order])
    opener = np.maximum.accumulate(np.where(opens, np.arange(records.size), 0))
    records["flag"] = np.where(records["is_flag"][opener], opener, NONE)
    return records, order


def _executed_tasks(records: Rows, file_order: Array, spans: Rows) -> Rows:
    """Return each HCCL task once for each `iteration` in which its collective ran."""
    chosen = np.flatnonzero(records["is_task"] & (records["flag"] != NONE))
    flag_stamps = records["ts"][records["flag"][chosen]]
    tasks = records.take(chosen[np.lexsort((file_order[chosen], flag_stamps))])
    keys = task_key(tasks["device_id"], tasks["stream_id"], tasks["task_id"])
    # The records that share an id take its executions in turn. Of 5 executions, the first of 2 sharers has 3.
    _, sharers = Index(keys).bounds(keys)
    turn = ordinals(keys)
    first_span, executions = Index(spans["key"]).bounds(keys)
    own_executions = (executions - turn + sharers - 1) // sharers
    # A collective ran as often as its busiest task. One that never ran is still listed once.
    iterations = reduce_by(np.maximum, tasks["flag"], own_executions, records.size, 1)[tasks["flag"]]

    row = np.repeat(np.arange(tasks.size), iterations)
    iteration = ordinals(row)
    execution = iteration * sharers[row] + turn[row]
    span = np.where(execution < executions[row], first_span[row] + execution, NONE)
    hccl = tasks.take(row)
    stream, task = IdFormat.FLAGGED.ids_of(keys[row])
    hccl.update(
        key=keys[row],
        stream=stream,
        task=task,
        iteration=iteration,
        start=at(spans["start"], span),
        end=at(spans["end"], span),
        size=np.maximum(hccl["size"], 0),
    )
    return hccl


def _collectives(records: Rows, hccl: Rows) -> Rows:
    """Return the collectives in the order in which they began, and give each task its `op`."""
    identity = (hccl["flag"] << _ITERATION_BITS) | hccl["iteration"]
    _, first, op = np.unique(identity, return_index=True, return_inverse=True)
    size = len(first)
    start = reduce_by(np.minimum, op, np.where(hccl["start"] == NONE, NEVER, hccl["start"]), size, NEVER)
    is_over = reduce_by(np.minimum, op, hccl["end"], size, NEVER) != NONE  # NONE is less than any time.
    end = reduce_by(np.maximum, op, hccl["end"], size, NONE)

    # No record gives the group's size. It cannot be less than what the stages and the peers imply.
    flagged = records.where(records["flag"] != NONE)
    implied = np.maximum(flagged["rank_size"], flagged["remote_rank"] + 1)
    sizes = reduce_by(np.maximum, flagged["flag"], implied, records.size, 0)
    flag = hccl["flag"][first]
    ops = Rows(
        device=records["device_id"][flag],
        group=records["group_name"][flag],
        name=records["op_name"][flag],
        global_rank=records["local_rank"][flag],
        rank_size=sizes[flag],
        stream=records["stream_id"][flag],
        start=np.where(start == NEVER, NONE, start),
        end=np.where(is_over, end, NONE),
        algorithm=np.zeros(size, np.int64),
        fused=np.zeros(size, bool),
        detailed=np.ones(size, bool),
        **{
            name: np.full(size, NONE)
            for name in ("local_rank", "launch_id", "launched", "count", "data_type")
        },
    )
    in_order = np.lexsort((first, start))
    new_numbers = np.argsort(in_order)
    hccl["op"] = new_numbers[op]
    return ops.take(in_order)
