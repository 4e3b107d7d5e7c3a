"""The records of collectives whose tasks are queued by a kernel on the AI CPU.

Each group has a lane of streams: one for that kernel, then its main stream, then one for each further plane.
Operations come with their `lane`, which is the first of these, and with their `kernel_stream` and
`kernel_task`. Only in a graph does the kernel's stream differ from the lane's.
"""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.simulate.encoders import layouts
from msprof_agent.simulate.encoders.from_host import (
    TASK_COLUMNS,
    launch_collectives,
    notify_ids,
    operator_of,
)
from msprof_agent.simulate.encoders.layouts import STREAMS_IN_COMM_INFO, ticks
from msprof_agent.simulate.encoders.numbering import TaskIds, places_within
from msprof_agent.simulate.encoders.writers import (
    ALGORITHM,
    FP16,
    FP16_BYTES,
    LOW_HALF,
    TASK_ID_BITS,
    DeviceWriter,
    HostWriter,
    LogKind,
    OperatorType,
    TaskType,
)
from msprof_agent.simulate.events import PULLS, PUSHES, LinkKind, RankEvents, Transport, hashed
from msprof_agent.simulate.job import MAX_DEVICES

FIRST_LANE = 20
LANE_STREAMS = MAX_DEVICES + 3
"""A lane has room for its kernel, its main stream, a plane for each peer, and the next lane's set-up."""
GROUPS_CREATED_NS = -30 * 10**9

# A launch holds three calls of this length: a signal, the kernel, and a wait.
_CALL_NS = 1_500
_CALLS_AT_NS = (500, 2_200, 4_000)
# The kernel's life, from the start of the launch.
_KERNEL_NS = (4_000, 9_000)
_QUEUEING_NS = (5_000, 8_000)
_MARKER_NS = 200
"""The markers are written so long before the first task is queued, and after the last."""
_SIGNAL_NS = 600
"""The time of each task by which the caller's stream and the main stream hand over to each other."""

_LOG_KINDS = {
    "Notify_Record": LogKind.NOTIFY_RECORD,
    "Notify_Wait": LogKind.NOTIFY_WAIT,
    "Inter_Processor_Sync": LogKind.CONDITION,
    "Memcpy": LogKind.SDMA,
    "Reduce_Inline": LogKind.SDMA,
}
_DEVICE_NAMES = {hashed(name): name for name in (*_LOG_KINDS, "Inter_Rank_Record")}


class Lanes:
    """Gives each group its streams when it is first used, and says so in `mc2_comm_info`."""

    def __init__(self, first_stream: int) -> None:
        self._first = first_stream + FIRST_LANE
        self._lanes: dict[tuple[int, int], int] = {}

    def assign(self, events: RankEvents, host: HostWriter) -> Array:
        """Return each operation's lane."""
        operations = events.operations
        keys = list(zip(operations["group"].tolist(), operations["stream"].tolist(), strict=True))
        for row, key in enumerate(keys):
            if key not in self._lanes:
                self._lanes[key] = self._first + LANE_STREAMS * len(self._lanes)
                _describe_lane(events, row, self._lanes[key], host)
        return np.array([self._lanes[key] for key in keys], np.int64)


def _describe_lane(events: RankEvents, row: int, lane: int, host: HostWriter) -> None:
    """Write `mc2_comm_info` for the new lane of the operation in this row."""
    operation = {name: int(column[row]) for name, column in events.operations.items()}
    planes = int(events.tasks["plane"][events.tasks["operation"] == row].max()) + 1
    main_stream = lane + 1
    streams = [*range(main_stream + 1, main_stream + planes), main_stream]
    # Except under MC2, the stream named here only sets the group up, and later kernels run on another.
    is_fused = host.mode.mc2 and operation["fusable"]
    for first in range(0, planes, STREAMS_IN_COMM_INFO):
        listed = streams[first : first + STREAMS_IN_COMM_INFO]
        host.report(
            "unaging.additional.mc2_comm_info",
            layouts.MC2_COMM_INFO,
            np.array([GROUPS_CREATED_NS]),
            group=host.names.hash(events.names[operation["group"]]),
            members=operation["members"],
            place=operation["place"],
            user_rank=operation["place"],
            kernel_stream=lane if is_fused else lane - 1,
            count=len(listed),
            streams=listed + [0] * (STREAMS_IN_COMM_INFO - len(listed)),
        )


