"""Which track, and which launch, each span of the device log belongs to."""

import numpy as np
import pytest

from msprof_agent.arrays import NONE
from tests.readers.raw.recording import GRAPH_STREAM, MS, SECOND, column, table


def queue(run, *seconds, task=1):
    for second in seconds:
        run.track(second * SECOND, task)


def execute(run, *seconds, task=1):
    for second in seconds:
        run.ran(second * SECOND, second * SECOND + 1, task)


def test_a_track_takes_the_id_and_the_time_of_its_launch_or_else_its_own_time(run):
    run.launch(10, 20)
    run.track(15, task=1)
    run.track(25, task=2)
    assert table(run.timetable().tracks, "launch", "launch_id", "launched") == [
        (0, 1010, 10),
        (NONE, NONE, 25),
    ]


def test_an_id_that_wrapped_goes_to_its_latest_track(run):
    queue(run, 1, 2, 4, 6)
    execute(run, 3, 5)
    assert table(run.timetable().spans, "track", "replay") == [(1, NONE), (2, NONE)]


def test_no_two_spans_share_a_track(run):
    queue(run, 1, 3, 4)
    execute(run, 2, 5, 6)
    assert column(run.timetable().spans, "track") == [0, 1, 2]


def test_spans_that_outnumber_their_tracks_are_reruns_but_one_that_came_before_any_track_is_not(run):
    queue(run, 2)
    execute(run, 1, 3, 4)
    assert table(run.timetable().spans, "track", "is_rerun") == [(NONE, False), (NONE, True), (0, False)]


def test_the_many_spans_of_one_id_do_not_push_another_id_off_its_track(run):
    queue(run, 1, task=1)
    execute(run, 2, task=1)
    execute(run, 3, 4, 5, 6, task=2)
    assert column(run.timetable().spans, "track") == [0, NONE, NONE, NONE, NONE]


@pytest.mark.parametrize(("early_ns", "track"), [(20 * MS, 0), (20 * MS + 1, NONE)])
def test_a_task_may_seem_to_begin_up_to_20_ms_before_it_was_queued(run, early_ns, track):
    queue(run, 1)
    run.ran(SECOND - early_ns, SECOND, task=1)
    assert column(run.timetable().spans, "track") == [track]


def test_if_the_clocks_cannot_be_compared_the_last_spans_take_the_last_tracks(run):
    queue(run, 11, 12, 13)
    execute(run, 1, 2)
    assert column(run.timetable(aligned=False).spans, "track") == [1, 2]


def test_a_span_is_found_by_its_track_and_its_context(run):
    for task in (1, 2, 3):
        run.track(task, task)
    run.ran(10, 20, task=2)
    run.ran(11, 12, task=2, context=0)
    run.ran(13, 14, task=2, context=5)
    run.ran(30, 40, task=8)
    timetable = run.timetable()
    assert timetable.span_of(np.array([0, 1, NONE]), np.full(3, NONE)).tolist() == [NONE, 0, NONE]
    assert timetable.span_of(np.full(3, 1), np.full(3, NONE), np.array([5, 0, 4])).tolist() == [2, 1, NONE]


def test_each_replay_of_a_track_has_its_own_span_and_the_launch_of_that_replay(run):
    run.capture(0)
    run.track(1, task=1, stream=GRAPH_STREAM)
    for time in (100, 200):
        run.launch(time, time + 5)
        run.replay(time + 1, task=time)
        run.ran(time + 10, time + 11, task=time)
        run.ran(time + 20, time + 30, task=1, stream=GRAPH_STREAM)
    timetable = run.timetable()
    track = np.array([0, 0, 0, 1, 2])
    replay = np.array([NONE, 0, 1, NONE, NONE])
    assert timetable.span_of(track, replay).tolist() == [NONE, 2, 3, 0, 1]
    launch_ids, times = timetable.launch_of(track, replay)
    assert launch_ids.tolist() == [NONE, 1100, 1200, 1100, 1200]
    assert times.tolist() == [1, 100, 200, 100, 200]


@pytest.mark.parametrize(("now", "waiting"), [(50, [10, 20, 30, 11, 12]), (51, [30, 11, 12])])
def test_a_track_waits_until_it_begins_or_is_overtaken_on_its_own_stream(run, now, waiting):
    for time in (10, 20, 30):
        run.track(time, task=time)
    run.track(11, task=1, stream=5)
    run.track(12, task=1, device=4)
    run.ran(50, 60, task=20)
    run.ran(5, 6, task=99)
    assert run.timetable().waiting_since(now).tolist() == waiting


def test_a_track_is_not_overtaken_by_one_that_was_queued_in_the_same_moment(run):
    run.launch(5, 15)
    run.track(10, task=1)
    run.track(10, task=2)
    run.ran(20, 30, task=1)
    assert run.timetable().waiting_since(100).tolist() == [5]


def test_a_captured_track_does_not_wait_but_its_unfinished_replay_does(run):
    run.capture(0)
    run.track(1, task=1, stream=GRAPH_STREAM)
    run.replay(10, task=5)
    run.ran(20, 21, task=5)
    assert run.timetable().waiting_since(100).tolist() == [10]


@pytest.mark.parametrize("wide_later_ns", [-20 * MS, 0, 20 * MS])
def test_a_track_in_both_layouts_has_the_wide_ids_and_the_narrow_time(run, wide_later_ns):
    run.track(SECOND, task=1, executed_model=7)
    run.track(SECOND + wide_later_ns, task=0x3_0001, sort="wide_track")
    assert table(run.timetable().tracks, "time", "task", "executed_model") == [(SECOND, 0x3_0001, 7)]


@pytest.mark.parametrize(
    ("wide_later_ns", "tasks"), [(-20 * MS - 1, [0x3_0001, 1]), (20 * MS + 1, [1, 0x3_0001])]
)
def test_records_of_the_two_layouts_that_lie_further_apart_are_two_tracks(run, wide_later_ns, tasks):
    run.track(SECOND, task=1)
    run.track(SECOND + wide_later_ns, task=0x3_0001, sort="wide_track")
    tracks = run.timetable().tracks
    assert column(tracks, "task") == tasks
    assert column(tracks, "time") == sorted([SECOND, SECOND + wide_later_ns])
