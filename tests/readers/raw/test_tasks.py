"""The name, the kind and the times of each task."""

import pytest

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.model.tables import TaskKind
from tests.readers.raw.recording import (
    DEVICE,
    GRAPH_STREAM,
    MODEL,
    STREAM,
    assert_row,
    column,
    core,
    key,
    table,
    tensor,
)


def kinds(tasks):
    return [list(TaskKind)[number].value for number in tasks["kind"]]


def input_shapes(joined):
    return [joined.shapes[shape][0] if shape else None for shape in column(joined.tasks, "shape")]


def test_a_task_has_its_times_its_launch_and_its_operator(run):
    run.launch(10, 20)
    run.track(12, task=0x3_0005, batch=3)
    run.add("operator", 14, op_name="mm1", op_type="MatMul", block_dims=24, mix_ratio=2, core=core("MIX_AIC"))
    run.ran(30, 40, task=5)
    tasks = run.join().tasks
    assert_row(tasks, device=DEVICE, stream=STREAM, task=0x3_0005, batch=3, type="KERNEL_AICORE", model=NONE)
    assert_row(tasks, name="mm1", op_type="MatMul", block_dims=24, mix_ratio=2, core=core("MIX_AIC"))
    assert_row(tasks, launch_id=1010, launched=10, start=30, end=40, needs=10, begun=30, complete=40)


def test_a_task_with_no_track_has_only_what_the_device_logged(run):
    run.ran(30, NONE, task=5)
    tasks = run.join().tasks
    assert_row(
        tasks, device=DEVICE, stream=STREAM, task=5, name=0, type=0, launched=NONE, in_collective=False
    )
    assert_row(tasks, start=30, end=NONE, needs=30, complete=NEVER)
    assert kinds(tasks) == ["other"]


def test_a_task_that_seems_to_begin_before_its_launch_needs_facts_from_its_start(run):
    run.track(12, task=5)
    run.ran(8, 40, task=5)
    assert_row(run.join().tasks, launched=12, needs=8)


def test_sub_tasks_are_not_listed(run):
    run.ran(30, 40, task=5)
    run.ran(31, 39, task=5, context=0)
    assert table(run.join().tasks, "start", "end") == [(30, 40)]


def test_without_a_device_log_the_eager_tracks_are_the_tasks(run):
    run.capture(0)
    run.track(1, task=1, stream=GRAPH_STREAM)
    run.launch(10, 20, "Add")
    run.track(12, task=5)
    tasks = run.join().tasks
    assert table(tasks, "name", "task", "launched", "replay") == [("Add", 5, 10, NONE)]
    assert_row(tasks, start=NONE, end=NONE, begun=12, complete=12, device=DEVICE)


def test_the_tracks_of_a_launch_take_its_operators_in_order_and_then_keep_the_last(run):
    run.launch(10, 20)
    for task in (11, 12, 13):
        run.track(task, task)
    run.add("operator", 14, op_name="MemSet")
    run.add("operator", 15, op_name="Conv")
    assert column(run.join().tasks, "name") == ["MemSet", "Conv", "Conv"]


def test_a_track_with_no_operator_is_named_after_its_launch_or_else_its_type(run):
    run.launch(10, 20, "aclnnAdd")
    run.track(12, task=1)
    run.track(30, task=2, type="EVENT_WAIT")
    run.add("operator", 31, op_name="in no launch")
    assert table(run.join().tasks, "name", "op_type") == [("aclnnAdd", 0), ("EVENT_WAIT", 0)]


def test_tensors_go_to_the_operator_of_their_name_in_their_launch(run):
    for time, shape in ((10, (2, 3)), (20, (4, 5))):
        run.launch(time, time + 9)
        run.track(time + 1, task=time + 1)
        run.track(time + 2, task=time + 2)
        run.add("operator", time + 3, op_name="MemSet")
        run.add("operator", time + 4, op_name="Conv")
        run.add("tensors", time + 5, op_name="Conv", **tensor(*shape))
    assert input_shapes(run.join()) == [None, "2,3", None, "4,5"]


