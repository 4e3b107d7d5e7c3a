"""A member's operations are cut into rows that pair one for one with those of other members."""

import math

import pytest

from msprof_agent.job.tracks import collective_families, p2p_families, peerless_families
from msprof_agent.job.workers import OpKind
from tests.support.handmade import milliseconds
from tests.support.sketches import Sketch

SEND, RECEIVE, BATCH = OpKind.SEND, OpKind.RECEIVE, OpKind.BATCH


def families(kind, sketch):
    return kind([member for worker in sketch.workers for member in worker.members], sketch.operations)


def op_ids(kind, sketch):
    return {key: [own.op_ids.tolist() for own in tracks] for key, tracks in families(kind, sketch).items()}


def columns(track):
    return *map(milliseconds, (track.needed_from, track.end, track.launch)), track.name.tolist()


def test_a_collective_needs_each_member_from_its_start_unless_it_has_a_root():
    sketch = Sketch()
    sketch.rank(0, [5])
    member = sketch.rank(1, [10, 20], kinds=[OpKind.COLLECTIVE, OpKind.ROOTED], names=[3, 4])
    [_, track] = families(collective_families, sketch)[1, False]
    assert (track.member, track.role, track.op_ids.tolist()) == (member, ("place", 1), [1, 2])
    assert columns(track) == ([9, -math.inf], [10, 20], [0, 1], [3, 4])


def test_each_group_is_a_family_and_so_are_its_fused_operators():
    sketch = Sketch()
    sketch.rank(0, [5], kinds=[SEND])
    sketch.rank(0, [5]).op_ids = range(0)
    sketch.rank(0, [5])
    sketch.rank(0, [5], group=2)
    sketch.rank(0, [5]).fused = True
    assert op_ids(collective_families, sketch) == {(1, False): [[2]], (2, False): [[3]], (1, True): [[4]]}


@pytest.mark.parametrize(
    ("place", "rank", "role", "is_numbered"),
    [(0, None, ("place", 0), True), (None, 0, ("rank", 0), True), (None, None, ("a", None, 0), False)],
)
def test_a_role_is_a_place_or_else_a_rank_or_else_a_device(place, rank, role, is_numbered):
    sketch = Sketch()
    sketch.join(sketch.worker(rank=rank), [5, None], place=place)
    [track] = sketch.tracks()
    assert (track.role, track.is_numbered, track.measured) == (role, is_numbered, 1)


def test_a_send_does_not_need_its_receive_and_their_names_do_not_count():
    sketch = Sketch()
    member = sketch.rank(1, [10, 20], kinds=[SEND, RECEIVE])
    [track] = families(peerless_families, sketch)[1]
    assert (track.member, track.role) == (member, ("place", 1))
    assert columns(track) == ([9, -math.inf], [10, 20], [0, 1], [0, 0])


def test_each_direction_between_two_places_is_a_channel():
    sketch = Sketch()
    sketch.rank(3, [1, 2, 3], kinds=[SEND, RECEIVE, SEND], peer=5)
    sketch.rank(5, [1], kinds=[RECEIVE], peer=3)
    sketch.rank(6, [1], kinds=[SEND], peer=3)
    assert op_ids(p2p_families, sketch) == {
        (1, ("from", 3, 5)): [[0, 2], [3]],
        (1, ("from", 5, 3)): [[1]],
        (1, ("from", 6, 3)): [[4]],
    }


def test_in_a_group_of_two_the_peer_is_the_other_place():
    sketch = Sketch()
    sketch.rank(0, [1], kinds=[SEND], size=2)
    sketch.rank(1, [1], kinds=[RECEIVE], size=2)
    assert op_ids(p2p_families, sketch) == {(1, ("from", 0, 1)): [[0], [1]]}


def test_a_batch_makes_both_directions_with_its_peer_one_channel():
    sketch = Sketch()
    member = sketch.rank(5, [1, 2, 3, 4], kinds=[SEND, RECEIVE, BATCH, SEND], peer=3)
    member.peers = {3: member.peers[3][:3], 7: member.peers[3][3:]}
    assert op_ids(p2p_families, sketch) == {(1, ("between", 3, 5)): [[0, 1, 2]], (1, ("from", 5, 7)): [[3]]}


def test_a_channel_needs_sends_a_place_and_whole_records():
    sketch = Sketch()
    sketch.rank(0, [1], peer=1)
    sketch.join(sketch.worker(), [1], kinds=[SEND], peer=1)
    sketch.join(sketch.worker(doubtful_groups={1}), [1], kinds=[SEND], place=0, peer=1)
    sketch.rank(0, [1], kinds=[SEND], peer=1)
    assert op_ids(p2p_families, sketch) == {(1, ("from", 0, 1)): [[3]]}


def test_a_peerless_track_needs_sends_whole_records_and_no_named_peer():
    sketch = Sketch()
    sketch.rank(0, [1])
    sketch.rank(0, [1], kinds=[SEND], peer=1)
    sketch.rank(0, [1], kinds=[SEND]).op_ids = range(0)
    sketch.join(sketch.worker(doubtful_groups={1}), [1], kinds=[SEND])
    sketch.rank(0, [1], kinds=[SEND])
    assert op_ids(peerless_families, sketch) == {1: [[4]]}
