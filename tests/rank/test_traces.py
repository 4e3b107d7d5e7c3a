"""Spans are columns of equal length, in the order of their starts."""

import numpy as np

from msprof_agent.rank.traces import Handovers, concatenate, empty, starting_within, take


def spans(*starts):
    start = np.array(starts)
    return Handovers(start, start + 100, requested=start - 1)


def rows(found):
    assert type(found) is Handovers
    return list(zip(found.start, found.end, found.requested, strict=True))


def test_rows_are_taken_from_all_columns():
    assert rows(take(spans(1, 2, 3), np.array([2, 0]))) == [(3, 103, 2), (1, 101, 0)]


def test_parts_follow_each_other_and_a_single_one_is_not_copied():
    assert rows(concatenate([spans(5), spans(1, 2)])) == rows(spans(5, 1, 2))
    only = spans(5)
    assert concatenate([only]) is only


def test_a_time_holds_the_spans_that_start_at_its_beginning_but_not_those_at_its_end():
    assert rows(starting_within(spans(9, 10, 19, 20), 10, 20)) == rows(spans(10, 19))


def test_no_spans_do_not_turn_the_times_of_others_into_floats():
    joined = concatenate([empty(Handovers), spans(2**60 + 1)])
    assert (len(joined), joined.start.tolist()) == (1, [2**60 + 1])
