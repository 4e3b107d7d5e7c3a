"""The short forms in which `simulate` is told of faults."""

import pytest

from msprof_agent.cli import fault_flags
from msprof_agent.simulate.job import SlowLink, SlowLoader, SlowRank


@pytest.mark.parametrize(
    ("typed", "faults"),
    [
        ("13", [SlowRank(13, factor=1.5)]),
        ("8-9:1.2", [SlowRank(8, factor=1.2), SlowRank(9, factor=1.2)]),
        ("13::5", [SlowRank(13, factor=1.5, every=5)]),
        ("13:2@10", [SlowRank(13, factor=2, since=10)]),
    ],
)
def test_parts_of_a_slow_rank_that_are_left_out_take_their_defaults(typed, faults):
    assert fault_flags.slow_ranks(typed) == faults


def test_a_loaders_wait_is_typed_in_milliseconds():
    assert fault_flags.slow_loaders("2:0.5") == [SlowLoader(2, ns=500_000)]


def test_the_dash_of_a_link_joins_two_ranks_and_is_no_range():
    assert fault_flags.slow_link("0-8:0.1@3") == SlowLink((0, 8), factor=0.1, since=3)
