"""What can be believed of a rank."""

import math

import pytest

from msprof_agent.watch.launches import Process
from msprof_agent.watch.ranks import Rank, assess, name_ranks, ranks_yet_to_begin
from tests.support.watched import STALL_AFTER, WORLD, after, inside, rank, report

NOW = 5000


def heard(*reports, ago=0):
    return [Process(one, f"n{one.rank // 2}", NOW - ago) for one in reports]


def assessed(ago=0, **fields):
    return assess(heard(report(0, **fields), ago=ago), NOW, STALL_AFTER)[0]


def test_a_rank_has_the_node_and_the_operations_of_its_report():
    operation = after(WORLD, 7)
    ranks = assess(heard(report(2, operation, still_seconds=9)), NOW, STALL_AFTER)
    assert ranks == {2: Rank(2, "n1", "live", (operation,), still_seconds=9)}


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"ago": 5}, "live"),
        ({"ago": 6, "error": "timeout"}, "unknown"),
        ({"problem": "torn", "error": "timeout"}, "unknown"),
        ({"error": "timeout", "ended": True}, "failed"),
        ({"ended": True, "quiet_seconds": 999}, "ended"),
    ],
)
def test_doubt_comes_before_an_error_an_error_before_an_end_and_an_end_before_silence(fields, state):
    assert assessed(**fields).state == state


def test_a_failed_rank_keeps_its_error():
    assert assessed(error="timeout").error == "timeout"


@pytest.mark.parametrize(("heartbeat", "silent_after"), [(2, 60), (30, 90), (None, 96)])
def test_a_rank_is_silent_after_stall_after_or_three_heartbeats_if_that_is_longer(heartbeat, silent_after):
    assert assessed(heartbeat_seconds=heartbeat, quiet_seconds=silent_after - 0.1).state == "live"
    assert assessed(heartbeat_seconds=heartbeat, quiet_seconds=silent_after).state == "silent"


@pytest.mark.parametrize(("heartbeat", "limit"), [(3, 6), (0.1, 2)])
def test_a_rank_is_overdue_after_two_heartbeats_of_at_least_a_second(heartbeat, limit):
    assert not assessed(heartbeat_seconds=heartbeat, quiet_seconds=limit).overdue
    assert assessed(heartbeat_seconds=heartbeat, quiet_seconds=limit + 0.1).overdue


@pytest.mark.parametrize(("still", "quiet", "expected"), [(10, 3, 13), (1, 3, 2)])
def test_the_time_since_the_last_write_at_most_doubles_a_standstill(still, quiet, expected):
    assert assessed(still_seconds=still, quiet_seconds=quiet).still_seconds == expected


def yet_to_begin(*reports, world_size=4):
    processes = heard(*reports)
    return ranks_yet_to_begin(processes, assess(processes, NOW, STALL_AFTER), world_size)


def test_a_gap_on_a_node_that_reports_is_a_rank_that_never_began():
    expected = {number: Rank(number, f"n{number // 2}", "live", still_seconds=math.inf) for number in (0, 3)}
    assert yet_to_begin(report(1, inside(WORLD, 1)), report(2), world_size=8) == expected


@pytest.mark.parametrize("operation", [after(WORLD, 1), inside(WORLD, 2)])
def test_no_rank_is_made_up_once_the_job_is_past_its_first_operation(operation):
    assert yet_to_begin(report(1, operation)) == {}


@pytest.mark.parametrize("fields", [{"ended": True}, {"device": -1}])
def test_only_a_live_rank_that_knows_its_device_vouches_for_its_node(fields):
    assert yet_to_begin(report(0), report(1), report(2, **fields), world_size=8) == {}


def test_no_rank_is_made_up_outside_the_job():
    assert list(yet_to_begin(report(1, device=3), report(2, device=0), world_size=4)) == [0, 3]


def test_ranks_are_named_with_the_nodes_that_are_known():
    ranks = {number: rank(number) for number in range(4)}
    assert name_ranks([2], ranks) == "rank 2 (n1)"
    assert name_ranks([2, 3, 9], ranks) == "ranks 2-3,9 (n1)"
    assert name_ranks([9], ranks) == "rank 9"
