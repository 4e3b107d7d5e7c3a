"""The hang rules, on four ranks with a world group and two pairs."""

import pytest

from msprof_agent.watch.hangs import CANNOT_TELL, find_hang
from tests.support.watched import LEFT, RIGHT, STALL_AFTER, WORLD, after, group, inside, rank


def hang_of(*ranks):
    return find_hang({one.number: one for one in ranks}, STALL_AFTER)


def blame(*ranks):
    hang = hang_of(*ranks)
    return hang and (hang.cause, hang.culprits)


def explanation(*ranks):
    return hang_of(*ranks).explanation


def in_world(*numbers, seq=8, **fields):
    return [rank(number, inside(WORLD, seq), **fields) for number in numbers]


def left_pair_in_world(pair_seq):
    return [rank(number, after(LEFT, pair_seq), inside(WORLD, 8)) for number in (0, 1)]


def test_a_rank_that_never_entered_is_named_and_the_rest_wait():
    hang = hang_of(*in_world(0, 1, 3), rank(2, after(WORLD, 7)))
    assert (hang.cause, hang.culprits, hang.waiting) == ("never_entered", [2], [0, 1, 3])
    assert hang.explanation == "rank 2 (n1) never entered ALLREDUCE #8 of group world"


@pytest.mark.parametrize(("seconds", "expected"), [(59.9, None), (60, ("never_entered", [2]))])
def test_a_standstill_is_a_hang_from_stall_after_on(seconds, expected):
    assert blame(*in_world(0, 1, 3, still=seconds), rank(2, after(WORLD, 7), still=seconds)) == expected


def test_a_chain_of_waits_is_laid_to_its_start():
    absent = rank(2, after(RIGHT, 7), after(WORLD, 7))
    held_up = rank(3, inside(RIGHT, 8), after(WORLD, 7))
    hang = hang_of(*left_pair_in_world(8), absent, held_up)
    assert (hang.culprits, "group right" in hang.explanation) == ([2], True)


def test_a_rank_that_has_never_used_the_group_has_not_entered():
    idle = [rank(number, after(WORLD, 7)) for number in (0, 1, 2)]
    assert blame(*idle, rank(3, after(WORLD, 7), inside(RIGHT, 1))) == ("never_entered", [2])


def test_one_pair_hangs_while_the_other_goes_on():
    busy = [rank(number, inside(LEFT, 900), still=0) for number in (0, 1)]
    assert blame(*busy, rank(2, after(RIGHT, 7)), rank(3, inside(RIGHT, 8))) == ("never_entered", [2])


def test_waiting_for_ranks_that_are_at_work_elsewhere_is_no_hang():
    evaluating = [rank(number, after(WORLD, 7), inside(RIGHT, 900), still=1) for number in (2, 3)]
    assert hang_of(*in_world(0, 1), *evaluating) is None


def test_a_member_that_has_left_the_operation_does_not_hold_off_the_alert():
    gone_on = rank(3, after(WORLD, 8), still=0)
    assert blame(*in_world(0, 1), rank(2, after(WORLD, 7)), gone_on) == ("never_entered", [2])


def test_a_job_in_which_nobody_waits_is_no_hang():
    assert hang_of(*(rank(number, after(WORLD, 7)) for number in range(4))) is None


@pytest.mark.parametrize("stale", [after(WORLD, 2), inside(WORLD, 8), after(WORLD, 8)])
def test_a_silent_rank_is_named_whatever_its_counters_say(stale):
    assert blame(*in_world(0, 1, 3), rank(2, stale, state="silent", still=0)) == ("silent", [2])


def test_a_silent_rank_is_explained_as_such():
    said = explanation(*in_world(0, 1, 3), rank(2, state="silent"))
    assert said == "rank 2 (n1) fell silent: killed, stopped or frozen"


def test_a_silent_rank_comes_before_one_that_its_death_left_idle():
    dead = rank(2, after(WORLD, 6), state="silent", still=0)
    assert blame(*in_world(0, 1), dead, rank(3, after(WORLD, 7))) == ("silent", [2])


def test_nobody_is_named_while_a_rank_may_be_about_to_count_as_silent():
    dying = rank(2, after(WORLD, 7), still=0, overdue=True)
    assert hang_of(rank(0, inside(LEFT, 8)), rank(1, after(LEFT, 7)), dying) is None


def test_a_dead_rank_is_named_when_its_peers_operations_failed_at_once():
    idle = [rank(number, after(WORLD, 8)) for number in (0, 1, 3)]
    assert blame(*idle, rank(2, after(WORLD, 7), state="silent")) == ("silent", [2])


