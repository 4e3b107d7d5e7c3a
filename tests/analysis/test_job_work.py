"""A job's ranks are compared over the steps that they share."""

import numpy as np
import pytest

from msprof_agent.analysis.job_work import job_work, read_job_work
from msprof_agent.arrays import NONE
from msprof_agent.rank.steps import StepRows
from msprof_agent.rank.work import Basis, reduce_trace
from tests.support.handmade import MS, GivenRanks, milliseconds, one_step, trace
from tests.support.handmade_tables import MergedJob


def rows(numbers):
    """Step n lasts from 10 n to 10 n + 10."""
    step = np.array(numbers)
    return StepRows(step * 10 * MS, (step + 1) * 10 * MS, step, *np.full((3, len(step)), NONE))


def computing(rank, length=4):
    return trace(rank, [(10 * step, 10 * step + length) for step in range(10)])


def shared(*ranks):
    """Each rank has these steps. The answer is the shared steps, and the ranks that are left out."""
    steps = dict(enumerate(map(rows, ranks)))
    work = job_work(steps, GivenRanks([computing(rank) for rank in steps]), dict.fromkeys(steps, 0))
    assert all(milliseconds(own.edges[:-1]) == list(work.steps * 10) for own in work.ranks)
    return work.steps.tolist(), work.left_out


def test_the_steps_are_those_that_all_ranks_have():
    assert shared(range(1, 6), range(5), range(6)) == ([1, 2, 3, 4], [])


def test_a_rank_with_under_half_of_the_common_steps_is_left_out():
    assert shared(range(2), range(4), range(4)) == ([0, 1], [])
    assert shared(range(2), range(5), range(5)) == ([0, 1, 2, 3, 4], [0])


def test_a_step_is_common_if_half_of_the_ranks_have_it():
    assert shared([0], range(4)) == ([0, 1, 2, 3], [0])
    assert shared([0], [0], range(4)) == ([0], [])


def test_of_two_ranks_that_share_too_little_the_one_with_more_steps_stays():
    assert shared(range(3), range(2, 6), range(6), range(6)) == ([2, 3, 4, 5], [0])


def test_ranks_with_no_common_step_or_with_none_at_all_give_no_work():
    steps = {rank: rows([rank]) for rank in range(3)}
    assert job_work(steps, GivenRanks([computing(rank) for rank in steps]), dict.fromkeys(steps, 0)) is None
    assert job_work({}, GivenRanks([]), {}) is None


def test_a_stored_reduction_spares_reading_the_trace_if_it_has_the_shared_steps():
    stored = [
        reduce_trace(computing(rank, 7), rows(steps))
        for rank, steps in ((1, [0, 1]), (2, [1, 2]), (9, [0, 1]))
    ]
    ranks = GivenRanks([computing(rank) for rank in range(3)], stored=stored)
    work = job_work(dict.fromkeys(range(3), rows([0, 1])), ranks, dict.fromkeys(range(3), 0))
    assert (milliseconds(work.compute), ranks.read) == ([[4, 4], [7, 7], [4, 4]], {0, 2})


@pytest.mark.parametrize(("stalling", "host_ms"), [(3, 15), (2, 20)])
def test_a_stall_with_no_prompt_kernel_is_a_wait_only_if_most_members_stall(stalling, host_ms):
    collectives = [(1, 2), (10, 15)]
    steady = [trace(rank, [(0, 40)], collectives) for rank in range(4 - stalling)]
    paused = [trace(rank, [(0, 10), (30, 40)], collectives) for rank in range(4 - stalling, 4)]
    assert milliseconds(one_step(*steady, *paused).host[:, 0]) == [0] * (4 - stalling) + [host_ms] * stalling


def test_cohorts_go_by_stage_and_by_whether_compute_was_measured():
    kernels = {10: [(0, 5)], 11: [], 12: [(0, 5)], 13: [(0, 5)]}
    work = one_step(*(trace(rank, own, [(5, 6)]) for rank, own in kernels.items()), stages=[1, 0, 0, 1])
    assert [(cohort.stage, cohort.basis, cohort.rows.tolist()) for cohort in work.cohorts] == [
        (0, Basis.KERNELS, [2]),
        (0, Basis.GAPS, [1]),
        (1, Basis.KERNELS, [0, 3]),
    ]
    assert work.seats[3] == (work.cohorts[2], 1)
    assert work.cohorts[0].grid.in_optimizer.tolist() == [False]
    assert work.rank_numbers([3, 0]) == [10, 13]


def test_the_elapsed_time_is_that_of_a_middling_rank():
    assert one_step(*(trace(rank, [(5, end)]) for rank, end in enumerate([6, 15, 90]))).elapsed_ns == 10 * MS


def test_a_job_whose_collectives_wait_for_each_other_has_no_replay_and_no_price():
    spans = [(0, 10), (20, 30)]
    work = one_step(trace(0, [], spans), trace(1, [], spans, pair_id=[1, 0]))
    assert (work.replay, work.replay_error, work.can_price) == (None, None, False)


def test_a_job_with_nothing_inside_its_steps_has_no_replay():
    assert job_work({0: rows([20])}, GivenRanks([computing(0)]), {0: 0}).replay is None


@pytest.mark.parametrize(("miss_ms", "can_price"), [(5, True), (-5.1, False)])
def test_a_replay_may_miss_by_5_percent(miss_ms, can_price):
    work = one_step(trace(0, [(0, 100)]))
    work.replay.miss_ns = miss_ms * MS
    assert work.can_price is can_price


def test_a_jobs_work_is_read_over_the_rows_of_its_table_of_steps():
    job = MergedJob([0, 1], stages=[0, 1])
    for rank in range(2):
        job.step(rank, 7, start=10, compute=4, idle=6)
    job.tables.ranks_of = {"job": GivenRanks([computing(0), computing(1)])}.get
    work = read_job_work(job.tables, job.info)
    assert (work.steps.tolist(), milliseconds(work.compute)) == ([7], [[4], [4]])
    assert [cohort.stage for cohort in work.cohorts] == [0, 1]


def test_only_a_rank_whose_stall_the_others_overrule_is_read_again():
    collectives = [(1, 2), (10, 15), (40, 45)]
    kernels = [[(0, 40), (45, 50)]] * 2 + [[(0, 10), (30, 40), (45, 50)]]
    traces = [trace(rank, own, collectives) for rank, own in enumerate(kernels)]
    ranks = GivenRanks(traces, stored=[reduce_trace(own, rows(range(5))) for own in traces])
    work = job_work(dict.fromkeys(range(3), rows(range(5))), ranks, dict.fromkeys(range(3), 0))
    assert (ranks.read, milliseconds(work.host.sum(axis=1))) == ({2}, [0, 0, 20])


def test_the_elapsed_time_spans_all_steps_and_each_has_its_longest_gap():
    work = job_work({0: rows(range(3))}, GivenRanks([computing(0)]), {0: 0})
    assert (work.elapsed_ns, milliseconds(work.longest_gap)) == (30 * MS, [[0, 6, 6]])
