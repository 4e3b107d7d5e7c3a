"""This rank's part in each collective: its group, its window and its tasks.

A collective is a launch that holds an `hccl_op_info` or HCCL records. It is first *planned* from the host's
records alone. A plan is then *executed* once, or once in each replay of its graph, and the device log gives
each execution its times. An execution that the log has not reached keeps its launch and has no times.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, at, first_rows, reduce_by
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import HCCL_TASK_COLUMNS, Sighting, Sightings, Traits
from msprof_agent.readers.raw.meanings import AICPU_KERNEL, Meanings, means
from msprof_agent.readers.raw.modes import aicpu, aiv, graph, level0, mc2
from msprof_agent.readers.raw.task_ids import device_in
from msprof_agent.readers.raw.timetable import Timetable


class Plans:
    """The collectives as the host describes them. Each track and each HCCL record is given its `plan`."""

    def __init__(self, timetable: Timetable, facts: FactSet, traits: Traits, meanings: Meanings) -> None:
        self._timetable = timetable
        self._meanings = meanings
        launches = timetable.launches
        hccl = facts["hccl"]
        infos = facts["collective"]
        hccl["launch"] = launches.around(hccl)
        infos["launch"] = launches.around(infos)
        self._launch, self._plan_of_launch = self._find_launches(hccl["launch"], infos["launch"])

        self.unlaunched_times = hccl["time"][hccl["launch"] == NONE]
        self.hccl = self._place_hccl(hccl.where(hccl["launch"] != NONE))
        self._place_tracks()
        plans = self._describe(infos.where(infos["launch"] != NONE))
        self.rows = Rows.concat([plans, self._fused_plans(facts["group_streams"], plans)])
        self._complete_groups(facts["group_streams"])

        # Without a track it ran nothing: its group has one rank, or its graph was never replayed.
        only_track_lacks = self.rows["has_records"] & (not traits.has_graphs)
        self.runs = (self.rows["track"] != NONE) | only_track_lacks
        """Whether each plan queued any work."""

    def _find_launches(self, *of_records: Array) -> tuple[Array, Array]:
        """Return the launch of each plan, and for each launch the plan that it is or lies in."""
        parent = self._timetable.launches.parent
        holds_records = np.zeros(len(parent) + 1, bool)
        for launch in of_records:
            holds_records[launch] = True
        holds_records[NONE] = False
        is_inner = holds_records[parent]
        launch = np.flatnonzero(holds_records[:-1] & ~is_inner)
        plan = np.full(len(parent), NONE)
        plan[launch] = np.arange(len(launch))
        inner = np.flatnonzero(is_inner)
        plan[inner] = plan[parent[inner]]
        return launch, plan

    def _place_hccl(self, hccl: Rows) -> Rows:
        """An HCCL record describes the track that lies in the same HCCL call."""
        calls = self._timetable.hccl_calls
        tracks = self._timetable.tracks
        tracks["call"] = calls.around(tracks)
        call = calls.around(hccl)
        hccl["track"] = at(first_rows(tracks["call"], calls.rows.size), call)
        hccl["plan"] = self._plan_of_launch[hccl["launch"]]
        aiv.mark_opaque(hccl, at(calls.rows["name"], call, 0), self._meanings)
        return hccl.where(hccl["plan"] != NONE)

    def _place_tracks(self) -> None:
        tracks = self._timetable.tracks
        plan = at(self._plan_of_launch, tracks["launch"])
        is_inner = tracks["launch"] != at(self._launch, plan)
        on_aicpu = means(tracks["type_number"], AICPU_KERNEL, self._meanings.task_types)
        is_kernel = (plan != NONE) & (is_inner | on_aicpu)
        is_slave = at(self._timetable.hccl_calls.rows["is_slave"], tracks["call"], False)
        tracks.update(
            plan=plan,
            in_collective=plan != NONE,
            is_aicpu_kernel=is_kernel,
            is_main=(plan != NONE) & ~is_kernel & ~is_slave,
        )

    def _describe(self, infos: Rows) -> Rows:
        tracks = self._timetable.tracks
        launches = self._timetable.launches.rows.take(self._launch)
        size = launches.size
        record = first_rows(self.hccl["plan"], size)
        info = first_rows(self._plan_of_launch[infos["launch"]], size)
        main = first_rows(np.where(tracks["is_main"], tracks["plan"], NONE), size)
        kernel = first_rows(np.where(tracks["is_aicpu_kernel"], tracks["plan"], NONE), size)
        transparent = first_rows(np.where(self.hccl["is_opaque"], NONE, self.hccl["plan"]), size)
        return Rows(
            name=launches["name"],
            launch_id=launches["id"],
            launched=launches["time"],
            launch_end=launches["end"],
            track=np.where(main == NONE, first_rows(tracks["plan"], size), main),
            group=np.where(
                record == NONE, at(infos["group_name"], info), at(self.hccl["group_name"], record)
            ),
            local_rank=at(self.hccl["local_rank"], record),
            rank_size=at(self.hccl["rank_size"], record),
            count=at(infos["count"], info),
            data_type=at(infos["data_type"], info),
            algorithm=at(infos["algorithm"], info, 0),
            has_records=record != NONE,
            is_opaque=(record != NONE) & (transparent == NONE),
            on_ccu=at(self.hccl["name"], record) == aiv.CCU_TASK,
            on_aicpu=kernel != NONE,
            fused=np.zeros(size, bool),
        )

    def _fused_plans(self, group_streams: Rows, others: Rows) -> Rows:
        """An MC2 operator is planned from one track, since in a graph it has no launch."""
        tracks = self._timetable.tracks
        track, group = mc2.fused_tracks(tracks, group_streams, self._meanings)
        tracks["plan"][track] = others.size + np.arange(len(track))
        tracks["in_collective"][track] = True
        tracks["is_main"][track] = True
        plans = Rows({name: np.zeros(len(track), column.dtype) for name, column in others.items()})
        plans.update(
            {name: np.full(len(track), NONE) for name in ("local_rank", "rank_size", "count", "data_type")}
        )
        plans.update({name: tracks[name][track] for name in ("name", "launch_id", "launched")})
        plans.update(
            launch_end=tracks["time"][track], track=track, group=group, fused=np.ones(len(track), bool)
        )
        return plans

    def _complete_groups(self, group_streams: Rows) -> None:
        """Where no HCCL record gives a group's size and this rank's place, `mc2_comm_info` may."""
        record = Index(group_streams["group_name"]).nth(self.rows["group"])
        for name in ("local_rank", "rank_size"):
            self.rows[name] = np.where(
                self.rows[name] == NONE, at(group_streams[name], record), self.rows[name]
            )


class Collectives:
    """The executions of the plans, in `ops`, and their tasks, in `hccl`.

    Only the replays launched within `period` are executed, since a few records can stand for very many.
    """

    def __init__(
        self, plans: Plans, timetable: Timetable, aicpu_tasks: Rows, facts: FactSet, period: tuple[int, int]
    ) -> None:
        self._plans = plans
        self._timetable = timetable
        self.ops = self._execute(period)
        host_tasks = self._time_by_records()
        self._time_by_tracks()
        self._find_queueing_periods(facts["marker"])

        ops = self.ops
        parts = [host_tasks.where(~ops["on_aicpu"][host_tasks["op"]])]
        ops["detailed"] = ops["has_records"] & ~ops["is_opaque"] & ~ops["on_aicpu"]
        if aicpu_tasks.size:
            parts.append(aicpu.tasks_of(ops, aicpu_tasks, facts["group_streams"]))
            ops["detailed"][parts[-1]["op"]] = True
        self.hccl = Rows.concat([part.select(HCCL_TASK_COLUMNS) for part in parts])

    def sightings(self) -> Sightings:
        ops = self.ops
        plans = self._plans
        timed = ops["start"] != NONE
        by_host = ~ops["on_aicpu"] & ~ops["fused"]
        chosen = {
            Sighting.TIMED_COLLECTIVE: timed,
            Sighting.DETAILED_COLLECTIVE: timed & ops["detailed"],
            Sighting.HOST_COLLECTIVE: by_host & ops["detailed"],
            Sighting.BARE_COLLECTIVE: ~ops["has_records"] & ~ops["fused"],
            Sighting.AICPU_COLLECTIVE: ops["on_aicpu"],
            Sighting.AICPU_TASKS: ~by_host & ops["detailed"],
            Sighting.AIV_COLLECTIVE: ops["is_opaque"] & ~ops["on_ccu"],
            Sighting.CCU_COLLECTIVE: ops["on_ccu"],
            Sighting.MC2_OPERATOR: ops["fused"],
        }
        return {
            **{sighting: ops["launched"][rows] for sighting, rows in chosen.items()},
            Sighting.EMPTY_COLLECTIVE: plans.rows["launched"][~plans.runs & ~plans.rows["has_records"]],
            Sighting.UNLAUNCHED_HCCL: plans.unlaunched_times,
        }

    def _execute(self, period: tuple[int, int]) -> Rows:
        tracks = self._timetable.tracks
        replays = self._timetable.replays
        running = np.flatnonzero(self._plans.runs)
        graphs = at(tracks["graph"], self._plans.rows["track"][running], 0)
        replayed_at = tracks["launched"][replays["track"]]
        row, replay = graph.executions(
            graphs, replays, (period[0] <= replayed_at) & (replayed_at <= period[1])
        )
        ops = self._plans.rows.take(running[row])
        ops.update(plan=running[row], replay=replay, planned=ops["launched"])
        launch_id, launched = self._timetable.launch_of(ops["track"], replay)
        ops.update(
            launch_id=np.where(replay == NONE, ops["launch_id"], launch_id),
            launched=np.where(replay == NONE, ops["launched"], launched),
            device=at(device_in(tracks["key"]), ops["track"], _only_device(tracks)),
            stream=at(tracks["stream"], ops["track"]),
            global_rank=np.full(ops.size, NONE),
        )
        return ops.take(np.lexsort((ops["planned"], ops["launched"])))

    def _time_by_records(self) -> Rows:
        """Set `start`, `end` and `over` from the tasks that HCCL's records describe, and return those."""
        ops = self.ops
        timetable = self._timetable
        spans = timetable.spans
        op, record = Index(self._plans.hccl["plan"]).matches(ops["plan"])
        tasks = self._plans.hccl.select((*_FROM_RECORD, "track", "context_id"))
        if not np.array_equal(record, np.arange(tasks.size)):
            tasks = tasks.take(record)
        replay = ops["replay"][op]
        span = timetable.span_of(tasks["track"], replay, tasks["context_id"])
        tasks.update(
            op=op,
            stream=at(timetable.tracks["stream"], tasks["track"]),
            task=at(timetable.tracks["task"], tasks["track"]),
            start=at(spans["start"], span),
            end=at(spans["end"], span),
        )
        # A sub-task that left no record is over once its whole task is.
        over = tasks["end"].copy()
        is_open = np.flatnonzero(over == NONE)
        over[is_open] = at(spans["end"], timetable.span_of(tasks["track"][is_open], replay[is_open]))
        ops["over"] = reduce_by(np.maximum, op, np.where(over == NONE, NEVER, over), ops.size, 0)
        start = reduce_by(np.minimum, op, np.where(span == NONE, NEVER, tasks["start"]), ops.size, NEVER)
        end = reduce_by(np.maximum, op, tasks["end"], ops.size, NONE)
        ops["start"] = np.where(start == NEVER, NONE, start)
        ops["end"] = np.where(ops["over"] == NEVER, NONE, end)
        return tasks

    def _time_by_tracks(self) -> None:
        bare = np.flatnonzero(~self.ops["has_records"])
        if len(bare):
            op, track = self._tracks_of(bare, self._timetable.tracks["is_main"])
            windows = level0.windows(self._timetable, op, track, self.ops["replay"][bare][op], len(bare))
            for name, column in windows.items():
                self.ops[name][bare] = column

    def _find_queueing_periods(self, markers: Rows) -> None:
        """Set when the AI CPU queued each collective's tasks. An MC2 operator does so all the while."""
        ops = self.ops
        timetable = self._timetable
        op, track = self._tracks_of(np.arange(ops.size), timetable.tracks["is_aicpu_kernel"])
        kernel_span = timetable.span_of(track, ops["replay"][op])
        periods = aicpu.queueing_periods(op, kernel_span, timetable.spans, markers, ops.size)
        ops["since"] = np.where(ops["fused"], ops["start"], periods["since"])
        ops["until"] = np.where(
            ops["fused"], np.where(ops["end"] == NONE, NEVER, ops["end"]), periods["until"]
        )

    def _tracks_of(self, ops: Array, wanted: Array) -> tuple[Array, Array]:
        """Return the wanted tracks of these executions: the place in `ops` of each, and the track."""
        chosen = np.flatnonzero(wanted)
        op, place = Index(self._timetable.tracks["plan"][chosen]).matches(self.ops["plan"][ops])
        return op, chosen[place]


_FROM_RECORD = tuple(
    name for name in HCCL_TASK_COLUMNS if name not in ("op", "stream", "task", "start", "end")
)


def _only_device(tracks: Rows) -> int:
    """Return the device of a collective whose tracks are missing, if there can be no doubt."""
    devices = device_in(tracks["key"])
    if len(devices) and devices.min() == devices.max():
        return int(devices[0])
    return NONE
