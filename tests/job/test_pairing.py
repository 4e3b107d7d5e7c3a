"""Which operations of a job's ranks are the same collective, or a send and its receive."""

import numpy as np
import pytest

from msprof_agent.job.bonds import Trial
from msprof_agent.job.fitting import Fit, Fitter
from msprof_agent.job.numbering import Group
from msprof_agent.job.pairing import (
    Exchange,
    directions,
    exchange_of,
    pair_by_time,
    pair_collectives,
    pair_in_order,
    unordered_exchanges,
)
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, MS, OTHER_ENDS, Sketch, track_of

KINDS = {"s": OpKind.SEND, "r": OpKind.RECEIVE, "b": OpKind.BATCH}


def sketch_of(*ranks, doubtful=(), names=None):
    """Each rank has these ends. With `names`, only ranks of the same letter fit each other."""
    sketch = Sketch()
    for rank, ends in enumerate(ranks):
        named = names and [ord(names[rank])] * len(ends)
        worker = sketch.rank(rank, ends, names=named).worker
        worker.run.doubtful_groups = {1} if rank in doubtful else set()
    return sketch


def paired(*ranks, **options):
    """Each rank's shift, and the ranks that are paired."""
    tracks = sketch_of(*ranks, **options).tracks()
    series = pair_collectives(tracks, Fitter())
    ranks = sorted(member.worker.stated_rank for member in series.paired)
    return [series.shifts[track.member] for track in tracks], ranks


def test_the_groups_count_begins_with_its_earliest_member_and_ends_with_its_latest():
    tracks = sketch_of(ENDS[4:9], ENDS[2:], ENDS[:6]).tracks()
    series = pair_collectives(tracks, Fitter())
    assert [series.shifts[track.member] for track in tracks] == [4, 2, 0]
    assert (series.length, series.paired) == (12, {track.member for track in tracks})
    assert [(trial.track, trial.anchor) for trial in series.trials] == [
        (tracks[2], tracks[1]),
        (tracks[0], tracks[1]),
    ]


def test_a_member_that_fits_nobody_is_left_out_even_if_it_is_the_most_complete():
    assert paired(OTHER_ENDS, ENDS[:9], ENDS[:9])[1] == [1, 2]


def test_a_member_with_lost_records_is_left_out_and_does_not_move_the_count():
    assert paired(ENDS, ENDS[2:], ENDS[3:], doubtful=[0]) == ([0, 0, 1], [1, 2])


def test_a_member_alone_is_paired_but_two_that_disagree_are_not():
    assert paired(ENDS) == ([0], [0])
    assert paired(ENDS, ENDS, doubtful=[0])[1] == [1]
    assert paired(ENDS, ENDS, names="ab")[1] == []


def test_members_that_all_lost_records_are_still_shifted():
    assert paired(ENDS[3:], ENDS, doubtful=[0, 1]) == ([3, 0], [])


@pytest.mark.parametrize(
    ("names", "expected"),
    [("abcc", [2, 3]), ("abcdd", []), ("abab", [0, 2]), ("ababb", [1, 3, 4]), ("aabbb", [2, 3, 4])],
)
def test_three_anchors_are_tried_and_the_first_with_the_most_partners_wins(names, expected):
    assert paired(*[ENDS] * len(names), names=names)[1] == expected


def test_an_anchor_that_most_members_fit_ends_the_search():
    # The rank with no names fits all, and would win if it were tried.
    assert paired(*[ENDS] * 3, names="a\0b")[1] == [0, 1]
    assert paired(*[ENDS] * 4, names="a\0bb")[1] == [0, 1, 2, 3]


def test_the_two_ends_of_a_channel_pair_in_order_from_the_more_complete():
    late, early = sketch_of(ENDS[9:], [*ENDS[:11], None]).tracks()
    trial = pair_in_order([late, early], Fitter())
    assert (trial.track, trial.anchor, trial.fit.shift) == (late, early, 9)
    exchange = exchange_of(trial)
    assert (exchange.first, exchange.second) == (late.member, early.member)
    assert (exchange.first_ops.tolist(), exchange.second_ops.tolist()) == ([0, 1, 2], [12, 13, 14])
    assert exchange.pairs.tolist() == [[0, 12], [1, 13], [2, 14]]


def test_a_channel_needs_exactly_two_ends_that_fit():
    for ranks in ([ENDS], [ENDS] * 3, [ENDS, OTHER_ENDS]):
        assert pair_in_order(sketch_of(*ranks).tracks(), Fitter()) is None


def sender(sketch, rank, ends=(1,), kinds="b", **member):
    """The kinds are letters, for send, receive and batch."""
    member = sketch.rank(rank, ends, kinds=[KINDS[kind] for kind in kinds], **member)
    member.worker.rank = rank
    return member


