"""Joining a run in windows of time, so that a pass costs what is new and memory stays bounded.

A row is *settled* once it was complete before the cut. Settled rows are written once. The others are
*provisional*, and each pass writes them afresh. Facts are kept back to the launch of the oldest provisional
row. A record that turns up from before the cut means that the cut was too bold: the run is then decoded
again, with a wider margin.
"""

from collections import Counter

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, ordinals
from msprof_agent.model import tables
from msprof_agent.readers.interface import Reading
from msprof_agent.readers.raw import model_rows
from msprof_agent.readers.raw.context import Context
from msprof_agent.readers.raw.counters import Counters
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.join_2021 import join_2021, step_marks
from msprof_agent.readers.raw.join_cann8 import join_cann8
from msprof_agent.readers.raw.joined import Joined, Sighting, Traits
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

    def __init__(self, reading: Reading, context: Context, traits: Traits, meanings: Meanings) -> None:
        self._folder = reading.folder
        self._context = context
        self._traits = traits
        self._meanings = meanings
        self._sink = reading.sink
        self.sightings: Counter[Sighting] = Counter()
        """What was seen among the provisional rows."""

    def advance(self, facts: FactSet, old: Cut, time: int, losses: list[Period], *, is_last: bool) -> Cut:
        """Write what is settled at `time` and was not at `old`. The last window adds the provisional rows."""
        new = Cut(max(time, old.time), old.keep_from)
        timetable = Timetable(facts, self._traits, self._meanings)
        period = old.keep_from, NEVER if is_last else new.time
        joined = join_cann8(timetable, facts, self._traits, self._meanings, period)
        ops = joined.ops
        model_rows.identify_members(ops, self._context, self._meanings)
        is_counted = ops["begun"] >= old.keep_from
        ops["seq"] = _sequence_numbers(np.where(is_counted, ops["member"], 0), old.counts)

        new.keep_from = self._oldest_needed(joined, timetable, new)
        passed = ops["member"][is_counted & (ops["begun"] < new.keep_from)]
        new.counts = dict(Counter(old.counts) + Counter(passed.tolist()))
        new.sightings = dict(Counter(old.sightings) + self._sighted(joined, old.time, new.time))
        new.doubtful_groups = old.doubtful_groups | groups_touched(losses, ops, facts)
        if self._traits.has_graphs:
            spans = timetable.spans
            new.captures = graph.capture_periods(timetable.tracks)
            settled_ranges = np.unique(id_range_of(spans["key"][spans["start"] < new.time]))
            new.id_ranges = old.id_ranges.union(settled_ranges.tolist())

        counters = None
        if "count" in facts and self._traits.timed:
            counters = Counters(facts, self._folder, self._context)
            counters.assign(joined.tasks)
        tasks_settled = _is_settled(joined.tasks, new)
        ops_settled = _is_settled(ops, new)
        fresh = joined.only(
            tasks_settled & ~_is_settled(joined.tasks, old), ops_settled & ~_is_settled(ops, old)
        )
        self._write(fresh, counters, settled=True)
        self._write_launches(facts["launch"], old.time, new.time, settled=True)
        if is_last:
            self._write(joined.only(~tasks_settled, ~ops_settled), counters, settled=False)
            self._write_launches(facts["launch"], new.time, NEVER, settled=False)
            self.sightings += self._sighted(joined, new.time, NEVER)
        return new

    def write_2021(self, facts: FactSet) -> None:
        """Join the facts of 2021, which have no times to cut at, whole."""
        joined = join_2021(facts)
        model_rows.identify_members(joined.ops, self._context, self._meanings)
        joined.ops["seq"] = ordinals(joined.ops["member"])
        self._write(joined, None, settled=False)
        steps = model_rows.step_table(step_marks(facts["ge_step"]), self._context)
        self._sink(tables.STEP_MARKS.name, steps, False)
        self.sightings += Counter(
            {seen: int((times != NONE).sum()) for seen, times in joined.sightings.items()}
        )

    def _oldest_needed(self, joined: Joined, timetable: Timetable, cut: Cut) -> int:
        """Return the time from which facts must be kept, for rows that are unsettled or yet to come."""
        needed = [rows["needs"][~_is_settled(rows, cut)] for rows in (joined.tasks, joined.ops)]
        if self._traits.has_device_log:
            waiting = timetable.waiting_since(cut.time)
            needed.append(waiting[waiting >= self._traits.started_ns])
        oldest = min(int(times[times >= cut.keep_from].min(initial=cut.time)) for times in needed)
        launched = timetable.tracks["time"][timetable.tracks["time"] < cut.time]
        if len(launched) > MAX_TASKS_IN_FLIGHT:
            oldest = max(oldest, int(np.sort(launched)[-MAX_TASKS_IN_FLIGHT - 1]))
        return max(oldest, cut.keep_from)

    def _sighted(self, joined: Joined, start: int, end: int) -> Counter[Sighting]:
        start = max(start, self._traits.started_ns, 0)
        sightings = joined.sightings.items()
        return Counter({seen: int(((times >= start) & (times < end)).sum()) for seen, times in sightings})

    def _write(self, joined: Joined, counters: Counters | None, *, settled: bool) -> None:
        if not self._traits.timed:
            for rows in (joined.tasks, joined.ops, joined.hccl):
                rows.update(start=np.full(rows.size, NONE), end=np.full(rows.size, NONE))
        if joined.tasks.size:
            self._sink(tables.TASKS.name, model_rows.task_table(joined.tasks, self._context), settled)
            self._sink(tables.SHAPES.name, model_rows.shape_table(joined.shapes), settled)
        for counted in counters.tables(joined.tasks) if counters else ():
            self._sink(tables.TASK_COUNTERS.name, counted, settled)
        if joined.ops.size:
            for table, rows in model_rows.rank_tables(joined.ops, joined.hccl, self._context, self._meanings):
                self._sink(table.name, rows, settled)

    def _write_launches(self, launches: Rows, start: int, end: int, *, settled: bool) -> None:
        start = max(start, self._traits.started_ns)
        chosen = launches.where((launches["time"] >= start) & (launches["time"] < end))
        if chosen.size:
            self._sink(tables.LAUNCHES.name, model_rows.launch_table(chosen, self._context), settled)


def _is_settled(rows: Rows, cut: Cut) -> Array:
    return np.asarray((rows["complete"] < cut.time) | (rows["begun"] < cut.keep_from))


def _sequence_numbers(members: Array, earlier: dict[int, int]) -> Array:
    known, member = np.unique(members, return_inverse=True)
    counted_before = np.array([earlier.get(one, 0) for one in known.tolist()], np.int64)
    return np.asarray(counted_before[member] + ordinals(member))
