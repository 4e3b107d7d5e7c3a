"""What slows all ranks alike. A usual step has 90 ms of kernels and a transfer of 10 ms."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis import opportunities
from msprof_agent.analysis.findings import Opportunity
from tests.support.handmade import MS, one_step, trace
from tests.support.lockstep import case_of, even, job_of, lockstep


def with_gaps(*gaps):
    """One rank's step of 100 ms, which has these gaps between its kernels."""
    ends = np.cumsum([1, *(gap + 1 for gap in gaps)])
    return case_of(one_step(trace(0, [*((end - 1, end) for end in ends), (ends[-1], 100)])))


def test_many_small_gaps_call_for_fewer_launches():
    summary = "the devices wait for their hosts, idle or during a collective, for 10% of the step"
    advice = (
        "Launch less: use graph mode, fused operators or larger batches, and bind each process to its CPUs."
    )
    assert opportunities.host_bound(with_gaps(5, 5)) == [Opportunity("host_bound", summary, 0.1, advice)]


def test_gaps_of_under_a_tenth_are_usual():
    assert opportunities.host_bound(with_gaps(5, 4.9)) == []


def test_one_gap_that_is_most_of_the_wait_points_to_the_data_loader():
    [found] = opportunities.host_bound(with_gaps(11, 9))
    assert found.summary.endswith("for 20% of the step, most of it in one gap of 11.0 ms")
    assert (
        found.advice == "If the gap opens the step, give the data loader more workers and let it load ahead."
    )


def test_one_slow_host_does_not_make_a_job_host_bound():
    assert opportunities.host_bound(case_of(lockstep(even(), host=[[90], [0], [0], [0]]))) == []


def test_exposed_communication_is_what_instant_transfers_would_save():
    summary = "transfers that no compute hides take 10% of the step"
    advice = (
        "Overlap the collectives with compute, or move fewer bytes with lower precision or larger batches."
    )
    expected = Opportunity("exposed_communication", summary, 0.1, advice)
    assert opportunities.exposed_communication(case_of(lockstep(even()))) == [expected]


def test_with_ranks_that_were_not_captured_it_may_be_waiting():
    summary = (
        "collectives that no compute hides take 10% of the step, "
        "which may be waiting for the ranks that were not captured"
    )
    expected = Opportunity("exposed_communication", summary, 0.1, "Capture all ranks to tell.")
    assert opportunities.exposed_communication(case_of(lockstep(even()), world_size=5)) == [expected]


def test_a_job_with_no_collectives_has_no_exposed_communication():
    assert opportunities.exposed_communication(with_gaps()) == []


def test_small_transfers_are_those_of_a_known_size_under_a_mebibyte():
    case = case_of(lockstep(even(), bytes=[1, 2**20 - 1, 2**20, 0]))
    summary = "transfers of less than 1.0 MB, 0 in a rank's step, take 5.0% of it"
    advice = "Fuse them into larger buckets: their time is latency, which bandwidth does not shorten."
    assert opportunities.small_transfers(case) == [Opportunity("small_transfers", summary, 0.05, advice)]
    assert (
        "1 in a rank's step" in opportunities.small_transfers(case_of(lockstep(even(), bytes=1)))[0].summary
    )
    assert opportunities.small_transfers(case_of(lockstep(even(), bytes=2**20))) == []


def test_the_bubble_is_the_waiting_that_instant_transfers_leave():
    first = trace(0, [(0, 30)], [(30, 50), (50, 110)], p2p=True)
    second = trace(1, [(50, 100)], [(0, 50), (100, 110)], p2p=True)
    work = one_step(first, second, p2p_pairs=[(0, 100), (1, 101)], stages=[0, 1])
    summary = "filling and draining the pipeline of 2 stages takes 36% of the step"
    advice = "Use more micro-batches in a step, or an interleaved schedule."
    expected = Opportunity("pipeline_bubble", summary, approx(40 / 110), advice)
    assert opportunities.pipeline_bubble(case_of(work)) == [expected]


def test_uneven_stages_and_a_slow_host_are_no_bubble():
    times = even(ranks=3)
    times[2] *= 2
    work = lockstep(times, host=[[0, 50, 5, 5], [0, 5, 5, 7], [0, 5, 5, 7]], stages=[0, 0, 1])
    [found] = opportunities.pipeline_bubble(case_of(work))
    # The stages' mean is 135 ms, and that of the three ranks 120.
    assert found.cost_share * work.elapsed_ns / MS == approx(4 * 15, abs=0.01)


def test_one_stage_has_no_bubble():
    assert opportunities.pipeline_bubble(case_of(lockstep(even()))) == []


@pytest.mark.parametrize("name", ["exposed_communication", "small_transfers", "pipeline_bubble"])
def test_a_share_that_takes_a_replay_is_not_given_without_one(name):
    work = replace(lockstep(even(), bytes=1, stages=[0, 0, 1, 1]), replay=None)
    assert getattr(opportunities, name)(case_of(work)) == []


def test_ai_cpu_operators_are_measured_on_one_rank_of_each_stage_within_the_steps():
    work = lockstep(even(), stages=[0, 0, 1, 1])
    job = job_of(work)
    kernels = [(0, "A", 0, 10), (0, "B", 10, 40), (2, "C", 0, 35), (2, "D", 395, 400)]
    for kernel in [*kernels, (1, "of another rank", 0, 90), (0, "too late", 390, 490)]:
        job.kernel(*kernel, core="AI_CPU")
    job.kernel(0, "on the AI core", 0, 90, core="AI_CORE")
    summary = "operators on the AI CPU take 10% of the step: C, B, A"
    advice = "Give them data types that the AI core supports, such as int32 for int64, or replace them."
    expected = Opportunity("ai_cpu_operators", summary, 0.1, advice)
    assert opportunities.ai_cpu_operators(case_of(work, job)) == [expected]


def test_a_job_with_none_of_them_or_with_no_kernels_has_no_such_opportunity():
    assert opportunities.ai_cpu_operators(case_of(lockstep(even()))) == []
    assert opportunities.ai_cpu_operators(case_of(lockstep(even(), gaps_only=range(4)))) == []
