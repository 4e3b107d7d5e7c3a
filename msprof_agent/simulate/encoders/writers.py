"""Collects the records of one rank's host and device, and puts each stream in the order of its times."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.simulate.encoders import layouts
from msprof_agent.simulate.encoders.layouts import BOOT_NS, Layout, ticks
from msprof_agent.simulate.events import PerRank, hashed
from msprof_agent.simulate.modes import Mode

Streams = dict[str, bytes]
"""Bytes to append, by the name of their stream."""

LAUNCH_NS = 6_000
"""A launch lasts this long. Its other records lie inside it."""
BLOCKS = 20
FP16 = 3
FP16_BYTES = 2
ALGORITHM = "MESH-RING"
API_STREAM = "api_event.data"
TASK_ID_BITS = 16
LOW_HALF = 0xFFFF

_NOT_AT_LEVEL_0 = ("node_basic_info", "hccl_info")
_OPTIONAL_IN_HCCL_INFO = (
    "peer",
    "context",
    "notify",
    "role",
    "reduction",
    "data_type",
    "link",
    "transport",
    "rdma_type",
)
_KIND_SHIFT = 10
"""In the head of a device log's record, the `LogKind` lies above this many bits."""
_SUBTASK_START = 34
"""This is the head of a sub-task's start. As for any task, that of its end is one more."""
_SWAPPED = 0x8000
"""With expanded ids, this bit says that the stream and the task have changed places."""


class OperatorType(IntEnum):
    """The task types of `node_basic_info`."""

    AI_CORE = 0
    AI_CPU = 1
    HCCL = 9


class TaskType(IntEnum):
    """The task types of `task_track`, under the names that the run's dictionary gives them."""

    KERNEL_AICORE = 0
    KERNEL_AICPU = 1
    EVENT_RECORD = 2
    EVENT_WAIT = 3
    MODEL_EXECUTE = 13
    NOTIFY_WAIT = 14
    NOTIFY_RECORD = 15
    FFTS_PLUS = 52
    KERNEL_AIVEC = 66


class LogKind(IntEnum):
    """What the device log says that a task is."""

    KERNEL = 0
    AI_CPU = 1
    EVENT_RECORD = 4
    EVENT_WAIT = 5
    NOTIFY_RECORD = 6
    NOTIFY_WAIT = 7
    WRITE_VALUE = 8
    SDMA = 11
    CONDITION = 20


class Dictionary:
    """The names that some records have used, each of which is written once."""

    def __init__(self) -> None:
        self._written: set[int] = set()
        self._used: dict[int, str] = {}

    def hash(self, name: str) -> int:
        """Note a name, and return its hash."""
        self._used[hashed(name)] = name
        return hashed(name)

    def use(self, hashes: Array, names: Mapping[int, str], rename: Callable[[str], str] = str) -> Array:
        """Note the names behind these hashes, perhaps changed, and give the hashes to write."""
        distinct, index = np.unique(hashes, return_inverse=True)
        return np.array([self.hash(rename(names[key])) for key in distinct.tolist()], np.int64)[index]

    def flush(self) -> bytes:
        """Return the lines of a dictionary file for the names that are new since the last call."""
        fresh = sorted(self._used.keys() - self._written)
        self._written.update(fresh)
        return "".join(f"{key % 2**64}:{self._used[key]}\n" for key in fresh).encode()


class _Writer:
    """Gathers records by stream, each with the time at which it is written."""

    def __init__(self, mode: Mode, names: Dictionary) -> None:
        self.mode = mode
        self.names = names
        self._parts: dict[str, list[tuple[Array, Array]]] = defaultdict(list)

    def append(self, stream: str, times: Array, records: Array) -> None:
        """Add records, each of which is written at its time."""
        self._parts[stream].append((times, records))

    def streams(self, horizon: float) -> Streams:
        """Return all that was written before the horizon."""
        streams = {}
        for stream, parts in self._parts.items():
            times = np.concatenate([times for times, _ in parts])
            records = np.concatenate([records for _, records in parts])
            order = np.argsort(times, kind="stable")
            streams[stream] = records.take(order[times[order] < horizon]).tobytes()
        return streams


