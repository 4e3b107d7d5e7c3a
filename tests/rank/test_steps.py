"""One rank's steps, and where their time goes."""

from dataclasses import replace

import numpy as np

from msprof_agent.arrays import NONE
from msprof_agent.rank.period import PeriodFinder
from msprof_agent.rank.steps import FoundBy, Steps, find_steps, measure
from msprof_agent.rank.traces import Handovers, Marks
from tests.support.handmade import MS, milliseconds, nanoseconds, times, trace


def marked(own, *marks, on_device=False, handovers=()):
    """The marks are numbered from 7. A handover is its start, its end, and when it was asked for."""
    marks = Marks(*times(marks), 7 + np.arange(len(marks)), np.full(len(marks), on_device))
    return replace(own, marks=marks, handovers=Handovers(*nanoseconds(handovers).T) if handovers else None)


def steps_of(own):
    steps = find_steps(own, PeriodFinder(np.array([])))
    return steps.found_by, steps.numbers.tolist(), milliseconds(steps.edges)


LAGGING = trace(0, kernels=[(5, 9), (12, 16), (20, 24)], launches=[1, 2, 13])
TWO_MARKS = (0, 10), (10, 20)


def test_a_mark_on_the_host_claims_what_was_launched_in_it_however_late_that_runs():
    assert steps_of(marked(LAGGING, *TWO_MARKS)) == (FoundBy.MARKS, [7, 8], [5, 16, 24])


def test_a_mark_on_the_device_claims_what_starts_in_it():
    assert steps_of(marked(LAGGING, *TWO_MARKS, on_device=True)) == (FoundBy.MARKS, [7, 8], [5, 9, 24])


def test_a_launch_inside_a_handover_belongs_to_the_step_that_asked_for_it():
    def first_step_ends(launch):
        own = trace(0, kernels=[(5, 9), (15, 16), (20, 24)], launches=[1, launch, 19])
        return steps_of(marked(own, *TWO_MARKS, handovers=[(11, 12, 2), (14, 14.5, 13)]))[2][1]

    assert [first_step_ends(launch) for launch in (10.9, 11, 12, 12.1)] == [9, 16, 16, 9]


def test_what_lies_outside_all_marks_is_left_out_and_so_is_a_mark_with_nothing():
    own = trace(0, kernels=[(9, 10), (10, 12), (41, 42)], collectives=[(40, 45)])
    assert steps_of(marked(own, (10, 20), (20, 30), (30, 40))) == (FoundBy.MARKS, [7, 9], [10, 12, 45])


def test_a_step_whose_last_operation_outlasts_the_next_ones_first_is_cut_there():
    own = trace(0, kernels=[(0, 5), (10, 15), (20, 25)], collectives=[(5, 13)])
    assert steps_of(marked(own, *TWO_MARKS, (20, 30)))[2] == [0, 10, 15, 25]


def test_edges_never_go_back():
    own = trace(0, kernels=[(10, 12), (20, 22)], launches=[11, 1])
    assert steps_of(marked(own, *TWO_MARKS))[2] == [20, 20, 20]


def test_marks_that_claim_nothing_leave_the_whole_trace_as_one_step():
    own = trace(0, kernels=[(50, 90), (55, 60)], operators=[1, 2])
    assert steps_of(marked(own, *TWO_MARKS)) == steps_of(own) == (FoundBy.WHOLE, [0], [50, 90])


def test_with_no_marks_a_step_of_the_period_ends_with_its_last_operation():
    kernels = [(start + offset, start + offset + 2) for start in (0, 10, 20) for offset in (1, 3)]
    own = trace(0, kernels, collectives=[(4, 8), (14, 17), (24, 29)], operators=[1, 2] * 3)
    assert steps_of(own) == (FoundBy.PERIOD, [0, 1, 2], [1, 8, 17, 29])


def test_a_short_log_every_other_step_is_not_taken_for_the_period():
    kernels = [(10 * number, 10 * number + (0.001 if number % 21 == 20 else 9)) for number in range(63)]
    operators = ([1] * 9 + [2] + [1] * 9 + [2, 3]) * 3
    assert len(steps_of(trace(0, kernels, operators=operators))[1]) == 6


def measured(own, *edges):
    return measure(own, Steps(7 + np.arange(len(edges) - 1), nanoseconds(edges), FoundBy.MARKS))


def test_each_step_has_its_compute_its_overlap_and_its_idle_time():
    found = measured(trace(0, kernels=[(0, 4), (7, 12)], collectives=[(3, 6)]), 0, 10, 20)
    rows = found.rows
    assert (found.found_by, rows.step.tolist()) == (FoundBy.MARKS, [7, 8])
    columns = rows.start, rows.end, rows.compute, rows.overlapped, rows.idle
    assert milliseconds(columns) == [[0, 10], [10, 20], [7, 2], [1, 0], [1, 8]]


def test_with_no_kernels_the_parts_are_unknown():
    rows = measured(trace(0, [], collectives=[(3, 6)]), 0, 10).rows
    assert [rows.compute.tolist(), rows.overlapped.tolist(), rows.idle.tolist()] == [[NONE]] * 3


def test_steps_can_be_moved_to_another_clock_and_know_their_usual_length():
    steps = measured(LAGGING, 5, 15, 45, 60).earlier_by(5 * MS).steps
    assert (steps.found_by, steps.numbers.tolist()) == (FoundBy.MARKS, [7, 8, 9])
    assert (milliseconds(steps.edges), steps.usual_ns) == ([0, 10, 40, 55], 15 * MS)
