"""Which rows a cut settles, and how collectives are counted across cuts."""

import numpy as np

from msprof_agent.arrays import NEVER, Rows
from msprof_agent.readers.raw.progress import Cut
from msprof_agent.readers.raw.window import is_settled, sequence_numbers


def test_a_row_is_settled_if_it_was_complete_before_the_cut():
    rows = Rows(begun=np.array([10, 10, 10]), complete=np.array([19, 20, NEVER]))
    assert is_settled(rows, Cut(time=20, keep_from=10)).tolist() == [True, False, False]


def test_a_row_whose_facts_are_no_longer_kept_is_settled_as_it_stands():
    rows = Rows(begun=np.array([9, 10]), complete=np.array([NEVER, NEVER]))
    assert is_settled(rows, Cut(time=20, keep_from=10)).tolist() == [True, False]


def test_before_the_first_cut_nothing_is_settled():
    assert not is_settled(Rows(begun=np.array([0]), complete=np.array([0])), Cut()).any()


def test_each_member_counts_on_from_the_cut_and_no_collective_counts_twice():
    ops = Rows(member=np.array([7, 7, 8, 7]), begun=np.array([9, 10, 11, 12]))
    cut = Cut(time=20, keep_from=10, counts={7: 100})
    assert sequence_numbers(ops, cut)[1:].tolist() == [100, 0, 101]
