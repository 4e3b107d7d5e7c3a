"""The records of operations whose tasks are all queued by the host."""

from typing import Protocol

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.simulate.encoders import layouts
from msprof_agent.simulate.encoders.numbering import places_within
from msprof_agent.simulate.encoders.writers import (
    FP16_BYTES,
    LAUNCH_NS,
    DeviceWriter,
    HostWriter,
    LogKind,
    TaskType,
)
from msprof_agent.simulate.events import Activity, RankEvents

TASK_COLUMNS = ("peer", "bytes", "link", "transport", "role", "rdma_type")
"""These are written as the events have them."""

# HCCL's call into the runtime, and the records inside it, from the start of the launch.
_CALL_AT_NS = 1_000
_CALL_NS = 4_000
_INSIDE_CALL_NS = 3_000

_SOLO_AT_NS = LAUNCH_NS + 1_000
_SOLO_NS = 1_000


class Style(Protocol):
    """One way to run an operation. Operations come with the id of their first `task`."""

    tasks_on_stream: int
    """How many tasks an operation puts on its caller's stream."""

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        """Write what the host reports at each launch, or once when a graph is captured."""

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        """Write what the device reports each time that the operations run."""


def operator_of(collective: str) -> str:
    """Return HCCL's own word for a collective: `allreduce` for `hcom_allReduce_`."""
    return collective.removeprefix("hcom_").strip("_").lower()


def notify_ids(tasks: Rows) -> Array:
    """Return the notify of each task that only signals. Each plane has one of its own."""
    return np.where(tasks["link"] == NONE, tasks["plane"] + 1, NONE)


class KernelLaunches:
    """A launch with one task."""

    tasks_on_stream = 1

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        kernels = events.operations
        on_ai_cpu = kernels["activity"] == Activity.AI_CPU_KERNEL
        names = host.names.use(kernels["name"], events.names)
        host.operator(kernels["launch"], LAUNCH_NS, names, kernels["stream"], kernels["task"], on_ai_cpu)

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        kernels = events.operations
        kind = np.where(kernels["activity"] == Activity.AI_CPU_KERNEL, LogKind.AI_CPU, LogKind.KERNEL)
        device.ran(kernels["start"], kernels["end"], kernels["stream"], kernels["task"], kind)


class StreamEvents:
    """A task with no launch, through which one stream waits for another."""

    tasks_on_stream = 1

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        rows = events.operations
        task_type = np.where(
            rows["activity"] == Activity.EVENT_WAIT, TaskType.EVENT_WAIT, TaskType.EVENT_RECORD
        )
        host.queue(rows["launch"], rows["stream"], rows["task"], task_type)

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        rows = events.operations
        kind = np.where(rows["activity"] == Activity.EVENT_WAIT, LogKind.EVENT_WAIT, LogKind.EVENT_RECORD)
        device.ran(rows["start"], rows["end"], rows["stream"], rows["task"], kind)


class FftsCollectives:
    """A collective is one FFTS+ task, whose sub-tasks are told apart by context."""

    tasks_on_stream = 1

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        operations = events.operations
        tasks = events.tasks
        inside = _launch_one_task(events, host, "Launch_Ffts", TaskType.FFTS_PLUS)
        counts = np.bincount(tasks["operation"], minlength=operations.size)
        contexts = {"name": operations["name"], "count": 2, "last_context": counts - 1}
        host.report("additional.context_id_info", layouts.CONTEXT_ID_INFO, inside, **contexts)
        host.hccl_tasks(
            "unaging.additional.hccl_info",
            inside[tasks["operation"]],
            Rows({column: events.of_tasks(column) for column in ("name", "group", "place", "members")}),
            name=host.names.use(tasks["name"], events.names),
            plane=tasks["plane"],
            context=places_within(tasks["operation"]),
            notify=notify_ids(tasks),
            **{column: tasks[column] for column in TASK_COLUMNS},
        )

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        whole = events.operations
        tasks = events.tasks
        device.ran_ffts(whole["start"], whole["end"], whole["stream"], whole["task"], context=None)
        context = places_within(tasks["operation"])
        device.ran_ffts(
            tasks["start"], tasks["end"], events.of_tasks("stream"), events.of_tasks("task"), context
        )


class AivCollectives:
    """A collective is one kernel on the vector cores, which shows nothing of its waits and copies."""

    tasks_on_stream = 1

    def describe(self, events: RankEvents, host: HostWriter) -> None:
        operations = events.operations
        inside = _launch_one_task(events, host, "AivKernel", TaskType.KERNEL_AIVEC)
        names = host.names.use(operations["name"], events.names, lambda name: f"{operator_of(name)}AivKernel")
        host.hccl_tasks("additional.hccl_info", inside, operations, name=names, bytes=operations["bytes"])

    def run(self, events: RankEvents, device: DeviceWriter) -> None:
        rows = events.operations
        device.ran(rows["start"], rows["end"], rows["stream"], rows["task"], LogKind.KERNEL)


def describe_solo_groups(events: RankEvents, host: HostWriter, group: str) -> None:
    """Follow each collective with the launch of an all-reduce in a group of one rank, which runs nothing."""
    operations = events.operations
    launches = operations["launch"][operations["activity"] == Activity.COLLECTIVE] + _SOLO_AT_NS
    solo = Rows(
        launch=launches,
        name=np.full(len(launches), host.names.hash("hcom_allReduce_")),
        group=np.full(len(launches), host.names.hash(group)),
        bytes=np.full(len(launches), FP16_BYTES),
    )
    host.collective(solo, _SOLO_NS)


def launch_collectives(events: RankEvents, host: HostWriter) -> None:
    host.names.use(events.operations["name"], events.names)
    host.names.use(events.operations["group"], events.names)
    host.collective(events.operations)


def _launch_one_task(events: RankEvents, host: HostWriter, call: str, task_type: TaskType) -> Array:
    """Launch collectives that are one task each, and give a time inside the call that queued it."""
    operations = events.operations
    launch_collectives(events, host)
    host.call(layouts.HCCL_CALL, operations["launch"] + _CALL_AT_NS, _CALL_NS, host.names.hash(call))
    inside = operations["launch"] + _INSIDE_CALL_NS
    host.queue(inside, operations["stream"], operations["task"], task_type)
    return inside
