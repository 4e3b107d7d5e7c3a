"""Stamps become nanoseconds exactly."""

import numpy as np
import pytest

from msprof_agent.arrays import NONE
from msprof_agent.readers.clocks import Clock, megahertz

EPOCH_NS = 1_760_000_000_000_000_001
"""No float can hold this number."""


def to_ns(clock, *stamps):
    return clock.to_ns(np.array(stamps, np.uint64)).tolist()


@pytest.mark.parametrize(("mhz", "ns"), [((1000, 1), 384), ((50, 1), 7680), ((192, 5), 10_000)])
def test_ticks_count_from_the_stamp_whose_time_is_known(mhz, ns):
    clock = Clock(stamp=1000, ns=EPOCH_NS, mhz=mhz)
    assert to_ns(clock, 616, 1000, 1384) == [EPOCH_NS - ns, EPOCH_NS, EPOCH_NS + ns]


def test_a_stamp_that_is_not_set_has_no_time_and_no_time_is_negative():
    assert to_ns(Clock(stamp=100), 0, 2**64 - 1, 5) == [NONE, NONE, 0]


@pytest.mark.parametrize("text", ["", "fast", "0", "-1", "inf", "nan", "1e9", None])
def test_a_rate_that_no_clock_has_is_none(text):
    assert megahertz(text) is None
