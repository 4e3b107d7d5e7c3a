"""Who waits in which operation, and for whom."""

import pytest

from msprof_agent.watch.waits import StalledOperations
from tests.support.watched import LEFT, STALL_AFTER, WORLD, after, inside, rank


def standstill(*ranks):
    return StalledOperations({one.number: one for one in ranks}, STALL_AFTER)


def waits(*ranks):
    return [(wait.waiters, wait.awaited, wait.unknown) for wait in standstill(*ranks).waits]


def test_each_member_waits_is_awaited_has_passed_or_is_unknown():
    assert waits(rank(0, inside(WORLD, 8)), rank(1, after(WORLD, 7)), rank(2, after(WORLD, 8))) == [
        ([0], [1], [3])
    ]


@pytest.mark.parametrize(
    ("state", "still", "is_waiting"),
    [
        ("live", 60, True),
        ("live", 59, False),
        ("silent", 60, True),
        ("silent", 59, False),
        ("failed", 0, True),
        ("ended", 60, False),
        ("unknown", 60, False),
    ],
)
def test_a_rank_waits_if_it_has_long_been_inside_an_operation_or_failed_there(state, still, is_waiting):
    assert bool(waits(rank(0, inside(WORLD, 8), state=state, still=still))) is is_waiting


@pytest.mark.parametrize(
    ("operations", "may_move"),
    [
        ([], True),
        ([after(LEFT, 7)], True),
        ([inside(LEFT, 8)], True),
        ([after(LEFT, 8)], False),
        ([inside(LEFT, 9)], False),
    ],
)
def test_an_operation_may_yet_finish_while_a_working_member_has_not_left_it(operations, may_move):
    found = standstill(rank(0, inside(LEFT, 8)), rank(1, *operations, still=0))
    assert (found.may_move, len(found.waits)) == (may_move, int(not may_move))


@pytest.mark.parametrize(("collectives", "expected"), [(9, []), (10, [([0], [1], [])])])
def test_a_receive_is_a_wait_only_on_a_rank_that_has_run_ten_collectives(collectives, expected):
    assert waits(rank(0, inside(LEFT, 0, "RECV"), after(WORLD, collectives)), rank(1)) == expected
