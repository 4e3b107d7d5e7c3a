"""Two rows of ends give the shift between two ranks and the offset of their clocks."""

import numpy as np
import pytest

from msprof_agent.job.fitting import Fitter
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, MS, OTHER_ENDS, Sketch, later


def fit(ends, anchor_ends=ENDS, node="b", **member):
    sketch = Sketch()
    sketch.rank(0, anchor_ends, lasting=member.get("lasting", 1))
    sketch.rank(1, ends, node, **member)
    anchor, track = sketch.tracks()
    return Fitter().fit(track, anchor)


@pytest.mark.parametrize("skew", [0, 0.4, 14, -11_000])
@pytest.mark.parametrize(
    ("rows", "shift"), [(slice(None), 0), (slice(3, None), 3), (slice(2, 8), 2), (slice(5), 0)]
)
def test_a_late_start_and_a_wrong_clock_are_told_apart(skew, rows, shift):
    found = fit(later(ENDS[rows], skew))
    assert (found.shift, found.offset_ns) == (shift, pytest.approx(skew * MS))
    assert found.confirmed and found.tight


def test_a_track_that_began_before_the_anchor_has_a_negative_shift():
    assert fit(later(ENDS[:9], 500), anchor_ends=ENDS[4:]).shift == -4


def test_regular_ends_are_paired_by_the_clocks_where_those_agree_and_else_from_the_start():
    regular = list(range(10, 130, 10))
    assert fit(regular[2:], regular).shift == 2
    assert fit(later(regular[:8], 1003), regular).shift == 0


def test_the_ends_of_another_job_cannot_be_partners():
    assert not fit(OTHER_ENDS).possible


def test_a_record_lost_in_the_middle_makes_the_pairing_impossible():
    assert not fit(ENDS[:6] + ENDS[7:]).possible


def test_one_stray_time_does_not():
    found = fit([*ENDS[:6], 70, *ENDS[7:]])
    assert (found.shift, found.possible, found.tight) == (0, True, False)


def test_partners_bear_the_same_name_unless_one_has_none():
    assert not fit(ENDS, names=[8] * len(ENDS)).possible
    assert fit(ENDS, names=[0] * len(ENDS)).possible


def test_a_broadcast_may_end_on_one_rank_before_it_begins_on_another():
    sketch = Sketch()
    for rank, ends in enumerate([ENDS, [end + 3 * (n % 2) for n, end in enumerate(ENDS)]]):
        sketch.rank(rank, ends, kinds=[OpKind.ROOTED] * len(ENDS))
    anchor, track = sketch.tracks()
    assert Fitter().fit(track, anchor).possible


def test_clocks_may_drift_apart_in_a_long_capture():
    seconds = 1000 * np.array(ENDS)
    found = fit(list(seconds * (1 + 50e-6)), list(seconds), lasting=0.1)
    assert (found.shift, found.possible) == (0, True)


def test_one_node_cannot_have_two_clocks_unless_the_ends_prove_it():
    loose = [end + 5000 + 0.3 * (n % 2) for n, end in enumerate(ENDS)]
    assert fit(loose, node="b").possible
    assert not fit(loose, node="a").possible
    assert fit(later(ENDS, 5000), node="a").possible


def test_launches_alone_are_never_shifted_and_confirm_nothing():
    found = fit([None] * 5)
    assert (found.shift, found.possible, found.measured, found.confirmed) == (0, True, False, False)


def test_two_ends_confirm_nothing():
    assert not fit(ENDS[:2]).confirmed
    assert fit(ENDS[:3]).confirmed
