"""Which facts a stream holds, and when it lets them go."""

import numpy as np

from msprof_agent.arrays import Rows
from msprof_agent.readers.raw.buffer import SMALL_STRETCH_BYTES, FactBuffer
from msprof_agent.readers.raw.progress import Cut, Stretch


def add(buffer, start, size, time, *, describes=False):
    """Add a stretch with one fact."""
    stretch = Stretch(start, start + size, lost=False, earliest=time, latest=time, describes=describes)
    buffer.add(stretch, [("track", Rows(time=np.array([time])))])


def apart(*times, describing=None):
    buffer = FactBuffer()
    for place, time in enumerate(times):
        add(buffer, place * SMALL_STRETCH_BYTES, SMALL_STRETCH_BYTES, time, describes=time == describing)
    return buffer


def times_held(buffer):
    return [int(rows["time"][0]) for _, rows in buffer.facts]


def test_a_small_stretch_takes_in_the_one_that_follows_it_directly():
    buffer = FactBuffer()
    add(buffer, start=0, size=5, time=20)
    add(buffer, start=5, size=5, time=10, describes=True)
    add(buffer, start=11, size=5, time=30)
    assert buffer.stretches == [Stretch(0, 10, False, 10, 20, True), Stretch(11, 16, False, 30, 30, False)]
    assert times_held(buffer) == [20, 10, 30]


def test_facts_are_let_go_by_what_the_cut_still_needs_and_not_by_its_time():
    buffer = apart(10, 20, 30)
    buffer.let_go(Cut(time=99, keep_from=20))
    assert times_held(buffer) == [20, 30]


def test_descriptions_and_the_capture_of_a_graph_stay_and_do_not_count_as_passing():
    buffer = apart(10, 20, 30, 40, describing=10)
    cut = Cut(time=40, keep_from=40, captures=[(25, 30)])
    assert buffer.passing_rows(cut) == 2
    buffer.let_go(cut)
    assert times_held(buffer) == [10, 30, 40]
