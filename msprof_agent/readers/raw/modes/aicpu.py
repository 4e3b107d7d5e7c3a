"""HCCL run from the AI CPU, as on an A3 or a 950.

The host queues only a record, a kernel and a wait; the record and the wait give the collective's window.
The kernel queues the real tasks on the group's own streams, and describes them in `aicpu.data`. It writes
a marker before the first of them and another after the last.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, Timeline, at, mix, ordinals, reduce_by
from msprof_agent.readers.raw.task_ids import IdFormat, device_in


def timed_tasks(tasks: Rows, spans: Rows, markers: Rows, id_format: IdFormat) -> Rows:
    """Return the AI CPU's tasks in the order of their queue, each with its `span` and whether it `is_head`.

    A head task waits until the rank's own compute is done. It is longest on a slow rank, and is no part of
    the communication.
    """
    tasks = tasks.take(np.argsort(tasks["time"], kind="stable"))
    span = np.full(tasks.size, NONE)
    if tasks.size:
        span = Timeline(spans["key"], spans["start"]).first_from(tasks["key"], tasks["time"])
        # A task that left no span must not take that of the next task with its id.
        owner = reduce_by(np.maximum, span[span != NONE], np.flatnonzero(span != NONE), spans.size, NONE)
        span[at(owner, span) != np.arange(tasks.size)] = NONE
    heads = markers.where(~markers["is_tail"])
    is_head = np.zeros(tasks.size + 1, bool)
    is_head[Timeline(tasks["key"], tasks["time"]).nearest(heads["key"], heads["time"])] = True
    names_no_peer = (tasks["remote_rank"] == tasks["local_rank"]) & (tasks["size"] == 0)
    tasks.update(
        span=span,
        start=at(spans["start"], span),
        end=at(spans["end"], span),
        task=id_format.ids_of(tasks["key"])[1],
        is_head=is_head[:-1],
        remote_rank=np.where(names_no_peer, NONE, tasks["remote_rank"]),
    )
    return tasks


def queueing_periods(kernel_op: Array, kernel_span: Array, spans: Rows, markers: Rows, ops: int) -> Rows:
    """Return for each collective the times of its markers, `since` and `until`, or NONE while one lacks."""
    since = np.full(ops, NONE)
    until = np.full(ops, NONE)
    if markers.size:
        span = Timeline(spans["key"], spans["start"]).last_until(markers["kernel"], markers["time"])
        op = np.where(span == NONE, NONE, at(kernel_op, Index(kernel_span).nth(span)))
        is_head = (op != NONE) & ~markers["is_tail"]
        is_tail = (op != NONE) & markers["is_tail"]
        since = reduce_by(np.minimum, op[is_head], markers["time"][is_head], ops, NEVER)
        until = reduce_by(np.maximum, op[is_tail], markers["time"][is_tail], ops, NONE)
    has_both = (since != NEVER) & (until != NONE)
    return Rows(since=np.where(has_both, since, NONE), until=np.where(has_both, until, NONE))


def tasks_of(ops: Rows, tasks: Rows, group_streams: Rows) -> Rows:
    """Return the tasks that each collective's group queued in its period, with their `op` and `plane_id`."""
    queueing = np.flatnonzero(ops["since"] != NONE)
    periods = Timeline(mix(ops["device"], ops["group"])[queueing], ops["since"][queueing])
    op = at(queueing, periods.last_until(mix(device_in(tasks["key"]), tasks["group_name"]), tasks["time"]))
    tasks = Rows(tasks, op=op).where((op != NONE) & (tasks["time"] <= at(ops["until"], op)))
    tasks["plane_id"] = _planes(tasks, group_streams, ops.size)
    return tasks.where(~tasks["is_head"])


def _planes(tasks: Rows, group_streams: Rows, ops: int) -> Array:
    """Number the streams as the host would: the main stream is 0, and the others follow as they are listed.

    A 950 may name queues that are not listed. Those come last, in the order of their numbers.
    """
    listed = _listed_planes(group_streams)
    plane = at(listed["plane"], Index(listed["key"]).nth(mix(tasks["group_name"], tasks["stream"])))
    heads = tasks.where(tasks["is_head"])
    plane[tasks["stream"] == reduce_by(np.maximum, heads["op"], heads["stream"], ops, NONE)[tasks["op"]]] = 0
    unlisted = np.flatnonzero(plane == NONE)
    if len(unlisted):
        pairs = np.column_stack([tasks["op"][unlisted], tasks["stream"][unlisted]])
        lanes, lane = np.unique(pairs, axis=0, return_inverse=True)
        highest = reduce_by(np.maximum, tasks["op"], plane, ops, 0)
        plane[unlisted] = (highest[lanes[:, 0]] + 1 + ordinals(lanes[:, 0]))[lane.reshape(-1)]
    return plane


def _listed_planes(group_streams: Rows) -> Rows:
    """A group's list may run over several records and be repeated. The main stream is its last."""
    listed: dict[int, dict[int, None]] = {}
    for group, streams in zip(
        group_streams["group_name"].tolist(), group_streams["streams"].tolist(), strict=True
    ):
        listed.setdefault(group, {}).update(dict.fromkeys(stream for stream in streams if stream != NONE))
    rows = [
        (group, stream, place % len(streams))
        for group, streams in listed.items()
        for place, stream in enumerate(streams, 1)
    ]
    group, stream, plane = np.array(rows, np.int64).reshape(-1, 3).T
    return Rows(key=mix(group, stream), plane=plane)
