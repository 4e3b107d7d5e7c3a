"""Graphs: which tracks were captured, and which replay ran each span."""

import numpy as np
import pytest

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.readers.raw.modes import graph
from tests.readers.raw.recording import GRAPH_STREAM, MODEL, SECOND, STREAM, column, key, rows, table


def graphs_of(tracks):
    """Return the tracks' graphs, numbered from 1 as they first occur. An eager track has 0."""
    numbers = {graph.EAGER: 0}
    return [numbers.setdefault(one, len(numbers)) for one in column(tracks, "graph")]


def captured_spans(run, *names):
    spans = run.timetable().spans
    return table(spans.where(spans["key"] == key(1, GRAPH_STREAM)), *names)


def test_a_track_on_a_graphs_stream_is_captured_even_if_the_stream_is_described_later(run):
    run.track(5, task=1, stream=GRAPH_STREAM)
    run.capture(10)
    run.track(15, task=2, stream=GRAPH_STREAM)
    run.track(16, task=1, stream=4)
    run.track(17, task=1, stream=GRAPH_STREAM, device=4)
    tracks = run.timetable().tracks
    assert graphs_of(tracks) == [1, 1, 0, 0]
    assert table(tracks, "model", "original_stream") == [
        *[(MODEL, STREAM)] * 2,
        (NONE, 4),
        (NONE, GRAPH_STREAM),
    ]


def test_a_graph_is_one_model_on_one_device_over_all_of_its_streams(run):
    for stream, model, device in ((8, 1, 3), (9, 1, 3), (10, 2, 3), (8, 1, 4)):
        run.capture(0, stream, model, device=device)
        run.track(5, task=1, stream=stream, device=device)
    assert graphs_of(run.timetable().tracks) == [1, 1, 2, 3]


def test_destroying_one_graph_leaves_the_others_as_they_are(run):
    run.capture(0)
    run.track(1, task=1, stream=GRAPH_STREAM)
    run.capture(2, stream=8, model=1, destroyed=True)
    run.capture(2, device=4, destroyed=True)
    run.track(3, task=2, stream=GRAPH_STREAM)
    assert graphs_of(run.timetable().tracks) == [1, 1]


def test_a_destroyed_graphs_ids_serve_the_next_graph_and_then_eager_work(run):
    for time in (0, 10 * SECOND):
        run.capture(time)
        run.track(time + SECOND, task=1, stream=GRAPH_STREAM)
        run.replay(time + 2 * SECOND, task=5)
        run.ran(time + 4 * SECOND, NONE, task=1, stream=GRAPH_STREAM)
        run.capture(time + 5 * SECOND, destroyed=True)
    run.track(21 * SECOND, task=1, stream=GRAPH_STREAM)
    run.ran(22 * SECOND, NONE, task=1, stream=GRAPH_STREAM)
    assert graphs_of(run.timetable().tracks) == [1, 0, 2, 0, 0]
    assert captured_spans(run, "track", "replay") == [(0, 0), (2, 1), (4, NONE)]


def test_a_span_belongs_to_the_replay_that_had_begun_even_if_the_host_is_ahead(run):
    run.capture(0)
    run.track(1, task=1, stream=GRAPH_STREAM)
    for task in (10, 11, 12):
        run.replay(task, task)
    run.ran(20, 21, task=10)
    run.ran(30, 31, task=11)
    for start in (15, 25, 35):
        run.ran(start, start + 1, task=1, stream=GRAPH_STREAM)
    assert table(run.timetable().replays, "track", "start") == [(1, 20), (2, 30), (3, NEVER)]
    assert captured_spans(run, "track", "replay") == [(NONE, NONE), (0, 0), (0, 1)]


def test_if_the_log_leaves_replays_out_each_begins_when_it_is_queued(run):
    run.capture(0)
    run.replay(10, task=1)
    run.replay(20, task=2)
    assert column(run.timetable().replays, "start") == [10, 20]


def test_a_run_with_no_graphs_has_no_replays(run):
    run.replay(10, task=1)
    assert run.timetable().replays.size == 0


def test_the_spans_of_a_replay_are_no_reruns_of_an_eager_task_that_had_their_id(run):
    run.capture(0, destroyed=True)
    run.track(1, task=1, stream=GRAPH_STREAM)
    run.capture(2)
    run.track(3, task=1, stream=GRAPH_STREAM)
    for time in (10, 20):
        run.replay(time, task=time)
        run.ran(time + 1, time + 2, task=1, stream=GRAPH_STREAM)
    assert captured_spans(run, "track", "replay", "is_rerun") == [(1, 0, False), (1, 1, False)]


def test_an_eager_row_runs_once_and_a_captured_one_in_each_wanted_replay_of_its_graph():
    graphs = np.array([5, graph.EAGER, 7, 5])
    row, replay = graph.executions(graphs, rows(graph=[5, 7, 5]), wanted=np.array([False, True, True]))
    assert list(zip(row, replay, strict=True)) == [(1, NONE), (2, 1), (0, 2), (3, 2)]


def unfinished(run, now):
    """Capture the tasks 1 and 2, and return when each replay was queued that is unfinished by `now`."""
    run.capture(0)
    for task in (1, 2):
        run.track(task, task, GRAPH_STREAM)
    timetable = run.timetable()
    found = graph.unfinished_replays(timetable.replays, timetable.tracks, timetable.spans, now)
    return timetable.tracks["time"][found].tolist()


@pytest.mark.parametrize(("now", "expected"), [(30, [10, 50]), (31, [50])])
def test_a_replay_is_unfinished_until_all_of_its_whole_tasks_have_begun(run, now, expected):
    run.replay(10, task=1)
    run.replay(50, task=2)
    run.ran(20, 25, task=1, stream=GRAPH_STREAM)
    run.ran(21, 24, task=1, stream=GRAPH_STREAM, context=0)
    run.ran(30, NONE, task=2, stream=GRAPH_STREAM)
    assert unfinished(run, now) == expected


@pytest.mark.parametrize(
    ("now", "second", "expected"),
    [(11, {}, [10, 11]), (12, {}, [11]), (12, {"stream": 4}, [10, 11])],
)
def test_a_replay_is_given_up_once_the_next_on_its_stream_has_begun(run, now, second, expected):
    run.replay(10, task=1)
    run.replay(11, task=2, **second)
    assert unfinished(run, now) == expected


def test_a_capture_lasts_from_a_second_before_its_first_track_to_a_second_after_its_last():
    tracks = rows(graph=[5, graph.EAGER, 7, 5], time=[second * SECOND for second in (10, 20, 30, 40)])
    assert graph.capture_periods(tracks) == [(9 * SECOND, 41 * SECOND), (29 * SECOND, 31 * SECOND)]
