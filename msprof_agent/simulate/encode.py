"""A rank's launches as records, laid out by the same table that decodes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, dtype_of
from msprof_agent.records.kinds import kind_of
from msprof_agent.records.layout import DEVICE_MAGIC, MAGIC, plain
from msprof_agent.records.sidecars import name_hash
from msprof_agent.simulate.timeline import Launch

BOOT_NS = 10**14
"""The host's monotonic time when the job starts."""
FIRST_TICK = 5 * 10**12
TICK_NS = {"today": 20, "2021": 10}
TYPE_NAMES = {
    "5000_0": "KERNEL_AICORE",
    "5000_52": "FFTS_PLUS",
    "5000_802": "task_track",
    "5500_0": "hccl_info",
    "5500_4": "context_id_info",
    "5500_65537": "master",
    "10000_0": "node_basic_info",
    "10000_5": "launch",
    "10000_10": "hccl_op_info",
}
_ALGORITHM = "MESH-RING"
_QUEUED_NS = 200_000
_THREAD, _STREAM = 1000, 2

Streams = Iterator[tuple[str, bytes]]


def records(table: str, rows: int, arm: str | None = None, **values: object) -> Array:
    """Records of a kind, with their headers. A value of -1 fills a field with ones."""
    kind = kind_of(table)
    result = np.zeros(rows, dtype_of(kind.fields + kind.arms.get(arm or "", ()), kind.size))
    header = result.view("<u2").reshape(rows, kind.size // 2)
    if kind.stream == "stars_soc":
        header[:, 1] = DEVICE_MAGIC
    elif kind.stream != "hwts":
        header[:, :2] = MAGIC, kind.level or kind.tag or 0
        header[:, 2] = kind.type
    for name, value in values.items():
        result[name] = np.asarray(value).astype(result.dtype[name].base)
    return result


class Batch:
    """Launches of one stage, stacked so that a rank's share is one row of each array."""

    def __init__(self, launches: list[Launch]) -> None:
        ranks = len(launches[0].start)
        tasks = [task for launch in launches for task in launch.tasks]

        def stacked(items: list[object], name: str) -> Array:
            columns = np.empty((ranks, len(items)))
            for column, item in enumerate(items):
                columns[:, column] = getattr(item, name)
            return columns.astype(np.int64)

        self.names = {launch.name for launch in launches} | {task.name for task in tasks}
        hashes = {name: name_hash(name) for name in self.names}
        self._own_launches = {n: stacked([*launches], n) for n in ("start", "end", "group", "place")}
        self._own_tasks = {n: stacked([*tasks], n) for n in ("start", "end", "peer")}
        self._launches = Rows(
            name=np.array([launch.name for launch in launches], "S32"),
            hash=np.array([hashes[launch.name] for launch in launches]),
            family=np.array([launch.family for launch in launches]),
            size=np.array([launch.size for launch in launches]),
            tasks=np.array([len(launch.tasks) for launch in launches]),
        )
        self._tasks = Rows(
            {
                n: np.array([getattr(t, n) for t in tasks], np.int64)
                for n in ("plane", "size", "link", "transport", "role", "rdma_type")
            },
            name=np.array([task.name for task in tasks], "S16"),
            hash=np.array([hashes[task.name] for task in tasks], np.int64),
            launch=np.repeat(np.arange(len(launches)), self._launches["tasks"]),
            context=np.concatenate([np.arange(n) for n in self._launches["tasks"]]),
        )

    def share(self, index: int, horizon: float) -> tuple[Rows, Rows]:
        """One rank's launches that began before the horizon, and their HCCL tasks."""
        launches = Rows(self._launches, **{n: rows[index] for n, rows in self._own_launches.items()})
        tasks = Rows(self._tasks, **{n: rows[index] for n, rows in self._own_tasks.items()})
        begun = launches["start"] < horizon
        return launches.take(begun), tasks.take(begun[tasks["launch"]])


@dataclass
class Encoder:
    rank: int
    device: int
    launched: int = 0
    hccl_tasks: int = 0
    names: set[str] = field(default_factory=lambda: {_ALGORITHM})
    """Those that its records use, beside the launches' own."""

    def today(self, launches: Rows, tasks: Rows, horizon: float) -> Streams:
        """A collective is one FFTS+ task, whose sub-tasks are told apart by context."""
        ids, groups = self._number(launches), self._groups(launches)
        called, is_hccl = BOOT_NS + launches["start"] - _QUEUED_NS, launches["tasks"] > 0
        ops, at, of = launches.take(is_hccl), called[is_hccl], tasks["launch"]
        masters = _calls(5500, 0x10001, at + 1000, at + 5000, ops["hash"])
        calls = np.concatenate([masters, _calls(10000, 5, called, called + 6000, launches["hash"])])
        yield "aging.api_event.data", calls[np.argsort(np.append(at, called), kind="stable")].tobytes()
        track = {"device_id": self.device, "stream_id": _STREAM, "task_id": ids, "batch_id": ids >> 16}
        yield _stamped("compact.task_track", called + 4000, task_type=52 * is_hccl, **track)
        operator = {"op_name": launches["hash"], "op_type": launches["hash"], "block_dims": 20 * ~is_hccl}
        yield _stamped("compact.node_basic_info", called + 5500, task_type=9 * is_hccl, **operator)
        yield _stamped(
            "compact.hccl_op_info",
            at + 5600,
            data_type=3,
            group_name=groups[is_hccl],
            count=1,
            algorithm=name_hash(_ALGORITHM),
        )
        ranges = np.zeros((ops.size, 55), np.int64)
        ranges[:, 1] = ops["tasks"] - 1
        contexts = {"op_name": ops["hash"], "context_num": 2, "context_ids": ranges}
        yield _stamped("additional.context_id_info", at + 2000, level=5500, **contexts)
        yield _stamped(
            "additional.hccl_info",
            called[of] + 3000,
            name=tasks["hash"],
            group_name=groups[of],
            local_rank=launches["place"][of],
            rank_size=launches["size"][of],
            context_id=tasks["context"],
            op=NONE,
            data_type=NONE,
            work_flow_mode=1,
            ccl_tag=launches["hash"][of],
            **_described(tasks),
        )
        spans = Rows(
            start=np.append(launches["start"], tasks["start"]),
            end=np.append(launches["end"], tasks["end"]),
            event=np.repeat([0, 34], [launches.size, tasks.size]),
            task_word=np.append(ids, ids[of]),
            context_id=np.append(0 * ids, tasks["context"]),
        )
        events = _events(spans, horizon, TICK_NS["today"])
        yield (
            "stars_soc.data",
            records("device_log", events.size, None, stream_word=_STREAM, **events).tobytes(),
        )

    def in_2021(self, launches: Rows, tasks: Rows, horizon: float) -> Streams:
        """Each plane has a stream of its own, and a `Flag` opens each collective."""
        ids, groups, is_kernel = self._number(launches), self._groups(launches), launches["tasks"] == 0
        kernels, of = launches.take(is_kernel), tasks["launch"]
        yield (
            "Framework.task_desc_info",
            records(
                "ge_task",
                kernels.size,
                op_name=kernels["name"],
                op_type=kernels["name"],
                block_dims=20,
                stream_id=_STREAM,
                task_id=ids[is_kernel],
                time_stamp=BOOT_NS + kernels["start"] - _QUEUED_NS,
            ).tobytes(),
        )
        task_ids, streams = self.hccl_tasks + np.arange(tasks.size), _STREAM + 1 + tasks["plane"]
        self.hccl_tasks += tasks.size
        described = dict(
            _described(tasks), task_id=task_ids, stream_id=streams, name=tasks["name"], ts=tasks["start"]
        )
        written = np.zeros(tasks.size, "V104")
        for name in np.unique(tasks["name"]).tolist():
            arm, rows = kind_of("hccl").arm_of(plain(name.decode())), tasks["name"] == name
            fields = {field.name for field in kind_of("hccl").fields + kind_of("hccl").arms[str(arm)]}
            values = {key: column[rows] for key, column in described.items() if key in fields}
            written[rows] = records("hccl", rows.sum(), arm, device_id=self.device, **values).view("V104")
        for n in np.flatnonzero(~is_kernel):
            name = f"HCCL.{launches['name'][n].decode()}{launches['family'][n]}_{launches['group'][n]}"
            both = {"device_id": self.device, "stream_id": _STREAM, "ts": launches["start"][n]}
            flag = records(
                "hccl",
                1,
                "flag",
                name=b"Flag",
                group_name=groups[n],
                ccl_tag=launches["hash"][n],
                local_rank=self.rank,
                **both,
            )
            stage = records(
                "hccl",
                1,
                "stage",
                name=b"stage0-step0",
                rank=launches["place"][n],
                rank_size=launches["size"][n],
                **both,
            )
            yield name, flag.tobytes() + stage.tobytes() + written[of == n].tobytes()
        spans = Rows(
            start=np.append(kernels["start"], tasks["start"]),
            end=np.append(kernels["end"], tasks["end"]),
            event=np.zeros(kernels.size + tasks.size, np.int64),
            task_id=np.append(ids[is_kernel], task_ids),
            stream_id=np.append(np.full(kernels.size, _STREAM), streams),
        )
        events = _events(spans, horizon, TICK_NS["2021"])
        yield "hwts.data", records("hwts", events.size, None, **events).tobytes()

    def _number(self, launches: Rows) -> Array:
        self.launched += launches.size
        return np.arange(self.launched - launches.size, self.launched)

    def _groups(self, launches: Rows) -> Array:
        names = [
            f"{family}_{group}" for family, group in zip(launches["family"], launches["group"], strict=True)
        ]
        hashes = {name: name_hash(name) for name in set(names)}
        self.names |= {name for name in hashes if not name.startswith("_")}
        return np.array([hashes[name] for name in names], np.int64)


def _calls(level: int, type: int, start: Array, end: Array, item: Array) -> Array:
    fields = {"level": level, "name": type, "start_ns": start, "end_ns": end, "item": item}
    return records("api_event", len(start), None, thread_id=_THREAD, **fields).view("V40")


def _stamped(stream: str, times: Array, **values: object) -> tuple[str, bytes]:
    made = records(stream.partition(".")[2], len(times), None, thread_id=_THREAD, time_ns=times, **values)
    return f"aging.{stream}", made.tobytes()


def _described(tasks: Rows) -> dict[str, Array]:
    fields = {"plane_id": "plane", "remote_rank": "peer", "link_type": "link", "transport_type": "transport"}
    fields |= {"size": "size", "role": "role", "type": "rdma_type"}
    return {field: tasks[column] for field, column in fields.items()}


def _events(spans: Rows, horizon: float, tick_ns: int) -> Rows:
    """A start and an end for each span, in the order in which they happen."""
    times = np.append(spans.pop("start"), spans.pop("end"))
    events = Rows.concat([spans, Rows(spans, event=spans["event"] + 1)])
    events["time_ns"] = FIRST_TICK + times // tick_ns
    order = np.argsort(times, kind="stable")
    return events.take(order[times[order] < horizon])
