"""Encodes one rank's events in the format of CANN 8 and 9, in any combination of modes."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from msprof_agent.arrays import Array, Rows
from msprof_agent.errors import UsageError
from msprof_agent.simulate.encoders import from_ai_cpu, from_host, graphs, layouts
from msprof_agent.simulate.encoders.from_host import Style
from msprof_agent.simulate.encoders.numbering import TaskIds
from msprof_agent.simulate.encoders.writers import (
    API_STREAM,
    DeviceWriter,
    Dictionary,
    HostWriter,
    Streams,
    TaskType,
)
from msprof_agent.simulate.events import COMPUTE_STREAM, HORIZON, LAUNCH_LATENCY_NS, Activity, RankEvents
from msprof_agent.simulate.job import SHORTEST_LAUNCH_NS
from msprof_agent.simulate.modes import Mode

EXPANDED_STREAM_OFFSET = 4096
"""Expanded stream ids start here, where the old rule would read them wrongly."""
FIRST_AI_CPU_TASK = 65_500
"""A group's streams are older than the profile. From here their ids wrap even in a short run."""

_HASHES = "unaging.additional.hash_dic"
_TYPE_NAMES = {f"5000_{task_type.value}": task_type.name for task_type in TaskType} | {
    "5000_802": "task_track",
    "5000_803": "capture_stream_info",
    "5000_804": "expand_stream_spec",
    "5000_805": "capture_op_info",
    "5000_808": "task_track_v2",
    "5000_809": "capture_stream_info_v2",
    "5500_0": "hccl_info",
    "5500_4": "context_id_info",
    "5500_65537": "master",
    "10000_0": "node_basic_info",
    "10000_5": "launch",
    "10000_10": "hccl_op_info",
    "10000_12": "mc2_comm_info",
}
_ID_COLUMNS = ("stream", "task", "lane", "kernel_stream", "kernel_task")


class _StyleNumber(IntEnum):
    """The values of the operations' column `style`."""

    KERNELS = 0
    EVENTS = 1
    FFTS = 2
    AIV = 3
    AI_CPU = 4
    FUSED = 5


