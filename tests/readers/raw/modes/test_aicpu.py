"""The tasks that the AI CPU queues: their times, their collective and their plane."""

import numpy as np
import pytest

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.joined import spans_of
from msprof_agent.readers.raw.modes import aicpu
from msprof_agent.readers.raw.task_ids import IdFormat
from tests.readers.raw.recording import DEVICE, column, key, rows, table


def timed(run):
    facts = run.facts
    return aicpu.timed_tasks(facts["aicpu_task"], spans_of(facts["event"]), facts["marker"], IdFormat.FLAGGED)


def test_a_task_takes_the_first_span_of_its_id_after_it_was_queued(run):
    run.add("aicpu_task", 40, key=key(7))
    run.add("aicpu_task", 10, key=key(7))
    for start in (5, 20, 50):
        run.ran(start, start + 1, task=7)
    assert table(timed(run), "time", "task", "span", "start", "end") == [
        (10, 7, 1, 20, 21),
        (40, 7, 2, 50, 51),
    ]


def test_a_task_that_left_no_span_does_not_take_that_of_the_next_with_its_id(run):
    for time in (10, 40, 60):
        run.add("aicpu_task", time, key=key(7))
    run.ran(50, 51, task=7)
    assert column(timed(run), "start") == [NONE, 50, NONE]


def test_tasks_that_were_stamped_alike_keep_the_order_of_their_records(run):
    for task in range(40):
        run.add("aicpu_task", 10 - task % 2, key=key(task))
    assert column(timed(run), "task") == [*range(1, 40, 2), *range(0, 40, 2)]


def test_the_head_task_is_the_nearest_with_the_id_that_a_head_marker_names(run):
    for time, task in ((10, 1), (50, 1), (51, 2)):
        run.add("aicpu_task", time, key=key(task))
    run.add("marker", 48, key=key(1))
    run.add("marker", 52, key=key(2), is_tail=True)
    run.add("marker", 60, key=key(9))
    assert column(timed(run), "is_head") == [False, True, False]


@pytest.mark.parametrize(("peer", "size", "expected"), [(4, 0, NONE), (4, 1, 4), (5, 0, 5)])
def test_a_task_that_moves_nothing_and_names_its_own_rank_has_no_peer(run, peer, size, expected):
    run.add("aicpu_task", 10, local_rank=4, remote_rank=peer, size=size)
    assert column(timed(run), "remote_rank") == [expected]


def periods(run):
    """Return the periods of three collectives, whose kernels share an id. The second's has not begun."""
    run.ran(100, 150, task=1)
    run.ran(200, 250, task=1)
    spans = spans_of(run.facts["event"])
    found = aicpu.queueing_periods(np.array([2, 1, 0]), np.array([1, NONE, 0]), spans, run.facts["marker"], 3)
    return table(found, "since", "until")


def test_a_period_lasts_from_the_first_head_marker_of_its_kernel_to_the_last_tail_marker(run):
    for time, is_tail in ((110, False), (115, True), (120, False), (130, True), (210, False), (220, True)):
        run.add("marker", time, kernel=key(1), is_tail=is_tail)
    assert periods(run) == [(110, 130), (NONE, NONE), (210, 220)]


def test_there_is_no_period_without_both_markers_of_a_kernel_that_has_begun(run):
    for time, is_tail in ((50, False), (60, True), (110, False), (220, True)):
        run.add("marker", time, kernel=key(1), is_tail=is_tail)
    assert periods(run) == [(NONE, NONE)] * 3


def test_a_task_belongs_to_the_period_of_its_group_and_its_device(run):
    ops = rows(since=[NONE, 10, 30, 10], until=[NONE, 20, 40, 40], group=["a", "a", "a", "b"], device=DEVICE)
    tasks = rows(
        time=[9, 10, 20, 21, 35, 35, 35],
        group_name=["a", "a", "a", "a", "a", "b", "a"],
        key=[*[key(1)] * 6, key(1, device=4)],
        stream=30,
        is_head=False,
    )
    found = aicpu.tasks_of(ops, tasks, run.facts["group_streams"])
    assert table(found, "time", "op") == [(10, 1), (20, 1), (35, 2), (35, 3)]


def planes(run, *streams_of_ops, has_head=False):
    """Return the planes of tasks on these streams. A head task is the first of its collective."""
    starts = [100 * op for op in range(len(streams_of_ops))]
    ops = rows(since=starts, until=[start + 99 for start in starts], device=DEVICE, group="a")
    times = [100 * op + place for op, streams in enumerate(streams_of_ops) for place in range(len(streams))]
    streams = [stream for own in streams_of_ops for stream in own]
    is_head = [has_head and time in starts for time in times]
    tasks = rows(time=times, stream=streams, key=key(1), group_name="a", is_head=is_head)
    return column(aicpu.tasks_of(ops, tasks, run.facts["group_streams"]), "plane_id")


def test_the_last_listed_stream_is_plane_0_and_the_others_follow_as_listed(run):
    run.group_streams(0, "other", 30, 31, 32, 33)
    for _ in range(2):
        run.group_streams(0, "a", 32, 31)
        run.group_streams(0, "a", 33, 30)
    run.group_streams(0, "a third", 34)
    assert planes(run, [30, 31, 32, 33]) == [0, 2, 1, 3]


def test_the_head_tasks_stream_is_plane_0_and_the_head_task_is_left_out(run):
    assert planes(run, [31, 31, 30], [30, 31, 30], has_head=True) == [0, 1, 1, 0]


def test_streams_that_are_not_listed_come_last_in_each_collective_in_the_order_of_their_numbers(run):
    run.group_streams(0, "a", 32, 31, 30)
    assert planes(run, [80, 31, 70, 80], [90, 80]) == [4, 2, 3, 4, 2, 1]
