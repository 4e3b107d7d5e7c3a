"""The kernels of a stage's ranks are laid side by side, each call of an operator in a slot of its own."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.cohorts import Cohort, KernelGrid, lower_median, sample
from msprof_agent.rank.traces import OperatorRoles
from msprof_agent.rank.work import Basis, KernelTimes

ROLES = OperatorRoles(optimizer=np.array([ord("o")]), attention=np.array([]))


def member(*steps, basis=Basis.KERNELS, first_ns=1):
    """Each step is a word whose letters are its operators. The kernels take 1, 2, 3 ns and so on."""
    operators = np.array([ord(letter) for letter in "".join(steps)], np.int64)
    step = np.repeat(np.arange(len(steps)), [len(word) for word in steps])
    durations = first_ns + np.arange(len(operators), dtype=np.float32)
    kernels = KernelTimes(operators, durations, step, piece=None, launch_pace=None)
    return SimpleNamespace(basis=basis, compute=np.bincount(step, durations), kernels=kernels)


def cohort(*members):
    return Cohort.of(3, [5 + place for place in range(len(members))], list(members), ROLES)


def letters(grid):
    return "".join(map(chr, grid.operators))


def test_the_nth_call_of_an_operator_has_the_same_slot_in_each_step_of_each_rank():
    found = cohort(member("bab", "bab"), member("abb", "bba", first_ns=11))
    assert (found.stage, found.rows.tolist(), found.basis) == (3, [5, 6], Basis.KERNELS)
    assert letters(found.grid) == "abb"
    assert [slots.tolist() for slots in found.slots] == [[1, 0, 2, 1, 0, 2], [0, 1, 2, 1, 2, 0]]
    assert found.grid.times.tolist() == [[[2, 1, 3], [5, 4, 6]], [[11, 12, 13], [16, 14, 15]]]
    assert (found.grid.calls == 1).all()


def test_an_operator_whose_calls_differ_in_number_has_one_slot_for_their_sum():
    grid = cohort(member("aabb", "aabb"), member("aabb", "aabc")).grid
    assert letters(grid) == "aabc"
    assert grid.times.tolist() == [[[1, 2, 7, 0], [5, 6, 15, 0]], [[1, 2, 7, 0], [5, 6, 7, 8]]]
    assert grid.calls[:, :, 2:].tolist() == [[[2, 0], [2, 0]], [[2, 0], [1, 1]]]


def test_ranks_with_the_same_operators_in_other_steps_do_not_share_their_slots():
    assert letters(cohort(member("aa", "aa"), member("a", "aaa")).grid) == "a"


def test_each_of_several_programs_keeps_its_own_slots():
    found = cohort(member("ab"), member("ba"), member("ba"), member("ab"), member("ba"))
    assert [slots.tolist() for slots in found.slots] == [[0, 1], [1, 0], [1, 0], [0, 1], [1, 0]]


def test_if_one_rank_has_only_sums_all_are_compared_by_whole_steps():
    found = cohort(member("ab", "a"), member("a", "a", basis=Basis.SUMS))
    assert (found.stage, found.rows.tolist(), found.basis) == (3, [5, 6], Basis.SUMS)
    assert found.grid.times.tolist() == [[[3], [3]], [[1], [2]]]
    assert (found.grid.calls == 1).all()
    assert (found.grid.operators.tolist(), found.grid.in_optimizer.tolist()) == ([0], [False])
    assert [slots.tolist() for slots in found.slots] == [[0, 0, 0], [0, 0]]


def test_the_optimizers_slots_are_known():
    assert cohort(member("aoo")).grid.in_optimizer.tolist() == [False, True, True]


def test_the_largest_arrays_take_four_bytes_for_a_cell():
    for basis in (Basis.KERNELS, Basis.GAPS):
        found = cohort(member("ab", basis=basis))
        assert [array.itemsize for array in (found.grid.times, found.grid.calls, *found.slots)] == [4, 4, 4]


def grid(times, calls=None):
    times = np.array(times, float)
    calls = np.ones_like(times) if calls is None else np.array(calls)
    return KernelGrid(times, calls, np.arange(times.shape[2]), ROLES)


def test_a_slots_share_is_that_of_its_median_time():
    assert grid([[[30, 10], [30, 10], [900, 10]]]).shares.tolist() == [0.75, 0.25]
    assert grid([[[0, 0]]]).shares.tolist() == [0, 0]


def test_a_deviation_goes_by_the_time_of_one_call_and_is_none_with_no_call():
    found = grid([[[10], [20], [40], [0], [10]]], calls=[[[1], [2], [1], [0], [1]]])
    assert found.deviation.ravel() == approx([0, 0, math.log(4), 0, 0])


def test_jitter_is_the_change_from_step_to_step():
    assert grid([[[100, 7], [100 * math.e, 7]]]).jitter == approx([1.25 / math.sqrt(2), 0])
    assert grid([[[100, 7]]]).jitter.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("share", "swing", "varies"), [(16, 0.11, True), (14, 0.11, False), (16, 0.1, False)]
)
def test_work_varies_if_15_percent_of_the_time_jitters_by_9_percent(share, swing, varies):
    steps = [[share * math.exp(swing * sign / 2), 100 - share] for sign in (1, -1)]
    assert grid([steps]).work_varies is varies


def test_slowness_is_the_mean_ratio_of_steady_kernels_by_their_time():
    times = np.tile([75.0, 25], (3, 2, 1))
    times[2] *= [16, 1]
    assert grid(times).slowness == approx(np.array([[1, 1], [1, 1], [8, 8]]))


def test_a_kernel_whose_work_varies_hardly_counts_for_slowness():
    times = np.tile([50.0, 50], (3, 3, 1))
    times[:, 1, 0] = 200
    assert grid(times).slowness == approx(np.ones((3, 3)), abs=0.001)


def test_the_lower_median_of_two_is_the_smaller():
    assert lower_median(np.array([[1, 9], [5, 2]])).tolist() == [1, 2]
    assert lower_median(np.array([4, 1, 3, 2])) == 2


@pytest.mark.parametrize(("members", "stride"), [(1, 1), (127, 1), (128, 3), (512, 9)])
def test_a_sample_of_many_members_has_an_odd_stride(members, stride):
    assert sample(np.arange(members)).tolist() == list(range(0, members, stride))


def weight_of_the_first_slot(jitter, levels=(0, 0, 0)):
    """Two slots take half of the time each. The second is steady, and the members differ in the first."""
    found = grid(np.ones((4, 1, 2)))
    found.jitter = np.array([jitter, 0])
    found.deviation = np.array([[[level, 0]] for level in (*levels, 1)])
    return approx(math.log(found.slowness[3, 0]), rel=1e-5)


def test_a_slot_counts_by_its_jitter_over_a_floor_of_5_percent_or_of_1_where_work_varies():
    assert weight_of_the_first_slot(0.05) == 1 / (1 + (5**2 + 5**2) / 5**2)
    assert weight_of_the_first_slot(0.1) == 1 / (1 + (10**2 + 1**2) / 1**2)


def test_a_slot_in_which_members_differ_for_good_counts_for_less():
    assert weight_of_the_first_slot(0, levels=(0.2, 0.3, 0.4)) == 1 / (1 + (14.8**2 + 5**2) / 5**2)
