"""Fits between nodes are readings of their clocks, which are passed on from the job's first node."""

import numpy as np
import pytest

from msprof_agent.job.bonds import Trial
from msprof_agent.job.clocks import EstimateSource, OffsetEstimate, read_fits, read_polls, set_clocks
from msprof_agent.job.fitting import Fit
from msprof_agent.job.pairing import Exchange
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, MS, Sketch, later, track_of

COLLECTIVES, SENDS, POLLS, FEW_ENDS = EstimateSource


@pytest.mark.parametrize(
    ("p2p", "shared", "scatter_ns", "least_ns", "source"),
    [
        (False, 3, 0, 50_000, COLLECTIVES),
        (False, 3, 40_000, 80_000, COLLECTIVES),
        (True, 3, 0, 250_000, SENDS),
        (True, 3, 200_000, 400_000, SENDS),
        (False, 2, 0, 50_000, FEW_ENDS),
    ],
)
def test_an_offset_that_is_lost_in_the_jitter_the_scatter_or_the_latency_reads_as_none(
    p2p, shared, scatter_ns, least_ns, source
):
    sketch = Sketch()
    own, anchor = sketch.rank(0), sketch.rank(1)
    own.p2p = p2p
    fits = [Fit(0, offset_ns, scatter_ns, shared, measured=True) for offset_ns in (-least_ns, least_ns - 1)]
    trials = [Trial(track_of(own), track_of(anchor), fit) for fit in [Fit(0, MS, 0, 9), *fits]]
    assert read_fits(trials) == [
        OffsetEstimate(own.worker, anchor.worker, offset, source) for offset in (-least_ns, 0)
    ]


def polls(*exchanges):
    """Each exchange is two nodes, and how much later its ends are on the first. Ranks go by the nodes."""
    sketch = Sketch()
    made = []
    for nodes, late_ms in exchanges:
        sides = []
        for node, ends in zip(nodes, [[1] if late_ms is None else later(ENDS, late_ms), ENDS], strict=True):
            member = sketch.rank(0, ends, node, kinds=[OpKind.BATCH] * len(ends))
            member.worker.rank = ord(node)
            sides += [member, np.array(member.op_ids)]
        made.append(Exchange(*sides))
    readings = read_polls(made, sketch.operations)
    return [(one.worker.node + one.reference.node, one.offset_ns / MS, one.source) for one in readings]


def test_a_poll_reads_an_offset_from_250_microseconds():
    assert polls(("ab", -0.25), ("bc", 0.249)) == [("ab", -0.25, POLLS), ("bc", 0, POLLS)]


def test_two_nodes_get_the_first_poll_that_has_an_answer_but_not_over_the_way_back():
    assert polls(("aa", 1), ("ba", 2), ("ab", None), ("ab", 3), ("ab", 4)) == [("ab", 3, POLLS)]


def offsets(nodes, *readings):
    """Each reading says how many milliseconds one worker is ahead of another, by their numbers."""
    sketch = Sketch()
    workers = [sketch.worker(node) for node in nodes]
    read = [
        OffsetEstimate(workers[own], workers[other], round(ms * MS), source)
        for own, other, ms, source in readings
    ]
    set_clocks(workers, read)
    return [worker.clock_offset_ns / MS for worker in workers]


def test_offsets_add_up_along_a_chain_in_either_direction_and_hold_for_whole_nodes():
    assert offsets("abbc", (1, 0, 5, SENDS), (2, 3, 20, SENDS)) == [0, 5, 5, -15]


def test_nodes_that_no_reading_joins_to_the_first_keep_the_clock_of_their_own_first():
    assert offsets("abc", (2, 1, 5, SENDS)) == [0, 0, 5]


def test_several_readings_give_their_median():
    assert offsets("ab", *((1, 0, ms, SENDS) for ms in (90, 5, 4))) == [0, 5]


def test_a_more_exact_source_wins_even_over_a_longer_way():
    assert offsets("ab", (1, 0, 4, FEW_ENDS), (1, 0, 5, POLLS)) == [0, 5]
    assert offsets("abc", (2, 0, 4, SENDS), (1, 0, 5, COLLECTIVES), (2, 1, 5, COLLECTIVES)) == [0, 5, 10]


def test_of_equally_exact_ways_the_shortest_wins():
    assert offsets("abc", (2, 0, 40, SENDS), (1, 0, 5, SENDS), (2, 1, 5, SENDS)) == [0, 5, 40]


def test_a_sum_of_under_50_microseconds_is_no_offset():
    assert offsets("abcd", (1, 0, 5, SENDS), (2, 1, -5.049, SENDS), (3, 1, -5.05, SENDS)) == [0, 5, 0, -0.05]


@pytest.mark.parametrize(
    ("ms", "source", "expected"), [(-1, COLLECTIVES, -1), (0.99, COLLECTIVES, 0), (9, SENDS, 0)]
)
def test_a_node_has_two_clocks_only_if_collectives_show_a_millisecond_between_them(ms, source, expected):
    assert offsets("aa", (1, 0, ms, source)) == [0, expected]
