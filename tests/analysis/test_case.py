"""What every detector is given, and how a finding gets its price."""

from dataclasses import replace

import pytest

from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.findings import Finding
from tests.support.handmade import MS
from tests.support.handmade_tables import MergedJob, op
from tests.support.lockstep import case_of, even, lockstep


def priced(work, saving):
    finding = Finding("pauses", [], [], "")
    return case_of(work).set_price(finding, saving), finding.cost_share, finding.cost_ns


def test_a_price_is_a_share_of_the_job_and_a_time_for_each_step():
    clause = "mending it would save 25% of the job's time, 25.0 ms a step"
    assert priced(lockstep(even()), 0.25) == (clause, 0.25, 100 * MS)


def test_a_price_is_never_negative():
    assert priced(lockstep(even()), -0.1)[1:] == (0, 0)


def test_a_job_with_no_replay_gets_no_price():
    assert priced(replace(lockstep(even()), replay=None), 0.25) == ("its cost is unknown", None, 0)


@pytest.mark.parametrize(("share", "text"), [(0.094, "9.4%"), (0.095, "10%"), (-0.5, "-50%"), (0, "0.0%")])
def test_only_a_small_share_has_a_decimal(share, text):
    assert show_share(share) == text


@pytest.mark.parametrize("fused", [True, False])
def test_a_job_has_fused_operators_if_any_member_stands_for_them(fused):
    job = MergedJob([0])
    job.member(0, op())
    job.member(0, op(), fused=fused)
    assert Case(job.tables, job.info).has_fused_operators is fused