class AiCpuCollectives:
    """The caller's stream signals the group's main stream, and waits for its answer."""

    tasks_on_stream = 2

    def __init__(self, ids: TaskIds) -> None:
        self._ids = ids

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        operations = events.operations
        signal_at, kernel_at, wait_at = (operations["launch"] + offset for offset in _CALLS_AT_NS)
        launch_collectives(events, host)
        pair = [
            (signal_at, "Notify_Record", TaskType.NOTIFY_RECORD),
            (wait_at, "Notify_Wait", TaskType.NOTIFY_WAIT),
        ]
        for position, (called, name, task_type) in enumerate(pair):
            inside = called + _CALL_NS // 2
            host.call(layouts.HCCL_CALL, called, _CALL_NS, host.names.hash(name))
            host.queue(inside, operations["stream"], operations["task"] + position, task_type)
            host.hccl_tasks(
                "additional.hccl_info", inside, operations, name=hashed(name), transport=Transport.LOCAL
            )

        def kernel_name(collective: str) -> str:
            return "HcclLaunchAicpuKernel" if host.mode.chip_950 else f"{operator_of(collective)}AicpuKernel"

        names = host.names.use(operations["name"], events.names, kernel_name)
        host.launch(kernel_at, _CALL_NS, names, OperatorType.HCCL)
        kernel = (operations["kernel_stream"], operations["kernel_task"])
        host.queue(kernel_at + _CALL_NS // 2, *kernel, TaskType.KERNEL_AICPU, names)

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        operations = events.operations
        start, end, stream, task = (operations[column] for column in ("start", "end", "stream", "task"))
        kernel_start, kernel_end = (operations["launch"] + offset for offset in _KERNEL_NS)
        first_queued, last_queued = (operations["launch"] + offset for offset in _QUEUEING_NS)
        kernel = (operations["kernel_stream"], operations["kernel_task"])
        device.ran(start, start + _SIGNAL_NS, stream, task, LogKind.NOTIFY_RECORD)
        device.ran(start + _SIGNAL_NS, end, stream, task + 1, LogKind.NOTIFY_WAIT)
        device.ran(kernel_start, kernel_end, *kernel, LogKind.AI_CPU)

        # The head starts as soon as the main stream is free, and lasts until the caller's stream gets here.
        head_start = np.maximum(first_queued + _MARKER_NS, _previous_ends(operations))
        heads = _on_main_stream("Notify_Wait", head_start, np.maximum(head_start, start + _SIGNAL_NS), PULLS)
        tails = _on_main_stream("Notify_Record", end - 2 * _SIGNAL_NS, end - _SIGNAL_NS, PUSHES)
        tasks = _run_tasks(events, [heads, events.tasks, tails], first_queued, last_queued, self._ids, device)

        rows = np.arange(operations.size)
        markers = [
            (first_queued - _MARKER_NS, np.searchsorted(tasks["operation"], rows)),
            (last_queued + _MARKER_NS, np.searchsorted(tasks["operation"], rows, "right") - 1),
        ]
        for is_tail, (times, marked) in enumerate(markers):
            device.report_from_ai_cpu(
                layouts.AI_CPU_MARKER,
                times,
                kernel=device.id_of(*kernel),
                marked=device.id_of(tasks["stream"][marked], tasks["task"][marked]),
                is_tail=is_tail,
            )
        device.report_from_ai_cpu(
            layouts.AI_CPU_COLLECTIVE,
            kernel_end,
            data_type=FP16,
            algorithm=hashed(ALGORITHM),
            count=operations["bytes"] // FP16_BYTES,
            group=operations["group"],
            members=operations["members"],
            stream=operations["kernel_stream"],
            task=_as_recorded(operations["kernel_task"], device),
        )


class FusedCollectives:
    """MC2: an AI CPU task communicates for a compute kernel beside it. No collective is launched."""

    tasks_on_stream = 1

    def __init__(self, ids: TaskIds) -> None:
        self._ids = ids

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        operations = events.operations
        server_at, _, compute_at = (operations["launch"] + offset for offset in _CALLS_AT_NS)
        server = np.full(operations.size, host.names.hash("MatmulAllReduceMc2AicpuKernel"))
        compute = np.full(operations.size, host.names.hash("MatmulAllReduce"))
        host.operator(
            server_at,
            _CALL_NS,
            server,
            operations["kernel_stream"],
            operations["kernel_task"],
            on_ai_cpu=True,
        )
        host.operator(
            compute_at, _CALL_NS, compute, operations["stream"], operations["task"], on_ai_cpu=False
        )

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        operations = events.operations
        start = operations["start"]
        end = operations["end"]
        device.ran(start, end, operations["kernel_stream"], operations["kernel_task"], LogKind.AI_CPU)
        device.ran(start, end, operations["stream"], operations["task"], LogKind.KERNEL)
        queued = start + _SIGNAL_NS
        heads = _on_main_stream("Inter_Processor_Sync", queued, queued + _SIGNAL_NS, PUSHES)
        _run_tasks(events, [heads, events.tasks], start, queued, self._ids, device)


def _previous_ends(operations: Rows) -> Array:
    """For each operation, return when the one before it in its lane ended."""
    ends = np.zeros(operations.size, np.int64)
    for lane in np.unique(operations["lane"]):
        rows = np.flatnonzero(operations["lane"] == lane)
        ends[rows[1:]] = operations["end"][rows[:-1]]
    return ends


def _on_main_stream(name: str, start: Array, end: Array, role: int) -> Rows:
    """Return one more task for each operation, which has no peer."""
    values = {"name": hashed(name), "plane": 0, "bytes": 0, "transport": Transport.LOCAL, "role": role}
    values |= dict.fromkeys(("peer", "link", "rdma_type"), NONE)
    tasks = Rows({column: np.full(len(start), value, np.int64) for column, value in values.items()})
    return Rows(tasks, operation=np.arange(len(start)), start=start, end=end)


def _run_tasks(
    events: RankEvents, parts: list[Rows], first: Array, last: Array, ids: TaskIds, device: DeviceWriter
) -> Rows:
    """Queue each operation's tasks evenly between two times, run them, and give them with their ids."""
    tasks = Rows.concat(parts)
    tasks = tasks.take(np.argsort(tasks["operation"], kind="stable"))
    owner = tasks["operation"]
    task_counts = np.bincount(owner)[owner]
    tasks["queued"] = first[owner] + (last - first)[owner] * places_within(owner) // task_counts
    tasks["stream"] = events.operations["lane"][owner] + 1 + tasks["plane"]
    tasks["task"] = ids.take(tasks["stream"])
    signals_peer = (tasks["name"] == hashed("Notify_Record")) & (tasks["peer"] != NONE)
    tasks["name"][signals_peer] = hashed("Inter_Rank_Record")
    kind = np.full(tasks.size, LogKind.WRITE_VALUE)
    for name, known in _LOG_KINDS.items():
        kind[tasks["name"] == hashed(name)] = known
    device.ran(tasks["start"], tasks["end"], tasks["stream"], tasks["task"], kind)
    if not device.mode.chip_950:
        _report_flips(tasks.take((tasks["task"] & LOW_HALF) == 0), device)
    if not device.mode.level0:
        _report_entries(RankEvents(events.operations, tasks, {**events.names, **_DEVICE_NAMES}), device)
    return tasks


def _report_flips(wrapped: Rows, device: DeviceWriter) -> None:
    """Report that streams' ids start over with these tasks. The AI CPU and the scheduler both do."""
    flip = {"stream": wrapped["stream"], "flips": wrapped["task"] >> TASK_ID_BITS}
    device.report_from_ai_cpu(layouts.AI_CPU_FLIP, wrapped["queued"] - layouts.TICK_NS, **flip)
    times = wrapped["start"]
    device.append("ts_track.data", times, layouts.DEVICE_FLIP.pack(wrapped.size, tick=ticks(times), **flip))


def _report_entries(events: RankEvents, device: DeviceWriter) -> None:
    """Describe the tasks, two to a record."""
    tasks = events.tasks
    described = {column: tasks[column] for column in (*TASK_COLUMNS, "stream")}
    described |= {column: events.of_tasks(column) for column in ("group", "place", "members")}
    described["transport"] = np.where(tasks["link"] == LinkKind.ON_CHIP, Transport.LOCAL, tasks["transport"])
    if device.mode.chip_950:
        described["peer"] = np.where(tasks["peer"] == NONE, described["place"], tasks["peer"])
    entries = layouts.AI_CPU_ENTRY.pack(
        tasks.size,
        name=device.names.use(tasks["name"], events.names),
        notify=notify_ids(tasks),
        queued=ticks(tasks["queued"]),
        task=_as_recorded(tasks["task"], device),
        **described,
    )
    slot = places_within(tasks["operation"]) % 2
    opens_record = slot == 0
    pairs = np.zeros((opens_record.sum(), 2), entries.dtype)
    pairs[np.cumsum(opens_record) - 1, slot] = entries
    device.report_from_ai_cpu(layouts.AI_CPU_TASKS, tasks["queued"][opens_record], time=0, entries=pairs)


def _as_recorded(task: Array, device: DeviceWriter) -> Array:
    """Return the ids as they are written. Only the 950 keeps more than 16 bits, even in a wider field."""
    if device.mode.chip_950:
        return task
    return task & LOW_HALF
