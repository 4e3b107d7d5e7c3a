"""What each operation of one rank waited for, from times alone."""

import numpy as np
import pytest

from msprof_agent.rank.intervals import Cover
from msprof_agent.rank.traces import Spans
from msprof_agent.rank.waits import find_awaited, find_stalls, host_gaps, link, released, step_of
from tests.support.handmade import milliseconds, nanoseconds, operations, times


@pytest.mark.parametrize(
    ("length_ns", "release_ns"), [(0, 1), (1001, 501), (1_000_000, 900_000), (100_000_000, 99_500_000)]
)
def test_a_span_may_release_another_100_microseconds_or_half_a_percent_early_but_not_before_its_middle(
    length_ns, release_ns
):
    start_ns = 2**60
    assert released(Spans(np.array([start_ns]), np.array([start_ns + length_ns]))).tolist() == [
        start_ns + release_ns
    ]


def test_a_moment_belongs_to_the_step_that_it_begins_or_else_to_the_nearest():
    assert step_of(np.array([-5, 9, 10, 20, 99]), np.array([0, 10, 20, 30])).tolist() == [0, 0, 1, 2, 2]


def stalls_of(kernels, *collectives):
    return find_stalls(Cover(*times(kernels)), operations(collectives))


def test_each_collective_knows_the_kernels_around_its_end():
    stalls = stalls_of([(10, 20), (30, 40)], (0, 5), (12, 15), (20, 30.05), (41, 50))
    assert stalls.next_kernel.tolist() == [0, 1, 1, 2]
    assert milliseconds(stalls.since[1:]) == [20, 20, 40]
    assert stalls.in_gap.tolist() == stalls.stalled.tolist() == [True, False, True, True]


def test_a_collective_ends_in_a_gap_if_the_kernel_had_ended_by_its_release():
    assert stalls_of([(0, 10)], (1, 10.1), (1, 10.099)).in_gap.tolist() == [True, False]


def test_a_kernel_is_prompt_within_200_microseconds_and_so_is_the_end_of_the_trace():
    assert stalls_of([(10, 20)], (0, 9.8), (0, 9.799), (20, 30)).prompt.tolist() == [True, False, True]


def with_gaps(*gaps):
    """Kernels of 10 ms with these gaps between them, of which the last ends at 1,000."""
    starts = np.cumsum([0, *(10 + gap for gap in gaps)])
    return [(start - starts[-1] + 990, start - starts[-1] + 1000) for start in starts]


@pytest.mark.parametrize(("gaps", "usual"), [([2], 2), ([2, 1, 1], 2), ([1] * 9 + [2, 50], 2), ([], 0)])
def test_a_collective_that_began_during_compute_stalls_it_after_three_usual_gaps(gaps, usual):
    kernels = [*with_gaps(*gaps), (1500, 1510)]
    stalls = stalls_of(kernels, (995, 1000 + 3 * usual + 0.1), (995, 1000 + 3 * usual))
    assert stalls.stalled.tolist() == [True, False]


def test_a_collective_that_began_as_the_kernel_ended_stalls_it_however_short_it_is():
    assert stalls_of(with_gaps(50), (999.9, 1001), (999.899, 1001)).stalled.tolist() == [True, False]


def awaited(kernels, collectives, stalls_most=False, **columns):
    comm = operations(collectives, **columns)
    stalls = find_stalls(Cover(*times(kernels)), comm)
    return find_awaited(stalls, comm, np.full(len(comm), stalls_most)).tolist()


def test_a_stall_is_a_wait_if_the_kernels_go_on_at_once_or_most_members_stall_or_it_is_a_receive():
    paused = [(0, 10), (30, 40)], [(10, 15)]
    assert awaited(*paused) == [False]
    assert awaited(*paused, stalls_most=True) == awaited(*paused, p2p=True) == [True]
    assert awaited([(0, 10), (15, 40)], [(10, 15)]) == [True]


def test_all_that_end_in_a_gap_are_awaited_if_one_is():
    assert awaited([(0, 10), (30, 40)], [(2, 5), (5, 15), (15, 30)]) == [False, True, True]


def test_the_hosts_time_is_what_neither_a_kernel_nor_a_wait_fills():
    kernels = Cover(*times([(3, 10), (12, 20), (32, 40), (47, 50)]))
    comm = operations([(11, 30), (41, 45)])
    stalls = find_stalls(kernels, comm)
    host, longest = host_gaps(kernels, comm, stalls, np.array([True, False]), nanoseconds([0, 30, 51, 60]))
    assert (milliseconds(host), milliseconds(longest)) == ([3 + 2, 2 + 7 + 1, 9], [3, 7, 0])


def graph_of(kernels, collectives, launches=None, edges=(0, 1000), **columns):
    """Every stall counts as a wait."""
    cover = Cover(*times(kernels))
    comm = operations(collectives, **columns)
    stalls = find_stalls(cover, comm)
    waits = find_awaited(stalls, comm, np.ones(len(comm), bool))
    launches = cover.start if launches is None else nanoseconds(launches)
    return link(cover, launches, comm, stalls, waits, nanoseconds(edges))


