"""Two tracks are bound if each is clearly the other's best choice."""

import pytest

from msprof_agent.job.bonds import Trial, choose_anchors, gather_evidence, mutual_choices
from msprof_agent.job.fitting import Fit, Fitter
from tests.support.sketches import ENDS, OTHER_ENDS, Sketch, later, track_of


def track(role, length=10):
    return track_of(None, role, length)


def trial(own, anchor, misfit_us=2, shift=0, measured=True):
    """With clocks that disagree, a misfit is the scatter and 2 us."""
    return Trial(own, anchor, Fit(shift, 10**9, (misfit_us - 2) * 1000, shared=5, measured=measured))


@pytest.mark.parametrize(
    ("shift", "in_track", "in_anchor"),
    [(0, range(4), range(4)), (3, range(3), range(3, 6)), (-1, range(1, 4), range(3))],
)
def test_the_shift_says_which_operations_have_partners(shift, in_track, in_anchor):
    tried = trial(track("a", 4), track("b", 6), shift=shift)
    assert (tried.in_track(), tried.in_anchor()) == (in_track, in_anchor)


@pytest.mark.parametrize(("rival_us", "bound"), [(21, True), (20, False)])
def test_a_track_chooses_an_anchor_that_fits_more_than_twice_as_well(rival_us, bound):
    own = track("b")
    best = trial(own, track("a"), 10)
    assert mutual_choices([trial(own, track("a"), rival_us), best]) == [best] * bound


def test_an_anchor_takes_one_track_of_each_role():
    anchor = track("a")
    best = trial(track("b"), anchor, 10)
    other_role = trial(track("c"), anchor, 500)
    assert mutual_choices([best, trial(track("b"), anchor, 30), other_role]) == [best, other_role]


@pytest.mark.parametrize(("shift", "bound"), [(5, 2), (4, 0)])
def test_tracks_that_claim_different_operations_of_an_anchor_are_no_rivals(shift, bound):
    anchor = track("a")
    halves = [trial(track("b", 5), anchor), trial(track("b", 5), anchor, shift=shift)]
    assert len(mutual_choices(halves)) == bound


@pytest.mark.parametrize(("misfit_us", "bound"), [(51, True), (52, False)])
def test_only_tight_ends_beat_launches_and_launches_never_beat_ends(misfit_us, bound):
    own = track("b")
    by_ends = trial(own, track("a"), misfit_us)
    assert mutual_choices([by_ends, trial(own, track("a"), measured=False)]) == [by_ends] * bound


def sketch_of(*workers):
    """Each worker is its rank and its ends, and has a node of its own."""
    sketch = Sketch()
    for number, (rank, ends) in enumerate(workers):
        sketch.rank(rank, ends, f"n{number}")
    return sketch


def numbers(tracks):
    return [own.member.worker.run.id for own in tracks]


def test_the_anchors_are_the_tracks_of_the_most_disputed_role():
    tracks = sketch_of((0, ENDS), (1, ENDS[:3]), (1, ENDS[:3])).tracks()
    assert numbers(choose_anchors(tracks)) == [1, 2]


def test_of_undisputed_roles_the_anchor_has_the_most_ends_and_then_the_most_launches():
    tracks = sketch_of((0, [None] * 9), (1, ENDS[:3]), (2, [*ENDS[:3], None])).tracks()
    assert numbers(choose_anchors(tracks)) == [2]


def evidence_of(sketch):
    """The bonds and the refusals, each as the numbers of a track's worker and of its anchor's."""
    evidence = gather_evidence([sketch.tracks()[:1], sketch.tracks()], Fitter())
    return tuple(
        sorted(numbers([tried.track, tried.anchor]) for tried in trials)
        for trials in (evidence.bonds, evidence.refusals)
    )


def test_each_rank_of_one_job_is_bound_to_one_anchor():
    assert evidence_of(sketch_of((0, ENDS), (1, ENDS), (2, ENDS))) == ([[1, 0], [2, 0]], [])


def test_tracks_that_the_anchor_refuses_find_each_other_in_the_next_round():
    sketch = sketch_of((0, OTHER_ENDS), (1, ENDS), (2, ENDS))
    assert evidence_of(sketch) == ([[2, 1]], [[1, 0], [2, 0]])


def test_there_are_three_rounds():
    sketch = Sketch()
    for rank, name in enumerate([1, 2, 3, 4, 4]):
        sketch.rank(rank, names=[name] * len(ENDS))
    bonds, refusals = evidence_of(sketch)
    assert bonds == []
    assert {anchor for _, anchor in refusals} == {0, 1, 2}


def test_a_refusal_from_two_ends_proves_nothing():
    sketch = Sketch()
    sketch.rank(0)
    sketch.rank(1, ENDS[:2], names=[8, 8])
    assert evidence_of(sketch) == ([], [])


def test_a_track_with_lost_records_proves_nothing():
    sketch = sketch_of((0, ENDS))
    sketch.join(sketch.worker(rank=1, doubtful_groups={1}))
    assert evidence_of(sketch) == ([], [])


def test_an_obvious_fit_spares_the_trial_of_the_other_anchors():
    assert evidence_of(sketch_of((0, ENDS), (0, OTHER_ENDS), (1, ENDS))) == ([[2, 0]], [])
    assert evidence_of(sketch_of((0, ENDS), (0, OTHER_ENDS), (1, later(ENDS, 900)))) == ([[2, 0]], [[2, 1]])


def test_a_loose_bond_settles_a_track_only_where_there_is_no_second_job():
    loose = [end + 0.3 * (number % 2) for number, end in enumerate(ENDS)]
    one_job = [(0, ENDS), (1, loose), (2, loose)]
    assert evidence_of(sketch_of(*one_job))[0] == [[1, 0], [2, 0]]
    assert evidence_of(sketch_of(*one_job, (0, OTHER_ENDS)))[0] == [[1, 0], [2, 0], [2, 1]]


@pytest.mark.parametrize(("ranks", "expected"), [((0, 1), ([[1, 0]], [])), ((None, None), ([], [[1, 0]]))])
def test_ends_that_move_apart_refuse_only_a_track_with_no_number(ranks, expected):
    drifting = [end + 0.05 * number for number, end in enumerate(ENDS)]
    assert evidence_of(sketch_of((ranks[0], ENDS), (ranks[1], drifting))) == expected
