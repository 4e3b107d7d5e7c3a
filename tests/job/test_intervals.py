"""The time that spans cover."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_agent.job.intervals import Cover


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
