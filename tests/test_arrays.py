"""The array operations that the joins are made of."""

import numpy as np
import pytest

from msprof_agent.arrays import NONE, Index, Timeline, first_rows, ordinals


def test_an_index_finds_the_nth_row_of_a_key_and_every_match():
    index = Index(np.array([7, 5, 7]))
    assert index.nth(np.array([7, 7, 5, 6]), np.array([0, 1, 9, 0])).tolist() == [0, 2, 1, NONE]
    assert [part.tolist() for part in index.matches(np.array([6, 7, 5]))] == [[1, 1, 2], [0, 2, 1]]
    assert ordinals(np.array([7, 5, 7])).tolist() == [0, 0, 1]
    assert first_rows(np.array([NONE, 2, 0, 2]), 3).tolist() == [2, NONE, 1]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("last_until", [NONE, 2, 2, 0, NONE]),
        ("first_from", [2, 2, 0, NONE, NONE]),
        ("nearest", [2, 2, 0, 0, NONE]),
    ],
)
def test_a_timeline_searches_among_the_rows_of_one_key(search, found):
    timeline = Timeline(keys=np.array([1, 3, 1]), times=np.array([20, 15, 10]))
    keys, times = np.array([1, 1, 1, 1, 2]), np.array([5, 10, 16, 25, 15])
    assert getattr(timeline, search)(keys, times).tolist() == found
