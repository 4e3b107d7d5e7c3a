"""Two rows of ends give the shift between two ranks and the offset of their clocks."""

import numpy as np
import pytest

from msprof_agent.job.fitting import Fit, Fitter, best_fit, wanders
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, MS, OTHER_ENDS, Sketch, later

REGULAR = list(range(10, 130, 10))


def tracks(ends, anchor_ends=ENDS, node="b", **member):
    """A track on this node, and its anchor on the node `a`."""
    sketch = Sketch()
    sketch.rank(0, anchor_ends, lasting=member.get("lasting", 1))
    sketch.rank(1, ends, node, **member)
    anchor, track = sketch.tracks()
    return track, anchor


def fit(*ends, **member):
    return Fitter().fit(*tracks(*ends, **member))


def jittered(ends, milliseconds):
    """Every other end is late, so the offset is this much and the scatter half as much."""
    return [end + milliseconds * (number % 2) for number, end in enumerate(ends)]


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
    assert fit(REGULAR[2:], REGULAR).shift == 2
    assert fit(later(REGULAR[:8], 1003), REGULAR).shift == 0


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


def test_the_offset_is_the_median_difference_and_the_scatter_the_mean_distance_from_it():
    found = fit([15, 26.5, 41, None], [10, 21, 35, 42, 58], lasting=2)
    assert found == Fit(0, 5.5 * MS, pytest.approx(MS / 3), shared=3, coverage=1, measured=True)


def test_coverage_is_the_share_of_the_shorter_track_that_has_partners():
    found = fit(ENDS[4:], ENDS[:10])
    assert (found.shift, found.shared, found.coverage) == (4, 6, 6 / 8)


def test_launches_give_an_offset_and_a_scatter_too():
    track, anchor = tracks([None] * 4, node="a")
    track.launch += np.array([9, 9, 9.4, np.nan]) * MS
    assert best_fit(track, anchor) == Fit(0, 9 * MS, pytest.approx(0.4 * MS / 3), 3, 3 / 4, measured=False)


def test_tracks_with_no_times_at_all_share_nothing():
    track, anchor = tracks([None] * 4)
    track.launch[:] = np.nan
    assert Fitter().fit(track, anchor) == Fit(shift=0, shared=0)


@pytest.mark.parametrize(("scatter_ns", "tight"), [(49_999, True), (50_000, False)])
def test_a_fit_is_tight_below_50_microseconds(scatter_ns, tight):
    assert Fit(scatter_ns=scatter_ns, measured=True).tight is tight


def test_the_misfit_grows_with_scatter_with_a_small_overlap_and_with_clocks_that_disagree():
    assert Fit(scatter_ns=6_000).misfit == 2_000
    assert Fit(scatter_ns=6_000, coverage=0.5).misfit == 8_000
    assert Fit(scatter_ns=6_000, offset_ns=-MS).misfit == 8_000


@pytest.mark.parametrize("skew", [0, 500])
def test_unknown_ends_at_the_start_of_either_track_are_passed_over(skew):
    assert fit([None, None, *later(ENDS[5:], skew)]).shift == 3
    assert fit(later(ENDS, skew), [None, None, *ENDS[5:]]).shift == -3
    assert fit([None, *later(ENDS[5:9], skew)], [None, *ENDS[1:]]).shift == 4


def test_one_or_two_ends_are_paired_by_the_clocks_or_else_from_the_start():
    assert fit([58.2]).shift == 4
    assert fit([None, 58.2], [None, *ENDS[1:]]).shift == 3
    assert fit(ENDS, [None, 58.2]).shift == -3
    assert fit([59]).shift == 0


def test_two_ends_with_a_wrong_clock_may_be_the_last_two():
    assert fit(later(ENDS[-2:], 500)).shift == 10


def test_three_ends_with_a_wrong_clock_are_found_in_the_middle():
    assert fit(later(ENDS[4:7], 500)).shift == 4


def test_a_chance_match_of_the_first_ends_loses_to_the_match_of_all():
    anchor_ends = [0, 5, 12, 30, 41, 50, 55, 62, 70, 85, 91, 100]
    ends = later([50, 55.01, 62, 70, 85], 500)
    assert fit(ends, anchor_ends).shift == 5