class HostWriter(_Writer):
    """What the host's libraries report when they launch something."""

    prefix = "aging"

    def __init__(self, mode: Mode, names: Dictionary, device: int) -> None:
        super().__init__(mode, names)
        self.device = device

    def report(self, stream: str, layout: Layout, times: Array, /, **values: object) -> None:
        """Report records with a time. A stream that is named without a prefix gets this writer's."""
        if self.mode.level0 and stream.endswith(_NOT_AT_LEVEL_0):
            return
        if not stream.startswith("unaging."):
            stream = f"{self.prefix}.{stream}"
        self.append(stream, times, layout.pack(len(times), time=BOOT_NS + times, **values))

    def call(self, layout: Layout, start: Array, ns: int, name: PerRank) -> None:
        """Report a call. Its record is written when it returns, and so after those of the calls inside it."""
        records = layout.pack(len(start), time=BOOT_NS + start, end=BOOT_NS + start + ns, name=name)
        self.append(f"{self.prefix}.{API_STREAM}", start + ns, records)

    def launch(self, start: Array, ns: int, name: PerRank, task_type: PerRank) -> None:
        self.call(layouts.LAUNCH, start, ns, name)
        blocks = np.where(task_type == OperatorType.AI_CORE, BLOCKS, 0)
        described = {"name": name, "op_type": name, "task_type": task_type, "blocks": blocks}
        self.report("compact.node_basic_info", layouts.NODE_BASIC_INFO, start + ns, **described)

    def queue(
        self, times: Array, stream: PerRank, task: Array, task_type: PerRank, name: PerRank = 0
    ) -> None:
        """Report that the runtime sent tasks to the device."""
        track = {"device": self.device, "stream": stream, "task": task, "task_type": task_type, "name": name}
        self.report("compact.task_track", layouts.TASK_TRACK, times, **track)

    def operator(
        self, start: Array, ns: int, name: Array, stream: Array, task: Array, on_ai_cpu: PerRank
    ) -> None:
        """Report a launch of one kernel."""
        self.launch(start, ns, name, np.where(on_ai_cpu, OperatorType.AI_CPU, OperatorType.AI_CORE))
        task_type = np.where(on_ai_cpu, TaskType.KERNEL_AICPU, TaskType.KERNEL_AICORE)
        self.queue(start + ns // 2, stream, task, task_type, name)

    def collective(self, operations: Rows, ns: int = LAUNCH_NS) -> None:
        """Report the launch of a collective, without what it holds."""
        self.launch(operations["launch"], ns, operations["name"], OperatorType.HCCL)
        self.report(
            "compact.hccl_op_info",
            layouts.HCCL_OP_INFO,
            operations["launch"] + ns,
            data_type=FP16,
            algorithm=self.names.hash(ALGORITHM),
            count=operations["bytes"] // FP16_BYTES,
            group=operations["group"],
        )

    def hccl_tasks(self, stream: str, times: Array, operations: Rows, /, **values: object) -> None:
        """Describe HCCL's tasks. `operations` has a row for each task, and what is not given is unset."""
        described: dict[str, object] = dict.fromkeys(_OPTIONAL_IN_HCCL_INFO, NONE)
        described |= {column: operations[column] for column in ("group", "place", "members")}
        described |= {"tag": operations["name"], "workflow": 1, **values}
        self.report(stream, layouts.HCCL_INFO, times, **described)


class DeviceWriter(_Writer):
    """What the device reports as tasks run. Its `names` are those that are hashed on the device."""

    def ran(self, start: Array, end: Array, stream: PerRank, task: Array, kind: PerRank) -> None:
        """Log the start and the end of tasks."""
        ids = self.id_of(stream, task)
        if self.mode.expanded and not self.mode.chip_950:
            # An event record has the flag of a swap set, although its ids are in their usual places.
            ids = np.where(kind == LogKind.EVENT_RECORD, ids | _SWAPPED, ids)
        self._log(start, end, kind << _KIND_SHIFT, ids, context=0)

    def ran_ffts(self, start: Array, end: Array, stream: Array, task: Array, context: Array | None) -> None:
        """Log FFTS+ tasks or, with a context, their sub-tasks."""
        ids = self.id_of(stream, task)
        if self.mode.expanded:
            in_stream_field = _SWAPPED | (task & (_SWAPPED - 1))
            in_task_field = stream | (task & _SWAPPED)  # The flag took the place of this bit of the task.
            ids = self.id_of(in_stream_field, in_task_field)
        if context is None:
            self._log(start, end, 0, ids, context=0)
        else:
            self._log(start, end, _SUBTASK_START, ids, context)

    def id_of(self, stream: PerRank, task: Array) -> Array:
        """Return the 32 bits that name a task in the device's records."""
        if self.mode.chip_950:
            return task
        return np.asarray(stream | ((task & LOW_HALF) << TASK_ID_BITS))

    def report_from_ai_cpu(self, layout: Layout, times: Array, **values: object) -> None:
        self.append("aicpu.data", times, layout.pack(len(times), **{"time": ticks(times), **values}))

    def _log(self, start: Array, end: Array, head: PerRank, ids: Array, context: PerRank) -> None:
        layout = layouts.DEVICE_LOG_950 if self.mode.chip_950 else layouts.DEVICE_LOG
        for is_end, times in enumerate((start, end)):
            records = layout.pack(len(times), head=head + is_end, id=ids, tick=ticks(times), context=context)
            self.append("stars_soc.data", times, records)
