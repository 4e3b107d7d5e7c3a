"""The earliest moment of every event in a graph of delays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_agent.analysis.longest_path import CycleError, EventGraph


def earliest(size, *edges):
    """Each edge is its source, its target and its delay."""
    sources, targets, delays = np.array(edges, np.int64).reshape(-1, 3).T
    return EventGraph(size, sources, targets).earliest(delays).tolist()


def test_an_event_comes_after_its_latest_predecessor():
    assert earliest(4, (3, 1, 1), (3, 2, 5), (1, 0, 7), (2, 0, 1)) == [8, 1, 5, 0]


def test_events_that_wait_for_nothing_come_at_0_and_a_delay_may_be_negative():
    assert earliest(4, (1, 2, -3)) == [0, 0, -3, 0]


def test_of_two_edges_between_the_same_events_the_longer_counts():
    assert earliest(3, (0, 1, 2), (0, 1, 5), (1, 2, 1)) == [0, 5, 6]


def test_events_that_wait_for_each_other_are_refused():
    with pytest.raises(CycleError):
        earliest(3, (0, 1, 0), (1, 2, 0), (2, 1, 0))


@settings(max_examples=20)
@given(
    st.permutations(range(8)), st.lists(st.tuples(st.integers(0, 6), st.integers(1, 7), st.integers(0, 9)))
)
def test_the_moments_are_those_of_a_walk_through_the_events_in_their_order(order, drawn):
    edges = [(order[first], order[min(first + ahead, 7)], delay) for first, ahead, delay in sorted(drawn)]
    moments = [0] * 8
    for source, target, delay in edges:
        moments[target] = max(moments[target], moments[source] + delay)
    assert earliest(8, *edges) == moments