def order(*rank, **options):
    """The dependencies, where a piece is `k` and its start, and a collective is `c` and its start."""
    graph = graph_of(*rank, **options)
    names = [
        f"{'kc'[number >= len(graph.busy)]}{start:g}"
        for number, start in enumerate(milliseconds(graph.start))
    ]
    return sorted(
        f"{names[before]} {names[after]}" for before, after in zip(graph.before, graph.after, strict=True)
    )


def test_kernels_between_two_dependencies_are_one_piece():
    rank = [(0, 4), (5, 10), (20, 24), (26, 30)], [(10, 20)]
    graph = graph_of(*rank)
    assert milliseconds(graph.busy) == [9, 8]
    assert milliseconds([graph.start, graph.end]) == [[0, 20, 10], [10, 30, 20]]
    assert order(*rank) == ["c10 k20", "k0 c10", "k0 k20"]
    assert graph.before.itemsize == graph.after.itemsize == 4


def test_no_piece_spans_two_steps():
    assert order([(5, 10), (10, 20), (20, 30)], [], edges=[7, 20, 40]) == ["k10 k20", "k5 k10"]


def test_an_overlapped_collective_needs_the_kernel_before_it_and_holds_up_none():
    assert order([(0, 10), (10, 20), (20, 30)], [(9.9, 15)]) == ["k0 c9.9", "k0 k10"]


def test_a_collective_before_the_first_kernel_needs_none_and_one_after_the_last_holds_up_none():
    assert order([(10, 20)], [(0, 10), (20, 30)]) == ["c0 c20", "c0 k10", "k10 c20"]


def test_a_collective_follows_the_one_before_it_in_its_lane_only_if_that_had_ended():
    assert order([], [(0, 10), (9.9, 20), (19.8, 30)]) == ["c0 c19.8", "c0 c9.9"]
    assert order([], [(0, 10), (1, 11), (12, 20), (13, 20)], lane=[2, 1, 1, 2]) == [
        "c0 c13",
        "c1 c12",
        "c1 c13",
    ]


def test_a_collective_follows_one_of_another_lane_only_if_that_ended_after_the_last_kernel():
    assert order([(0, 10)], [(1, 10.01), (11, 20)], lane=[0, 1]) == ["c1 c11", "k0 c11"]
    assert order([(0, 10)], [(1, 10), (11, 20)], lane=[0, 1]) == ["k0 c11"]


BUSY = [(0, 10), (10, 20), (20, 30), (30, 90)]


def needed_by_second(start=35, launch=None, kernels=BUSY, end=50):
    """The end of the kernel that the second of two collectives needs. The first runs from 10 to 35."""
    launch = nanoseconds([10, start if launch is None else launch])
    graph = graph_of(kernels, [(10, 35), (start, end)], launch=launch)
    needed = graph.before[(graph.after == len(graph.start) - 1) & (graph.before < len(graph.busy))]
    return milliseconds(graph.end[needed])


def test_a_collective_that_queued_behind_another_is_not_known_to_need_the_latest_kernel():
    assert needed_by_second(start=35.1) == []
    assert needed_by_second(start=35.101) == [30]


def test_an_early_launch_shows_which_kernel_a_queued_collective_needs():
    assert needed_by_second(launch=15) == [20]
    assert needed_by_second(launch=34.799) == [30]
    assert needed_by_second(launch=34.8) == []


def test_the_last_of_a_queue_that_the_kernels_wait_for_needs_them_all():
    assert needed_by_second(kernels=[*BUSY[:3], (50, 60)]) == [30]
    assert order([(0, 10), (50, 60)], [(10, 20), (20, 30), (30, 50)]) == [
        "c10 c20",
        "c10 k50",
        "c20 c30",
        "c20 k50",
        "c30 k50",
        "k0 c10",
        "k0 c30",
        "k0 k50",
    ]


def test_a_collective_did_not_queue_if_a_short_kernel_ran_between_it_and_the_one_before():
    assert needed_by_second(start=35.05, kernels=[(0, 10), (35, 35.05), (35.06, 90)]) == [35.05]


def test_many_collectives_of_two_lanes_each_follow_the_one_before_in_their_own():
    spans = [(start, start + 2) for start in range(200)]
    graph = graph_of([], spans, lane=np.arange(200) % 2)
    assert sorted(zip(graph.before, graph.after, strict=True)) == [
        (number, number + 2) for number in range(198)
    ]


def test_a_collective_that_starts_at_the_very_release_of_another_follows_it():
    assert order([], [(0, 10), (9.9, 20)], lane=[0, 1]) == ["c0 c9.9"]
    assert order([], [(0, 10), (1, 9.96), (9.9, 20)], lane=[0, 1, 0]) == ["c0 c9.9"]
    assert order([], [(0, 10), (1, 10), (9.9, 20)], lane=[0, 1, 0]) == ["c0 c9.9", "c1 c9.9"]
