"""With no kernels, a lead that carries over from one collective to the next gives overlap away."""

from dataclasses import replace

import numpy as np
import pytest

from msprof_agent.analysis.overlap import hides_compute, leads_persist
from tests.support.handmade import one_step, trace
from tests.support.lockstep import even, lockstep


def test_a_lead_that_carries_over_to_the_next_collective_gives_overlap_away():
    chance = np.random.default_rng(0).normal(size=(8, 10, 6))
    assert not leads_persist(chance.reshape(8, -1), steps=10)
    assert leads_persist(chance.cumsum(axis=2).reshape(8, -1), steps=10)


def gaps(signs, members=16):
    """Most members are late where the signs have a plus, and a good quarter never are."""
    found = np.array([[sign == "+" for sign in signs]] * members, int)
    found[: members // 4 + 1] = 0
    return found


def test_the_agreement_must_pass_a_tenth_by_two_and_a_half_errors():
    # Of three pairs of neighbours, two agree and one does not. That third passes from 115 gaps on.
    assert leads_persist(gaps("++--", members=29), steps=1)
    assert not leads_persist(gaps("++--", members=28), steps=1)


def test_leads_that_alternate_do_not_persist():
    assert not leads_persist(gaps("+-" * 8), steps=1)


def test_three_collectives_show_nothing():
    assert not leads_persist(gaps("++-", members=400), steps=1)


@pytest.mark.parametrize(("steps", "persist"), [(3, False), (2, True), (5, True)])
def test_what_recurs_at_the_same_place_of_three_steps_or_more_is_no_chance_lead(steps, persist):
    assert leads_persist(gaps("++++----" * 3), steps) is persist


def hides(*ranks, p2p=False):
    """Each rank is its collectives, and has no kernels."""
    work = one_step(*(trace(rank, [], spans, p2p=p2p, needs_all=False) for rank, spans in enumerate(ranks)))
    [cohort] = work.cohorts
    return hides_compute(work, cohort)


def second_begins_at(start):
    return [(0, 10), (start, 20), (30, 40)]


def test_compute_is_hidden_if_on_every_rank_a_collective_begins_inside_another():
    assert hides(second_begins_at(9.89), second_begins_at(5))
    assert not hides(second_begins_at(9.9), second_begins_at(5))


def test_sends_may_begin_inside_each_other():
    assert not hides(second_begins_at(5), second_begins_at(5), p2p=True)


def test_only_as_many_collectives_count_as_every_rank_has():
    assert not hides([(0, 10), (12, 20)], [(0, 10), (12, 20), (15, 30)])
    assert hides([(0, 10), (5, 20)], [(0, 10), (5, 20), (25, 30)])


def test_a_rank_with_no_peer_hides_nothing():
    assert not hides(second_begins_at(5))


def test_with_no_replay_only_kernels_are_trusted():
    for gaps_only, hidden in (((), False), (range(4), True)):
        work = replace(lockstep(even(), gaps_only=gaps_only), replay=None)
        assert hides_compute(work, work.cohorts[0]) is hidden


def test_ranks_whose_gaps_stay_long_for_a_while_hide_compute():
    times = even(ranks=2, steps=60)
    work = lockstep(times, gaps_only=range(2))
    assert not hides_compute(work, work.cohorts[0])
    times[0, :30] += 1
    times[1, 30:] += 1
    work = lockstep(times, gaps_only=range(2))
    assert hides_compute(work, work.cohorts[0])


def test_a_gap_that_is_long_on_all_ranks_is_no_lead():
    assert not leads_persist(np.array([[9] * 8 + [0] * 8] * 16), steps=1)


def test_each_collective_is_held_against_the_one_just_before_it():
    spans = [(0, 10), (12, 20), (15, 30), (35, 40)]
    assert hides(spans, spans)
