"""The records of a step that was captured as a graph, and of its replays."""

import numpy as np

from msprof_agent.arrays import Array, Rows
from msprof_agent.simulate.encoders import layouts
from msprof_agent.simulate.encoders.writers import (
    BLOCKS,
    DeviceWriter,
    HostWriter,
    LogKind,
    OperatorType,
    TaskType,
)
from msprof_agent.simulate.events import PerRank

MODEL = 7
MODEL_STREAM_OFFSET = 1000
"""A captured task moves to a model stream, whose id is so much higher than its own stream's."""
CAPTURED_NS = -10 * 10**9
"""When the graph that runs was captured."""
UNUSED_CAPTURED_NS = -20 * 10**9
"""When another graph was captured, which never runs."""

_EXECUTE_NS = (2_000, 3_000)
"""When the task that starts a replay runs, from its launch."""


class CaptureWriter(HostWriter):
    """What was reported while a graph was captured. Only HCCL's operations have launches there."""

    prefix = "unaging"

    def queue(
        self, times: Array, stream: PerRank, task: Array, task_type: PerRank, name: PerRank = 0
    ) -> None:
        super().queue(times, stream, task, task_type, name)
        track = {"device": self.device, "stream": stream, "task": task, "task_type": task_type, "name": name}
        self.report("compact.task_track_v2", layouts.TASK_TRACK_V2, times, **track)

    def operator(
        self, start: Array, ns: int, name: Array, stream: Array, task: Array, on_ai_cpu: PerRank
    ) -> None:
        self.queue(
            start, stream, task, np.where(on_ai_cpu, TaskType.KERNEL_AICPU, TaskType.KERNEL_AICORE), name
        )
        self.report(
            "variable.capture_op_info",
            layouts.CAPTURE_OP_INFO,
            start + ns,
            model=MODEL,
            device=self.device,
            stream=stream,
            task=task,
            task_type=np.where(on_ai_cpu, OperatorType.AI_CPU, OperatorType.AI_CORE),
            blocks=BLOCKS,
            name=name,
            op_type=name,
        )

    def model_streams(self, streams: Array) -> None:
        """Say which stream each model stream was captured from."""
        times = np.full(len(streams), CAPTURED_NS)
        origin = {"model_stream": streams, "stream": streams - MODEL_STREAM_OFFSET, "model": MODEL}
        for stream, layout in (
            ("compact.capture_stream_info", layouts.CAPTURE_STREAM_INFO),
            ("compact.capture_stream_info_v2", layouts.CAPTURE_STREAM_INFO_V2),
        ):
            self.report(stream, layout, times, device=self.device, **origin)


class UnusedCaptureWriter(HostWriter):
    """The records of a graph that never runs. The runtime describes one only at its first replay."""

    prefix = "unaging"

    def queue(
        self, times: Array, stream: PerRank, task: Array, task_type: PerRank, name: PerRank = 0
    ) -> None:
        """Write nothing."""

    def operator(
        self, start: Array, ns: int, name: Array, stream: Array, task: Array, on_ai_cpu: PerRank
    ) -> None:
        """Write nothing."""


def execute_model(replays: Rows, host: HostWriter, device: DeviceWriter) -> None:
    """Write the one task that the host queues for each replay."""
    track = {"stream": replays["stream"], "task": replays["task"], "task_type": TaskType.MODEL_EXECUTE}
    launch = replays["launch"]
    host.report("compact.task_track", layouts.TASK_TRACK, launch, device=host.device, model=MODEL, **track)
    start, end = (launch + offset for offset in _EXECUTE_NS)
    device.ran(start, end, replays["stream"], replays["task"], LogKind.CONDITION)
