"""What the whole join of today's format adds to its steps: when a row is complete, and what is warm-up."""

import pytest

from msprof_agent.arrays import NEVER, NONE
from msprof_agent.readers.raw.joined import Tally
from tests.readers.raw.recording import SECOND, assert_row, column


def test_a_run_with_no_facts_has_no_rows(run):
    joined = run.join()
    assert (joined.tasks.size, joined.ops.size, joined.hccl.size, joined.shapes) == (0, 0, 0, {})


@pytest.mark.parametrize(("task_end", "complete"), [(18, 20), (40, 40), (NONE, NEVER)])
def test_a_collective_is_complete_when_its_launch_and_its_tasks_have_ended(run, task_end, complete):
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    run.ran(15, task_end, task=1)
    assert_row(run.join().ops, begun=10, needs=10, complete=complete)


def test_without_a_device_log_a_collective_is_complete_with_its_launch(run):
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    assert_row(run.join().ops, complete=20)


@pytest.mark.parametrize(("started_ns", "kept"), [(30, [30]), (31, [])])
def test_what_began_on_the_device_before_the_profile_is_left_out(run, started_ns, kept):
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    run.ran(30, 40, task=1)
    joined = run.join(started_ns=started_ns)
    assert [column(rows, "start") for rows in (joined.tasks, joined.ops, joined.hccl)] == [kept] * 3


@pytest.mark.parametrize(("started_ns", "kept"), [(10, [10]), (11, [])])
def test_a_collective_that_has_not_begun_counts_from_its_launch(run, started_ns, kept):
    run.launch(10, 20)
    run.hccl_task(11, task=1)
    assert column(run.join(started_ns=started_ns).ops, "launched") == kept


def test_tasks_are_sighted_as_timed_as_launched_and_as_reruns(run):
    run.track(SECOND, task=1)
    run.ran(2 * SECOND, NONE, task=1)
    run.ran(3 * SECOND, NONE, task=1)
    assert run.sightings() == {
        Tally.TIMED_TASK: [2 * SECOND, 3 * SECOND],
        Tally.LAUNCHED_TASK: [NONE, SECOND],
        Tally.RERUN_TASK: [2 * SECOND],
    }
