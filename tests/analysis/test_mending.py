"""Work is shared out evenly, and its total stays."""

import numpy as np
from pytest import approx

from msprof_agent.analysis import mending
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.analysis.suspects import Suspect
from tests.support.handmade import MS
from tests.support.lockstep import even, lockstep


def work_of(*ranks, **options):
    """Each rank has one step, with these kernels."""
    return lockstep(np.array(ranks, float)[:, None, :], operators="AB", **options)


def compute_ms(scenario):
    return approx(scenario.compute().ravel() / MS, abs=0.001)


def test_only_a_slow_device_has_a_factor_and_only_in_its_steps():
    steps = np.array([False, True])
    suspects = [Suspect(row, cause, steps, 0.5, True, [], None) for row, cause in enumerate(["host", None])]
    assert mending.device_factors(lockstep(even(3, 2)), suspects).tolist() == [[1, 1], [1, 1.5], [1, 1]]


def test_the_chosen_slots_get_their_mean_and_the_others_stay():
    work = work_of([10, 1], [30, 2])
    scenario = Scenario(work)
    mending.even_out_work(scenario, work.cohorts[0], np.array([True, False]), np.ones((2, 1)))
    assert compute_ms(scenario) == [21, 22]


def test_a_slow_device_stays_slow_with_the_mean_work():
    work = work_of([10], [60])
    scenario = Scenario(work)
    mending.even_out_work(scenario, work.cohorts[0], np.array([True]), np.array([[1], [2]]))
    assert compute_ms(scenario) == [20, 40]


def test_a_kernel_that_a_rank_lacks_is_not_divided_by():
    work = work_of([10, 0], [10, 8])
    scenario = Scenario(work)
    mending.even_out_work(scenario, work.cohorts[0], np.array([True, True]), np.ones((2, 1)))
    assert compute_ms(scenario) == [10, 14]


def test_a_stages_work_is_what_healthy_devices_would_take():
    work = work_of([10], [20], [80], stages=[0, 0, 1])
    assert (mending.stage_work(work, np.array([[1], [1], [2]])) / MS).tolist() == [15, 40]


def test_even_stages_keep_the_differences_within_each():
    work = work_of([10], [30], [60], stages=[0, 0, 1])
    scenario = Scenario(work)
    mending.even_out_stages(scenario, work, np.ones((3, 1)))
    assert compute_ms(scenario) == [20, 60, 40]


def test_everything_even_leaves_no_difference():
    work = work_of([10, 2], [20, 8], [30, 30], stages=[0, 0, 1])
    scenario = Scenario(work)
    mending.even_out_everything(scenario, work)
    assert compute_ms(scenario) == [40, 40, 40]
