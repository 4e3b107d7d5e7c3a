"""Which ranks stand out from their peers, and which only seem to."""

import math

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.chance import noise_of, sigmas_for
from msprof_agent.analysis.outliers import Outlier, PeerComparison, find_onset, rest_of_nodes, usual_by_step


def healthy(ranks, steps, noise=0.005, seed=0):
    return 1 + np.random.default_rng(seed).normal(0, noise, (ranks, steps))


def outliers(values):
    rows = np.arange(len(values))
    found = PeerComparison(values, values, [rows], spread=0.01).outliers(
        0.035, [f"n{row // 8}" for row in rows]
    )
    return {outlier.row: np.flatnonzero(outlier.steps).tolist() for outlier in found}


@pytest.mark.parametrize("ranks", [2, 8, 512])
def test_six_percent_stands_out_and_two_do_not(ranks):
    values = healthy(ranks, 8)
    values[0] *= 1.02
    assert outliers(values) == {}
    values[0] *= 1.06 / 1.02
    assert outliers(values) == {0: list(range(8))}


def test_the_step_at_which_it_began_is_found():
    values = healthy(4, 12)
    values[3, 8:] *= 2
    assert outliers(values) == {3: [8, 9, 10, 11]}


def test_the_last_two_steps_are_enough_unless_a_peer_has_had_such_steps_too():
    values = healthy(2, 6)
    values[1, 4:] *= 1.5
    assert outliers(values) == {1: [4, 5]}
    values[0, 1] *= 1.5
    assert outliers(values) == {}


def test_most_of_a_group_can_be_slow_at_once():
    values = healthy(8, 6)
    values[:6] *= 1.3
    assert sorted(outliers(values)) == [0, 1, 2, 3, 4, 5]


def test_one_fast_rank_does_not_make_the_others_slow():
    values = healthy(8, 6)
    values[0] *= 0.8
    assert outliers(values) == {}


def test_stalls_count_against_a_rank_only_if_the_others_have_none():
    values = healthy(8, 20)
    values[2, [1, 6, 11, 16]] *= 1.3
    assert outliers(values) == {2: [1, 6, 11, 16]}
    for row in range(8):
        values[row, [row, row + 9, (5 * row + 3) % 20]] = 1.3
    assert outliers(values) == {}


def test_healthy_jobs_are_seldom_accused():
    random = np.random.default_rng(1)
    jobs = (healthy(16, 8, 0.02, seed) * random.normal(1, 0.01, (16, 1)) for seed in range(200))
    assert sum(bool(outliers(values)) for values in jobs) <= 2


@pytest.mark.parametrize(("members", "usual"), [(1, 0), (2, 0), (3, 1), (8, 1), (9, 2), (12, 2), (13, 3)])
def test_the_usual_value_is_the_lower_quartile_but_not_the_least_of_three_or_more(members, usual):
    values = np.arange(members)[::-1, None] + np.array([0, 100])
    assert usual_by_step(values).tolist() == [usual, usual + 100]


def compared(values, spread=0.01, cohorts=None):
    """The values are by rank and step, and their scale is 100. So an excess of 5 is one of 5%."""
    values = np.array(values, float)
    cohorts = [np.array(rows) for rows in cohorts or [range(len(values))]]
    return PeerComparison(values, np.full_like(values, 100), cohorts, spread)


def steady(*levels, steps=4):
    return np.repeat(np.array(levels, float)[:, None], steps, axis=1)


def named(comparison, least=0.035):
    """Each outlier's steps and size. Every rank has a node of its own."""
    found = comparison.outliers(least, [str(row) for row in range(len(comparison.excess))])
    return {outlier.row: (np.flatnonzero(outlier.steps).tolist(), approx(outlier.size)) for outlier in found}


def lasting(comparison):
    found = comparison.outliers(0.035, [str(row) for row in range(len(comparison.excess))])
    return [outlier.row for outlier in found if outlier.lasting]


