"""The calls of a graph's collectives, inferred while their own records have not been written."""

import pytest

from msprof_agent.arrays import NONE
from tests.readers.raw.recording import GRAPH_STREAM, MODEL, SECOND, assert_row, core, key, table


@pytest.fixture(autouse=True)
def capturing(run):
    run.capture(0)


def track(run, time, task, type="MEMCPY_ASYNC", **values):
    run.track(time, task, GRAPH_STREAM, type, **values)


def close(run, time, name="hcom_allReduce_", where="HCCL", **values):
    run.add("operator", time, op_name=name, core=core(where), **values)


def calls(run):
    return table(run.timetable().hccl_calls.rows, "time", "end")


def launches(run):
    return table(run.timetable().launches.rows, "time", "end", "name")


def test_a_call_holds_a_track_and_its_records_and_a_launch_lasts_from_its_first_call_to_its_closer(run):
    track(run, 10, task=1, thread=4)
    run.add("hccl", 11, thread=4)
    run.add("hccl", 12, thread=4)
    run.add("hccl", 19, thread=4)
    track(run, 20, task=2, thread=4)
    close(run, 30, thread=4)
    assert (calls(run), launches(run)) == ([(10, 12), (19, 20)], [(10, 30, "hcom_allReduce_")])
    assert_row(run.timetable().hccl_calls.rows, thread=4, name=0, is_slave=False)
    assert_row(run.timetable().launches.rows, thread=4, id=NONE)


def test_a_launch_reaches_back_to_its_own_info_but_an_info_alone_makes_no_launch(run):
    run.add("collective", 1)
    close(run, 2)
    run.add("collective", 5)
    track(run, 10, task=1)
    run.add("hccl", 11)
    close(run, 30)
    assert launches(run) == [(5, 30, "hcom_allReduce_")]


def test_recorded_calls_stay_and_only_what_lacks_is_inferred(run):
    run.launch(10, 20, "recorded")
    run.hccl_task(11, task=1, stream=GRAPH_STREAM)
    close(run, 20)
    assert (calls(run), launches(run)) == ([(11, 13)], [(10, 20, "recorded")])
    track(run, 30, task=2)
    run.add("hccl", 31)
    close(run, 40, "inferred")
    assert (calls(run), launches(run)) == ([(11, 13), (30, 31)], [(10, 20, "recorded"), (30, 40, "inferred")])


@pytest.mark.parametrize(
    "other",
    [{"name": "HcclLaunchAicpuKernel"}, {"name": "hcomAicpuInit"}, {"where": "AI_CORE"}, {"thread": 2}],
)
def test_only_a_collectives_own_operator_record_on_the_same_thread_closes_a_launch(run, other):
    track(run, 10, task=1)
    run.add("hccl", 11)
    close(run, 20, **other)
    close(run, 30)
    assert launches(run) == [(10, 30, "hcom_allReduce_")]


@pytest.mark.parametrize(
    ("closed_at", "expected"), [(10 + SECOND - 1, [(10, 10)]), (10 + SECOND, []), (5, [])]
)
def test_a_closer_must_follow_within_a_second(run, closed_at, expected):
    track(run, 10, task=1)
    run.add("hccl", 10)
    close(run, closed_at)
    assert calls(run) == expected


def test_a_record_takes_no_track_from_another_launch(run):
    track(run, 10, task=1)
    close(run, 11)
    run.add("hccl", 12)
    close(run, 13)
    run.add("hccl", 14)
    track(run, 20, task=2)
    close(run, 30)
    assert calls(run) == [(14, 20)]


def test_a_record_passes_over_tracks_that_are_eager_or_of_the_ai_cpu(run):
    track(run, 10, task=1)
    run.track(18, task=2)
    track(run, 19, task=3, type="KERNEL_AICPU")
    run.add("hccl", 20)
    close(run, 30)
    assert calls(run) == [(10, 20)]


@pytest.mark.parametrize(
    ("described", "start"),
    [({}, 10), ({"core": core("HCCL")}, 19), ({"op_name": "AivKernel"}, 19), ({"model_id": 8}, 19)],
)
def test_a_record_passes_over_a_track_only_if_that_is_known_to_compute(run, described, start):
    track(run, 10, task=1)
    track(run, 19, task=2)
    run.add("graph_operator", 19, **{"key": key(2, GRAPH_STREAM), "model_id": MODEL} | described)
    run.add("hccl", 20)
    close(run, 30)
    assert calls(run) == [(start, 20)]


@pytest.mark.parametrize(
    ("record", "start"), [({}, 10), ({"context_id": 0}, 15), ({"context_id": 0, "name": "AivKernel"}, 10)]
)
def test_only_a_sub_tasks_record_takes_a_track_that_has_sub_tasks(run, record, start):
    track(run, 10, task=1)
    track(run, 15, task=2, type="FFTS_PLUS")
    run.add("hccl", 20, **record)
    close(run, 30)
    assert calls(run) == [(start, 20)]
