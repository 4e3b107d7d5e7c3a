"""The time that spans cover."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_agent.rank.intervals import Cover


def cover(*spans):
    return Cover.of(*np.array(spans, np.int64).reshape(-1, 2).T)


def test_overlapping_spans_count_once_and_are_cut_at_the_edges():
    assert cover((0, 10), (5, 15), (6, 8), (20, 30)).between(np.array([-5, 12, 25, 40])).tolist() == [
        12,
        8,
        5,
    ]


def test_nothing_covers_nothing():
    assert cover().between(np.array([0, 10, 20])).tolist() == [0, 0]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9))), st.integers(0, 40))
def test_the_cover_is_the_count_of_covered_moments(spans, middle):
    moments = {moment for start, length in spans for moment in range(start, start + length)}
    before = sum(moment < middle for moment in moments)
    found = cover(*((start, start + length) for start, length in spans)).between(np.array([0, middle, 40]))
    assert found.tolist() == [before, len(moments) - before]


def test_a_span_keeps_only_what_no_earlier_one_covers():
    found = cover((20, 30), (0, 10), (5, 15), (6, 8))
    assert found.start.tolist() == [0, 10, 15, 20]
    assert found.end.tolist() == [10, 15, 15, 30]


def test_spans_that_start_together_keep_their_places():
    spans = [(start, start + length) for start in (1000, 0) for length in range(1, 200)]
    assert cover(*spans).end.tolist() == [*range(1, 200), *range(1001, 1200)]


def test_more_spans_can_join_a_cover():
    joined = cover((0, 10)).joined(np.array([5, 20]), np.array([12, 23]))
    assert joined.between(np.array([0, 15, 30])).tolist() == [12, 3]


def test_covered_times_are_whole_numbers_even_where_nothing_is_covered():
    assert cover().between(np.array([0, 10])).dtype == np.int64
