"""The heat map's values, on a job with a known slow rank."""

import pytest

from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.layout import Store
from msprof_agent.web.heat import heat_map

SLOW_RANK_EXCESS_NS = 8_000_000
"""The sample's slow rank takes half as long again for four layers of 4 ms."""


def heat_of(capture):
    [job] = capture.column("SELECT job FROM jobs")
    return heat_map(CaptureTables(Store.open(capture.root), capture.name), job)


def test_the_slow_rank_has_its_injected_excess_in_every_step_and_its_peers_have_little(samples):
    heat = heat_of(samples["slow"])
    assert [row.first_step for row in heat.rows] == list(range(6))
    for row in heat.rows:
        compute = row.excess_ns["compute"]
        assert compute.pop(3) == pytest.approx(SLOW_RANK_EXCESS_NS, rel=0.15)
        assert max(compute) < SLOW_RANK_EXCESS_NS / 10
        assert row.excess_ns["lateness"][3] == pytest.approx(SLOW_RANK_EXCESS_NS / 4, rel=0.25)


def test_without_kernels_only_lateness_is_known(samples):
    rows = heat_of(samples["two-ranks"]).rows
    assert {measure for row in rows for measure in row.excess_ns} == {"lateness"}