def test_a_shift_of_up_to_4096_is_found_with_a_wrong_clock():
    ends = np.random.default_rng(0).integers(2, 30, 4300).cumsum().tolist()
    assert fit(later(ends[4096:4200], 10**6), ends).shift == 4096
    assert not fit(later(ends[4097:4200], 10**6), ends).possible


def test_a_shift_must_fit_twice_as_well_as_none():
    def shift_where_the_first_end_is_late_by(milliseconds):
        return fit(later(REGULAR[:4], 500), [10 + milliseconds, *REGULAR[1:5]]).shift

    # The scatter is a quarter of that, and 2 us are added to it and to the other shift's scatter of 0.
    assert shift_where_the_first_end_is_late_by(0.007) == 0
    assert shift_where_the_first_end_is_late_by(0.009) == 1


@pytest.mark.parametrize(
    ("misnamed", "possible"),
    [([0, 1, 2], True), ([0, 1, 2, 3], False), ([0, 1, 2, 9], True), ([0, 9, 18, 27, 36], False)],
)
def test_a_tenth_of_the_pairs_may_be_strays_but_not_four_in_a_row(misnamed, possible):
    ends = np.random.default_rng(0).integers(2, 30, 40).cumsum().tolist()
    names = [8 if number in misnamed else 7 for number in range(40)]
    assert fit(ends, ends, names=names).possible is possible


def test_an_anchor_with_no_names_fits_any():
    track, anchor = tracks(ENDS)
    anchor.name[:] = 0
    assert best_fit(track, anchor).possible


@pytest.mark.parametrize("late_side", [0, 1])
@pytest.mark.parametrize(("late_ms", "possible"), [(0.1, True), (0.101, False)])
def test_a_partner_may_seem_to_come_100_microseconds_after_the_end(late_side, late_ms, possible):
    pair = tracks([510], [10])
    pair[late_side].needed_from[:] = pair[late_side].end + late_ms * MS
    assert best_fit(*pair).possible is possible


@pytest.mark.parametrize(("late_ms", "possible"), [(1.09, True), (1.11, False)])
def test_ten_seconds_from_the_middle_drift_allows_a_millisecond_more(late_ms, possible):
    track, anchor = tracks([0, 10_000, 30_000], [0, 10_000, 30_000])
    track.needed_from[0] = late_ms * MS
    assert Fitter().fit(track, anchor).tight is possible


@pytest.mark.parametrize(("offset_ms", "possible"), [(1.99, True), (2.01, False), (-2.01, False)])
def test_on_one_node_a_loose_fit_may_be_off_by_a_millisecond_and_ten_scatters(offset_ms, possible):
    ends = later(jittered(ENDS, 0.2), offset_ms - 0.2)
    found = fit(ends, node="a")
    assert (found.shift == 0 and found.possible) is possible


@pytest.mark.parametrize(
    ("ends", "obvious"),
    [
        pytest.param(later(ENDS[:10], 0.9), True, id="all ends within a millisecond"),
        pytest.param(later(ENDS[:10], 1), False, id="a millisecond apart"),
        pytest.param(later(ENDS[4:], 0.049), True, id="some ends within the jitter"),
        pytest.param(later(ENDS[4:], 0.05), False, id="some ends within a millisecond"),
        pytest.param(jittered(ENDS[:10], 0.2), False, id="loose"),
        pytest.param([None] * 10, False, id="launches"),
    ],
)
def test_a_fit_is_obvious_if_the_ends_fall_together(ends, obvious):
    assert (Fitter().obvious_fit(*tracks(ends, ENDS[:10])) is not None) is obvious


def test_a_fit_that_was_searched_for_is_obvious_only_if_it_is_tight_and_the_clocks_agree():
    for ends, obvious in (
        (later(ENDS[4:], 0.5), True),
        (later(ENDS, 1), False),
        (jittered(ENDS, 0.2), False),
    ):
        fitter = Fitter()
        pair = tracks(ends, ENDS[:10])
        found = fitter.fit(*pair)
        assert (fitter.obvious_fit(*pair) is found) is obvious


