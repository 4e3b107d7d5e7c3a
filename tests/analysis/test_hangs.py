"""A job that stands still for long enough has a hang, and otherwise a note. Times are in seconds."""

import pytest

from msprof_agent.analysis import hangs
from msprof_agent.analysis.findings import Evidence, Finding
from msprof_agent.analysis.hangs import find_hangs
from tests.support.handmade_tables import MergedJob, op
from tests.support.standstills import SECOND, meeting, standstill_of


@pytest.fixture
def judge(monkeypatch):
    """Returns the findings and the notes for these meetings, with a threshold of 10 s."""

    def judge(*meetings, job=None, **standstill):
        job = job or MergedJob(range(8), per_node=4)

        def read(tables, info, now):
            assert (tables, info, now) == (job.on_demand, job.info, 99)
            return standstill_of(*meetings, **standstill)

        monkeypatch.setattr(hangs, "read_standstill", read)
        return find_hangs(job.on_demand, job.info, 10, now=99)

    return judge


@pytest.fixture
def summary(judge):
    def summary(*meetings, **options):
        [finding], notes = judge(*meetings, **options)
        assert notes == []
        return finding.summary

    return summary


@pytest.fixture
def note(judge):
    def note(*meetings, **options):
        findings, [note] = judge(*meetings, **options)
        assert findings == []
        return note

    return note


def test_a_job_that_finished_or_is_not_judged_has_no_hang(judge):
    assert judge() == ([], [])
    assert judge(meeting([0], absent=[1]), job=MergedJob(range(2), judged=False)) == ([], [])


def test_all_waits_are_one_finding_whose_evidence_is_where_the_cause_is_missed(judge):
    job = MergedJob(range(8), per_node=4)
    for member, own_seq, plane, end in ((0, 3, 2, None), (1, 3, 1, None), (1, 3, 5, 2), (3, 0, 7, None)):
        job.add("stored_rank_tasks", member=member, own_seq=own_seq, plane_id=plane, start=1, end=end)
    [finding], _ = judge(meeting([4], absent=[0], since=5), meeting([0, 1], absent=[6], seq=3), job=job)
    assert finding == Finding(
        "hang",
        [6],
        ["n1"],
        "rank 6 (n1, device 2) never entered op #3 of group g, open for 50.0 s, and waits for nobody; "
        "3 ranks waiting",
        devices=[2],
        cost_ns=50 * SECOND,
        occurrences=1,
        out_of=2,
        evidence=[Evidence("g", "op", 3, 50 * SECOND, [1, 2], [6, 0, 1], 10 * SECOND, 60 * SECOND)],
        job="job",
    )


def test_the_evidence_is_three_meetings_with_collectives_first_and_seven_waiters(judge):
    meetings = [meeting(range(1, 12), absent=[0], p2p=seq == 0, seq=seq) for seq in range(5)]
    [finding], _ = judge(*meetings)
    assert [shown.seq for shown in finding.evidence] == [1, 2, 3]
    assert (finding.evidence[0].ranks, finding.occurrences) == (list(range(8)), 5)


def test_a_cause_that_was_waited_for_in_a_receive_or_inside_a_collective_never_answered(summary, judge):
    expected = "rank 1 (n0, device 1) never answered op #0 of group g, open for 50.0 s; 1 rank waiting"
    assert summary(meeting([0], absent=[1], p2p=True)) == expected
    inside = meeting([0, 1], waited_for=1)
    assert summary(inside, logged=[0]) == expected
    [finding], _ = judge(meeting([2], absent=[0], seq=9), inside, logged=[0, 2])
    assert [(shown.seq, shown.ranks) for shown in finding.evidence] == [(0, [1, 0])]


def test_a_circle_of_waits_is_a_deadlock(summary, judge):
    circle = meeting([0], absent=[1]), meeting([1], absent=[0])
    assert summary(*circle) == (
        "op #0 of group g, open for 50.0 s, lacks rank 1, which may be waiting in another: "
        "suspect a deadlock; "
        "2 ranks waiting"
    )
    assert [shown.ranks for shown in judge(*circle)[0][0].evidence] == [[1, 0], [0, 1]]


def test_a_collective_that_all_entered_points_to_a_link(summary):
    assert summary(meeting([2], absent=[0], seq=9), meeting([0, 1])) == (
        "every captured member entered op #0 of group g, open for 50.0 s; suspect a link, "
        "or a rank not captured; "
        "3 ranks waiting"
    )


def test_a_hang_lasts_more_than_the_threshold_since_any_of_its_ranks_was_active(judge):
    def is_hang(**standstill):
        return bool(judge(meeting([0, 2], absent=[1]), **standstill)[0])

    assert is_hang(watched=20.001)
    assert not is_hang(watched=20)
    assert not is_hang(active={1: 50})
    assert is_hang(active={3: 50})
    assert is_hang(watched={0: 15, 2: 60})
    assert not is_hang(watched={1: 60})


