"""The window and the tasks of each execution of a collective."""

import pytest

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.readers.raw.joined import Tally
from tests.readers.raw.recording import DEVICE, GRAPH_STREAM, STREAM, assert_row, column, key, table

TASK_SIGHTINGS = (Tally.TIMED_TASK, Tally.LAUNCHED_TASK)


def sighted(run):
    return {seen: times for seen, times in run.sightings().items() if seen not in TASK_SIGHTINGS}


def window(run):
    [found] = table(run.join().ops, "start", "end", "over")
    return found


def launch_two_tasks(run):
    run.launch(10, 20, "hcom_allReduce_")
    run.hccl_task(11, task=1, name="Notify_Wait", remote_rank=4)
    run.hccl_task(14, task=2, name="Memcpy", stream=5, is_slave=True, plane_id=1, size=512)


def test_a_collective_lasts_from_its_first_tasks_start_to_its_last_tasks_end(run):
    launch_two_tasks(run)
    run.ran(35, 60, task=1)
    run.ran(30, 50, task=2, stream=5)
    joined = run.join()
    assert_row(joined.ops, start=30, end=60, over=60, launch_id=1010, launched=10, detailed=True)
    assert_row(joined.ops, device=DEVICE, stream=STREAM, global_rank=NONE, since=NONE, until=NONE)
    assert table(
        joined.hccl, "op", "name", "plane_id", "remote_rank", "size", "stream", "task", "start", "end"
    ) == [
        (0, "Notify_Wait", 0, 4, 0, STREAM, 1, 35, 60),
        (0, "Memcpy", 1, NONE, 512, 5, 2, 30, 50),
    ]
    assert sighted(run) == {
        Tally.TIMED_COLLECTIVE: [10],
        Tally.DETAILED_COLLECTIVE: [10],
        Tally.HOST_COLLECTIVE: [10],
    }


def test_a_collective_has_no_end_while_a_task_has_not_run(run):
    launch_two_tasks(run)
    run.ran(35, 60, task=1)
    assert window(run) == (35, NONE, NEVER)


def test_a_collective_that_the_log_has_not_reached_has_no_times(run):
    launch_two_tasks(run)
    assert window(run) == (NONE, NONE, NEVER)
    assert sighted(run) == {Tally.HOST_COLLECTIVE: [10]}


@pytest.mark.parametrize(("whole_end", "expected"), [(70, (31, 40, 70)), (NONE, (31, NONE, NEVER))])
def test_a_sub_task_that_left_no_record_is_over_with_its_whole_task(run, whole_end, expected):
    run.launch(10, 20)
    run.hccl_task(11, task=1, context_id=0)
    run.add("hccl", 13, context_id=1)
    run.ran(30, whole_end, task=1)
    run.ran(31, 40, task=1, context=0)
    assert window(run) == expected


def test_the_tasks_of_collectives_that_threads_launch_together_are_kept_apart(run):
    run.launch(10, 30, thread=1)
    run.launch(11, 30, thread=2)
    for time, thread, name in ((12, 2, "b1"), (13, 1, "a1"), (14, 2, "b2")):
        run.add("hccl", time, thread=thread, name=name)
    assert table(run.join().hccl, "op", "name") == [(0, "a1"), (1, "b1"), (1, "b2")]


@pytest.mark.parametrize(("devices", "expected"), [([], NONE), ([5, 5], 5), ([5], 5), ([5, 6], NONE)])
def test_a_collective_with_no_track_is_on_the_runs_device_if_there_is_only_one(run, devices, expected):
    for task, device in enumerate(devices):
        run.track(task, task, device=device)
    run.launch(10, 20)
    run.add("hccl", 15)
    assert table(run.join().ops, "device", "stream", "launch_id", "launched") == [(expected, NONE, 1010, 10)]


def test_a_collective_with_a_track_is_on_that_tracks_device(run):
    run.track(1, task=1, device=6)
    launch_two_tasks(run)
    assert column(run.join().ops, "device") == [DEVICE]


def test_a_launch_that_queued_nothing_and_a_record_in_no_launch_are_only_sighted(run):
    run.launch(10, 20)
    run.add("collective", 19)
    run.add("hccl", 30)
    assert run.join().ops.size == 0
    assert sighted(run) == {Tally.EMPTY_COLLECTIVE: [10], Tally.UNLAUNCHED_HCCL: [30]}


def test_a_collective_with_no_hccl_records_is_timed_by_its_tracks_on_the_callers_stream(run):
    launch_two_tasks(run)
    run.launch(30, 40)
    run.track(31, task=3)
    run.add("hccl_call", 32, end=34, is_slave=True)
    run.track(33, task=4, stream=5)
    run.add("collective", 39)
    run.ran(50, 60, task=3)
    run.ran(45, 70, task=4, stream=5)
    assert table(run.join().ops, "start", "end", "detailed") == [(NONE, NONE, True), (50, 60, False)]
    assert sighted(run) == {
        Tally.HOST_COLLECTIVE: [10],
        Tally.TIMED_COLLECTIVE: [30],
        Tally.BARE_COLLECTIVE: [30],
    }