@pytest.mark.parametrize("left", [1, 2])
def test_ranks_that_outlive_the_rest_without_waiting_are_no_hang(left):
    saving = [rank(number, after(WORLD, 8)) for number in range(left)]
    gone = [rank(number, after(WORLD, 7), state="silent") for number in range(left, 4)]
    assert hang_of(*saving, *gone) is None


@pytest.mark.parametrize("fate", ["silent", "failed"])
def test_a_rank_that_was_lost_after_a_long_wait_is_a_victim(fate):
    victim = rank(3, inside(WORLD, 8), state=fate)
    assert blame(*in_world(0, 1), rank(2, after(WORLD, 7)), victim) == ("never_entered", [2])


def test_a_rank_that_exited_early_is_named_with_its_error():
    hang = hang_of(*in_world(0, 1, 3), rank(2, after(WORLD, 7), state="failed", error="out of memory"))
    assert (hang.cause, hang.culprits) == ("exited", [2])
    assert hang.explanation == "rank 2 (n1) exited before ALLREDUCE #8 of group world, with: out of memory"


@pytest.mark.parametrize(("waiters", "expected"), [((0, 1, 3), ("exited", [2])), ((3,), ("unknown", []))])
def test_ranks_that_ended_are_blamed_only_if_more_than_one_waits_for_them(waiters, expected):
    ended = [rank(number, after(WORLD, 7), state="ended") for number in range(4) if number not in waiters]
    assert blame(*in_world(*waiters), *ended) == expected


def test_a_rank_in_another_kind_of_operation_is_named():
    hang = hang_of(*in_world(0, 1, 3), rank(2, inside(WORLD, 8, "BROADCAST")))
    assert (hang.cause, hang.culprits) == ("other_operation", [2])
    assert (
        hang.explanation
        == "rank 2 (n1) began BROADCAST as collective #8 of group world, and the rest ALLREDUCE"
    )


def test_an_odd_operation_is_found_past_groups_that_agree_and_members_of_no_known_kind():
    agreeing = rank(0, inside(group("alone", 0), 1), after(WORLD, 8, "UNKNOWN"))
    assert blame(agreeing, *in_world(1, 3), rank(2, inside(WORLD, 8, "BROADCAST"))) == (
        "other_operation",
        [2],
    )


@pytest.mark.parametrize("fourth", [rank(3, inside(WORLD, 8, "BROADCAST")), rank(3, state="unknown")])
def test_two_kinds_of_operation_without_a_majority_name_nobody(fourth):
    hang = hang_of(*in_world(0, 1), rank(2, inside(WORLD, 8, "BROADCAST")), fourth)
    assert (hang.cause, hang.culprits) == ("unknown", [])
    assert hang.explanation == f"collective #8 of group world is both ALLREDUCE and BROADCAST; {CANNOT_TELL}"


@pytest.mark.parametrize("op_type", ["UNKNOWN", "SEND"])
def test_an_operation_of_no_known_kind_is_not_odd(op_type):
    assert blame(*in_world(0, 1, 3), rank(2, after(WORLD, 8, op_type))) == ("unknown", [])


def test_when_all_have_entered_the_same_operation_nobody_is_named():
    hang = hang_of(*in_world(0, 1, 2, 3))
    assert (hang.culprits, hang.waiting) == ([], [0, 1, 2, 3])
    assert hang.explanation.startswith("every member has entered ALLREDUCE #8 of group world")


def test_a_rank_that_timed_out_adds_its_error_to_what_is_known():
    said = explanation(*in_world(0, 1, 2), rank(3, inside(WORLD, 8), state="failed", error="timeout"))
    assert said.startswith("every member has entered")
    assert said.endswith(f"a link or a device fails; rank 3 gave up with: timeout; {CANNOT_TELL}")


def test_a_lone_waiter_for_ranks_that_ended_may_itself_be_at_fault():
    said = explanation(rank(0, inside(LEFT, 8)), rank(1, after(LEFT, 7), state="ended"))
    assert said == f"rank 1 (n0) ended too soon, or a peer has begun an operation too many; {CANNOT_TELL}"


def test_of_a_chain_of_waits_the_operation_that_lacks_nobody_is_described():
    in_pair = [rank(number, inside(RIGHT, 3), after(WORLD, 7)) for number in (2, 3)]
    assert explanation(*in_world(0, 1), *in_pair).startswith(
        "every member has entered ALLREDUCE #3 of group right"
    )