@pytest.mark.parametrize(
    ("task_type", "kind", "where"),
    [
        ("KERNEL_AICORE", "kernel", core("AI_CORE")),
        ("KERNEL_AIVEC", "kernel", core("AI_VECTOR_CORE")),
        ("KERNEL_AICPU", "kernel", core("AI_CPU")),
        ("FFTS_PLUS", "kernel", NONE),
        ("EVENT_WAIT", "wait", NONE),
        ("EVENT_RECORD", "record", NONE),
        ("MEMCPY_ASYNC", "copy", NONE),
        ("MODEL_EXECUTE", "other", NONE),
        ("NEW_TYPE", "other", NONE),
    ],
)
def test_with_no_operator_the_type_of_a_task_gives_its_kind_and_its_core(run, task_type, kind, where):
    run.track(1, task=1, type=task_type)
    tasks = run.join().tasks
    assert (kinds(tasks), column(tasks, "core")) == ([kind], [where])


@pytest.mark.parametrize(
    ("name", "where", "kind"),
    [
        ("Add", "AI_CORE", "kernel"),
        ("Add", "HCCL", "communication"),
        ("hcom_allReduce_", "AI_CORE", "communication"),
        ("hcom_send_", "AI_CORE", "communication"),
    ],
)
def test_a_task_of_an_unknown_type_computes_unless_its_operator_communicates(run, name, where, kind):
    run.launch(10, 20)
    run.track(12, task=1, type="NEW_TYPE")
    run.add("operator", 14, op_name=name, core=core(where))
    assert kinds(run.join().tasks) == [kind]


def test_any_task_in_a_collectives_launch_communicates(run):
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    tasks = run.join().tasks
    assert (kinds(tasks), column(tasks, "in_collective")) == (["communication"], [True])


def replayed(run, *tasks):
    """Replay the graph once, and return what was joined."""
    run.capture(0)
    run.replay(100, task=1)
    for task in tasks:
        run.ran(200 + task, 201 + task, task, GRAPH_STREAM)
    return run.join()


def test_a_captured_kernel_is_described_by_the_nearest_record_of_its_id_and_model(run):
    run.track(10, task=1, stream=GRAPH_STREAM, kernel_name="hash1")
    run.track(11, task=2, stream=GRAPH_STREAM, kernel_name="hash2")
    own = {"key": key(2, GRAPH_STREAM), "model_id": MODEL}
    run.add("graph_operator", 1, op_name="of an older graph", **own, **tensor(9))
    run.add("graph_operator", 11, op_name="of another model", **own | {"model_id": 8}, **tensor(9))
    run.add("graph_operator", 12, op_name="mm1", op_type="MatMul", block_dims=24, **own, **tensor(2, 3))
    joined = replayed(run, 1, 2)
    assert table(joined.tasks, "name", "op_type", "block_dims") == [("hash1", 0, NONE), ("mm1", "MatMul", 24)]
    assert input_shapes(joined) == [None, "2,3"]
    assert_row(joined.tasks, model=MODEL, launched=100)


def test_a_captured_kernel_that_has_a_launch_keeps_its_name_and_its_shape(run):
    run.launch(5, 15, "Add")
    run.track(10, task=1, stream=GRAPH_STREAM, kernel_name="hash1")
    run.add("tensors", 11, op_name="Add", **tensor(2, 3))
    joined = replayed(run, 1)
    assert (column(joined.tasks, "name"), input_shapes(joined)) == (["Add"], ["2,3"])


def test_a_captured_kernel_with_no_name_may_be_a_collective_and_so_does_not_count_as_compute(run):
    run.track(10, task=1, stream=GRAPH_STREAM)
    run.track(11, task=2, stream=GRAPH_STREAM, kernel_name="hash2")
    run.track(12, task=3, stream=GRAPH_STREAM, type="EVENT_WAIT")
    assert kinds(replayed(run, 1, 2, 3).tasks) == ["other", "kernel", "wait"]


def test_a_task_that_the_ai_cpu_queued_is_described_by_its_own_record(run):
    run.ran(5, 6, task=1)
    for task, name in ((1, "Notify_Wait"), (2, "Memcpy")):
        run.add("aicpu_task", 10 + task, key=key(task, 30), stream=70, name=name)
        run.ran(20 + task, 30, task, stream=30)
    run.add("marker", 10, key=key(1, 30))
    tasks = run.join().tasks
    assert table(tasks, "name", "stream", "in_collective", "needs") == [
        (0, STREAM, False, 5),
        ("Notify_Wait", 70, True, 11),
        ("Memcpy", 70, True, 12),
    ]
    assert kinds(tasks) == ["other", "wait", "communication"]


def test_without_a_device_log_the_ai_cpus_records_describe_no_task(run):
    run.track(1, task=1)
    run.add("aicpu_task", 10, key=key(1), name="Memcpy")
    assert column(run.join().tasks, "name") == ["KERNEL_AICORE"]
