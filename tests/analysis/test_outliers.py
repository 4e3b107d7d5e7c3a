"""Which ranks stand out from their peers, and which only seem to."""

import numpy as np
import pytest

from msprof_agent.analysis.outliers import Comparison, binomial_tail
from msprof_agent.analysis.overlap import leads_persist
from msprof_agent.analysis.uneven_work import varying_slots


def healthy(ranks, steps, noise=0.005, seed=0):
    return 1 + np.random.default_rng(seed).normal(0, noise, (ranks, steps))


def outliers(values):
    rows = np.arange(len(values))
    found = Comparison(values, values, [rows], spread=0.01).outliers(0.035, [f"n{row // 8}" for row in rows])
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


def test_noisy_steps_say_how_many_more_it_takes():
    values = healthy(8, 4, noise=0.15)
    needed = Comparison(values, values, [np.arange(8)], spread=0.01).steps_needed(0.10)
    assert 15 <= needed <= 60


def test_the_binomial_tail():
    assert binomial_tail(3, 4, 0.5) == pytest.approx(5 / 16)


def test_jitter_in_all_kernels_is_not_uneven_work_but_as_much_in_one_is():
    shares = np.full(4, 0.25)
    no_optimizer = np.zeros(4, bool)
    deviation = np.random.default_rng(0).normal(0, 0.07, (8, 20, 4))
    assert not varying_slots(deviation, shares, no_optimizer).any()
    deviation[:, :, 1:] /= 7
    assert varying_slots(deviation, shares, no_optimizer).tolist() == [True, False, False, False]


def test_a_lead_that_carries_over_to_the_next_collective_gives_overlap_away():
    chance = np.random.default_rng(0).normal(size=(8, 10, 6))
    assert not leads_persist(chance.reshape(8, -1), steps=10)
    assert leads_persist(chance.cumsum(axis=2).reshape(8, -1), steps=10)
