"""HCCL run from the AI CPU, as on an A3 or a 950.

The host queues only a record, a kernel and a wait; the record and the wait give the collective's window.
The kernel queues the real tasks on the group's own streams, and describes them in `aicpu.data`. It writes
a marker before the first of them and another after the last.
"""

from collections import defaultdict

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, Timeline, at, mix, ordinals, reduce_by
from msprof_agent.readers.raw.task_ids import IdFormat, device_in


def timed_tasks(tasks: Rows, spans: Rows, markers: Rows, id_format: IdFormat) -> Rows:
    """Return the AI CPU's tasks in the order of their queue, each with its `span` and whether it `is_head`.

    A head task waits until the rank's own compute is done. It is longest on a slow rank, and is no part of
    the communication.
    """
    tasks = tasks.take(np.argsort(tasks["time"], kind="stable"))
    span = _spans_of(tasks, spans)
    heads = markers.where(~markers["is_tail"])
    head_task = Timeline(tasks["key"], tasks["time"]).nearest(heads["key"], heads["time"])
    is_head = np.zeros(tasks.size, bool)
    is_head[head_task[head_task != NONE]] = True
    names_no_peer = (tasks["remote_rank"] == tasks["local_rank"]) & (tasks["size"] == 0)
    tasks.update(
        span=span,
        start=at(spans["start"], span),
        end=at(spans["end"], span),
        task=id_format.ids_of(tasks["key"])[1],
        is_head=is_head,
        remote_rank=np.where(names_no_peer, NONE, tasks["remote_rank"]),
    )
    return tasks


def _spans_of(tasks: Rows, spans: Rows) -> Array:
    """Return for each task the first span of its id after it was queued, or NONE."""
    if not tasks.size:
        return np.arange(0)  # This saves sorting the spans of a run that does not use the AI CPU.
    span = Timeline(spans["key"], spans["start"]).first_from(tasks["key"], tasks["time"])
    # A task that left no span must not take that of the next task with its id, so the last claim wins.
    claimants = np.flatnonzero(span != NONE)
    owner = reduce_by(np.maximum, span[claimants], claimants, spans.size, NONE)
    return np.where(at(owner, span) == np.arange(tasks.size), span, NONE)


def queueing_periods(kernel_op: Array, kernel_span: Array, spans: Rows, markers: Rows, ops: int) -> Rows:
    """Return for each collective the times of its markers, `since` and `until`, or NONE while one lacks.

    The AI CPU's kernels are given by their collectives and their spans. A marker names its kernel's id.
    """
    if not markers.size:
        return Rows(since=np.full(ops, NONE), until=np.full(ops, NONE))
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
    own_group = mix(device_in(tasks["key"]), tasks["group_name"])
    op = at(queueing, periods.last_until(own_group, tasks["time"]))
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
    main_stream = reduce_by(np.maximum, heads["op"], heads["stream"], ops, NONE)
    plane[tasks["stream"] == main_stream[tasks["op"]]] = 0
    unlisted = np.flatnonzero(plane == NONE)
    if len(unlisted):
        ops_and_streams = np.column_stack([tasks["op"][unlisted], tasks["stream"][unlisted]])
        queues, queue = np.unique(ops_and_streams, axis=0, return_inverse=True)
        queue_op = queues[:, 0]
        highest = reduce_by(np.maximum, tasks["op"], plane, ops, 0)
        queue_plane = highest[queue_op] + 1 + ordinals(queue_op)
        plane[unlisted] = queue_plane[queue.ravel()]
    return plane


def _listed_planes(group_streams: Rows) -> Rows:
    """Return the `plane` of each listed stream, under a `key` made of its group and its id.

    A group's list may run over several records and be repeated. The main stream is its last.
    """
    streams_of: dict[int, list[int]] = defaultdict(list)
    for row, group in enumerate(group_streams["group_name"].tolist()):
        streams_of[group] += group_streams["streams"][row].tolist()
    rows = []
    for group, listed in streams_of.items():
        streams = [stream for stream in dict.fromkeys(listed) if stream != NONE]
        main_first = streams[-1:] + streams[:-1]
        rows += [(group, stream, plane) for plane, stream in enumerate(main_first)]
    group, stream, plane = np.array(rows, np.int64).reshape(-1, 3).T
    return Rows(key=mix(group, stream), plane=plane)