def test_each_of_a_few_healthy_ranks_is_held_against_the_others_alone():
    comparison = compared(steady(0, 1, 2, 50))
    assert comparison.healthy.tolist() == [True, True, True, False]
    assert comparison.baseline[:, 0].tolist() == [1.5, 1, 0.5, 1]
    assert comparison.excess[:, 0] == approx([-0.015, 0, 0.015, 0.49])


def test_more_than_eight_healthy_ranks_share_one_median():
    assert compared(steady(*range(8)), spread=1).baseline[:, 0].tolist() == [4] * 4 + [3] * 4
    assert compared(steady(*range(9)), spread=1).baseline[:, 0].tolist() == [4] * 9


def test_the_only_healthy_rank_is_held_against_the_least_value_of_each_step():
    assert compared([[0, 90, 0, 0], [50, 50, 200, 200]]).baseline.tolist() == [[0, 50, 0, 0], [0, 90, 0, 0]]


def test_a_rank_is_compared_within_its_cohort_and_alone_it_is_its_own_baseline():
    comparison = compared(steady(0, 70, 20, 70, 500), cohorts=[[0, 2], [1, 3], [4]])
    assert comparison.baseline[:, 0].tolist() == [0, 70, 0, 70, 500]
    assert comparison.healthy.tolist() == [True, True, False, True, True]
    assert named(comparison) == {2: ([0, 1, 2, 3], 0.2)}


def test_ranks_with_no_peers_give_no_outliers_and_no_advice():
    comparison = compared(steady(0, 50), cohorts=[[0], [1]])
    assert (named(comparison), comparison.noise, comparison.steps_needed(0.1)) == ({}, 0, None)


def test_a_step_counts_as_at_least_half_a_mean_one():
    scale = np.array([[1.0, 79], [1, 79]])
    assert PeerComparison(np.array([[0.0, 0], [2, 79]]), scale, [np.arange(2)], 0.01).excess[1] == approx(
        [0.1, 1]
    )


def test_a_scale_of_nothing_is_not_divided_by():
    nothing = np.zeros((2, 3))
    assert PeerComparison(nothing, nothing, [np.arange(2)], 0.01).excess.tolist() == nothing.tolist()


@pytest.mark.parametrize(("level", "is_healthy"), [(3, True), (3.1, False)])
def test_a_rank_is_healthy_within_three_spreads(level, is_healthy):
    assert compared(steady(0, 0, 0, level)).healthy[3] == is_healthy


@pytest.mark.parametrize(("level", "is_healthy"), [(5.95, True), (5.97, False)])
def test_noise_widens_that_by_two_of_its_deviations_over_two_steps(level, is_healthy):
    # The median change is 2, so a mean of two steps has a noise of 1.48.
    values = [[0, 0], [0, 0], [0, 2], [2, 0], [level + 1, level - 1]]
    assert compared(values).healthy[-1] == is_healthy


def test_one_bad_step_at_the_end_leaves_a_rank_healthy_and_two_do_not():
    assert compared([[0] * 4, [0] * 4, [0, 0, 0, 5], [0, 0, 5, 5]]).healthy.tolist() == [True] * 3 + [False]


def test_the_spread_weighs_what_healthy_ranks_show_against_24_ranks_of_the_known_spread():
    comparison = compared(steady(*[0] * 9, *[2] * 3, 50))
    seen = 1.25 * 0.02 * 3 / 12
    assert comparison.spread == approx(math.sqrt((24 * 0.01**2 + 12 * seen**2) / 36))


def test_with_few_steps_the_faster_half_shows_the_spread():
    comparison = compared(steady(0, 0, 0, 1, 2, 2, 2, 2, 2, 50, steps=2))
    assert comparison.spread == approx(math.sqrt((24 * 0.01**2 + 10 * (0.02 / 0.674) ** 2) / 34))


def test_what_the_noise_explains_is_no_spread():
    values = steady(*[0] * 10)
    values[0] = [0, 6, 0, 0]
    assert compared(values).spread == approx(math.sqrt(24 * 0.01**2 / 34))


