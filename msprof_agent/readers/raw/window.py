"""Joining a run in time windows, so that a pass costs what is new and memory stays bounded.

A row is *settled* once it was complete before the cut. Settled rows are written once; the others are
*provisional*, and each pass writes them afresh. Records are kept in hand back to the launch of the
oldest provisional row. A record that turns up from before the cut means that the cut was too bold: the
run is decoded again, with a wider margin.
"""

from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, ordinals
from msprof_agent.readers.interface import Sink
from msprof_agent.readers.raw.columns import Context
from msprof_agent.readers.raw.derived import identify, launch_table, rank_tables, shape_table, task_table
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.hccl import TASK_COLUMNS
from msprof_agent.readers.raw.join_2021 import join_2021
from msprof_agent.readers.raw.join_cann8 import Cann8Join
from msprof_agent.readers.raw.joined import Joined

MAX_TASKS_IN_FLIGHT = 200_000
"""A row that this many later launches have passed is written as it stands."""


class Cut(msgspec.Struct):
    time: int = NONE
    keep_from: int = NONE
    counts: dict[int, int] = {}
    """Each member's collectives from before `keep_from`."""
    oddities: dict[str, int] = {}

    def settles(self, rows: Rows) -> Array:
        return np.asarray((rows["complete"] < self.time) | (rows["begun"] < self.keep_from))


class Traits(msgspec.Struct, frozen=True):
    """What the join assumes of a run. If it changes, settled rows are wrong."""

    has_device_log: bool = False
    aligned: bool = True
    timed: bool = True
    hccl_timed: bool = True


class Window:
    def __init__(self, context: Context, traits: Traits, meanings: Mapping[int, str], sink: Sink) -> None:
        self._context, self._traits, self._meanings, self._sink = context, traits, meanings, sink
        self.oddities: Counter[str] = Counter()
        """Those among the provisional rows."""

    def advance(self, facts: FactSet, old: Cut, time: int, *, provisional: bool) -> Cut:
        """Write what is settled at `time` and was not at `old`, and perhaps the provisional rows too."""
        join = Cann8Join(facts, has_device_log=self._traits.has_device_log, aligned=self._traits.aligned)
        joined = join.join()
        tasks, ops = joined.tasks, joined.ops
        identify(ops, self._context, self._meanings)
        counted = ops["begun"] >= old.keep_from
        earlier = np.array([old.counts.get(member, 0) for member in ops["member"].tolist()], np.int64)
        ops["seq"] = earlier + ordinals(np.where(counted, ops["member"], 0))

        new = Cut(max(time, old.time), old.keep_from)
        needed = [rows["needs"][~new.settles(rows)] for rows in (tasks, ops)] + [join.waiting_since(new.time)]
        oldest = min(int(times[times >= old.keep_from].min(initial=new.time)) for times in needed)
        launched = np.sort(facts["track"]["time"])
        given_up = launched[launched < new.time][-MAX_TASKS_IN_FLIGHT - 1 : -MAX_TASKS_IN_FLIGHT]
        new.keep_from = max(old.keep_from, oldest, *given_up.tolist())
        passed = ops["member"][counted & (ops["begun"] < new.keep_from)]
        new.counts = dict(Counter(old.counts) + Counter(passed.tolist()))
        new.oddities = dict(Counter(old.oddities) + _between(joined, old.time, new.time))

        self._write(
            joined, new.settles(tasks) & ~old.settles(tasks), new.settles(ops) & ~old.settles(ops), True
        )
        launches = facts["launch"]
        is_new = launches["time"] >= old.time
        is_settled = launches["time"] < new.time
        self._sink("launches", launch_table(launches.take(is_new & is_settled), self._context), True)
        if provisional:
            self._sink("launches", launch_table(launches.take(~is_settled), self._context), False)
            self._write(joined, ~new.settles(tasks), ~new.settles(ops), False)
            self.oddities += _between(joined, new.time, NEVER)
        return new

    def write_2021(self, facts: FactSet) -> None:
        joined = join_2021(facts)
        identify(joined.ops, self._context, self._meanings)
        joined.ops["seq"] = ordinals(joined.ops["member"])
        self._write(joined, np.ones(joined.tasks.size, bool), np.ones(joined.ops.size, bool), False)
        self.oddities += _between(joined, 0, NEVER + 1)

    def _write(self, joined: Joined, tasks: Array, ops: Array, settled: bool) -> None:
        if tasks.any():
            rows = joined.tasks if tasks.all() else joined.tasks.take(tasks)
            self._sink(
                "tasks", task_table(rows if self._traits.timed else _untimed(rows), self._context), settled
            )
            self._sink("shapes", shape_table(joined.shapes), settled)
        if ops.any():
            hccl = Rows({name: joined.hccl[name] for name in TASK_COLUMNS})
            hccl = hccl if ops.all() else hccl.take(ops[hccl["op"]])
            hccl["op"] = (np.cumsum(ops) - 1)[hccl["op"]]
            hccl = hccl if self._traits.hccl_timed else _untimed(hccl)
            for name, table in rank_tables(joined.ops.take(ops), hccl, self._context, self._meanings).items():
                self._sink(name, table, settled)


def _untimed(rows: Rows) -> Rows:
    return Rows(rows, start=np.full(rows.size, NONE), end=np.full(rows.size, NONE))


def _between(joined: Joined, start: int, end: int) -> Counter[str]:
    return Counter({cause: int(((t >= start) & (t < end)).sum()) for cause, t in joined.oddities.items()})
