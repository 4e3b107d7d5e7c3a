"""Ranks get unequal work. A usual step has 90 ms of kernels and a transfer of 10 ms."""

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.findings import Operator
from msprof_agent.analysis.uneven_work import find_uneven_work, varying_slots
from tests.support.handmade import MS
from tests.support.lockstep import case_of, even, job_of, lockstep

MATMUL, ATTENTION, ADAM = range(3)


def examined(times, **options):
    work = lockstep(times, **options)
    return find_uneven_work(case_of(work, job_of(work, options.get("operators", ["MatMul", "Attention"]))))


def roaming(extra_ms=40, **shape):
    """In step n, the attention of rank n takes so much longer."""
    times = even(**shape)
    for step in range(times.shape[1]):
        times[step % len(times), step, ATTENTION] += extra_ms
    return times


def heavy(extra_ms, **shape):
    times = even(**shape)
    for rank, extra in extra_ms.items():
        times[rank, :, ATTENTION] += extra
    return times


def test_even_work_and_a_slow_device_are_no_uneven_work():
    times = even()
    assert examined(times) == []
    times[1] *= 2
    assert examined(times) == []


def test_a_load_that_moves_from_rank_to_rank_names_nobody_and_shows_its_worst_step():
    times = roaming()
    times[:, :, ATTENTION] += np.diag([-10, -10, 30, -10])
    [finding] = examined(times)
    assert finding.summary == (
        "ranks get unequal work in Attention: the busiest rank of a step computes 30% longer than the mean; "
        "balance the sequence lengths or the experts: mending it would save 21% of the job's time, "
        "30.0 ms a step"
    )
    assert (finding.kind, finding.ranks, finding.slowdown) == ("uneven_work", [], approx(0.3))
    assert (finding.occurrences, finding.out_of) == (4, 4)
    assert [(shown.step, shown.ranks[0]) for shown in finding.evidence] == [(12, 2)]


def test_it_occurs_in_the_steps_in_which_some_rank_is_4_percent_over():
    times = roaming(ranks=16, steps=8)
    times[6, 6, ATTENTION] = 30 + 3.7
    times[7, 7, ATTENTION] = 30 + 3.5
    [finding] = examined(times)
    assert (finding.occurrences, finding.out_of) == (7, 8)


def test_ranks_that_always_have_more_are_named_with_the_heaviest_ones_excess():
    [finding] = examined(heavy({1: 27, 2: 45}, ranks=8))
    assert finding.summary.startswith(
        "ranks get unequal work in Attention: that of ranks 1-2 (n0) is lastingly up to 50% more than usual, "
        "while other kernels there are as fast as anywhere; balance"
    )
    assert (finding.ranks, finding.slowdown, finding.cost_share) == ([1, 2], 0.5, approx(36 / 145))
    assert finding.operators == [Operator("Attention", 300 * MS, 120 * MS)]
    assert [shown.ranks[0] for shown in finding.evidence] == [2, 2, 2]


def test_one_heavy_rank_among_many_is_found_in_the_kernels_that_show_a_third_of_its_excess():
    for matmul_ms, named in ((2.2, "Attention, MatMul"), (1.8, "Attention")):
        times = heavy({30: 9}, ranks=32)
        times[30, :, MATMUL] += matmul_ms
        [finding] = examined(times, stages=[0] * 2 + [1] * 30)
        assert finding.summary.startswith(f"ranks get unequal work in {named}: that of rank 30 ")


def test_a_heavy_rank_is_named_from_three_steps_on():
    assert [finding.ranks for finding in examined(heavy({1: 45}, steps=3))] == [[1]]
    assert [finding.ranks for finding in examined(heavy({1: 45}, steps=2))] == [[]]


def test_a_rank_that_is_heavy_now_and_then_is_not_named():
    times = even(steps=9)
    times[1, 1::2, ATTENTION] += 45
    assert [finding.ranks for finding in examined(times)] == [[]]


@pytest.mark.parametrize(("extra_ms", "ranks"), [(9, [0, 1, 2, 3, 4]), (8.8, [])])
def test_ranks_are_named_only_if_they_are_over_the_mean_by_3_5_percent(extra_ms, ranks):
    [finding] = examined(heavy(dict.fromkeys(range(5), extra_ms), ranks=8), transfer=1)
    assert finding.ranks == ranks


def test_a_slow_device_beside_uneven_work_is_allowed_for():
    times = heavy({1: 45}, ranks=8)
    times[7] *= 1.1
    [finding] = examined(times)
    assert finding.ranks == [1]
    assert finding.cost_share == approx((135 - 1.1 * (90 + 45 / 8)) / 145)


@pytest.mark.parametrize(("transfer", "found"), [(869, 1), (871, 0)])
def test_even_work_must_save_3_percent(transfer, found):
    assert len(examined(roaming(), transfer=transfer)) == found


def test_time_between_collectives_does_not_show_work():
    assert examined(roaming(), gaps_only=range(4)) == []


def test_at_most_three_operators_are_named_and_none_with_a_twentieth_of_the_swing():
    def operators(*extra_ms):
        times = even(slots=[10, 10, 10, 10, 50])
        for step in range(4):
            times[step, step, :4] += extra_ms
        [finding] = examined(times, operators=["A", "B", "C", "D", "Adam"])
        return finding.summary.partition(":")[0].removeprefix("ranks get unequal work in ")

    assert operators(20, 40, 10, 30) == "B, D, A"
    assert operators(94.9, 5.1, 0, 0) == "A, B"
    assert operators(95.1, 4.9, 0, 0) == "A"