def guessed(*members, in_order=()):
    exchanges = unordered_exchanges([Group(1, members=list(members))], list(in_order))
    return [(exchange.first.worker.rank, exchange.second.worker.rank) for exchange in exchanges]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([4], []),
        ([4, 0], [(0, 4)]),
        ([1, 5, 9], [(1, 5), (5, 9), (9, 1)]),
        ([1, 5, 13], [(1, 5), (13, 1)]),
    ],
)
def test_with_no_named_peers_neighbours_at_the_least_stride_exchange_and_so_do_last_and_first(
    ranks, expected
):
    sketch = Sketch()
    assert guessed(*(sender(sketch, rank) for rank in ranks)) == expected


def test_members_that_name_each_other_exchange_those_operations_only():
    sketch = Sketch()
    first = sender(sketch, 0, [1, 2], "bb", peer=2)
    first.peers = {2: np.array([1]), 1: np.array([0]), 9: np.array([0])}
    members = [first, sender(sketch, 1, peer=2), sender(sketch, 2, peer=0)]
    [exchange] = unordered_exchanges([Group(1, members=members)], [])
    assert (exchange.first, exchange.second) == (first, members[2])
    assert (exchange.first_ops.tolist(), exchange.second_ops.tolist()) == ([1], [3])


def test_if_one_of_two_names_no_peer_all_their_operations_are_exchanged():
    sketch = Sketch()
    members = [sender(sketch, 0, [1, 2], "bb", peer=1), sender(sketch, 1)]
    [exchange] = unordered_exchanges([Group(1, members=members)], [])
    assert (exchange.first_ops.tolist(), exchange.second_ops.tolist()) == ([0, 1], [2])


def test_collectives_lost_records_and_channels_that_pair_in_order_make_no_exchange():
    sketch = Sketch()
    first, second, damaged, idle = (sender(sketch, rank) for rank in range(4))
    damaged.worker.run.doubtful_groups = {1}
    idle.op_ids = range(0)
    assert guessed(first, second, damaged, idle, sketch.rank(4)) == [(0, 1)]
    assert guessed(first, second, in_order=[Trial(track_of(second), track_of(first), Fit())]) == []


def exchange(first, second):
    return Exchange(first, np.array(first.op_ids), second, np.array(second.op_ids))


def test_each_direction_has_the_finished_operations_that_could_be_partners_in_the_order_of_their_ends():
    sketch = Sketch()
    both = exchange(sender(sketch, 0, [9, 5, 7, None], "srbs"), sender(sketch, 1, [1, 2], "rs"))
    found = [(own.tolist(), theirs.tolist()) for own, theirs in directions(both, sketch.operations)]
    assert found == [([1, 2], [5]), ([2, 0], [4])]


def test_two_sends_have_no_direction():
    sketch = Sketch()
    sends = exchange(sender(sketch, 0, kinds="s"), sender(sketch, 1, kinds="s"))
    assert list(directions(sends, sketch.operations)) == []


def by_time(sketch, *exchanges):
    pair_by_time(list(exchanges), sketch.operations)
    return [one.pairs.tolist() for one in exchanges]


def test_operations_pair_if_they_end_within_half_a_millisecond_on_the_jobs_clock():
    sketch = Sketch()
    first = sender(sketch, 0, [110, 120, 130], "sss")
    second = sender(sketch, 1, [40.499, 50.5, 59.501], "rrr")
    first.worker.clock_offset_ns = 100 * MS
    second.worker.clock_offset_ns = 30 * MS
    assert by_time(sketch, exchange(first, second)) == [[[0, 3], [2, 5]]]


def test_each_must_be_the_others_nearest():
    sketch = Sketch()
    batches = exchange(sender(sketch, 0, [10, 10.3], "bb"), sender(sketch, 1, [9.6, 10.16, 10.5], "bbb"))
    assert by_time(sketch, batches) == [[[1, 3]]]


@pytest.mark.parametrize(("kind", "expected"), [("s", [[], [[0, 2]]]), ("b", [[[0, 1]], [[0, 2]]])])
def test_only_a_batch_has_a_second_partner_and_otherwise_the_closest_wins(kind, expected):
    sketch = Sketch()
    first = sender(sketch, 0, [10], kind)
    exchanges = [exchange(first, sender(sketch, rank, [end], "r")) for rank, end in ((1, 10.2), (2, 10.1))]
    assert by_time(sketch, *exchanges) == expected


def test_the_way_back_to_the_first_stage_takes_only_what_is_left():
    sketch = Sketch()
    first = sender(sketch, 0, [10, 20], "bb")
    onward = exchange(first, sender(sketch, 1, [10.2]))
    back = exchange(sender(sketch, 2, [10, 20], "bb"), first)
    assert by_time(sketch, back, onward) == [[[4, 1]], [[0, 2]]]