def test_nothing_is_said_of_a_stuck_operation_while_another_may_yet_finish():
    stuck = [rank(number, inside(LEFT, 8)) for number in (0, 1)]
    assert hang_of(*stuck, rank(2, inside(RIGHT, 8)), rank(3, after(RIGHT, 7), still=0)) is None


def test_an_unknown_rank_is_not_guilty_however_far_behind_it_was():
    hang = hang_of(*in_world(0, 1), rank(2, after(WORLD, 1), state="unknown"))
    assert hang.culprits == []
    assert "nothing is known of ranks 2-3" in hang.explanation


def test_of_two_ranks_in_a_cycle_the_one_with_an_extra_operation_is_named():
    extra = rank(2, inside(RIGHT, 8), after(WORLD, 7))
    in_order = rank(3, after(RIGHT, 7), inside(WORLD, 8))
    hang = hang_of(*left_pair_in_world(7), extra, in_order)
    assert (hang.cause, hang.culprits) == ("other_group", [2])
    assert hang.explanation == (
        "rank 2 (n1) blocks in ALLREDUCE #8 of group right while its peers are in ALLREDUCE #8 of group world"
    )


def test_a_cycle_is_settled_past_a_wait_that_it_has_no_part_in():
    elsewhere = rank(9, inside(group("alone", 9), 1))
    extra = rank(2, inside(RIGHT, 8), after(WORLD, 7))
    in_order = rank(3, after(RIGHT, 7), inside(WORLD, 8))
    assert blame(elsewhere, *left_pair_in_world(7), extra, in_order) == ("other_group", [2])


def test_of_two_ranks_in_a_cycle_the_one_that_left_an_operation_out_is_named():
    skipper = rank(2, after(RIGHT, 7), inside(WORLD, 8))
    in_order = rank(3, inside(RIGHT, 8), after(WORLD, 7))
    assert blame(*left_pair_in_world(8), skipper, in_order) == ("other_group", [2])


def test_a_cycle_that_no_peer_can_settle_is_named_as_a_whole():
    one = rank(2, after(RIGHT, 7), inside(WORLD, 8))
    other = rank(3, inside(RIGHT, 8), after(WORLD, 7))
    hang = hang_of(*left_pair_in_world(50), one, other)
    assert (hang.cause, hang.culprits) == ("cycle", [2, 3])
    assert hang.explanation == (
        "ranks 2-3 (n1) wait for each other, in ALLREDUCE #8 of group world and ALLREDUCE #8 of group right;"
        " one of them is out of order"
    )


def test_the_one_rank_on_every_cycle_is_named():
    trio = group("trio", 1, 2, 3)
    held_up = [rank(number, inside(trio, 5), after(WORLD, 7)) for number in (1, 3)]
    assert blame(*in_world(0), *held_up, rank(2, after(trio, 4), inside(WORLD, 8))) == ("other_group", [2])


def test_separate_cycles_name_nobody():
    in_pairs = [rank(0, inside(LEFT, 1)), rank(2, inside(RIGHT, 1))]
    others = [rank(1, inside(group("a", 0, 1), 1)), rank(3, inside(group("b", 2, 3), 1))]
    hang = hang_of(*in_pairs, *others)
    assert (hang.cause, hang.culprits) == ("unknown", [])
    assert hang.explanation == f"ranks wait for each other in several circles; {CANNOT_TELL}"


def receiving(*numbers, collectives=50):
    return [rank(n, inside(WORLD, 0, "RECV"), after(group(f"own{n}", n), collectives)) for n in numbers]


def test_the_one_idle_stage_of_a_pipeline_is_named():
    assert blame(*receiving(0, 1, 3), rank(2, after(WORLD, 0, "SEND"))) == ("never_entered", [2])


@pytest.mark.parametrize("state", ["live", "unknown"])
def test_a_receive_that_may_wait_for_either_of_two_ranks_names_neither(state):
    assert blame(*receiving(0, 1), rank(2), rank(3, state=state)) == ("unknown", [])


def test_when_all_stages_receive_the_lack_of_peers_is_given_as_the_reason():
    assert explanation(*receiving(0, 1, 2, 3)) == (
        "a send or receive in group world does not finish,"
        f" and the peers of sends and receives are not recorded; {CANNOT_TELL}"
    )


def test_a_pure_pipeline_shows_no_progress_and_raises_nothing():
    assert hang_of(*receiving(0, 1, 3, collectives=9), rank(2)) is None
