"""A slow link is priced by a replay in which it has the pace of its kind."""

from dataclasses import replace

import numpy as np
import pytest

from msprof_agent.analysis.findings import Finding
from msprof_agent.analysis.link_costs import mended_transfers, price_links
from tests.support.handmade import MS, milliseconds
from tests.support.lockstep import case_of, even, job_of, lockstep, with_transfers


def case_with(transfers, steps=1):
    """Each all-reduce has a transfer time of 10 ms, and a healthy link takes 2 ms in it."""
    work = lockstep(even(steps=steps))
    return case_of(work, with_transfers(job_of(work), {(2, 3): [2] * steps, **transfers}))


def mended_ms(transfers, steps=1):
    case = case_with(transfers, steps)
    return milliseconds(mended_transfers(case, (1, 0), case.work.replay.transfers))


def test_each_collective_gains_what_the_link_took_longer_in_it():
    assert mended_ms({(0, 1): [5, 1, 8]}, steps=3) == [7, 10, 4] * 4


def test_the_two_directions_work_side_by_side():
    assert mended_ms({(0, 1): [5], (1, 0): [6]}) == [6] * 4


def test_a_collective_keeps_the_time_of_a_healthy_transfer_but_never_grows():
    assert mended_ms({(0, 1): [50]}) == [2] * 4
    assert mended_ms({(0, 1): [50], (2, 3): [20]}) == [10] * 4


def test_the_given_times_are_not_changed():
    transfers = np.full(4, 10.0 * MS)
    mended_transfers(case_with({(0, 1): [5]}), (0, 1), transfers)
    assert milliseconds(transfers) == [10] * 4


def link_finding():
    return Finding("slow_link", [0, 1], [], "slow", cost_ns=1)


def test_the_first_eight_links_get_their_price():
    findings = price_links(case_with({(0, 1): [7]}), [link_finding() for _ in range(9)])
    assert findings[0].summary == "slow; mending it would save 5.0% of the job's time, 5.0 ms a step"
    assert [finding.cost_ns for finding in findings] == [5 * MS] * 8 + [1]


@pytest.mark.parametrize("flaw", ["no steps", "no replay", "a poor replay", "fused operators"])
def test_the_estimate_stays_where_the_job_cannot_be_replayed(flaw):
    case = case_with({(0, 1): [7]})
    case.has_fused_operators = flaw == "fused operators"
    if flaw == "a poor replay":
        case.work.replay.miss_ns = 50 * MS
    if flaw == "no replay":
        case.work_if_any = replace(case.work, replay=None)
    if flaw == "no steps":
        case.work_if_any = None
    assert price_links(case, [link_finding()]) == [link_finding()]


def test_with_no_slow_link_the_job_is_not_read():
    case = case_with({})
    del case.work_if_any
    assert price_links(case, []) == []
    assert "work_if_any" not in vars(case)