def test_a_fit_is_worked_out_once():
    fitter = Fitter()
    pair = tracks(ENDS)
    assert fitter.obvious_fit(*pair) is fitter.fit(*pair) is fitter.fit(*pair)


@pytest.mark.parametrize(
    ("earlier_ends", "node", "shift"),
    [(ENDS, "b", 2), (ENDS, "c", 0), (ENDS[:2], "b", 0), (jittered(ENDS, -0.2), "b", 0)],
)
def test_the_offset_of_a_sure_fit_settles_regular_ends_between_the_same_nodes(earlier_ends, node, shift):
    fitter = Fitter()
    fitter.fit(*tracks(later(earlier_ends, 503)))
    assert fitter.fit(*tracks(later(REGULAR[2:8], 503), REGULAR, node)).shift == shift


def test_a_known_offset_also_settles_a_track_that_began_first():
    fitter = Fitter()
    fitter.fit(*tracks(later(ENDS, -503)))
    assert fitter.fit(*tracks(later(REGULAR, -503), REGULAR[2:8])).shift == -2


def refitted(ends, clock_ms, **member):
    """Whether the shift changes once the track's clock is known to be so far ahead, and the shift then."""
    track, anchor = tracks(ends, REGULAR, **member)
    anchor.member.worker.clock_offset_ns = 7 * MS
    track.member.worker.clock_offset_ns = round((7 + clock_ms) * MS)
    fitter = Fitter()
    return fitter.refit(track, anchor), fitter.fit(track, anchor).shift


def test_known_clocks_choose_among_shifts_that_fit_equally_well():
    assert refitted(later(REGULAR[2:8], 503), clock_ms=503) == (True, 2)
    assert refitted(later(REGULAR[2:8], 503), clock_ms=503.9) == (True, 2)


def test_a_shift_stays_if_the_clocks_agree_with_it_or_with_no_other():
    assert refitted(later(REGULAR[:6], 503), clock_ms=503) == (False, 0)
    assert refitted(later(REGULAR[:6], 503), clock_ms=505) == (False, 0)
    assert refitted(later(REGULAR[2:8], 503), clock_ms=504) == (False, 0)
    assert refitted([None] * 6, clock_ms=503) == (False, 0)


def test_known_clocks_do_not_choose_an_impossible_shift():
    assert refitted(later(REGULAR[2:8], 503), clock_ms=503, names=[8] * 6) == (False, 0)


@pytest.mark.parametrize(
    ("differences_ms", "scatter_ms", "expected"),
    [
        pytest.param([0, 0, 9, 9, 0.56, 0.56], 0.1, True, id="past 50 us and the drift of five seconds"),
        pytest.param([0, 0, 9, 9, 0.54, 0.54], 0.1, False, id="within the drift"),
        pytest.param([3, 3, 9, 9, 2, 2], 0.1, True, id="backwards"),
        pytest.param([3, 3, 9, 9, 3, 3], 0.1, False, id="a constant offset"),
        pytest.param([0, 0, 9, 9, 2, 2], 2, False, id="within the scatter"),
        pytest.param([0, 0, 9, 9, 2, 2], 0.01, False, id="a tight fit"),
    ],
)
def test_tracks_wander_if_their_first_and_last_thirds_differ(differences_ms, scatter_ms, expected):
    ends = np.arange(10_000, 16_000, 1000)
    found = Fit(scatter_ns=scatter_ms * MS, shared=6, measured=True)
    assert wanders(*tracks(list(ends + differences_ms), list(ends)), found) is expected


def test_two_ends_show_no_wandering():
    assert not wanders(*tracks([10, 40], [10, 20]), Fit(scatter_ns=MS, shared=2, measured=True))


def test_known_clocks_also_choose_for_a_track_that_is_behind():
    assert refitted(later(REGULAR[2:8], -10), clock_ms=-10) == (True, 2)
    assert refitted(later(REGULAR[2:8], 10), clock_ms=-10) == (True, 4)


def test_a_single_end_within_a_millisecond_of_a_partner_is_paired_though_it_is_not_obvious():
    assert best_fit(*tracks([58.2])).shift == 4
