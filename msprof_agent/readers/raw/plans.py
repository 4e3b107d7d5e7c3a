"""The collectives as the host describes them, before the device has run any.

A collective is a launch that holds an `hccl_op_info` or HCCL records. Its *plan* gathers what lies in that
launch: its group, its tracks and the records of its tasks.
"""

import numpy as np

from msprof_agent.arrays import NONE, Array, Index, Rows, at, first_rows
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import Traits
from msprof_agent.readers.raw.meanings import AICPU_KERNEL, Meanings, means
from msprof_agent.readers.raw.modes import aiv, mc2
from msprof_agent.readers.raw.timetable import Timetable


class TaskPlans:
    """The plans, in `rows`. Each track, and each HCCL record in `hccl`, is given its `plan`.

    A track also learns its part in the plan. It `is_aicpu_kernel` if it has the AI CPU queue the real tasks,
    and it `is_main` if it is any other task on the caller's stream.
    """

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
        """The times of the HCCL records that lie in no launch."""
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
        holds_records = np.zeros(len(parent) + 1, bool)  # The extra place is the one that NONE points to.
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
        """Give each HCCL record its `plan`, and its `track`, which lies in the same HCCL call."""
        calls = self._timetable.hccl_calls
        tracks = self._timetable.tracks
        tracks["call"] = calls.around(tracks)
        call = calls.around(hccl)
        hccl["track"] = at(first_rows(tracks["call"], calls.rows.size), call)
        hccl["plan"] = self._plan_of_launch[hccl["launch"]]
        aiv.mark_opaque(hccl, at(calls.rows["name"], call, 0), self._meanings)
        return hccl.where(hccl["plan"] != NONE)

    def _place_tracks(self) -> None:
        """Give each track its plan. An AI CPU kernel is known by its type, or by an inner launch."""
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
        """Return a row for each plan, from its launch and from the first of each sort of record in it."""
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
        """Return a plan for each MC2 operator. It is made from one track, since a graph has no launches."""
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
