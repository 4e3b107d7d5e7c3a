"""The cause of a hang is the rank that never came and waits for nobody. Times are in seconds."""

from msprof_agent.analysis.hang_causes import find_causes
from tests.support.standstills import meeting, standstill_of


def causes(*meetings, overlapping=(), **standstill):
    def overlaps(wait, missed):
        return wait.rank in overlapping and wait.rank in missed.absent

    return find_causes(list(meetings), standstill_of(*meetings, **standstill), overlaps)


def test_the_cause_is_at_the_end_of_the_chain_of_waits():
    assert causes(meeting([0, 1], absent=[2]), meeting([4], absent=[0]), meeting([5], absent=[4])) == {2}


def test_ranks_that_wait_for_each_other_have_no_cause():
    assert causes(meeting([0], absent=[1]), meeting([1], absent=[0])) == set()


def test_a_receive_that_was_posted_ahead_does_not_excuse_its_rank():
    meetings = meeting([0], absent=[1]), meeting([1], absent=[0], p2p=True)
    assert causes(*meetings, overlapping=[1]) == {1}
    assert causes(*meetings) == set()


def test_ranks_inside_a_collective_that_all_entered_are_not_the_cause():
    assert causes(meeting([0, 1]), meeting([2], absent=[0])) == set()


def test_a_rank_that_may_wait_where_records_are_lost_is_not_named():
    assert causes(meeting([0], absent=[1]), obscured=[1]) == set()


def test_a_rank_that_was_not_captured_is_named_only_if_the_waits_single_it_out():
    assert causes(meeting([0], unseen=[3], waited_for=3)) == {3}
    assert causes(meeting([0, 1], unseen=[2, 3], waited_for=3)) == {3}
    assert causes(meeting([0], unseen=[2, 3], waited_for=3)) == set()


def test_a_launch_that_all_made_excuses_a_rank_only_behind_a_wait():
    missed = meeting([0], absent=[1], since=10)
    assert causes(meeting([0, 1], since=5), missed, logged=[]) == {1}
    further = meeting([0, 2], since=20), meeting([3], absent=[2], since=30)
    assert causes(missed, *further, logged=[]) == {1}


def test_an_operation_that_began_late_but_was_launched_first_is_behind_no_wait():
    earlier = meeting([0, 1], queued=5, since=50)
    assert causes(earlier, meeting([0], absent=[1], since=10), logged=[]) == {1}


def test_a_rank_whose_last_launch_has_unseen_members_may_be_waiting_for_them():
    unanswered = meeting([1], unseen=[None], since=5, p2p=True)
    assert causes(unanswered, meeting([0], absent=[1]), logged=[], all_captured=False) == set()
    assert causes(unanswered, meeting([0], absent=[1, 2]), logged=[]) == set()
    assert causes(unanswered, meeting([0], absent=[1]), logged=[]) == {1}


def test_a_rank_that_has_launched_more_since_is_not_waiting_for_unseen_members():
    meetings = meeting([1], unseen=[None], since=5, p2p=True), meeting([0], absent=[1, 2])
    assert causes(*meetings, logged=[], queued={1: 6}) == {1, 2}
    assert causes(*meetings, logged=[], queued={1: 5}, active={1: 6}) == set()


def test_a_launch_at_the_same_moment_as_a_wait_is_not_behind_it():
    assert causes(meeting([0], absent=[1]), meeting([0, 1]), logged=[]) == {1}


def test_a_rank_with_no_log_that_others_wait_for_inside_a_collective_has_only_launched_it():
    assert causes(meeting([0, 1], waited_for=1), logged=[0]) == {1}
    assert causes(meeting([0, 1], waited_for=1)) == set()


def test_an_awaited_rank_is_not_named_if_it_waits_itself_or_may():
    awaited = meeting([0, 1], waited_for=1)
    assert causes(awaited, logged=[0], obscured=[1]) == set()
    assert causes(meeting([0, 1], absent=[2], waited_for=1), meeting([2], absent=[1]), logged=[0, 2]) == set()
    assert causes(awaited, meeting([1], absent=[0]), logged=[0]) == set()


def test_the_waits_of_each_meeting_can_name_a_rank_but_waits_that_disagree_name_none():
    lacking = meeting([4], absent=[0])
    assert causes(
        lacking, meeting([0], unseen=[3], waited_for=3), meeting([1], unseen=[5], waited_for=5)
    ) == {3, 5}
    split = meeting([0], unseen=[2, 3], waited_for=2)
    split.inside |= meeting([1], waited_for=3).inside
    assert causes(split) == set()


def test_of_two_ranks_that_both_posted_receives_ahead_neither_is_named():
    meetings = meeting([0], absent=[1], p2p=True), meeting([1], absent=[0], p2p=True)
    assert causes(*meetings, overlapping=[0, 1]) == set()


def test_a_collective_always_holds_its_rank_and_one_that_all_entered_explains_the_rest():
    assert causes(meeting([0], absent=[1]), meeting([1], absent=[0]), overlapping=[1]) == set()
    posted = meeting([0], absent=[1]), meeting([1], absent=[0], p2p=True)
    assert causes(*posted, meeting([2, 3]), overlapping=[1]) == set()
    assert causes(*posted, meeting([2, 3]), overlapping=[1], logged=[0, 1]) == {1}


def test_a_launch_that_all_made_hides_no_later_wait():
    assert causes(
        meeting([3, 4], since=5), meeting([0], absent=[1]), meeting([2], absent=[0]), logged=[]
    ) == {1}


def test_what_a_rank_with_no_whole_log_seems_to_wait_for_names_nobody():
    assert causes(meeting([0], unseen=[3], waited_for=3), logged=[]) == set()
    assert causes(meeting([0, 1], unseen=[3], waited_for=3), logged=[]) == set()