@pytest.mark.parametrize(
    ("excess", "onset"),
    [
        ([9], 0),
        ([0, 9], 0),
        ([0, 9, 9], 1),
        ([0, 0, 0, 9], 2),
        ([0, 0, 5, 9, 9, 9], 2),
        ([0, 0, 4, 9, 9, 9], 3),
        ([-9, 18, 9, 9], 1),
        ([5, 10, 10, 10, 10], 0),
        ([-30, 21, 20, 20, -5, 90, 90], 5),
    ],
)
def test_the_onset_is_where_a_constant_excess_fits_best_and_leaves_two_steps(excess, onset):
    assert find_onset(np.array(excess)) == onset


def test_a_lasting_outlier_has_its_mean_excess_for_a_size():
    values = steady(0, 0, 0, 0, steps=6)
    values[2, 2:] = [20, 21, 20, 21]
    [outlier] = compared(values).outliers(0.035, list("abcd"))
    assert (outlier.row, outlier.size, outlier.lasting) == (2, approx(0.205), True)
    assert outlier.steps.tolist() == [False, False, True, True, True, True]


@pytest.mark.parametrize(("steps", "least"), [(1, 10), (2, 10), (3, 3.5)])
def test_with_fewer_than_three_steps_only_a_tenth_is_named(steps, least):
    assert list(named(compared(steady(0, 0, least + 0.01, steps=steps), spread=0.001))) == [2]
    assert list(named(compared(steady(0, 0, least - 0.01, steps=steps), spread=0.001))) == []


@pytest.mark.parametrize(("slow_steps", "least"), [(2, 7.5), (3, 3.5)])
def test_a_fault_in_only_the_last_two_steps_must_be_larger(slow_steps, least):
    values = steady(0, 0, 0, steps=6)
    for excess, expected in ((least + 0.01, [2]), (least - 0.01, [])):
        values[2, -slow_steps:] = excess
        assert list(named(compared(values, spread=0.001))) == expected


@pytest.mark.parametrize("peers", [1, 4])
def test_an_excess_must_be_past_what_the_spread_of_a_rank_and_of_its_peers_explains(peers):
    spread = 0.1 * math.sqrt(24 / (24 + peers))
    bar = 100 * sigmas_for(peers + 1) * spread * math.sqrt(1 + 1 / peers)
    assert lasting(compared(steady(*[0] * peers, bar + 0.01), spread=0.1)) == [peers]
    assert lasting(compared(steady(*[0] * peers, bar - 0.01), spread=0.1)) == []


@pytest.mark.parametrize(("onset", "tests"), [(0, 10), (4, 10 * 8)])
def test_an_excess_must_be_past_the_noise_and_each_possible_onset_is_a_test(onset, tests):
    values = steady(*[0] * 10, steps=8)
    values[:2] = [20, -20] * 4
    bar = sigmas_for(tests) * noise_of(values) / math.sqrt(8 - onset)
    for excess, expected in ((bar + 0.01, [9]), (bar - 0.01, [])):
        values[9, onset:] = excess
        assert lasting(compared(values, spread=0)) == expected


def test_a_lasting_outlier_is_slow_in_three_quarters_of_its_steps():
    values = steady(*[0] * 40, steps=5)
    values[0] = [50, 50, 0, 50, 50]
    assert lasting(compared(values)) == [0]
    values[0] = [50, 0, 50, 0, 50]
    assert lasting(compared(values)) == []


@pytest.mark.parametrize(("peak", "expected"), [(29, [39]), (31, [])])
def test_two_last_steps_are_bad_luck_if_others_are_three_quarters_as_slow_now_and_then(peak, expected):
    values = steady(*[0] * 40, steps=4)
    values[:3, 0] = peak
    values[39, 2:] = 40
    # Three steps of 156 are that slow, so two in a row come to some rank of 40 with a chance of 0.015.
    assert list(named(compared(values))) == expected


