"""The join of today's format, from the facts of a window to its tasks and collectives."""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.readers.raw.collectives import Collectives
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import Joined, Tally, Traits
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.modes import aicpu
from msprof_agent.readers.raw.plans import TaskPlans
from msprof_agent.readers.raw.tasks import name_tracks, tasks_of
from msprof_agent.readers.raw.timetable import Timetable


def join_cann8(
    timetable: Timetable, facts: FactSet, traits: Traits, meanings: Meanings, period: tuple[int, int]
) -> Joined:
    """Join all the facts. Collectives of replays that were launched outside `period` are left out.

    For the windows, each task and collective also says when it was `begun`, when it was `complete`, and
    from when on it `needs` facts.
    """
    shapes = name_tracks(timetable, facts)
    plans = TaskPlans(timetable, facts, traits, meanings)
    aicpu_tasks = aicpu.timed_tasks(facts["aicpu_task"], timetable.spans, facts["marker"], traits.id_format)
    collectives = Collectives(plans, timetable, aicpu_tasks, facts, period)
    ops = collectives.ops
    ops["begun"] = ops["launched"]
    ops["needs"] = ops["launched"]
    ops["complete"] = np.maximum(ops["launched"], ops["launch_end"])
    if traits.has_device_log:
        ops["complete"] = np.maximum(ops["complete"], ops["over"])

    tasks = tasks_of(timetable, aicpu_tasks, traits, meanings)
    sightings = collectives.sightings() | {
        Tally.TIMED_TASK: tasks["start"],
        Tally.LAUNCHED_TASK: tasks["launched"],
        Tally.RERUN_TASK: timetable.spans["start"][timetable.spans["is_rerun"]],
    }
    joined = Joined(tasks, ops, collectives.hccl, shapes, sightings)
    return joined.only(_is_work(tasks, traits.started_ns), _is_work(ops, traits.started_ns))


def _is_work(rows: Rows, started_ns: int) -> Array:
    """Say which rows began within the profile. The rest is warm-up, which Huawei's parser leaves out too."""
    return np.where(rows["start"] == NONE, rows["begun"], rows["start"]) >= started_ns
