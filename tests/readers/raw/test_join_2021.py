"""The join of the 2021 format, whose records have no times and are matched by their order."""

import pytest

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.model.tables import TaskKind
from msprof_agent.readers.raw.join_2021 import join_2021, step_marks
from msprof_agent.readers.raw.joined import KIND_NUMBERS, Tally
from tests.readers.raw.recording import DEVICE, STREAM, assert_row, column, key, rows, table, tensor

KERNEL = KIND_NUMBERS[TaskKind.KERNEL]
COMMUNICATION = KIND_NUMBERS[TaskKind.COMMUNICATION]
OTHER = KIND_NUMBERS[TaskKind.OTHER]


def ran(run, task, *starts, **ids):
    """Log an execution of 5 ns at each of these times."""
    for start in starts:
        run.ran(start, start + 5, task, sort="hwts_event", **ids)


def describe(run, task, name, **values):
    run.add("ge_task", NEVER, key=key(task), op_name=name, type="AI_CORE", **values)


def hccl(run, **values):
    run.add("hccl_2021", NEVER, **{"device_id": DEVICE, "stream_id": STREAM} | values)


def collective(run, name, *tasks, **values):
    """Add a flag and the tasks that follow it."""
    hccl(run, is_flag=True, op_name=name, **values)
    for task in tasks:
        hccl(run, is_task=True, task_id=task, name="Memcpy", **values)


def test_a_task_takes_its_operator_and_its_tensors_from_ges_records(run):
    describe(run, 1, "mm1", op_type="MatMul", owner=44, model_id=6, batch=2, block_dims=24, core=4)
    run.add("ge_tensor", NEVER, owner=44, **tensor(2, 3))
    run.add("runtime_track", NEVER, key=key(1), type="KERNEL")
    ran(run, 1, 10)
    joined = join_2021(run.facts)
    assert_row(joined.tasks, name="mm1", op_type="MatMul", type="AI_CORE", kind=KERNEL, in_collective=False)
    assert_row(joined.tasks, device=DEVICE, stream=STREAM, task=1, model=6, batch=2, block_dims=24, core=4)
    assert_row(joined.tasks, start=10, end=15, launch_id=NONE, launched=NONE)
    assert joined.shapes[joined.tasks["shape"][0]][:3] == ("2,3", "FLOAT16", "ND")


def test_a_task_that_ge_does_not_describe_is_named_by_the_runtime_or_else_by_hccl(run):
    for task in (1, 2):
        run.add("runtime_track", NEVER, key=key(task), type="EVENT_WAIT")
    collective(run, "all_reduce", 2, 3)
    for task in (1, 2, 3, 4):
        ran(run, task, 10)
    assert table(join_2021(run.facts).tasks, "name", "kind", "in_collective", "op_type", "shape") == [
        ("EVENT_WAIT", OTHER, False, 0, 0),
        ("EVENT_WAIT", COMMUNICATION, True, 0, 0),
        ("Memcpy", COMMUNICATION, True, 0, 0),
        (0, OTHER, False, 0, 0),
    ]


def test_the_executions_of_an_id_take_its_records_in_turn(run):
    describe(run, 1, "a")
    describe(run, 1, "b")
    describe(run, 2, "c")
    describe(run, 3, "d")
    ran(run, 1, 10, 20, 30)
    ran(run, 2, 10, 20)
    assert column(join_2021(run.facts).tasks, "name") == ["a", "b", "a", "c", "c"]


def test_without_a_device_log_each_record_is_a_task_with_no_times(run):
    describe(run, 2, "a")
    describe(run, 1, "b")
    tasks = join_2021(run.facts).tasks
    assert table(tasks, "name", "task", "start", "end") == [("a", 2, NONE, NONE), ("b", 1, NONE, NONE)]


def test_a_collective_is_a_flag_and_the_tasks_that_follow_it(run):
    hccl(run, is_flag=True, op_name="all_reduce", group_name="world", local_rank=5, stream_id=8)
    hccl(run, is_task=True, task_id=1, name="Notify_Wait", size=NONE)
    hccl(run, is_task=True, task_id=2, name="Memcpy", size=512)
    ran(run, 1, 10)
    ran(run, 2, 20)
    joined = join_2021(run.facts)
    assert table(joined.ops, "name", "group", "start", "end") == [("all_reduce", "world", 10, 25)]
    assert_row(joined.ops, device=DEVICE, stream=8, global_rank=5, rank_size=0, fused=False, detailed=True)
    assert_row(
        joined.ops, algorithm=0, local_rank=NONE, launch_id=NONE, launched=NONE, count=NONE, data_type=NONE
    )
    assert table(joined.hccl, "op", "name", "size", "stream", "task", "start", "end") == [
        (0, "Notify_Wait", 0, STREAM, 1, 10, 15),
        (0, "Memcpy", 512, STREAM, 2, 20, 25),
    ]


