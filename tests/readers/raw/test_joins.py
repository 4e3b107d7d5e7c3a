"""The steps of the joins, each on a few rows that can be checked by eye."""

import numpy as np
import pytest

from msprof_agent.arrays import NEVER, NONE, Index, Rows, Timeline, first_rows, ordinals
from msprof_agent.readers.raw.calls import Calls
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.hccl import add_up
from msprof_agent.readers.raw.joined import Traits, spans_of
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.modes import aicpu
from msprof_agent.readers.raw.task_ids import IdFormat, stream_key, task_key
from msprof_agent.readers.raw.timetable import Timetable
from msprof_agent.records.sidecars import name_hash

SECOND = 10**9
MODEL_EXECUTE = 13


def rows(**columns):
    size = max(len(column) for column in columns.values() if isinstance(column, list))
    return Rows({name: np.array(np.broadcast_to(column, size)) for name, column in columns.items()})


def key(stream, task=0):
    return int(task_key(0, np.array(stream), np.array(task)))


def test_an_index_finds_the_nth_row_of_a_key_and_every_match():
    index = Index(np.array([7, 5, 7]))
    assert index.nth(np.array([7, 7, 5, 6]), np.array([0, 1, 9, 0])).tolist() == [0, 2, 1, NONE]
    assert [part.tolist() for part in index.matches(np.array([6, 7, 5]))] == [[1, 1, 2], [0, 2, 1]]
    assert ordinals(np.array([7, 5, 7])).tolist() == [0, 0, 1]
    assert first_rows(np.array([NONE, 2, 0, 2]), 3).tolist() == [2, NONE, 1]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("last_until", [NONE, 2, 2, 0, NONE]),
        ("first_from", [2, 2, 0, NONE, NONE]),
        ("nearest", [2, 2, 0, 0, NONE]),
    ],
)
def test_a_timeline_searches_among_the_rows_of_one_key(search, found):
    timeline = Timeline(keys=np.array([1, 3, 1]), times=np.array([20, 15, 10]))
    keys, times = np.array([1, 1, 1, 1, 2]), np.array([5, 10, 16, 25, 15])
    assert getattr(timeline, search)(keys, times).tolist() == found


def test_a_record_belongs_to_the_innermost_call_of_its_thread():
    calls = Calls(rows(time=[0, 10, 20, 50], end=[100, 40, 30, 60], thread=1))
    assert calls.parent.tolist() == [NONE, 0, 1, 0]
    records = rows(time=[25, 35, 45, 60, 101, 25], thread=[1, 1, 1, 1, 1, 2])
    assert calls.around(records).tolist() == [2, 1, 0, 3, NONE, NONE]


def test_a_start_takes_the_next_end_of_its_id_and_stays_open_without_one():
    spans = spans_of(
        rows(time=[1, 2, 3, 4, 5], key=[8, 9, 8, 9, 8], is_end=[False, True, True, False, False])
    )
    assert list(zip(*spans.values(), strict=True)) == [(8, 1, 3), (8, 5, NONE), (9, 4, NONE)]


@pytest.mark.parametrize(
    ("entry_kind", "stream_word", "task_word", "stream", "task"),
    [(0, 0x1005, 0x9234, 0x1005, 0x9234), (0, 0x9234, 0x9005, 0x1005, 0x9234), (4, 0x9005, 7, 0x1005, 7)],
)
def test_expanded_ids(entry_kind, stream_word, task_word, stream, task):
    words = (np.array([word], np.uint16) for word in (entry_kind << 10, stream_word, task_word))
    assert IdFormat.EXPANDED.logged_key(0, *words).tolist() == [key(stream, task)]


def timetable(tracks, starts, graph_streams=None):
    """Tracks are (second, stream, model that it replays), and starts are (second, stream)."""
    seconds, streams, models = map(list, zip(*tracks, strict=True))
    track_facts = rows(
        time=[second * SECOND for second in seconds],
        thread=1,
        key=list(map(key, streams)),
        stream=streams,
        type_number=[MODEL_EXECUTE if model else 0 for model in models],
        executed_model=models,
    )
    events = rows(
        time=[s * SECOND for s, _ in starts], key=[key(stream) for _, stream in starts], is_end=False
    )
    facts = [("track", track_facts), ("event", events)]
    if graph_streams:
        seconds, streams, models, destroyed = map(list, zip(*graph_streams, strict=True))
        streams = stream_key(np.zeros(len(streams), int), np.array(streams)).tolist()
        times = [second * SECOND for second in seconds]
        described = rows(
            time=times, stream_key=streams, model_id=models, destroyed=destroyed, device=0, original_stream=1
        )
        facts.append(("graph_stream", described))
    return Timetable(FactSet(facts), Traits(has_device_log=True), Meanings())


def test_an_id_that_wrapped_goes_to_its_latest_track_but_no_two_spans_share_one():
    found = timetable([(1, 2, 0), (3, 2, 0), (4, 2, 0)], starts=[(2, 2), (5, 2), (6, 2)])
    assert found.spans["track"].tolist() == [0, 1, 2]