def test_an_operator_with_no_name_is_not_listed():
    work = lockstep(roaming(), operators="ABC")
    work.cohorts[0].grid.operators[ATTENTION] = 0
    [finding] = find_uneven_work(case_of(work))
    assert finding.summary.startswith("ranks get unequal work: the busiest")


def varying(*spreads, shares=None, optimizer=None, members=200, steps=2):
    """The uneven slots, given their spreads. Among 400 samples each counts for 10/11."""
    signs = np.resize([1, -1], members)[:, None, None] * np.ones((1, steps, 1))
    shares = np.array(shares or [1 / len(spreads)] * len(spreads))
    in_optimizer = np.arange(len(spreads)) == optimizer
    return np.flatnonzero(varying_slots(signs * spreads / 1.25, shares, in_optimizer)).tolist()


def test_a_slot_is_uneven_if_it_surely_varies_by_5_percent_while_others_are_steady():
    assert varying(0.0551, 0.01) == [0]
    assert varying(0.0549, 0.01) == []


def test_it_must_vary_twice_as_much_as_the_steadiest_quarter_of_the_time():
    assert varying(0.089, 0.04) == [0]
    assert varying(0.087, 0.04) == []
    assert varying(0.07, 0.01, shares=[0.74, 0.26]) == [0]
    assert varying(0.07, 0.01, shares=[0.76, 0.24]) == []


def test_if_all_vary_they_must_by_9_percent_and_twice_as_much_as_the_optimizer():
    assert varying(0.1, 0.1) == [0, 1]
    assert varying(0.098, 0.098) == []
    assert varying(0.133, 0.06, shares=[0.9, 0.1], optimizer=1) == [0]
    assert varying(0.131, 0.06, shares=[0.9, 0.1], optimizer=1) == []


def test_uneven_slots_must_take_a_twentieth_of_the_time():
    assert varying(0.3, 0, shares=[0.05, 0.95]) == [0]
    assert varying(0.3, 0, shares=[0.049, 0.951]) == []


def test_beside_an_uneven_slot_those_past_5_percent_and_twice_the_jitter_count_too():
    assert varying(0.3, 0.051, 0.049, 0.04) == [0, 1]
    assert varying(0.3, 0.061, 0.059, 0.03, optimizer=3, shares=[0.3, 0.3, 0.3, 0.1]) == [0, 1]
    assert varying(0.3, 0.061, 0.03, 0.04, optimizer=3, shares=[0.3, 0.3, 0.3, 0.1]) == [0, 1]


def spiking(spikes, steady_spike=0):
    """Whether a slot is uneven in which one rank of forty is so much longer in each step."""
    deviation = np.zeros((40, len(spikes), 2))
    deviation[0, :, 0] = spikes
    deviation[0, :, 1] = steady_spike
    return varying_slots(deviation, np.array([0.5, 0.5]), np.zeros(2, bool))[0]


def test_a_rare_hiccup_is_no_uneven_work():
    assert not spiking([90, 0, 0, 0])


def test_a_spike_of_40_percent_in_three_quarters_of_three_or_more_steps_is():
    assert spiking([0.41] * 3)
    assert not spiking([0.4] * 3)
    assert not spiking([9] * 2)
    assert spiking([0, 1, 1, 1, 1])
    assert not spiking([0, 0, 1, 1, 1])


def test_a_spike_must_be_twice_that_of_the_steady_kernels():
    assert spiking([0.61] * 3, steady_spike=0.3)
    assert not spiking([0.6] * 3, steady_spike=0.3)


def test_a_slow_device_is_not_taken_for_the_busiest_rank():
    times = roaming(ranks=8)
    times[7] *= 1.2
    [finding] = examined(times)
    # The mean step has 95 ms of work, and the busiest rank of each has 130.
    assert finding.slowdown == approx(130 / 95 - 1, rel=1e-4)
    assert finding.summary.startswith("ranks get unequal work in Attention: the busiest")


def test_the_swings_of_all_stages_add_up():
    times = even(ranks=8)
    for step in range(4):
        times[step, step, ATTENTION] += 40
        times[4 + step, step, :ADAM] += [50, 20]
    [finding] = examined(times, stages=[0] * 4 + [1] * 4)
    assert finding.summary.startswith("ranks get unequal work in Attention, MatMul:")


def test_a_spike_is_measured_from_the_median_rank_in_its_slot():
    deviation = np.zeros((40, 3, 2))
    deviation[:, :, 0] = 0.02
    deviation[0, :, 0] += 0.39
    assert not varying_slots(deviation, np.array([0.5, 0.5]), np.array([False, True])).any()


def test_a_hiccup_counts_as_no_more_than_what_is_usual_in_its_own_slot():
    deviation = np.zeros((10, 2, 2))
    deviation[:, :, 0] = 0.3
    deviation[0, 0, 1] = 90
    assert varying_slots(deviation, np.array([0.5, 0.5]), np.zeros(2, bool)).tolist() == [True, False]
