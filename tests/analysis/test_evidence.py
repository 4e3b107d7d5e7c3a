"""A finding's evidence is the collectives in which others waited longest for its ranks."""

from dataclasses import replace

import numpy as np

from msprof_agent.analysis.evidence import Accusation, add_evidence
from msprof_agent.analysis.findings import Evidence, Finding
from tests.support.handmade import MS
from tests.support.lockstep import case_of, job_of, lockstep


def work_of(*steps):
    """Each step has the milliseconds after which each rank enters its all-reduce."""
    return lockstep(np.array(steps, float).T[:, :, None])


def accusation(rows, steps):
    return Accusation(Finding("slow_rank", rows, [], ""), rows, np.array(steps, bool))


def evidence(work, rows, steps=None, job=None):
    accused = accusation(rows, steps or [True] * len(work.steps))
    add_evidence(case_of(work, job), accused)
    return accused.finding.evidence


def test_it_names_the_late_rank_and_the_three_that_came_first_and_shows_as_much_before_as_the_wait():
    work = work_of([50, 50, 50, 50, 50], [53, 70, 52, 50, 51])
    expected = Evidence("g", "allReduce", 1, 20 * MS, [], [1, 3, 4, 2], 90 * MS, 140 * MS, step=11)
    assert evidence(work, [1]) == [expected]


def test_the_three_longest_waits_in_the_accused_steps_come_in_order():
    work = work_of([11, 10], [14, 10], [19, 10], [12, 10], [13, 10])
    found = evidence(work, [0], [True, True, False, True, True])
    assert [(shown.seq, shown.cost_ns / MS) for shown in found] == [(1, 4), (4, 3), (3, 2)]


def test_a_collective_that_another_rank_entered_later_is_poorer_evidence():
    work = work_of([20, 10, 27], [15, 10, 15], [20, 10, 30], [10, 10, 10])
    assert [shown.seq for shown in evidence(work, [0])] == [1, 0]


def test_of_several_accused_ranks_the_last_is_shown_and_none_counts_as_waiting():
    [shown] = evidence(work_of([5, 10, 30, 20]), [0, 2, 3])
    assert (shown.ranks, shown.cost_ns) == ([2, 1], 20 * MS)


def test_there_is_none_if_nobody_waited_or_the_job_has_no_replay():
    assert evidence(work_of([10, 20]), [0]) == []
    assert evidence(work_of([10, 20]), [0, 1]) == []
    assert evidence(replace(work_of([10, 20]), replay=None), [1]) == []


def test_the_planes_are_those_that_were_busy_for_half_the_wait_on_the_first_rank():
    work = work_of([30, 10], [30, 10])
    job = job_of(work)
    for member, own_seq, plane, wait in ((1, 0, 4, 9), (1, 0, 5, 8.9), (0, 0, 6, 20), (1, 1, 7, 20)):
        job.add("stored_rank_planes", member=member, own_seq=own_seq, plane_id=plane, wait=wait, transit=1)
    assert [shown.planes for shown in evidence(work, [0], job=job)] == [[4], [7]]


def test_each_of_several_findings_gets_its_own():
    first = accusation([0], [True, True])
    second = accusation([1], [True, True])
    add_evidence(case_of(work_of([20, 10], [10, 20])), first, second)
    assert [shown.step for shown in first.finding.evidence + second.finding.evidence] == [10, 11]
