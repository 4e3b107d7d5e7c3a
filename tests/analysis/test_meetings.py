"""Who must have arrived before each operation's transfer can begin."""

import numpy as np
import pytest

from msprof_agent.analysis.meetings import find_batches, find_meetings
from tests.support.handmade import milliseconds, operations


def awaited(spans, rows=None, p2p_pairs=(), **columns):
    """For each operation, those that must have started first. By default each is of a rank of its own."""
    comm = operations(spans, **columns)
    pairs = np.array([*p2p_pairs, *(pair[::-1] for pair in p2p_pairs)], np.int64).reshape(-1, 2)
    meetings = find_meetings(comm, np.array(rows or range(len(spans))), pairs)
    assert set(meetings.arrives_at) == set(range(meetings.count))
    found = [sorted(meetings.arriving[meetings.arrives_at == own]) for own in meetings.own]
    assert milliseconds(meetings.last_arrivals(comm)) == [max(spans[one][0] for one in own) for own in found]
    return found


def test_no_operations_have_no_meetings():
    assert awaited([]) == []


def test_all_members_of_a_collective_wait_for_each_other_even_if_one_seems_to_have_left():
    assert awaited([(0, 5), (1, 9), (8, 9), (2, 9)], pair_id=[7, 0, 7, 0]) == [[0, 2], [1, 3], [0, 2], [1, 3]]


@pytest.mark.parametrize(("end", "first_waits_for"), [(19.9, [0, 1]), (19.899, [0])])
def test_a_member_that_left_a_broadcast_before_another_came_waits_for_nobody_but_is_waited_for(
    end, first_waits_for
):
    assert awaited([(10, end), (20, 22)], pair_id=0, needs_all=False) == [first_waits_for, [0, 1]]


@pytest.mark.parametrize(("end", "send_waits_for"), [(19.9, [0, 1]), (19.899, [0])])
def test_a_send_that_ended_before_its_receive_began_did_not_wait_for_it(end, send_waits_for):
    assert awaited([(10, end), (20, 22)], p2p_pairs=[(0, 1)], p2p=True) == [send_waits_for, [0, 1]]


def test_a_batch_waits_for_the_partners_of_all_its_parts():
    found = awaited([(0, 9)] * 5, [0, 1, 1, 2, 3], [(1, 3), (2, 4)], p2p=[False, *[True] * 4])
    assert found == [[0], [1, 2, 3, 4], [1, 2, 3, 4], [1, 3], [2, 4]]


def test_a_partner_that_lies_outside_the_steps_is_not_waited_for():
    assert awaited([(0, 9)] * 3, p2p_pairs=[(0, 50), (1, 2)], p2p=True) == [[0], [1, 2], [1, 2]]


@pytest.mark.parametrize(
    ("second", "row", "joins"),
    [
        ((5, 10.1), 0, True),
        ((5, 10.101), 0, False),
        ((9.899, 10), 0, True),
        ((9.9, 10), 0, False),
        ((5, 10), 1, False),
    ],
)
def test_a_batch_is_one_ranks_sends_that_overlap_and_end_within_100_microseconds(second, row, joins):
    comm = operations([(0, 10), (1, 10), (2, 10), second], p2p=[False, True, False, True])
    assert find_batches(comm, np.array([0, 0, 0, row])).tolist() == [0, 1, 2, 1 if joins else 3]


def test_a_batch_may_begin_with_the_first_operation_and_hold_three():
    assert find_batches(operations([(0, 10)] * 3, p2p=True), np.zeros(3)).tolist() == [0, 0, 0]


def test_each_send_is_held_against_the_one_just_before_it():
    comm = operations([(0, 1), (5, 10), (6, 10)], p2p=True)
    assert find_batches(comm, np.zeros(3)).tolist() == [0, 1, 1]
