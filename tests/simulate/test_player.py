"""A played job obeys the rules of streams and collectives, and has the shape that it is named after."""

from collections import defaultdict

import numpy as np
import pytest
from msgspec.structs import replace

from msprof_agent.simulate.events import HORIZON, LAUNCH_LATENCY_NS, Activity
from msprof_agent.simulate.job import SHAPES, Job, SlowLink, SlowRank
from msprof_agent.simulate.player import QUEUE_DEPTH, Player

MS = 1e6
SMALL = Job(devices=2, steps=2, layers=2, kernels=2)


def small(shape, **changes):
    layout = {"nodes": 4, "stages": 2} if shape == "pipeline" else {}
    return replace(SMALL, shape=shape, **layout | changes)


def played(job, stage=0):
    """A stage's operations on its devices."""
    operations = [operation for _, stages in Player(job).steps() for operation in stages[stage]]
    return [operation for operation in operations if operation.activity < Activity.HOST_WORK]


def doing(activity, operations):
    return [operation for operation in operations if operation.activity == activity]


@pytest.mark.parametrize("mode", ["host", "graph"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_stream_runs_one_launched_operation_at_a_time_and_a_plane_one_task(shape, mode):
    stream_free = defaultdict(int)
    for operation in played(small(shape, mode=mode, message_bytes=8)):
        assert (operation.start >= stream_free[operation.stream]).all()
        assert (operation.start >= operation.launch + LAUNCH_LATENCY_NS).all()
        stream_free[operation.stream] = operation.end
        plane_free = {}
        for task in operation.tasks:
            assert (task.start >= plane_free.get(task.plane, operation.start)).all()
            assert ((task.start <= task.end) & (task.end <= operation.end)).all()
            plane_free[task.plane] = task.end


@pytest.mark.parametrize("shape", SHAPES)
def test_nobody_leaves_a_collective_before_its_last_member_has_come(shape):
    collectives = doing(Activity.COLLECTIVE, played(small(shape, slow_ranks=(SlowRank(1, 3),))))
    assert collectives
    for collective in collectives:
        for group in set(collective.group):
            members = collective.group == group
            assert members.sum() == collective.members
            assert collective.end[members].min() > collective.start[members].max()


@pytest.mark.parametrize(("shape", "overlaps"), [("tensor", False), ("ddp", True), ("fsdp", True)])
def test_kernels_run_beside_collectives_only_where_the_shape_overlaps_them(shape, overlaps):
    operations = played(small(shape))
    shared_ns = sum(
        max(min(kernel.end[0], collective.end[0]) - max(kernel.start[0], collective.start[0]), 0)
        for kernel in doing(Activity.KERNEL, operations)
        for collective in doing(Activity.COLLECTIVE, operations)
    )
    assert (shared_ns > 1 * MS) == overlaps


@pytest.mark.parametrize(
    ("micro_batches", "orders"),
    [(4, ["FFFBFBBB", "FFBFBFBB", "FBFBFBFB"]), (1, ["FB", "FB", "FB"]), (2, ["FFBB", "FFBB", "FBFB"])],
)
def test_a_pipeline_follows_the_1f1b_schedule(micro_batches, orders):
    job = Job(shape="pipeline", nodes=3, devices=1, stages=3, micro_batches=micro_batches, steps=1, layers=1)
    letters = {"MatMul": "F", "MatMulGrad": "B"}
    found = ["".join(letters.get(each.name, "") for each in played(job, stage)) for stage in range(3)]
    assert found == orders


def test_the_host_launches_ahead_until_the_queue_is_full():
    kernels = played(Job(nodes=1, devices=1, steps=1, layers=300))
    assert kernels[100].launch < kernels[3].start
    assert kernels[QUEUE_DEPTH + 100].launch == kernels[100].end


def test_a_host_that_launches_slowly_keeps_its_device_waiting():
    kernels = played(Job(nodes=1, devices=1, steps=1, launch_ns=3_000_000, noise=0))
    assert set(np.diff([kernel.start[0] for kernel in kernels])) == {3 * MS}


def test_healthy_devices_differ_for_good_by_about_one_percent():
    kernels = doing(Activity.KERNEL, played(Job(nodes=16, steps=10)))
    busy = sum(kernel.end - kernel.start for kernel in kernels)
    assert np.std(busy / busy.mean()) == pytest.approx(0.01, abs=0.003)


def test_a_fault_changes_nothing_before_its_step_and_no_other_rank():
    job = small("ddp")
    healthy = doing(Activity.KERNEL, played(job))
    faulty = doing(Activity.KERNEL, played(replace(job, slow_ranks=(SlowRank(1, 2, since=1),))))
    for before, after in zip(healthy, faulty, strict=True):
        factors = (after.end - after.start) / (before.end - before.start)
        assert factors == pytest.approx([1, 1 + before.step, 1, 1])


def test_packed_sequences_change_only_attention():
    kernels = doing(Activity.KERNEL, played(small("ddp", noise=0, sequence_spread=0.5)))
    uneven = {kernel.name for kernel in kernels if np.ptp(kernel.end - kernel.start) > 1}
    assert uneven == {"FlashAttention", "FlashAttentionGrad"}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_link_that_a_job_accepts_carries_data(shape):
    job = small(shape, steps=1)

    def ends(job):
        return [operation.end.tolist() for stage in range(job.stages) for operation in played(job, stage)]

    healthy = ends(job)
    for link in job.linked():
        assert ends(replace(job, slow_links=(SlowLink(tuple(link), 0.1),))) != healthy, link


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_hung_rank_never_enters_the_collective_in_which_the_others_wait(shape, on_device):
    job = small(shape, hung_rank=1, hangs_on_device=on_device)
    first = next(each for each in doing(Activity.COLLECTIVE, played(job)) if each.step == 1)
    assert first.start[0] < HORIZON < min(first.end[0], first.start[1])
    # In the shape moe a host waits for its device before the first collective.
    assert (first.launch[1] < HORIZON) == (on_device and shape != "moe")
