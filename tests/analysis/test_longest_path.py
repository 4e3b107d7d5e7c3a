"""The earliest moment of every event in a graph of delays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_agent.analysis.longest_path import CycleError, NarrowGraph, WideGraph, event_graph


@pytest.fixture(scope="module", params=[NarrowGraph, WideGraph])
def earliest(request):
    def moments(delays, *edges):
        """Each event has a delay, and each edge is its source and its target."""
        sources, targets = np.array(edges, np.int64).reshape(-1, 2).T
        return request.param(len(delays), sources, targets).earliest(np.array(delays, float)).tolist()

    return moments


def test_an_event_comes_its_delay_after_its_latest_predecessor(earliest):
    assert earliest([1, 5, 7, 2], (3, 1), (3, 2), (1, 0), (2, 0)) == [10, 7, 9, 2]


def test_events_that_wait_for_nothing_count_from_0_and_a_delay_may_be_negative(earliest):
    assert earliest([4, -1, -3], (1, 2)) == [4, -1, -4]


def test_two_edges_between_the_same_events_count_once(earliest):
    assert earliest([1, 2, 4], (0, 1), (0, 1), (1, 2)) == [1, 3, 7]


def test_events_that_wait_for_each_other_are_refused(earliest):
    with pytest.raises(CycleError):
        earliest([0, 0, 0], (0, 1), (1, 2), (2, 1))


@settings(max_examples=20)
@given(st.permutations(range(8)), st.lists(st.tuples(st.integers(0, 6), st.integers(1, 7))))
def test_the_moments_are_those_of_a_walk_through_the_events_in_their_order(earliest, order, drawn):
    edges = [(order[first], order[min(first + ahead, 7)]) for first, ahead in drawn]
    moments = {}
    for event in order:
        moments[event] = event + max(
            (moments[source] for source, target in edges if target == event), default=0
        )
    assert earliest(range(8), *edges) == [moments[event] for event in range(8)]


@pytest.mark.parametrize(("chains", "kind"), [(32, NarrowGraph), (33, WideGraph)])
def test_the_number_of_chains_chooses_the_way(chains, kind):
    graph = event_graph(2, np.array([1]), np.array([0]), chains)
    assert isinstance(graph, kind)
    assert graph.earliest(np.array([1.0, 2.0])).tolist() == [3, 2]
