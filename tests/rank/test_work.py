"""A rank's trace is reduced to what comparisons and replays need."""

import numpy as np
import pytest
from pytest import approx

from msprof_agent.arrays import NONE
from msprof_agent.rank.steps import StepRows
from msprof_agent.rank.work import Basis, reduce_trace
from tests.support.handmade import MS, milliseconds, nanoseconds, trace


def reduced(kernels, collectives=(), edges=(0, 1000), sums=None, stalls_most=None, **options):
    """`sums` has Huawei's compute, overlapped and idle times, each for every step."""
    edges = nanoseconds(edges)
    parts = np.full((3, len(edges) - 1), NONE) if sums is None else nanoseconds(sums)
    steps = StepRows(edges[:-1], edges[1:], np.arange(len(edges) - 1), *parts)
    return reduce_trace(trace(5, kernels, collectives, **options), steps, stalls_most)


def test_each_step_has_its_compute_and_its_hosts_time_and_what_lies_outside_the_steps_is_left_out():
    kernels = [(0, 5), (10, 20), (15, 18), (31, 35), (42, 50), (50, 55)]
    reduction = reduced(
        kernels, [(5, 6), (20, 30), (50, 51)], edges=[10, 35, 50], operators=[1, 2, 3, 4, 5, 6]
    )
    work = reduction.work
    assert (work.rank, work.basis, milliseconds(work.edges)) == (5, Basis.KERNELS, [10, 35, 50])
    assert milliseconds([work.compute, work.host, work.longest_gap]) == [[14, 8], [1, 7], [1, 7]]
    assert milliseconds(reduction.comm.start) == [20]
    assert milliseconds(reduction.graph.busy) == [10, 4, 8]
    times = work.kernels
    assert (times.operator.tolist(), milliseconds(times.duration)) == ([2, 3, 4, 5], [10, 3, 4, 8])
    assert (times.step.tolist(), times.piece.tolist()) == ([0, 0, 0, 1], [0, 0, 1, 2])
    assert [column.itemsize for column in (times.duration, times.step, times.piece, times.launch_pace)] == [
        4
    ] * 4


def test_a_kernel_inside_another_does_not_end_a_piece():
    graph = reduced([(0, 10), (2, 3)], edges=[0, 1, 20]).graph
    assert milliseconds([graph.start, graph.end]) == [[0], [10]]


def test_a_stall_with_no_prompt_kernel_is_a_wait_until_the_peers_say_otherwise():
    rank = [(0, 10), (30, 40), (45, 50)], [(2, 4), (10, 15), (40, 45)]
    reduction = reduced(*rank, edges=[0, 50])
    assert reduction.stalled.tolist() == [False, True, True]
    assert reduction.needs_peers.tolist() == [False, True, False]
    assert milliseconds(reduction.work.host) == [15]
    assert milliseconds(reduced(*rank, edges=[0, 50], stalls_most=np.zeros(3, bool)).work.host) == [20]


def test_with_no_kernels_all_time_between_collectives_is_compute():
    work = reduced([], [(10, 20), (20, 25), (40, 45)], edges=[0, 30, 50]).work
    assert (work.basis, work.kernels.operator.tolist()) == (Basis.GAPS, [0] * 4)
    assert milliseconds(work.kernels.duration) == [10, 5, 10, 5]
    assert milliseconds([work.compute, work.host]) == [[15, 15], [0, 0]]


def test_with_huaweis_sums_each_gap_ends_with_its_share_of_compute():
    reduction = reduced(
        [], [(20, 30), (70, 80), (90, 99)], [0, 30, 80, 99], sums=[[17, 10, 0], [2, 0, 0], [5, 30, 0]]
    )
    work = reduction.work
    assert work.basis is Basis.SUMS
    assert milliseconds([work.compute, work.host]) == [[17, 10, 0], [5, 30, 0]]
    assert milliseconds([reduction.graph.start[:2], reduction.graph.end[:2]]) == [[5, 60], [20, 70]]


