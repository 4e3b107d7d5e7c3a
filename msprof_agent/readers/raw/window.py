"""Joining a run in windows of time, so that a pass costs what is new and memory stays bounded.

A row is *settled* once it was complete before the cut. Settled rows are written once. The others are
*provisional*, and each pass writes them afresh. Facts are kept back to the launch of the oldest provisional
row. A record that turns up from before the cut means that the cut was too bold: the run is then decoded
again, with a wider margin.

For this, the join gives each task and collective three times: when it had `begun`, when it was `complete`,
and that of the oldest fact that it `needs`.
"""

from collections import Counter

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, ordinals
from msprof_agent.model import tables
from msprof_agent.readers.interface import Reading
from msprof_agent.readers.raw import model_rows
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.counters import HardwareCounts
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.join_2021 import join_2021, step_marks
from msprof_agent.readers.raw.join_cann8 import join_cann8
from msprof_agent.readers.raw.joined import Joined, Tally, Traits
from msprof_agent.readers.raw.losses import groups_touched
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.modes import graph
from msprof_agent.readers.raw.progress import Cut, Period
from msprof_agent.readers.raw.task_ids import id_range_of
from msprof_agent.readers.raw.timetable import Timetable

MAX_TASKS_IN_FLIGHT = 200_000
"""A row that this many later launches have passed is written as it stands."""


