"""The join of today's format: launch, operator, task, HCCL records and measured times.

Task ids wrap, so one id has many launches. A task belongs to the latest launch of its id before it
began. That needs no count of wraps, which ageing would throw off on one side or the other.
"""

import numpy as np

from msprof_agent.arrays import (
    NEVER,
    NONE,
    Array,
    Index,
    Rows,
    Timeline,
    at,
    groups_of,
    mix,
    ordinals,
    reduce_by,
    starts_of,
)
from msprof_agent.readers.raw.facts import FactSet, split_key, whole_task
from msprof_agent.readers.raw.joined import Joined, shapes_of, spans_of
from msprof_agent.records.enums import DATA_TYPE

CLOCK_SLACK_NS = 20_000_000
"""How far a device's clock may seem to run behind the host's. Ids cannot wrap this fast."""

REPLAYED = "tasks ran more often than they were launched: graph replay, or lost host records"
ELSEWHERE = "collectives have no HCCL tasks: HCCL ran from the AI CPU, or was not profiled"
UNLAUNCHED = "HCCL records lie in no launch, so they are only in hccl_info"


class Calls:
    """API records of one kind, which enclose the records that their thread wrote meanwhile."""

    def __init__(self, calls: Rows) -> None:
        self.rows = calls.take(np.argsort(calls["time"], kind="stable"))
        self._by_thread = dict(groups_of(self.rows["thread"]))

    def around(self, records: Rows) -> Array:
        call = np.full(records.size, NONE)
        for thread, rows in groups_of(records["thread"]):
            if (own := self._by_thread.get(thread)) is not None:
                call[rows] = at(
                    own, np.searchsorted(self.rows["time"][own], records["time"][rows], "right") - 1
                )
        return np.where(records["time"] <= at(self.rows["end"], call), call, NONE)


