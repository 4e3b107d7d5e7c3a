"""Numbers and lists as people read and type them."""

import pytest

from msprof_agent import text
from msprof_agent.errors import UsageError


@pytest.mark.parametrize(("typed", "size"), [("7", 7), (" 1.5 KB", 1500), ("2GiB", 2**31), ("2g", 2**31)])
def test_sizes_are_read_in_any_case_and_spacing(typed, size):
    assert text.parse_size(typed) == size


@pytest.mark.parametrize("typed", ["", "3-1", "1,,2", "one", "0-99999"])
def test_a_list_that_is_empty_backwards_or_too_long_is_refused(typed):
    with pytest.raises(UsageError):
        text.parse_numbers(typed)


def test_brackets_expand_with_their_leading_zeros():
    assert text.parse_hosts("r[1,2]n[09-10], spare,,r1n09") == ["r1n09", "r1n10", "r2n09", "r2n10", "spare"]


def test_folding_is_the_inverse_of_expanding():
    assert text.fold_numbers([6, 1, 0, 3, 2]) == "0-3,6"
    assert text.fold_hosts(text.parse_hosts("a1,a2,npu[08-10,12],spare")) == "a1,a2,npu[08-10,12],spare"


def test_a_value_is_shown_in_the_largest_unit_that_it_fills():
    assert list(map(text.show_time, (999, 1000, -2.5e6, 4e12))) == ["999 ns", "1.0 us", "-2.5 ms", "4000.0 s"]


def test_a_host_list_that_would_be_too_long_is_refused_before_it_is_made():
    with pytest.raises(UsageError, match="more than 65536"):
        text.parse_hosts("a[1-999999999]")


def test_names_with_two_numbers_survive_folding():
    hosts = ["r1n1", "r1n2", "r1n3", "r2n1"]
    assert text.fold_hosts(hosts) == "r1n[1-3],r2n1"
    assert text.parse_hosts("r1n[1-3],r2n1") == hosts