class Windows:
    """Joins the windows of one pass, and writes their rows."""

    def __init__(self, reading: Reading, context: RunContext, traits: Traits, meanings: Meanings) -> None:
        self._folder = reading.folder
        self._context = context
        self._traits = traits
        self._meanings = meanings
        self._sink = reading.sink
        self.sightings: Counter[Tally] = Counter()
        """What was seen among the provisional rows."""

    def advance(self, facts: FactSet, old: Cut, time: int, losses: list[Period], *, is_last: bool) -> Cut:
        """Write what is settled at `time` and was not at `old`, and return the new cut.

        The last window of a pass also writes the provisional rows.
        """
        time = max(time, old.time)
        timetable = Timetable(facts, self._traits, self._meanings)
        period = (old.keep_from, NEVER if is_last else time)
        joined = join_cann8(timetable, facts, self._traits, self._meanings, period)
        model_rows.identify_members(joined.ops, self._context, self._meanings)
        joined.ops["seq"] = sequence_numbers(joined.ops, old)

        new = self._cut_at(time, old, joined, timetable)
        new.doubtful_groups = old.doubtful_groups | groups_touched(losses, joined.ops, facts)

        counters = self._counters(facts, joined.tasks)
        tasks_settled = is_settled(joined.tasks, new)
        ops_settled = is_settled(joined.ops, new)
        tasks_newly_settled = tasks_settled & ~is_settled(joined.tasks, old)
        ops_newly_settled = ops_settled & ~is_settled(joined.ops, old)
        self._write(joined.only(tasks_newly_settled, ops_newly_settled), counters, settled=True)
        self._write_launches(facts["launch"], (old.time, new.time), settled=True)
        if is_last:
            self._write(joined.only(~tasks_settled, ~ops_settled), counters, settled=False)
            self._write_launches(facts["launch"], (new.time, NEVER), settled=False)
            self.sightings += self._sighted(joined, (new.time, NEVER))
        return new

    def write_2021(self, facts: FactSet) -> None:
        """Join the facts of 2021 whole, since they have no times to cut at."""
        joined = join_2021(facts)
        model_rows.identify_members(joined.ops, self._context, self._meanings)
        joined.ops["seq"] = ordinals(joined.ops["member"])
        self._write(joined, None, settled=False)
        steps = model_rows.step_table(step_marks(facts["ge_step"]), self._context)
        self._sink(tables.STEP_MARKS.name, steps, False)
        for sighting, times in joined.sightings.items():
            self.sightings[sighting] += int((times != NONE).sum())

    def _cut_at(self, time: int, old: Cut, joined: Joined, timetable: Timetable) -> Cut:
        """Return the cut at this time, with what has been counted up to it."""
        new = Cut(time, self._oldest_needed(joined, timetable, Cut(time, old.keep_from)))
        begun = joined.ops["begun"]
        passed_members = joined.ops["member"][(old.keep_from <= begun) & (begun < new.keep_from)]
        new.counts = dict(Counter(old.counts) + Counter(passed_members.tolist()))
        new.sightings = dict(Counter(old.sightings) + self._sighted(joined, (old.time, time)))
        if self._traits.has_graphs:
            spans = timetable.spans
            new.captures = graph.capture_periods(timetable.tracks)
            settled_ranges = np.unique(id_range_of(spans["key"][spans["start"] < time]))
            new.id_ranges = old.id_ranges.union(settled_ranges.tolist())
        return new

    def _oldest_needed(self, joined: Joined, timetable: Timetable, cut: Cut) -> int:
        """Return the time from which facts must be kept, for rows that are unsettled or yet to come."""
        if cut.time == NONE:
            return NONE
        needed = [rows["needs"][~is_settled(rows, cut)] for rows in (joined.tasks, joined.ops)]
        if self._traits.has_device_log:
            waiting = timetable.waiting_since(cut.time)
            needed.append(waiting[waiting >= self._traits.started_ns])
        times = np.concatenate(needed)
        oldest = int(times[times >= cut.keep_from].min(initial=cut.time))
        launched = timetable.tracks["time"][timetable.tracks["time"] < cut.time]
        if len(launched) > MAX_TASKS_IN_FLIGHT:
            oldest = max(oldest, int(np.sort(launched)[-MAX_TASKS_IN_FLIGHT - 1]))
        return max(oldest, cut.keep_from)

    def _sighted(self, joined: Joined, period: Period) -> Counter[Tally]:
        """Count what was seen in a period. What came before the profile's start is not counted."""
        start, end = period
        start = max(start, self._traits.started_ns, 0)
        counts: Counter[Tally] = Counter()
        for sighting, times in joined.sightings.items():
            counts[sighting] = int(np.count_nonzero((start <= times) & (times < end)))
        return counts

    def _counters(self, facts: FactSet, tasks: Rows) -> HardwareCounts | None:
        if "count" not in facts or not self._traits.timed:
            return None
        counters = HardwareCounts(facts, self._folder.sidecars, self._context)
        counters.assign(tasks)
        return counters

    def _write(self, joined: Joined, counters: HardwareCounts | None, *, settled: bool) -> None:
        if not self._traits.timed:
            # The device's ticks gave the join an order, but are no times.
            for rows in (joined.tasks, joined.ops, joined.hccl):
                rows.update(start=np.full(rows.size, NONE), end=np.full(rows.size, NONE))
        if joined.tasks.size:
            self._sink(tables.TASKS.name, model_rows.task_table(joined.tasks, self._context), settled)
        if joined.tasks.size and joined.shapes:
            self._sink(tables.SHAPES.name, model_rows.shape_table(joined.shapes), settled)
        if counters:
            for counted in counters.tables(joined.tasks):
                self._sink(tables.TASK_COUNTERS.name, counted, settled)
        if joined.ops.size:
            for table, rows in model_rows.rank_tables(joined.ops, joined.hccl, self._context, self._meanings):
                self._sink(table.name, rows, settled)

    def _write_launches(self, launches: Rows, period: Period, *, settled: bool) -> None:
        start, end = period
        start = max(start, self._traits.started_ns)
        chosen = launches.where((start <= launches["time"]) & (launches["time"] < end))
        if chosen.size:
            self._sink(tables.LAUNCHES.name, model_rows.launch_table(chosen, self._context), settled)


def is_settled(rows: Rows, cut: Cut) -> Array:
    """Say for each task or collective whether it was complete before the cut, or has been given up."""
    return np.asarray((rows["complete"] < cut.time) | (rows["begun"] < cut.keep_from))


def sequence_numbers(ops: Rows, cut: Cut) -> Array:
    """Return for each collective how many its member had begun before it, counting on from the cut.

    One that began before `keep_from` is in the cut's counts and was written then, so it is left out here.
    """
    no_member = 0
    members = np.where(ops["begun"] >= cut.keep_from, ops["member"], no_member)
    different, index = np.unique(members, return_inverse=True)
    counted = np.array([cut.counts.get(member, 0) for member in different.tolist()], np.int64)
    return np.asarray(counted[index] + ordinals(index))
