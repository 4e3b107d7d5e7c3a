"""Encodes one rank's events in the format of 2021, where a `Flag` opens each collective."""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.simulate.encoders import layouts
from msprof_agent.simulate.encoders.layouts import BOOT_NS, TICK_NS_2021, ticks
from msprof_agent.simulate.encoders.numbering import TaskIds
from msprof_agent.simulate.encoders.writers import BLOCKS, Dictionary, OperatorType, Streams
from msprof_agent.simulate.events import HORIZON, Activity, RankEvents

_PLANE_STREAMS = 100
"""Each plane has a stream of its own, numbered from this many times the caller's."""


class Encoder2021:
    """Takes a rank's steps in order, and keeps the ids and names that it has handed out."""

    def __init__(self, rank: int, device: int) -> None:
        self._rank = rank
        self._device = device
        self._ids = TaskIds(by_stream=True)
        self._names = Dictionary()

    def start(self, time_ns: int) -> Streams:
        """This format writes nothing when the profile starts."""
        return {}

    def encode(self, events: RankEvents, horizon: float = HORIZON) -> Streams:
        """Return the records of whole steps, as far as they come before the horizon."""
        events = events.on_device()
        events = events.select(events.operations["launch"] < horizon)
        activity = events.operations["activity"]
        kernels = events.operations.take(activity <= Activity.AI_CPU_KERNEL)
        kernels["task"] = self._ids.take(kernels["stream"])
        collectives = events.select(activity >= Activity.COLLECTIVE)
        tasks = collectives.tasks
        tasks["stream"] = collectives.of_tasks("stream") * _PLANE_STREAMS + tasks["plane"]
        tasks["task"] = self._ids.take(tasks["stream"])
        names = _texts(kernels["name"], events)
        described = layouts.GE_TASK.pack(
            kernels.size,
            task_type=np.where(
                kernels["activity"] == Activity.KERNEL, OperatorType.AI_CORE, OperatorType.AI_CPU
            ),
            name=names,
            op_type=names,
            blocks=BLOCKS,
            stream=kernels["stream"],
            task=kernels["task"],
            time=BOOT_NS + kernels["launch"],
        )
        return {
            "Framework.task_desc_info": described.tobytes(),
            **self._collectives(collectives),
            "hwts.data": _device_log([kernels, tasks], horizon),
            "Framework.hash_dic": self._names.flush(),
        }

    def stop(self) -> Streams:
        """This format holds nothing back."""
        return {}

    def _collectives(self, events: RankEvents) -> Streams:
        """Return HCCL's records. Each kind of collective in each group has a file of its own."""
        operations = events.operations
        common = {"device": self._device, "stream": operations["stream"], "time": operations["launch"]}
        flags = layouts.HCCL_FLAG.pack(
            operations.size,
            name=b"Flag",
            ccl_tag=self._names.use(operations["name"], events.names),
            group=self._names.use(operations["group"], events.names),
            rank=self._rank,
            **common,
        )
        place = {"place": operations["place"], "members": operations["members"]}
        stages = layouts.HCCL_STAGE.pack(operations.size, name=b"stage0-step0", **place, **common)
        rows = np.arange(operations.size)
        owners = np.concatenate([rows, rows, events.tasks["operation"]])
        order = np.argsort(owners, kind="stable")
        records = np.concatenate([flags, stages, self._tasks(events)])[order]
        names = operations["name"][owners[order]]
        groups = operations["group"][owners[order]]
        pairs = zip(operations["name"].tolist(), operations["group"].tolist(), strict=True)
        files = {}
        for name, group in dict.fromkeys(pairs):
            in_file = (names == name) & (groups == group)
            files[f"HCCL.{events.names[name]}{events.names[group]}"] = records[in_file].tobytes()
        return files

    def _tasks(self, events: RankEvents) -> Array:
        tasks = Rows(events.tasks, name=_texts(events.tasks["name"], events), time=events.of_tasks("launch"))
        is_rdma = tasks["rdma_type"] != NONE
        is_notify = tasks["link"] == NONE
        records = layouts.HCCL_COPY.pack(tasks.size)
        for layout, chosen in (
            (layouts.HCCL_NOTIFY, is_notify),
            (layouts.HCCL_RDMA, is_rdma),
            (layouts.HCCL_COPY, ~is_notify & ~is_rdma),
        ):
            values = {name: tasks[name][chosen] for name in layout.dtype.names or () if name in tasks}
            records[chosen] = layout.pack(chosen.sum(), device=self._device, **values)
        return records


def _texts(hashes: Array, events: RankEvents) -> Array:
    """Return the name behind each hash, as bytes."""
    distinct, index = np.unique(hashes, return_inverse=True)
    return np.array([events.names[key].encode() for key in distinct.tolist()], bytes)[index]


def _device_log(parts: list[Rows], horizon: float) -> bytes:
    """Return a start and an end for each task, in the order in which they happen."""
    edges = Rows.concat(
        [
            Rows(time=part[edge], is_end=np.full(part.size, is_end), stream=part["stream"], task=part["task"])
            for is_end, edge in enumerate(("start", "end"))
            for part in parts
        ]
    )
    order = np.argsort(edges["time"], kind="stable")
    edges = edges.take(order[edges["time"][order] < horizon])
    tick = ticks(edges.pop("time"), TICK_NS_2021)
    return layouts.HWTS_LOG.pack(edges.size, tick=tick, **edges).tobytes()
