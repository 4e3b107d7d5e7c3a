"""Where no peer is recorded, the most common gap between two members' ends is the offset of their clocks."""

import numpy as np
import pytest

from msprof_agent.job.fitting import Fit
from msprof_agent.job.pairing import Exchange
from msprof_agent.job.polls import Poll, bonds_by_polls, poll
from msprof_agent.job.tracks import peerless_families
from msprof_agent.job.workers import OpKind
from tests.support.sketches import MS, Sketch, later

RULER = [0, 10, 30, 70, 120, 200, 300, 440, 650, 800, 960, 1220, 1470, 1810, 2030, 2510]
"""No two pairs of these moments lie equally far apart, so a wrong offset gets one vote at most."""


def polled(sends, receives=RULER, kind=OpKind.RECEIVE):
    sketch = Sketch()
    first = sketch.rank(0, sends, kinds=[OpKind.SEND] * len(sends))
    second = sketch.rank(1, receives, kinds=[kind] * len(receives))
    return poll(Exchange(first, np.array(first.op_ids), second, np.array(second.op_ids)), sketch.operations)


def strays(count):
    """Ends that agree with nothing."""
    return [10_000 + 7.3 * number**2 + 0.1 * number for number in range(count)]


def test_the_offset_is_the_middle_of_the_gaps_that_lie_within_50_microseconds():
    assert polled([5, 15.01, 35.049, 75.1]) == Poll(round(5.01 * MS), votes=3, share=3 / 4)


def test_it_takes_three_votes_and_a_quarter_of_the_shorter_row():
    assert polled(later(RULER[:2], 5)) is None
    assert polled(later(RULER[:3], 5) + strays(9)) == Poll(5 * MS, 3, 1 / 4)
    assert polled(later(RULER[:3], 5) + strays(10)) is None


def test_two_members_that_only_send_have_no_offset():
    assert polled(RULER, kind=OpKind.SEND) is None


@pytest.mark.parametrize(("agreeing", "offset_ms"), [(4, 0), (3, 5000)])
def test_clocks_are_taken_to_agree_with_four_fifths_of_the_best_offsets_votes(agreeing, offset_ms):
    assert polled(later(RULER[:agreeing], 0.04) + later(RULER[:5], 5000)) == Poll(
        offset_ms * MS, 5, 5 / (5 + agreeing)
    )


def test_three_quarters_of_its_votes_are_too_few():
    assert polled(later(RULER[:3], 0.04) + later(RULER[:4], 5000)).offset_ns == 5000 * MS


def test_an_offset_of_50_microseconds_is_one():
    assert polled(later(RULER[:4], 0.05)).offset_ns == 50_000


def test_the_first_32_ends_vote():
    ends = [number**2 for number in range(40)]
    assert polled(later(ends, 0.5), ends) == Poll(MS // 2, 32, 1)


def test_a_share_is_at_most_all():
    assert polled([0, 0.01], [0, 0.01]) == Poll(0, 4, 1)


def bonds(*stages):
    """Each stage is its rank and its ends. A bond is the numbers of two stages, with its fit."""
    sketch = Sketch()
    for rank, ends in stages:
        sketch.join(sketch.worker(rank=rank), ends, kinds=[OpKind.BATCH] * len(ends))
    members = [worker.members[0] for worker in sketch.workers]
    [family] = peerless_families(members, sketch.operations).values()
    trials = bonds_by_polls(family, sketch.operations)
    return {
        (members.index(trial.track.member), members.index(trial.anchor.member)): trial.fit for trial in trials
    }


def test_stages_are_bound_by_their_poll_where_a_rank_occurs_twice():
    found = bonds((1, later(RULER[:3], 5) + strays(1)), (0, RULER), (0, [9]))
    assert found == {(0, 1): Fit(0, 5 * MS, 50_000, shared=6, coverage=3 / 4, measured=True)}


def test_no_poll_is_needed_where_each_rank_is_there_once_but_one_is_where_they_have_no_ranks():
    assert bonds((0, RULER), (1, RULER)) == {}
    assert list(bonds((None, RULER), (None, RULER))) == [(1, 0)]
    assert list(bonds((1, RULER), (None, RULER))) == [(0, 1)]


def test_a_bond_takes_45_percent_of_the_votes():
    assert list(bonds((None, RULER), (None, RULER[:5] + strays(6)))) == [(1, 0)]
    assert list(bonds((None, RULER), (None, RULER[:4] + strays(5)))) == []


def test_a_stage_is_polled_with_the_three_that_follow_it():
    assert [pair for pair in bonds(*[(None, RULER)] * 5) if pair[1] == 0] == [(1, 0), (2, 0), (3, 0)]
