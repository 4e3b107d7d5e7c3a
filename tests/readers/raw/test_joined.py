"""Spans from the device log's events, and choosing among what was joined."""

import numpy as np

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.joined import Joined, Tally, spans_of
from tests.readers.raw.recording import column, rows, table

START = False
END = True


def spans(*events):
    keys, times, is_end = map(list, zip(*events, strict=True))
    return table(spans_of(rows(key=keys, time=times, is_end=is_end)), "key", "start", "end")


def test_a_start_takes_the_next_end_of_its_id_in_whatever_order_they_were_logged():
    assert spans((9, 5, END), (8, 3, END), (9, 2, START), (8, 1, START)) == [(8, 1, 3), (9, 2, 5)]


def test_a_start_stays_open_if_another_start_or_nothing_follows_it():
    assert spans((8, 1, START), (8, 2, START), (8, 3, END), (8, 4, START)) == [
        (8, 1, NONE),
        (8, 2, 3),
        (8, 4, NONE),
    ]


def test_an_end_whose_start_is_lost_closes_no_other_task():
    assert spans((8, 1, START), (9, 2, END)) == [(8, 1, NONE)]


def test_a_task_may_end_in_the_moment_of_its_start_and_the_next_begin_just_after():
    assert spans((8, 6, START), (8, 5, END), (8, 5, START), (8, 7, END)) == [(8, 5, 5), (8, 6, 7)]


def test_the_spans_of_ids_that_take_turns_stay_in_the_order_of_time():
    events = [(time // 2 % 2, time, time % 2 == 1) for time in range(80)]
    assert spans(*events) == sorted((start // 2 % 2, start, start + 1) for start in range(0, 80, 2))


def test_chosen_collectives_keep_their_own_tasks_under_their_new_numbers():
    shapes = {1: ("2,3",)}
    sightings = {Tally.TIMED_TASK: [4]}
    hccl = rows(op=[0, 1, 2, 2], name=["a1", "b1", "c1", "c2"])
    joined = Joined(rows(name=["x", "y"]), rows(name=["a", "b", "c"]), hccl, shapes, sightings)
    chosen = joined.only(tasks=np.array([False, True]), ops=np.array([True, False, True]))
    assert (column(chosen.tasks, "name"), column(chosen.ops, "name")) == (["y"], ["a", "c"])
    assert table(chosen.hccl, "op", "name") == [(0, "a1"), (1, "c1"), (1, "c2")]
    assert (chosen.shapes, chosen.sightings) == (shapes, sightings)
