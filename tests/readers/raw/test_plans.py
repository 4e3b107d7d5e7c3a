"""Which launches are collectives, and what the host says of each."""

import pytest

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.plans import TaskPlans
from msprof_agent.readers.raw.tasks import name_tracks
from tests.readers.raw.recording import assert_row, column, table


def planned(run, **traits):
    """Return the plans, and the tracks as the plans leave them."""
    timetable = run.timetable()
    name_tracks(timetable, run.facts)
    return TaskPlans(timetable, run.facts, run.traits(**traits), Meanings()), timetable.tracks


def test_a_plan_gathers_the_records_in_its_launch(run):
    run.launch(0, 5, "Add")
    run.track(1, task=1)
    run.launch(10, 20, "hcom_allReduce_")
    run.hccl_task(11, task=2, group_name="world", local_rank=5, rank_size=8)
    run.add("collective", 19, group_name="ignored", count=64, data_type=3, algorithm="RING")
    plans, tracks = planned(run)
    assert table(plans.rows, "name", "launch_id", "launched", "launch_end") == [
        ("hcom_allReduce_", 1010, 10, 20)
    ]
    assert_row(plans.rows, group="world", local_rank=5, rank_size=8, count=64, data_type=3, algorithm="RING")
    assert_row(
        plans.rows, track=1, has_records=True, is_opaque=False, on_ccu=False, on_aicpu=False, fused=False
    )
    assert table(tracks, "plan", "in_collective", "is_main") == [(NONE, False, False), (0, True, True)]


def test_either_sort_of_record_makes_a_launch_a_collective(run):
    run.launch(10, 20)
    run.hccl_task(11, task=1, group_name="left")
    run.launch(30, 40)
    run.add("collective", 39, group_name="right", count=64, algorithm="RING")
    assert table(planned(run)[0].rows, "group", "has_records", "is_opaque", "count", "algorithm") == [
        ("left", True, False, NONE, 0),
        ("right", False, False, 64, "RING"),
    ]


def test_records_in_no_launch_make_no_plan(run):
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    run.hccl_task(31, task=2)
    run.add("collective", 39, count=64)
    plans, _ = planned(run)
    assert (column(plans.rows, "count"), column(plans.hccl, "time")) == ([NONE], [13])
    assert plans.unlaunched_times.tolist() == [33]


def test_an_hccl_record_describes_the_first_track_in_its_call(run):
    run.launch(10, 50)
    run.track(11, task=1)
    run.add("hccl_call", 20, end=30)
    run.track(21, task=2)
    run.track(22, task=3)
    run.add("hccl", 25)
    run.add("hccl", 35)
    assert table(planned(run)[0].hccl, "plan", "track") == [(0, 1), (0, NONE)]


@pytest.mark.parametrize(("second_is_slave", "track"), [(False, 1), (True, 0)])
def test_a_plans_track_is_its_first_on_the_callers_stream_or_else_its_first(run, second_is_slave, track):
    run.launch(10, 20)
    run.hccl_task(11, task=1, is_slave=True)
    run.hccl_task(14, task=2, is_slave=second_is_slave)
    assert column(planned(run)[0].rows, "track") == [track]


def test_a_launch_inside_a_collectives_is_its_ai_cpu_kernel_and_no_collective_of_its_own(run):
    run.launch(10, 30)
    run.hccl_task(11, task=1)
    run.launch(15, 25)
    run.track(16, task=2)
    run.add("collective", 17, count=64)
    plans, tracks = planned(run)
    assert table(plans.rows, "launched", "on_aicpu", "count") == [(10, True, 64)]
    assert table(tracks, "plan", "is_main", "is_aicpu_kernel") == [(0, True, False), (0, False, True)]


def test_an_ai_cpu_kernel_is_also_known_by_its_type_but_only_in_a_collective(run):
    run.track(1, task=1, type="KERNEL_AICPU")
    run.launch(10, 30)
    run.track(16, task=2, type="KERNEL_AICPU")
    run.add("collective", 29)
    assert column(planned(run)[1], "is_aicpu_kernel") == [False, True]


@pytest.mark.parametrize(
    ("names", "is_opaque", "on_ccu"),
    [(["AivKernel"], True, False), (["Ccu"], True, True), (["AivKernel", "Memcpy"], False, False)],
)
def test_a_collective_is_opaque_if_all_of_its_tasks_are(run, names, is_opaque, on_ccu):
    run.launch(10, 30)
    for task, name in enumerate(names):
        run.hccl_task(11 + 3 * task, task, name)
    assert_row(planned(run)[0].rows, is_opaque=is_opaque, on_ccu=on_ccu)


@pytest.mark.parametrize(
    ("record", "has_graphs", "runs"),
    [("collective", False, False), ("hccl", False, True), ("hccl", True, False)],
)
def test_a_plan_with_no_track_ran_only_if_it_has_tasks_and_cannot_be_a_graphs(run, record, has_graphs, runs):
    run.launch(10, 20)
    run.add(record, 15)
    assert planned(run, has_graphs=has_graphs)[0].runs.tolist() == [runs]


def test_a_groups_own_record_gives_the_place_and_the_size_that_no_hccl_record_does(run):
    run.group_streams(0, "world", local_rank=2, rank_size=4)
    run.launch(10, 20)
    run.hccl_task(11, task=1, local_rank=5, rank_size=8)
    for time, group in ((30, "world"), (50, "other")):
        run.launch(time, time + 10)
        run.add("collective", time + 9, group_name=group)
    assert table(planned(run)[0].rows, "local_rank", "rank_size") == [(5, 8), (2, 4), (NONE, NONE)]


def test_an_mc2_operator_is_planned_from_its_track_after_the_collectives(run):
    run.group_streams(0, "tp", kernel_stream=6, rank_size=4)
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    for time in (30, 50):
        run.launch(time, time + 10, "MatmulAllReduce")
        run.track(time + 5, task=time, stream=6, type="KERNEL_AICPU")
    plans, tracks = planned(run)
    assert_row(plans.rows, 1, name="MatmulAllReduce", launch_id=1030, launched=30, launch_end=35, track=1)
    assert_row(plans.rows, 1, group="tp", local_rank=NONE, rank_size=4, count=NONE, data_type=NONE)
    assert_row(plans.rows, 1, fused=True, has_records=False)
    assert table(tracks, "plan", "in_collective", "is_main") == [
        (0, True, True),
        (1, True, True),
        (2, True, True),
    ]
