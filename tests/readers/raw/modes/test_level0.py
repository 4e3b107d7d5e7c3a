"""The window of a collective that has only tracks."""

import numpy as np
import pytest

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.readers.raw.modes import level0
from tests.readers.raw.recording import GRAPH_STREAM, table


def windows(run, *ops):
    """Queue the tasks 0, 1 and so on for these collectives, and return each collective's times."""
    for task in range(len(ops)):
        run.track(task, task)
    found = level0.windows(
        run.timetable(), np.array(ops), np.arange(len(ops)), np.full(len(ops), NONE), max(ops) + 1
    )
    return table(found, "start", "end", "over")


def test_a_window_lasts_from_the_first_task_to_the_last(run):
    for task, start in enumerate((10, 30, 50)):
        run.ran(start, start + 10, task)
    assert windows(run, 0, 0, 1, 2) == [(10, 40, 40), (50, 60, 60), (NONE, NONE, NEVER)]


@pytest.mark.parametrize(("logged", "expected"), [(0, (10, NONE, NEVER)), (1, (10, 20, 20))])
def test_a_collective_is_over_once_its_last_task_is_whatever_the_log_lacks_of_the_others(
    run, logged, expected
):
    run.ran(10, 20, task=logged)
    assert windows(run, 0, 0) == [expected]


@pytest.mark.parametrize(("whole_end", "expected"), [(50, (12, 40, 50)), (NONE, (12, NONE, NEVER))])
def test_sub_tasks_bound_the_window_once_their_whole_task_has_ended(run, whole_end, expected):
    run.ran(10, whole_end, task=0)
    run.ran(20, 40, task=0, context=0)
    run.ran(12, 30, task=0, context=1)
    run.ran(1, 99, task=7, context=0)
    assert windows(run, 0) == [expected]


def test_the_whole_task_gives_the_end_if_no_sub_task_has_one(run):
    run.ran(10, 50, task=0)
    run.ran(12, NONE, task=0, context=0)
    assert windows(run, 0) == [(12, 50, 50)]


def test_each_replay_has_its_own_sub_tasks(run):
    run.capture(0)
    run.track(1, task=1, stream=GRAPH_STREAM)
    for time in (100, 200):
        run.replay(time, task=time)
        run.ran(time + 10, time + 40, task=1, stream=GRAPH_STREAM)
        run.ran(time + 20, time + 30, task=1, stream=GRAPH_STREAM, context=0)
    found = level0.windows(run.timetable(), np.array([0, 1]), np.array([0, 0]), np.array([0, 1]), 2)
    assert table(found, "start", "end") == [(120, 130), (220, 230)]
