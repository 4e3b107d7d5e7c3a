"""The array operations that the joins are made of."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_agent import arrays
from msprof_agent.arrays import NONE, Index, Rows, Timeline
from msprof_agent.records import layout


def column(*values):
    return np.array(values, np.int64)


def test_rows_are_taken_by_place_or_by_mask():
    rows = Rows(a=column(1, 2, 3), b=column(4, 5, 6))
    assert rows.take(column(2, 0))["b"].tolist() == [6, 4]
    assert rows.take(np.array([False, True, False]))["a"].tolist() == [2]
    assert rows.where(rows["a"] > 1)["b"].tolist() == [5, 6]
    assert (rows.size, Rows().size) == (3, 0)


def test_a_column_that_is_added_to_chosen_rows_is_not_added_to_the_original():
    rows = Rows(a=column(1, 2))
    rows.where(rows["a"] > 0)["b"] = column(3, 4)
    Rows.concat([rows])["c"] = column(3, 4)
    assert list(rows) == ["a"]


def test_parts_are_joined_in_the_columns_of_the_first():
    whole = Rows.concat([Rows(a=column(1)), Rows(a=column(2, 3), b=column(0, 0))])
    assert {name: values.tolist() for name, values in whole.items()} == {"a": [1, 2, 3]}


def test_a_dtype_reads_fields_at_their_offsets_and_the_later_of_two_of_one_name():
    fields = (
        layout.u8("a", 0),
        layout.u16("a", 2),
        layout.u8("pair", 4, length=2),
        layout.text("word", 6, 2),
    )
    [record] = np.frombuffer(b"\x09\x00\x01\x01\x05\x06hi", arrays.dtype_of(fields, 8))
    assert (record["a"], record["pair"].tolist(), record["word"]) == (257, [5, 6], b"hi")


def test_at_gives_the_default_for_no_row_even_among_unsigned_values_or_none():
    assert arrays.at(np.array([7, 8], np.uint16), column(1, NONE, 2)).tolist() == [8, NONE, NONE]
    assert arrays.at(column(), column(NONE), 5).tolist() == [5]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_a_field_of_all_ones_is_unset(dtype):
    assert arrays.unset_as_none(np.array([0, 200, np.iinfo(dtype).max], dtype)).tolist() == [0, 200, NONE]


def test_a_mix_depends_on_each_column_and_on_their_order():
    first, again, swapped, other = arrays.mix(column(1, 1, 2, 1), column(2, 2, 1, 3)).tolist()
    assert first == again
    assert len({first, swapped, other}) == 3


def test_distinct_texts_give_each_row_back():
    texts = np.array([b"ab", b"ba", b"ab", b"abcde"], "S8")
    different, index = arrays.distinct(texts)
    assert len(different) == 3
    assert different[index].tolist() == texts.tolist()


def test_a_group_starts_where_any_key_changes():
    assert arrays.starts_of(column(1, 1, 1, 2), column(5, 5, 6, 6)).tolist() == [True, False, True, True]


def test_ordinals_count_the_earlier_rows_of_each_key():
    assert arrays.ordinals(column(9, 3, 9, 9, 3)).tolist() == [0, 0, 1, 2, 1]


def test_first_rows_pass_over_rows_of_no_group():
    assert arrays.first_rows(column(NONE, 2, 0, 2), 3).tolist() == [2, NONE, 1]


def test_groups_come_in_the_order_of_their_keys():
    assert [(key, rows.tolist()) for key, rows in arrays.groups_of(column(9, 3, 9))] == [
        (3, [1]),
        (9, [0, 2]),
    ]
    assert list(arrays.groups_of(column())) == []


def test_a_group_with_no_values_keeps_the_initial_one():
    assert arrays.reduce_by(np.add, column(0, 2, 0), column(1, 2, 3), 3, 10).tolist() == [14, 10, 12]


def test_an_index_gives_the_nth_row_of_a_key_or_else_its_last():
    index = Index(column(7, 5, 7))
    assert index.nth(column(7, 5, 6, 8)).tolist() == [0, 1, NONE, NONE]
    assert index.nth(column(7, 7, 7, 6), column(0, 1, 2, 0)).tolist() == [0, 2, 2, NONE]


def test_an_index_pairs_each_wanted_key_with_all_its_rows():
    places, rows = Index(column(7, 5, 7)).matches(column(7, 6, 5, 7))
    assert list(zip(places, rows, strict=True)) == [(0, 0), (0, 2), (2, 1), (3, 0), (3, 2)]


def test_a_timeline_looks_only_among_the_rows_of_the_key():
    timeline = Timeline(keys=column(1, 2, 1), times=column(30, 20, 10))
    times = column(9, 10, 20, 21, 30, 31)
    keys = np.ones(len(times), np.int64)
    assert timeline.last_until(keys, times).tolist() == [NONE, 2, 2, 2, 0, 0]
    assert timeline.first_from(keys, times).tolist() == [2, 2, 0, 0, 0, NONE]
    assert timeline.nearest(keys, times).tolist() == [2, 2, 2, 0, 0, 0]
    assert timeline.nearest(column(0, 3), column(20, 20)).tolist() == [NONE, NONE]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5))), st.integers(-1, 4), st.integers(-1, 6))
def test_a_timeline_agrees_with_a_search_of_every_row(rows, key, time):
    timeline = Timeline(column(*(key for key, _ in rows)), column(*(time for _, time in rows)))
    own = sorted((own_time, row) for row, (own_key, own_time) in enumerate(rows) if own_key == key)
    until = [NONE, *(row for own_time, row in own if own_time <= time)]
    since = [*(row for own_time, row in own if own_time >= time), NONE]
    assert timeline.last_until(column(key), column(time)).tolist() == until[-1:]
    assert timeline.first_from(column(key), column(time)).tolist() == since[:1]
