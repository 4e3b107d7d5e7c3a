"""This rank's part in each collective: its window and its tasks.

A plan is *executed* once, or once in each replay of its graph, and the device log gives each execution its
times. An execution that the log has not reached keeps its launch and has no times.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, at, reduce_by
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import HCCL_TASK_COLUMNS, Sightings, Tally
from msprof_agent.readers.raw.modes import aicpu, graph, level0
from msprof_agent.readers.raw.plans import TaskPlans
from msprof_agent.readers.raw.task_ids import device_in
from msprof_agent.readers.raw.timetable import Timetable

_FROM_RECORD = tuple(
    name for name in HCCL_TASK_COLUMNS if name not in ("op", "stream", "task", "start", "end")
)


class Collectives:
    """The executions of the plans, in `ops`, and their tasks, in `hccl`.

    An op has the columns of its plan, and these:

    - `start` and `end` are its window, and `over` is when its last task had finished, or NEVER;
    - `since` and `until` are the period in which the AI CPU queued its tasks;
    - it is `detailed` if its tasks tell its copies and its waits apart.

    Only the replays launched within `period` are executed, since a few records can stand for very many.
    """

    def __init__(
        self,
        plans: TaskPlans,
        timetable: Timetable,
        aicpu_tasks: Rows,
        facts: FactSet,
        period: tuple[int, int],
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
            queued_by_aicpu = aicpu.tasks_of(ops, aicpu_tasks, facts["group_streams"])
            ops["detailed"][queued_by_aicpu["op"]] = True
            parts.append(queued_by_aicpu)
        self.hccl = Rows.concat([part.select(HCCL_TASK_COLUMNS) for part in parts])

    def sightings(self) -> Sightings:
        """Return when each sort of collective was launched."""
        ops = self.ops
        plans = self._plans
        timed = ops["start"] != NONE
        by_host = ~ops["on_aicpu"] & ~ops["fused"]
        chosen = {
            Tally.TIMED_COLLECTIVE: timed,
            Tally.DETAILED_COLLECTIVE: timed & ops["detailed"],
            Tally.HOST_COLLECTIVE: by_host & ops["detailed"],
            Tally.BARE_COLLECTIVE: ~ops["has_records"] & ~ops["fused"],
            Tally.AICPU_COLLECTIVE: ops["on_aicpu"],
            Tally.AICPU_TASKS: ~by_host & ops["detailed"],
            Tally.AIV_COLLECTIVE: ops["is_opaque"] & ~ops["on_ccu"],
            Tally.CCU_COLLECTIVE: ops["on_ccu"],
            Tally.MC2_OPERATOR: ops["fused"],
        }
        return {
            **{sighting: ops["launched"][rows] for sighting, rows in chosen.items()},
            Tally.EMPTY_COLLECTIVE: plans.rows["launched"][~plans.runs & ~plans.rows["has_records"]],
            Tally.UNLAUNCHED_HCCL: plans.unlaunched_times,
        }

    def _execute(self, period: tuple[int, int]) -> Rows:
        """Return a row for each execution, in the order of their launches."""
        tracks = self._timetable.tracks
        replays = self._timetable.replays
        running = np.flatnonzero(self._plans.runs)
        graphs = at(tracks["graph"], self._plans.rows["track"][running], graph.EAGER)
        earliest, latest = period
        replayed_at = tracks["launched"][replays["track"]]
        row, replay = graph.executions(graphs, replays, (earliest <= replayed_at) & (replayed_at <= latest))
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
        is_in_order = np.array_equal(record, np.arange(tasks.size))
        if not is_in_order:  # Without graphs they mostly are, which saves a copy of every column.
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
        """Set `start`, `end` and `over` of the executions that have no HCCL records."""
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
        end = np.where(ops["end"] == NONE, NEVER, ops["end"])
        ops["until"] = np.where(ops["fused"], end, periods["until"])

    def _tracks_of(self, ops: Array, wanted: Array) -> tuple[Array, Array]:
        """Return the wanted tracks of these executions: the place in `ops` of each, and the track."""
        chosen = np.flatnonzero(wanted)
        op, place = Index(self._timetable.tracks["plan"][chosen]).matches(self.ops["plan"][ops])
        return op, chosen[place]


def _only_device(tracks: Rows) -> int:
    """Return the device of a collective whose tracks are missing, if there can be no doubt."""
    devices = device_in(tracks["key"])
    if len(devices) and devices.min() == devices.max():
        return int(devices[0])
    return NONE