def test_a_track_waits_until_it_begins_or_is_overtaken():
    found = timetable([(1, 2, 0), (2, 3, 0)], starts=[(4, 2)])
    assert found.waiting_since(3 * SECOND).tolist() == [SECOND, 2 * SECOND]
    assert found.waiting_since(5 * SECOND).tolist() == [2 * SECOND]


def test_a_replayed_task_belongs_to_the_replay_that_had_begun_even_if_the_host_is_ahead():
    found = timetable(
        tracks=[(1, 9, 0), (10, 2, 7), (11, 3, 7), (12, 4, 7)],
        starts=[(20, 2), (21, 9), (30, 3), (31, 9)],
        graph_streams=[(0, 9, 7, False)],
    )
    replayed = found.spans.where(found.spans["key"] == key(9))
    assert (replayed["track"].tolist(), replayed["replay"].tolist()) == ([0, 0], [0, 1])
    assert found.replays["start"].tolist() == [20 * SECOND, 30 * SECOND, NEVER]


def test_a_destroyed_graphs_ids_serve_the_next_graph_and_then_eager_work():
    found = timetable(
        tracks=[(1, 9, 0), (2, 2, 7), (11, 9, 0), (12, 3, 7), (21, 9, 0)],
        starts=[(3, 2), (4, 9), (13, 3), (14, 9), (22, 9)],
        graph_streams=[(0, 9, 7, False), (5, 9, 7, True), (10, 9, 7, False), (15, 9, 7, True)],
    )
    on_stream = found.spans.where(found.spans["key"] == key(9))
    assert (on_stream["track"].tolist(), on_stream["replay"].tolist()) == ([0, 2, 4], [0, 1, NONE])


def test_the_ai_cpus_planes_are_its_main_stream_then_the_listed_ones_then_the_rest():
    group_streams = Rows(group_name=np.array([4, 4]), streams=np.array([[32, 31], [30, NONE]]))
    tasks = rows(time=[1, 2, 3, 4, 5, 6, 99], stream=[30, 31, 32, 80, 70, 30, 30], key=0, group_name=4)
    tasks["is_head"] = tasks["time"] == 1
    ops = rows(since=[0], until=[10], device=0, group=4)
    assert aicpu.tasks_of(ops, tasks, group_streams)["plane_id"].tolist() == [2, 1, 4, 3, 0]


def hccl_tasks(*tasks):
    """Each task is a name, a plane, a start and an end. A copy moves 100 bytes over HCCS from peer 1."""
    names, planes, starts, ends = map(list, zip(*tasks, strict=True))
    return rows(
        op=0,
        name=list(map(name_hash, names)),
        plane_id=planes,
        remote_rank=planes,
        start=starts,
        end=ends,
        size=[0 if name.startswith("Notify") else 100 for name in names],
        link_type=1,
        transport_type=[int(name == "RDMASend") for name in names],
        type=1,
        role=0,
    )


def sums_of(tasks, **op):
    return add_up(rows(**{"p2p": [False]} | op), tasks, Meanings().names)


def test_wait_is_the_time_in_which_some_plane_waits_and_none_transfers():
    sums = sums_of(hccl_tasks(("Notify_Wait", 1, 0, 10), ("Memcpy", 1, 10, 30), ("Notify_Wait", 2, 5, 50)))
    assert {name: int(column[0]) for name, column in sums.ops.items()} == {
        "transit": 20,
        "wait": 30,
        "sync": 10,
        "bytes": 100,
        "waited_for": 2,
        "longest_wait": 45,
    }
    assert sums.planes["wait"].tolist() == [10, 45]


def test_the_waits_in_an_rdma_handshake_are_transit():
    names = ["RDMASend", "RDMASend", "Notify_Record", *["Notify_Wait"] * 4]
    sums = sums_of(hccl_tasks(*((name, 1, 10 * n, 10 * n + 10) for n, name in enumerate(names))))
    assert sums.counts_as.tolist() == [0, 0, 0, 0, 0, 0, 1]
    assert (sums.links["bytes"].tolist(), sums.links["transit"].tolist()) == ([200], [60])


def test_a_wait_counts_only_from_the_start_of_the_window():
    sums = sums_of(hccl_tasks(("Notify_Wait", 1, 0, 50)), start=[40])
    assert (sums.ops["wait"].tolist(), sums.planes["wait"].tolist()) == ([10], [10])


def test_a_write_goes_to_the_peer_whatever_its_role():
    sums = sums_of(hccl_tasks(("Memcpy", 1, 0, 10), ("Write_With_Notify", 2, 0, 10)))
    assert sums.links["pulled"].tolist() == [True, False]


def test_a_send_that_has_not_run_names_its_peer():
    sums = sums_of(hccl_tasks(("Notify_Wait", 3, NONE, NONE)), p2p=[True])
    assert (sums.ops["waited_for"].tolist(), sums.ops["wait"].tolist()) == ([3], [NONE])
