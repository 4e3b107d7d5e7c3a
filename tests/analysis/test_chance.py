"""The statistics that tell a fault from chance."""

import math

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.chance import (
    binomial_tail,
    chance_of_stalls,
    noise_of,
    robust_noise_of,
    sigmas_for,
)


def sigma(mean_change, changes):
    """A change holds two steps' noise, and few changes get a margin."""
    return approx(1.25 * mean_change / math.sqrt(2) * (1 + 1.5 / math.sqrt(changes)))


def test_noise_comes_from_the_changes_between_steps_and_not_from_the_levels():
    assert noise_of(np.array([[0, 1, 0], [50, 53, 60]])) == sigma((1 + 1 + 3 + 7) / 4, changes=4)


def test_from_three_changes_on_a_rows_largest_counts_as_its_second_largest():
    assert noise_of(np.array([[0, 90, 91, 93], [0, 3, 3, 3]])) == sigma((2 + 1 + 2) / 6, changes=6)


def test_robust_noise_goes_by_the_median_change():
    assert robust_noise_of(np.array([[0, 2, 0, 90], [7, 9, 8, 8]])) == approx(2 * 1.48 / math.sqrt(2))


def test_one_step_shows_no_noise():
    assert noise_of(np.array([[1], [5]])) == robust_noise_of(np.array([[1], [5]])) == 0


def test_more_tests_need_more_deviations():
    # A table of the normal distribution has these for tails of 0.004 and 0.001.
    assert sigmas_for(1) == approx(2.652, abs=0.001)
    assert sigmas_for(4) == approx(3.090, abs=0.001)


@pytest.mark.parametrize(
    ("least", "trials", "chance", "expected"),
    [(3, 4, 0.5, 5 / 16), (2, 3, 0.1, 0.028), (2, 4, 0.5, 1), (0, 4, 0, 1), (1, 4, 0, 0)],
)
def test_the_binomial_tail(least, trials, chance, expected):
    assert binomial_tail(least, trials, chance) == approx(expected)


def chance(*ranks, neighbours=1):
    """Each rank's steps have an `x` for a stall. The first rank is the suspect, on a node with the next."""
    stalls = np.array([[step == "x" for step in rank.ljust(8)] for rank in ranks])
    return chance_of_stalls(stalls, 0, np.arange(len(ranks)) < neighbours)


def test_three_stalls_fall_on_one_of_four_ranks_once_in_sixteen_times():
    assert chance("xx.x", "", "", "") == approx(4 / 4**3)


def test_the_stalls_of_others_speak_for_chance():
    assert chance("xx.x", "..x") == approx(2 * 5 / 16)


def test_each_regular_stall_after_the_second_must_hit_two_steps_of_the_eight():
    assert chance("x.x.x", "") == approx(2 / 2**3 * (2 / 8))
    assert chance("x.x.x.x", "") == approx(2 / 2**4 * (2 / 8) ** 2)


def test_regularity_counts_only_while_the_others_have_under_half_a_stall_each():
    assert chance("x.x.x", ".x", "") == approx(3 * binomial_tail(3, 4, 1 / 3))
    assert chance("x.x.x", ".x", "", "") == approx(4 * binomial_tail(3, 4, 1 / 4) * (2 / 8))


def test_a_second_culprit_among_quiet_ranks_counts_as_about_one_stall():
    assert chance("xx.x", "....xxxx", "", "") == approx(4 * binomial_tail(3, 4, 1 / 4))
    assert chance("xx.x", "....xxxx", "") == approx(3 * binomial_tail(3, 7, 1 / 3))


def test_a_neighbour_that_shares_most_of_the_stalls_is_left_out():
    assert chance("xx.xx", "xx.x", "", neighbours=2) == approx(2 / 2**4)
    assert chance("xx.xx", "xx", "", neighbours=2) == approx(3 * binomial_tail(4, 6, 1 / 3))
    assert chance("xx.xx", "xx.x", "") == approx(3 * binomial_tail(4, 7, 1 / 3))


def test_stalls_that_all_ranks_share_are_nobodys():
    assert chance("x.x.x", "x.x.x", neighbours=2) == 1


def test_the_tail_counts_the_ways_to_choose():
    assert binomial_tail(6, 10, 0.5) == approx((210 + 120 + 45 + 10 + 1) / 1024)