@pytest.mark.parametrize("apart", [{"file": 9}, {"device_id": 4}])
def test_a_flag_opens_a_collective_only_for_its_own_file_and_device(run, apart):
    collective(run, "a")
    collective(run, "b", **apart)
    for task in range(20):
        hccl(run, is_task=True, task_id=task)
        hccl(run, is_task=True, task_id=100 + task, **apart)
    joined = join_2021(run.facts)
    assert column(joined.ops, "name") == ["a", "b"]
    assert table(joined.hccl, "op", "task") == [(op, 100 * op + task) for task in range(20) for op in (0, 1)]


@pytest.mark.parametrize(("flagged_file", "other_file"), [(1, 2), (2, 1)])
def test_a_task_after_no_flag_is_in_no_collective_and_is_sighted(run, flagged_file, other_file):
    collective(run, "a", 1, file=flagged_file)
    collective(run, "has not run", 3, file=flagged_file)
    hccl(run, is_task=True, task_id=2, file=other_file, remote_rank=7)
    hccl(run, file=other_file)
    ran(run, 1, 10)
    joined = join_2021(run.facts)
    assert (column(joined.hccl, "task"), column(joined.ops, "rank_size")) == ([1, 3], [0, 0])
    assert {seen: times.tolist() for seen, times in joined.sightings.items()} == {
        Tally.TIMED_TASK: [10],
        Tally.TIMED_COLLECTIVE: [10],
        Tally.DETAILED_COLLECTIVE: [10],
        Tally.UNFLAGGED_HCCL: [NEVER],
    }


def test_a_graphs_collectives_run_in_every_iteration_and_are_listed_as_they_began(run):
    for task, name in enumerate("abc"):
        collective(run, name, task)
    ran(run, 0, 10, 40)
    ran(run, 1, 20, 50)
    ran(run, 2, 30)
    joined = join_2021(run.facts)
    assert table(joined.ops, "name", "start") == [("a", 10), ("b", 20), ("c", 30), ("a", 40), ("b", 50)]
    assert sorted(table(joined.hccl, "op", "start")) == [(0, 10), (1, 20), (2, 30), (3, 40), (4, 50)]


def test_collectives_that_share_an_id_take_its_executions_in_the_order_of_their_flags_stamps(run):
    collective(run, "later", 1, ts=2.0, file=1)
    collective(run, "earlier", 1, ts=1.0, file=2)
    ran(run, 1, 10, 20, 30, 40, 50)
    assert table(join_2021(run.facts).ops, "name", "start") == [
        ("earlier", 10),
        ("later", 20),
        ("earlier", 30),
        ("later", 40),
        ("earlier", 50),
    ]


def test_an_iteration_has_no_end_until_all_of_its_tasks_have_run(run):
    collective(run, "never ran", 9)
    collective(run, "a", 1, 2)
    ran(run, 1, 10)
    ran(run, 2, 20, 40)
    assert table(join_2021(run.facts).ops, "name", "start", "end") == [
        ("a", 10, 25),
        ("a", 40, NONE),
        ("never ran", NONE, NONE),
    ]


@pytest.mark.parametrize(("stage_size", "peer", "size"), [(4, 1, 4), (4, 7, 8)])
def test_a_group_is_at_least_as_large_as_its_stages_and_its_peers_imply(run, stage_size, peer, size):
    collective(run, "a")
    hccl(run, rank_size=stage_size)
    hccl(run, is_task=True, task_id=1, remote_rank=peer)
    assert column(join_2021(run.facts).ops, "rank_size") == [size]


def test_a_step_lasts_from_its_first_beginning_to_its_last_end():
    edges = [
        *[(5, 12, False), (5, 10, False), (5, NONE, False), (5, 30, True), (5, 20, True)],
        (6, 40, False),
        (4, 9, True),
    ]
    steps, stamps, is_end = map(list, zip(*edges, strict=True))
    marks = step_marks(rows(step=steps, stamp=stamps, is_end=is_end))
    assert table(marks, "step", "start", "end") == [(5, 10, 30), (6, 40, NONE)]