def test_data_that_merely_ends_inside_an_operation_gets_a_note(note):
    begins = "the data ends inside op #0 of group g, "
    assert note(meeting([0, 2], absent=[1]), watched=11) == begins + "where ranks 0,2 waited for rank 1"
    assert (
        note(meeting([0], unseen=[3, 4], waited_for=3), watched=11)
        == begins + "where rank 0 waited for rank 3"
    )
    assert (
        note(meeting([0, 1], unseen=[None], waited_for=1), watched=11)
        == begins + "which ranks 0-1 had entered"
    )


def test_the_note_is_on_the_meeting_that_is_nearest_to_a_cause(note):
    entered = meeting([4, 5], seq=1)
    further = meeting([3], absent=[4], seq=2)
    assert "op #3 " in note(entered, further, meeting([0], absent=[1], seq=3), watched=11)
    assert "op #2 " in note(entered, further, watched=11)


def test_a_job_in_which_all_launched_the_same_and_fell_silent_gets_a_note(note, judge):
    assert note(meeting([0, 1]), meeting([2, 3], since=20), logged=[]) == (
        "no rank has launched a collective for 40.0 s, and none is behind the others; "
        "whether a device is stuck cannot be judged until the profile is stopped and its log is written"
    )
    assert judge(meeting([0, 1]), logged=[], watched=20) == ([], [])


def launched(last_launches, ranks=8, per_node=4):
    """A job whose ranks last launched a kernel at these seconds."""
    job = MergedJob(range(ranks), per_node=per_node)
    for rank, seconds in last_launches.items():
        job.add("stored_launches", run_id=rank, start_ns=round(seconds * SECOND))
    return job


def test_launches_alone_name_a_rank_that_fell_silent_a_millisecond_before_its_peers(summary, note):
    missed = meeting([0, 2], absent=[1])
    assert summary(missed, logged=[], job=launched({0: 10, 2: 5, 1: 9.999, 3: 1})) == (
        "rank 1 (n0, device 1) never launched op #0 of group g, "
        "which its peers launched 50.0 s before the data "
        "ends (judged from launches, as a live or killed run lacks the end of its device log); "
        "2 ranks waiting"
    )
    assert note(missed, logged=[], job=launched({0: 10, 1: 9.9991, 3: 11})) == (
        "the data ends with op #0 of group g launched by ranks 0,2 but not by rank 1; "
        "a run that is live, or was killed, can end so without a hang"
    )


@pytest.fixture
def by_launches(judge):
    def by_launches(*meetings, last_launches=None, **job):
        findings, _ = judge(*meetings, logged=[], job=launched(last_launches or {0: 10}, **job))
        return [rank for finding in findings for rank in finding.ranks]

    return by_launches


def test_a_rank_that_missed_two_operations_need_only_have_fallen_silent_first(by_launches):
    missed = meeting([0], absent=[1]), meeting([0], absent=[1], seq=1)
    assert by_launches(*missed, last_launches={0: 10, 1: 10 - 1e-9}) == [1]
    assert by_launches(*missed, last_launches={0: 10, 1: 10}) == []


def test_launches_name_only_a_minority_on_one_node_or_one_rank_of_two(by_launches):
    assert by_launches(meeting([0], absent=[1, 2, 3])) == [1, 2, 3]
    assert by_launches(meeting([0], absent=[3, 4])) == []
    assert by_launches(meeting([0], absent=[1, 2]), ranks=4) == []
    assert by_launches(meeting([0], absent=[1, 2]), ranks=3) == []
    assert by_launches(meeting([0], absent=[1]), ranks=2) == [1]


def test_most_of_the_others_must_have_come_to_the_furthest_collective(by_launches):
    first = meeting([0, 2, 3, 4], absent=[1])
    assert by_launches(first, meeting([0, 2, 3], absent=[1, 4], seq=1)) == [1]
    assert by_launches(first, meeting([0, 2], absent=[1, 3, 4], seq=1)) == []
    assert by_launches(first, meeting([0, 2], absent=[3, 4], seq=1)) == [1]
    assert by_launches(first, meeting([0], absent=[1, 4], p2p=True)) == [1]


@pytest.mark.parametrize(("overlapped", "ranks"), [(1, [1]), (0, []), (None, [])])
def test_a_receive_counts_as_posted_ahead_if_its_rank_worked_on_during_half_of_the_earlier_ones(
    judge, overlapped, ranks
):
    job = MergedJob(range(2))
    job.member(0, op())
    if overlapped is not None:
        job.member(1, op(0, 10, name="op"), op(20, 30, name="op"), group="pipe", p2p=True)
        job.member(1, op(2, 3 if overlapped else 11))
    [finding], _ = judge(meeting([0], absent=[1]), meeting([1], absent=[0], p2p=True, group="pipe"), job=job)
    assert finding.ranks == ranks