@pytest.mark.parametrize(("bad_steps", "expected"), [(15, [39]), (16, [])])
def test_a_whole_capture_is_bad_luck_only_if_that_has_a_chance_of_a_tenth(bad_steps, expected):
    values = steady(*[0] * 40, steps=3)
    values[:bad_steps, 0] = 80
    values[39] = 100
    # The chance is 40 * (bad_steps / 117) ** 3, which is 0.084 and 0.102.
    assert list(named(compared(values))) == expected


@pytest.mark.parametrize(("spread", "least"), [(0.01, 4), (0.05, 10)])
def test_a_stall_is_past_4_percent_and_two_spreads(spread, least):
    values = steady(*[0] * 20, steps=12)
    values[5, [0, 3, 4]] = [least + 0.1, least + 0.1, least + 3.1]
    assert named(compared(values, spread)) == {5: ([0, 3, 4], (least + 1.1) / 100)}
    values[5, 0] = least
    assert named(compared(values, spread)) == {}


def test_a_stall_is_also_past_four_deviations_of_the_noise():
    values = steady(*[0] * 30, steps=12)
    values[:10, ::2] = -2
    values[10:20, 1::2] = -2
    bar = 4 * 2 * 1.48 / math.sqrt(2) + 2
    for stall, expected in ((bar + 0.01, [29]), (bar - 0.01, [])):
        values[29, [0, 3, 4]] = stall
        assert list(named(compared(values))) == expected


@pytest.mark.parametrize(("ranks", "expected"), [(16, [0]), (15, [])])
def test_three_irregular_stalls_take_sixteen_ranks_to_be_no_accident(ranks, expected):
    values = steady(*[0] * ranks, steps=12)
    values[0, [0, 3, 4]] = 20
    assert list(named(compared(values))) == expected


def test_ranks_that_stall_together_are_named_if_they_share_a_node():
    values = steady(*[0] * 9, steps=12)
    values[0] = 50
    values[7:, [0, 3, 4, 7]] = 20
    assert [outlier.row for outlier in compared(values).outliers(0.035, list("abcdefghh"))] == [0, 7, 8]
    assert [outlier.row for outlier in compared(values).outliers(0.035, list("abcdefghi"))] == [0]


def test_the_noise_says_how_many_steps_would_show_a_slowdown():
    comparison = compared([[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 30, 0]])
    one_step = 3.0902 * comparison.noise
    assert comparison.steps_needed(one_step / math.sqrt(3.5)) == 4
    assert comparison.steps_needed(one_step / math.sqrt(2.5)) is None


def could_be_luck(comparison, size, steps=7):
    return comparison.could_be_luck(Outlier(0, np.arange(20) < steps, size, lasting=True))


def test_where_ranks_differ_widely_a_few_steps_within_six_and_a_half_deviations_could_be_luck():
    comparison = compared(steady(*[0] * 8), spread=0.1)
    bar = 6.5 * comparison.spread
    assert could_be_luck(comparison, bar - 0.001)
    assert not could_be_luck(comparison, bar)
    assert not could_be_luck(comparison, bar - 0.001, steps=8)


@pytest.mark.parametrize(("swing", "expected"), [(4.8, True), (4.7, False)])
def test_nothing_is_luck_unless_the_values_vary_by_5_percent(swing, expected):
    values = steady(*[0] * 10)
    values[:4] = [swing, 0, swing, 0]
    values[4:8] = [-swing, 0, -swing, 0]
    comparison = compared(values)
    assert could_be_luck(comparison, 6.4 * comparison.noise) is expected


def rest(sizes, found):
    """The ranks that join those found. All are on one node, and are slow only in the second step."""
    excess = np.array([[0, size] for size in sizes])
    outliers = [Outlier(row, np.array([False, True]), sizes[row], lasting=False) for row in found]
    return rest_of_nodes(outliers, excess, ["n"] * len(sizes))


def test_the_rest_of_a_slow_node_gets_the_steps_of_the_others_and_its_own_size():
    [outlier] = rest([10, 4, 10], found=[0, 2])
    assert (outlier.row, outlier.steps.tolist(), outlier.size, outlier.lasting) == (
        1,
        [False, True],
        4,
        False,
    )