def test_the_late_launch_share_is_that_of_the_gaps_in_which_the_launch_came():
    kernels = [(0, 10), (11, 20), (22, 30), (34, 40), (48, 50), (49, 60)]
    assert reduced(kernels, launches=[0, 10, 21, 31, 48, 48]).work.late_launch_share == approx((2 + 4) / 15)
    assert reduced([(0, 10), (10, 20)]).work.late_launch_share == 0


def pace(kernels, collectives, launches):
    work = reduced(kernels, collectives, launches=launches).work
    return approx(milliseconds(work.kernels.launch_pace), abs=1e-4), work.shortest_stop_ns / MS


def test_a_host_that_runs_ahead_has_its_pace_and_a_stop_is_three_usual_launches():
    kernels = [(10, 20), (30, 40), (40, 50), (50, 60)]
    assert pace(kernels, [(20, 30)], launches=[9, 11, 13, 12]) == ([0, 2, 2, 0], 3 * 1)


def test_a_host_that_launches_just_as_a_wait_ends_sat_it_out_and_that_is_not_its_time():
    assert pace([(0, 10), (30, 40)], [(10, 20), (20, 30)], launches=[0, 30]) == ([0, 10], 0)


@pytest.mark.parametrize(
    ("start", "launch", "sat_out"),
    [(30.1, 30.1, True), (30.101, 30.101, False), (30, 29.9, True), (30, 29.899, False), (29.9, 29.9, True)],
)
def test_just_means_within_100_microseconds_of_the_waits_end_and_of_the_quickest_launch(
    start, launch, sat_out
):
    found, _ = pace([(0, 10), (start, 40)], [(10, 30)], launches=[0, launch])
    assert found == [0, launch - (start - 10) * sat_out]


@pytest.mark.parametrize(("wait", "synchronizes"), [(0.2, True), (0.201, False)])
def test_a_wait_of_up_to_200_microseconds_says_nothing_of_the_host(wait, synchronizes):
    _, shortest_stop = pace([(1, 10), (10 + wait, 20)], [(10, 10 + wait)], launches=[1, 2])
    assert (shortest_stop == 0) is synchronizes


@pytest.mark.parametrize(("early", "synchronizes"), [(1, True), (2, False)])
def test_a_host_synchronizes_if_it_sits_out_nine_waits_in_ten(early, synchronizes):
    starts = range(10, 120, 10)
    launches = [start - (number > 10 - early) for number, start in enumerate(starts)]
    collectives = [(0, 10), *((start + 5, start + 10) for start in starts)]
    _, shortest_stop = pace([(start, start + 5) for start in starts], collectives, launches)
    assert (shortest_stop == 0) is synchronizes


def test_a_reduction_can_be_given_a_rank_and_moved_to_the_jobs_clock():
    own = reduced([(10, 20)], [(20, 30)], edges=[10, 30])
    moved = own.as_rank(9, 4 * MS)
    assert (moved.work.rank, milliseconds(moved.work.edges)) == (9, [6, 26])
    assert milliseconds([moved.graph.start, moved.graph.end]) == [[6, 16], [16, 26]]
    assert milliseconds([moved.comm.start, moved.comm.end, moved.comm.launch]) == [[16], [26], [16]]
    assert (moved.stalled.tolist(), moved.needs_peers.tolist()) == ([True], [False])


def test_a_launch_that_came_while_the_kernel_before_ran_is_not_late():
    assert reduced([(0, 1), (2, 10), (12, 20)], launches=[0, 0, 5]).work.late_launch_share == 0


def test_a_rank_with_no_kernel_inside_its_steps_has_no_compute():
    work = reduced([(50, 60)], edges=[0, 10]).work
    assert milliseconds([work.compute, work.host]) == [[0], [10]]


def test_stand_in_kernels_keep_every_digit_of_a_real_clock():
    edges = np.array([0, 1001]) + 2**60
    steps = StepRows(edges[:1], edges[1:], np.array([0]), *np.full((3, 1), NONE))
    assert reduce_trace(trace(0, []), steps).graph.start.tolist() == [2**60]