class Encoder:
    """Takes a rank's steps in order, and keeps the ids and names that it has handed out."""

    def __init__(self, mode: Mode, device: int, solo_group: str) -> None:
        self._mode = mode
        self._device = device
        self._solo_group = solo_group
        self._first_stream = EXPANDED_STREAM_OFFSET if mode.expanded else 0
        self._ids = TaskIds(by_stream=not mode.chip_950)
        lane_ids = self._ids if mode.chip_950 else TaskIds(by_stream=True, first=FIRST_AI_CPU_TASK)
        self._styles: dict[int, Style] = {
            _StyleNumber.KERNELS: from_host.KernelLaunches(),
            _StyleNumber.EVENTS: from_host.StreamEvents(),
            _StyleNumber.FFTS: from_host.FftsCollectives(),
            _StyleNumber.AIV: from_host.AivCollectives(),
            _StyleNumber.AI_CPU: from_ai_cpu.AiCpuCollectives(lane_ids),
            _StyleNumber.FUSED: from_ai_cpu.FusedCollectives(lane_ids),
        }
        self._lanes = from_ai_cpu.Lanes(self._first_stream)
        self._names = Dictionary()
        self._device_names = Dictionary()
        self._graph: Rows | None = None
        self._held_back: Streams = {}

    def start(self, time_ns: int) -> Streams:
        """Return what is written when the profile starts."""
        host = self._host_writer()
        if self._mode.expanded:
            spec = layouts.EXPAND_STREAM_SPEC
            host.report("unaging.compact.expand_stream_spec", spec, np.array([time_ns]), expanded=1)
        types = "".join(f"{key}:{name}\n" for key, name in _TYPE_NAMES.items())
        return host.streams(HORIZON) | {"unaging.additional.type_info_dic": types.encode()}

    def encode(self, events: RankEvents, horizon: float = HORIZON) -> Streams:
        """Return the records of whole steps, as far as they come before the horizon."""
        events = events.on_device()
        events.operations["style"] = self._style_of(events.operations)
        host = self._host_writer()
        device = DeviceWriter(self._mode, self._device_names)
        streams: Streams = {}
        if self._mode.graph:
            if self._graph is None:
                streams = self._capture(events)
            self._replay(events, host, device)
        else:
            events = events.select(events.operations["launch"] < horizon - SHORTEST_LAUNCH_NS)
            self._number(events, host)
            self._describe(events, host)
        for style, chosen in self._by_style(events):
            style.run(chosen, device)
        return streams | host.streams(horizon) | device.streams(horizon) | {_HASHES: self._names.flush()}

    def stop(self) -> Streams:
        """Return what is written only at the stop: a graph's launches, and names hashed on the device."""
        return self._held_back | {_HASHES: self._device_names.flush()}

    def _style_of(self, operations: Rows) -> Array:
        """Return the number of each operation's style. The first rule that fits decides."""
        mode = self._mode
        activity = operations["activity"]
        rules = {
            _StyleNumber.KERNELS: np.isin(activity, (Activity.KERNEL, Activity.AI_CPU_KERNEL)),
            _StyleNumber.EVENTS: np.isin(activity, (Activity.EVENT_RECORD, Activity.EVENT_WAIT)),
            _StyleNumber.FUSED: (operations["fusable"] == 1) & mode.mc2,
            _StyleNumber.AIV: (activity == Activity.COLLECTIVE) & mode.aiv,
        }
        otherwise = _StyleNumber.AI_CPU if mode.aicpu else _StyleNumber.FFTS
        return np.select(list(rules.values()), list(rules), otherwise)

    def _by_style(self, events: RankEvents) -> Iterator[tuple[Style, RankEvents]]:
        styles = events.operations["style"]
        for number in np.unique(styles).tolist():
            yield self._styles[number], events.select(styles == number)

    def _number(self, events: RankEvents, host: HostWriter, stream_offset: int = 0) -> None:
        """Give the operations their streams and tasks, which are the `_ID_COLUMNS`."""
        operations = events.operations
        operations["stream"] = operations["stream"] + self._first_stream + stream_offset
        counts = np.array([style.tasks_on_stream for style in self._styles.values()])[operations["style"]]
        operations["task"] = self._ids.take(operations["stream"], counts)
        has_lane = np.isin(operations["style"], (_StyleNumber.AI_CPU, _StyleNumber.FUSED))
        operations["lane"] = np.zeros(operations.size, np.int64)
        operations["lane"][has_lane] = self._lanes.assign(events.select(has_lane), host)
        operations["kernel_stream"] = np.where(has_lane, operations["lane"] + stream_offset, 0)
        operations["kernel_task"] = self._ids.take(operations["kernel_stream"], has_lane.astype(np.int64))

    def _describe(self, events: RankEvents, host: HostWriter) -> None:
        for style, chosen in self._by_style(events):
            style.describe(chosen, host)
        if self._mode.solo:
            from_host.describe_solo_groups(events, host, self._solo_group)

    def _capture(self, events: RankEvents) -> Streams:
        """Describe the first step as a graph, and once more as a graph that never runs."""
        step = events.select(events.operations["step"] == events.operations["step"][0])
        graph = step.operations
        host = graphs.CaptureWriter(self._mode, self._names, self._device)
        unused = graphs.UnusedCaptureWriter(self._mode, self._names, self._device)
        self._number(step, host, graphs.MODEL_STREAM_OFFSET)
        host.model_streams(np.setdiff1d([graph["stream"], graph["kernel_stream"]], [0]))
        streams: Streams = {}
        for writer, captured in ((unused, graphs.UNUSED_CAPTURED_NS), (host, graphs.CAPTURED_NS)):
            graph["launch"] = captured + SHORTEST_LAUNCH_NS * np.arange(graph.size)
            self._describe(step, writer)
            for stream, data in writer.streams(HORIZON).items():
                streams[stream] = streams.get(stream, b"") + data
        launches = f"unaging.{API_STREAM}"
        self._held_back = {launches: streams.pop(launches, b"")}
        self._graph = graph
        return streams

    def _replay(self, events: RankEvents, host: HostWriter, device: DeviceWriter) -> None:
        """Give each step the graph's ids."""
        assert self._graph is not None
        operations = events.operations
        _, first_rows = np.unique(operations["step"], return_index=True)
        if not np.array_equal(operations["name"], np.tile(self._graph["name"], len(first_rows))):
            raise UsageError("only a job whose steps all have the same operations can run as a graph")
        operations.update({column: np.tile(self._graph[column], len(first_rows)) for column in _ID_COLUMNS})
        stream = np.full(len(first_rows), self._first_stream + COMPUTE_STREAM)
        replays = Rows(launch=operations["launch"][first_rows], stream=stream, task=self._ids.take(stream))
        graphs.execute_model(replays, host, device)
        # Nothing is launched ahead in a graph, so an AI CPU kernel runs just before its collective.
        operations["launch"] = operations["start"] - LAUNCH_LATENCY_NS

    def _host_writer(self) -> HostWriter:
        return HostWriter(self._mode, self._names, self._device)
