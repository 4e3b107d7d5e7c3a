"""What changes to a job save. A healthy step has 90 ms of kernels and a transfer of 10 ms."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.scenario import Scenario
from tests.support.handmade import MS, one_step, trace
from tests.support.lockstep import even, lockstep


def saved_ms(work, scenario):
    return approx(scenario.saving() * work.elapsed_ns / MS, abs=0.001)


@pytest.fixture(params=["replayed", "roughly"])
def make(request):
    """In lockstep the rough figure is exact too."""
    if request.param == "replayed":
        return lockstep
    return lambda *times, **options: replace(lockstep(*times, **options), replay=None)


def test_no_change_saves_nothing(make):
    assert Scenario(make(even(), host=5)).saving() == 0


def test_changes_to_one_ranks_kernels_multiply_and_may_cost_time(make):
    work = make(even())
    scenario = Scenario(work)
    scenario.scale_kernels(1, 4)
    scenario.scale_kernels(1, 0.5)
    assert (scenario.compute()[:2] / MS).tolist() == [[90] * 4, [180] * 4]
    assert saved_ms(work, scenario) == -4 * 90


def test_factors_go_by_step_and_slot(make):
    work = make(even(ranks=1, steps=2), operators="ABC")
    scenario = Scenario(work)
    scenario.scale_kernels(0, np.array([[0.5, 1, 1], [1, 1, 0]]))
    assert (scenario.compute() / MS).tolist() == [[65, 80]]
    assert saved_ms(work, scenario) == 35


def test_a_faster_host_saves_time_until_another_rank_is_last(make):
    work = make(even(ranks=2, steps=3), host=[[0, 20, 20], [0, 4, 0]])
    scenario = Scenario(work)
    scenario.set_host(0, np.array([0, 0, 15]) * MS)
    assert saved_ms(work, scenario) == 16 + 5
    assert work.host[0, 1] == 20 * MS


def test_a_host_is_changed_for_its_own_rank_only():
    work = lockstep(even(ranks=3, steps=2), host=[[0, 4], [0, 20], [0, 30]])
    scenario = Scenario(work)
    scenario.set_host(2, np.zeros(2))
    assert saved_ms(work, scenario) == 10


def test_the_gaps_between_kernels_shrink_with_the_host():
    work = one_step(trace(0, [(0, 10), (14, 20), (24, 30)], [(30, 32)]))
    scenario = Scenario(work)
    scenario.set_host(0, np.array([2 * MS]))
    assert saved_ms(work, scenario) == 6


def test_a_seeming_overlap_does_not_shrink_with_the_host():
    work = one_step(trace(0, [(0, 10), (19.95, 30), (38, 40)], [(10, 20)]))
    scenario = Scenario(work)
    scenario.set_host(0, np.array([0]))
    assert saved_ms(work, scenario) == 8


def test_an_earlier_start_saves_what_the_others_waited():
    work = lockstep(even(ranks=3, steps=1), host=[[0], [0], [20]])
    scenario = Scenario(work)
    scenario.start_earlier(2, 15 * MS)
    assert saved_ms(work, scenario) == 15


def test_faster_transfers_save_their_time():
    work = lockstep(even(ranks=2, steps=2))
    scenario = Scenario(work)
    scenario.set_transfers(np.array([4, 10, 4, 10]) * MS)
    assert saved_ms(work, scenario) == 6


def test_a_replay_that_misses_the_measured_time_is_not_used():
    work = one_step(trace(0, [(0, 10), (12, 40)], [(10, 12)]), trace(1, [(0, 30), (32, 40)], [(30, 32)]))
    scenario = Scenario(work)
    scenario.scale_kernels(1, 0.5)
    assert saved_ms(work, scenario) == 0


def test_a_step_with_no_kernel_time_is_not_divided_by():
    times = even(ranks=1, steps=2)
    times[0, 1] = 0
    scenario = Scenario(lockstep(times))
    scenario.scale_kernels(0, 0.5)
    assert (scenario.compute() / MS).tolist() == [[45, 0]]
