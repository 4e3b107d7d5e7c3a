"""Cutting a window from a lane of spans."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msprof_agent.web.timeline.lanes import SortedSpans, running_totals


def lane_of(*spans):
    start, end = np.array(sorted(spans), np.int64).T
    return SortedSpans(
        start, end, np.arange(len(start)), np.full(len(start), -1), *running_totals(start, end)
    )


def cut(lane, edges, most_spans):
    spans, coverage = lane.cut(np.array(edges), most_spans)
    return [(span.start_ns, span.end_ns) for span in spans], coverage and list(coverage)


def test_a_window_with_few_spans_lists_those_that_touch_it():
    lane = lane_of((0, 5), (10, 25), (30, 35), (38, 60), (70, 80))
    assert cut(lane, [20, 30, 40], most_spans=3) == ([(10, 25), (30, 35), (38, 60)], None)


def test_a_span_that_began_long_before_the_window_is_found_behind_shorter_ones():
    lane = lane_of((0, 1000), (10, 20), (30, 40))
    assert cut(lane, [500, 600], most_spans=1) == ([(0, 1000)], None)


def test_a_window_outside_all_spans_is_empty():
    lane = lane_of((100, 200))
    assert cut(lane, [0, 50], most_spans=5) == ([], None)
    assert cut(lane, [300, 350], most_spans=5) == ([], None)


def test_a_dense_window_gives_how_busy_each_column_is_and_counts_an_overlap_once():
    lane = lane_of((0, 10), (2, 8), (10, 12), (30, 34), (32, 34))
    assert cut(lane, [0, 10, 20, 30, 40], most_spans=2) == ([], [255, 51, 0, 102])


def test_a_dense_window_still_lists_its_wide_spans():
    lane = lane_of((0, 1), (2, 3), (4, 5), (10, 90))
    spans, coverage = cut(lane, range(0, 101, 10), most_spans=2)
    assert spans == [(10, 90)]
    assert coverage[1:] == [255] * 8 + [0]


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 40)), min_size=1, max_size=20))
def test_coverage_is_what_counting_each_nanosecond_gives(starts_and_lengths):
    spans = [(start, start + length) for start, length in starts_and_lengths]
    busy = {moment for start, end in spans for moment in range(start, end)}
    edges = range(-10, 141, 5)
    expected = [51 * len(busy.intersection(range(edge, edge + 5))) for edge in edges[:-1]]
    assert cut(lane_of(*spans), edges, most_spans=0)[1] == expected