@pytest.mark.parametrize(
    ("name", "seen"), [("AivKernel", Tally.AIV_COLLECTIVE), ("Ccu", Tally.CCU_COLLECTIVE)]
)
def test_an_opaque_kernel_gives_a_window_and_no_detail(run, name, seen):
    run.launch(10, 20)
    run.hccl_task(11, task=1, name=name)
    run.ran(30, 40, task=1)
    assert_row(run.join().ops, start=30, end=40, detailed=False)
    assert sighted(run) == {Tally.TIMED_COLLECTIVE: [10], seen: [10]}


def capture_two_and_replay_twice(run):
    run.capture(0)
    for task, name in ((1, "first"), (2, "second")):
        run.launch(10 * task, 10 * task + 5, name)
        run.hccl_task(10 * task + 1, task, stream=GRAPH_STREAM)
    for time in (100, 200):
        run.launch(time, time + 5)
        run.replay(time + 1, task=time)
        run.ran(time + 10, time + 20, task=1, stream=GRAPH_STREAM)
        run.ran(time + 30, time + 40, task=2, stream=GRAPH_STREAM)


def test_captured_collectives_run_in_each_replay_in_the_order_of_their_capture(run):
    capture_two_and_replay_twice(run)
    run.launch(150, 160, "eager")
    run.hccl_task(151, task=7)
    joined = run.join()
    assert table(joined.ops, "name", "launch_id", "launched", "start", "end") == [
        ("first", 1100, 100, 110, 120),
        ("second", 1100, 100, 130, 140),
        ("eager", 1150, 150, NONE, NONE),
        ("first", 1200, 200, 210, 220),
        ("second", 1200, 200, 230, 240),
    ]
    assert table(joined.hccl, "op", "start") == [(0, 110), (1, 130), (2, NONE), (3, 210), (4, 230)]


@pytest.mark.parametrize(("period", "launched"), [((100, 199), 100), ((101, 200), 200)])
def test_only_the_replays_within_the_period_are_executed(run, period, launched):
    capture_two_and_replay_twice(run)
    assert column(run.join(period).ops, "launched") == [launched] * 2


def launch_on_the_ai_cpu(run):
    run.launch(10, 30)
    run.hccl_task(11, task=1, name="Notify_Record")
    run.track(15, task=1, stream=6, type="KERNEL_AICPU")
    run.hccl_task(21, task=2, name="Notify_Wait")
    run.ran(40, 41, task=1)
    run.ran(42, 60, task=1, stream=6)
    run.ran(43, 90, task=2)


def queue_a_copy_from_the_ai_cpu(run):
    run.add("aicpu_task", 50, key=key(1, stream=30), stream=30, name="Memcpy", group_name="world")
    run.ran(70, 80, task=1, stream=30)


def test_the_hosts_tasks_give_an_ai_cpu_collective_its_window_but_are_not_its_tasks(run):
    launch_on_the_ai_cpu(run)
    joined = run.join()
    assert (table(joined.ops, "start", "end", "detailed"), joined.hccl.size) == ([(40, 90, False)], 0)
    assert sighted(run) == {Tally.TIMED_COLLECTIVE: [10], Tally.AICPU_COLLECTIVE: [10]}


def test_its_tasks_are_those_that_its_kernel_queued_between_the_markers(run):
    launch_on_the_ai_cpu(run)
    run.add("marker", 45, kernel=key(1, stream=6))
    queue_a_copy_from_the_ai_cpu(run)
    run.add("marker", 55, kernel=key(1, stream=6), is_tail=True)
    joined = run.join()
    assert_row(joined.ops, start=40, end=90, since=45, until=55, detailed=True)
    assert table(joined.hccl, "op", "name", "stream", "start", "end") == [(0, "Memcpy", 30, 70, 80)]
    assert sighted(run) == {
        Tally.TIMED_COLLECTIVE: [10],
        Tally.DETAILED_COLLECTIVE: [10],
        Tally.AICPU_COLLECTIVE: [10],
        Tally.AICPU_TASKS: [10],
    }


@pytest.mark.parametrize(("end", "until"), [(90, 90), (NONE, NEVER)])
def test_an_mc2_operator_has_the_tasks_that_its_group_queues_while_it_runs(run, end, until):
    run.group_streams(0, "world", 30, kernel_stream=6)
    run.track(10, task=1, stream=6, type="KERNEL_AICPU")
    run.ran(40, end, task=1, stream=6)
    queue_a_copy_from_the_ai_cpu(run)
    joined = run.join()
    assert_row(joined.ops, start=40, end=end, since=40, until=until, detailed=True)
    assert table(joined.hccl, "name", "plane_id") == [("Memcpy", 0)]
    assert sighted(run) == {
        Tally.TIMED_COLLECTIVE: [10],
        Tally.DETAILED_COLLECTIVE: [10],
        Tally.MC2_OPERATOR: [10],
        Tally.AICPU_TASKS: [10],
    }