def test_a_node_is_not_slow_with_one_outlier_or_with_a_rank_under_two_fifths_of_the_middling_one():
    assert rest([10, 9, 9], found=[0]) == []
    assert rest([10, 3.9, 10], found=[0, 2]) == []


def test_a_nodes_middling_rank_must_show_two_fifths_of_its_middling_outlier():
    assert len(rest([10, 5, 4, 4, 4], found=[0, 1])) == 3
    assert rest([10, 5, 3.9, 3.9, 3.9], found=[0, 1]) == []
    assert len(rest([90, 10, 5, 4, 4, 4, 4], found=[0, 2, 1])) == 4


def test_a_slow_node_is_completed_beside_a_lone_slow_rank():
    values = steady(30, 0, 0, 0, 0, 0, 0, 5, 5, 3)
    found = compared(values, spread=0.001).outliers(0.035, list("aabbbbbccc"))
    assert [outlier.row for outlier in found] == [0, 7, 8, 9]


def test_a_step_that_is_long_on_all_ranks_makes_none_of_them_unhealthy_and_hides_none():
    assert compared([[0, 900, 0], [0, 900, 0], [20, 920, 20]]).healthy.tolist() == [True, True, False]
    assert compared([[0, 900, 0], [2, 902, 2], [1, 901, 1]]).baseline[2].tolist() == [1, 901, 1]


def test_a_rank_with_no_peer_is_not_counted_among_the_tests():
    values = [[0, 0, 0], [0, 0, 0], [0, 30, 0], [0, 0, 0]]
    assert compared(values, cohorts=[[0, 1, 2], [3]]).noise == compared(values[:3]).noise


@pytest.mark.parametrize(("least", "expected"), [(26, [0]), (24, [])])
def test_of_four_steps_each_must_show_a_quarter_of_the_mean_excess(least, expected):
    values = steady(*[0] * 40)
    values[0] = [125, least, 125, 125]
    assert lasting(compared(values)) == expected


def test_two_steps_do_not_say_how_rare_a_slow_one_is():
    values = steady(*[0] * 40, steps=2)
    values[:8, 0] = 80
    values[39] = 100
    assert lasting(compared(values)) == [39]


def test_the_rest_of_each_slow_node_is_found():
    excess = np.ones((6, 1))
    found = [Outlier(row, np.array([True]), 1, lasting=True) for row in (0, 1, 3, 4)]
    assert [outlier.row for outlier in rest_of_nodes(found, excess, "aaabbb")] == [2, 5]


def test_a_rank_that_is_steadily_slower_within_the_healthy_spread_does_not_stall_in_every_step():
    values = steady(*[0] * 20, steps=12)
    values[5] = 11
    assert named(compared(values, spread=0.05)) == {}
    values[5, [0, 3, 4]] = 15
    assert named(compared(values, spread=0.05)) == {5: ([0, 3, 4], 0.15)}


def test_healthy_hosts_that_differ_for_good_in_a_job_with_steady_steps_are_seldom_accused():
    random = np.random.default_rng(0)
    jobs = (random.normal(0, 2.5, (64, 1)) + random.normal(0, 0.2, (64, 12)) for _ in range(40))
    assert sum(bool(named(compared(values, spread=0.025))) for values in jobs) <= 2


def test_from_three_steps_on_only_healthy_ranks_show_the_spread_around_their_own_median():
    comparison = compared(steady(0, 0, 2, 50, steps=3))
    # Each is held against the other two, so their excesses are -1, -1 and 2 percent.
    assert comparison.spread == approx(math.sqrt((24 * 0.01**2 + 3 * 0.0125**2) / 27))


def test_the_spread_is_what_is_left_after_the_noise_of_a_mean():
    values = steady(*[0] * 10)
    values[0] = [2, 3, 2, 3]
    comparison = compared(values)
    lasting_variance = (1.25 * 0.025 / 10) ** 2 - comparison.noise**2 / 4
    assert comparison.spread == approx(math.sqrt((24 * 0.01**2 + 10 * lasting_variance) / 34))