class Cann8Join:
    """Besides what `Joined` lists, tasks and ops get `begun`, `needs` and `complete` times for `Window`."""

    def __init__(self, facts: FactSet, *, has_device_log: bool, aligned: bool) -> None:
        self._facts, self._has_device_log = facts, has_device_log
        self._launches = Calls(facts["launch"])
        self._tracks = facts["track"]
        self._launch_of_track = self._launches.around(self._tracks)
        launched = at(self._launches.rows["time"], self._launch_of_track)
        self._tracks["needs"] = np.where(launched == NONE, self._tracks["time"], launched)
        self._spans = spans_of(facts["event"])
        self._match_tracks(aligned)

    def join(self) -> Joined:
        ops, hccl, unlaunched = self._collectives()
        tasks, shapes = self._tasks(ops["launch"])
        joined = Joined(tasks, ops, hccl, shapes)
        lonely = self._facts["collective"]
        joined.oddities = {
            REPLAYED: self._spans["start"][self._spans["replayed"]],
            ELSEWHERE: lonely["time"][~np.isin(self._launches.around(lonely), ops["launch"])],
            UNLAUNCHED: unlaunched,
        }
        return joined

    def waiting_since(self, now: int) -> Array:
        """The launch times of tasks that, at `now`, had neither begun nor been overtaken on their stream."""
        if not self._has_device_log:
            return np.zeros(0, np.int64)
        begun = self._spans["track"][(self._spans["track"] != NONE) & (self._spans["start"] < now)]
        device, stream, _, _ = split_key(self._tracks["key"])
        streams, lane = np.unique(device << 16 | stream, return_inverse=True)
        reached = reduce_by(np.maximum, lane[begun], self._tracks["time"][begun], len(streams), NONE)
        waiting = self._tracks["time"] >= reached[lane]
        waiting[begun] = False
        return self._tracks["needs"][waiting]

    def _match_tracks(self, aligned: bool) -> None:
        spans = self._spans
        timeline = Timeline(self._tracks["key"], self._tracks["time"])
        begun = spans["start"] + CLOCK_SLACK_NS if aligned else np.full(spans.size, NEVER)
        first, latest = timeline.places(whole_task(spans["key"]), begun)
        # No two runs of an id share a launch: where they would, the earlier run takes the launch before.
        stride = 2 * (spans.size + self._tracks.size)
        lift = np.cumsum(starts_of(spans["key"])) * stride - np.arange(spans.size)
        own = np.minimum.accumulate((latest + lift)[::-1])[::-1] - lift
        spans["track"] = at(timeline.order, np.where(own >= first, own, NONE))
        spans["replayed"] = (own < first) & (latest >= first)

    def _tasks(self, collective_launches: Array) -> tuple[Rows, dict[int, tuple[str, ...]]]:
        tracks, operators, tensors = self._tracks, self._facts["operator"], self._facts["tensors"]
        if self._has_device_log:
            tasks = self._spans.take(split_key(self._spans["key"])[3] == NONE)
            tasks["begun"], tasks["complete"] = (
                tasks["start"],
                np.where(tasks["end"] == NONE, NEVER, tasks["end"]),
            )
        else:
            never = np.full(tracks.size, NONE)
            tasks = Rows(key=tracks["key"], track=np.arange(tracks.size), start=never, end=never)
            tasks["begun"] = tasks["complete"] = tracks["time"]
        track = tasks["track"]
        launch = at(self._launch_of_track, track)
        # A launch can hold several operators, such as a memset and the kernel. Its tasks take them in order.
        place = at(ordinals(self._launch_of_track), track, 0)
        operator = np.where(launch == NONE, NONE, Index(self._launches.around(operators)).nth(launch, place))
        name = np.where(
            operator == NONE, at(self._launches.rows["name"], launch, 0), at(operators["op_name"], operator)
        )
        owners = mix(self._launches.around(tensors), tensors["op_name"])
        tasks["shape"], shapes = shapes_of(owners, tensors, mix(launch, name), DATA_TYPE)
        tasks["type"] = at(tracks["type"], track, 0)
        tasks.update(
            needs=np.minimum(at(tracks["needs"], track, NEVER), tasks["begun"]),
            batch=at(tracks["batch"], track),
            name=np.where(name == 0, tasks["type"], name),
            op_type=at(operators["op_type"], operator, 0),
            block_dims=at(operators["block_dims"], operator),
            model_id=np.full(tasks.size, NONE),
            is_hccl=np.isin(launch, collective_launches),
            core=at(operators["task_type"], operator),
            launch_id=at(self._launches.rows["id"], launch),
            launched=at(self._launches.rows["time"], launch),
        )
        return tasks, shapes

    def _collectives(self) -> tuple[Rows, Rows, Array]:
        hccl, calls, spans = self._facts["hccl"], Calls(self._facts["hccl_call"]), self._spans
        launch = self._launches.around(hccl)
        unlaunched = hccl["time"][launch == NONE]
        if len(unlaunched):
            hccl, launch = hccl.take(launch != NONE), launch[launch != NONE]
        track = at(Index(calls.around(self._tracks)).nth(np.arange(calls.rows.size)), calls.around(hccl))
        by_task = Index(spans["track"] << 20 | split_key(spans["key"])[3] + 1)
        span = np.where(
            track == NONE, NONE, by_task.nth(track << 20 | hccl["context_id"].clip(NONE, 0xFFFF) + 1)
        )
        parent = at(by_task.nth(np.arange(self._tracks.size) << 20), track)
        launches, first, hccl["op"] = np.unique(launch, return_index=True, return_inverse=True)
        hccl.update(
            key=at(self._tracks["key"], track), start=at(spans["start"], span), end=at(spans["end"], span)
        )
        # A sub-task that left no record is over once its whole task is.
        over = np.where(hccl["end"] == NONE, at(spans["end"], parent), hccl["end"])
        complete = reduce_by(np.maximum, hccl["op"], np.where(over == NONE, NEVER, over), len(first), 0)
        device = reduce_by(np.maximum, hccl["op"], split_key(hccl["key"])[0], len(first), NONE)
        rows = self._launches.rows.take(launches)
        ops = Rows(
            launch=launches,
            launch_id=rows["id"],
            launched=rows["time"],
            device=device,
            group=hccl["group_name"][first],
            name=rows["name"],
            local_rank=hccl["local_rank"][first],
            global_rank=np.full(len(first), NONE),
            rank_size=hccl["rank_size"][first],
            done=complete < NEVER,
            begun=rows["time"],
            needs=rows["time"],
            complete=np.maximum(rows["end"], complete) if self._has_device_log else rows["end"],
        )
        return ops, hccl, unlaunched
