"""A slow link is named in every mode that records links, and a late rank never passes for one."""

import pytest
from msgspec.structs import replace

from msprof_agent.analysis.blind_spots import blind_spots
from msprof_agent.analysis.slow_links import find_slow_links
from msprof_agent.job.catalog import select_job
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from tests.support.needs import shared
from tests.support.stores import Imported, simulated

pytestmark = pytest.mark.whole_job

BASE = Job(nodes=3, devices=4, steps=5, layers=2, kernels=1, slow_ranks=(SlowRank(10, 1.5),))


def slow_links(store):
    tables = store.tables()
    return find_slow_links(tables, select_job(tables))


@pytest.mark.parametrize(
    ("shape", "mode", "ends"),
    [("ddp", "host", (1, 5)), ("moe", "expanded+graph+aicpu", (1, 2)), ("fsdp", "950", (0, 4))],
)
def test_the_slow_link_is_named_beside_a_slow_rank(tmp_path, shape, mode, ends):
    job = replace(BASE, shape=shape, mode=mode, slow_links=(SlowLink(ends, 0.5),))
    [finding] = slow_links(simulated(tmp_path, job))
    assert finding.ranks == sorted(finding.evidence[0].ranks) == list(ends)
    assert finding.slowdown == pytest.approx(1, abs=0.1)


def test_of_two_links_the_slower_is_named_only_if_it_takes_twice_as_long(tmp_path):
    for factor, expected in ((0.7, []), (0.4, [[1, 3]])):
        job = replace(BASE, nodes=2, devices=2, slow_ranks=(), slow_links=(SlowLink((1, 3), factor),))
        assert [finding.ranks for finding in slow_links(simulated(tmp_path, job, f"c{factor}"))] == expected


def test_a_link_with_no_peer_gets_a_note_if_it_is_far_below_its_kind(tmp_path):
    job = replace(BASE, nodes=1, devices=2, slow_ranks=(), slow_links=(SlowLink((0, 1), 0.1),))
    tables = simulated(tmp_path, job).tables()
    [note] = blind_spots(tables, select_job(tables))
    assert "at best, where 18 or more is nominal" in note


def test_a_mode_that_records_no_links_says_so_in_one_line(tmp_path):
    store = simulated(
        tmp_path, replace(BASE, nodes=2, slow_ranks=(), mode="aiv", slow_links=(SlowLink((1, 2)),))
    )
    assert slow_links(store) == []
    tables = store.tables()
    [note] = blind_spots(tables, select_job(tables))
    assert "links" in note and "could not be judged" in note and "AIV" in note


@pytest.mark.parametrize("name", ["hccl-2rank/runs", "parsed/ddp-db-level2", "parsed/stragglers"])
def test_real_jobs_with_late_ranks_have_no_slow_link(tmp_path, name):
    store = Imported(tmp_path, shared(f"data/{name}"))
    assert store.column("SELECT count(*) FROM links WHERE gbps > 0")[0] >= 7
    assert slow_links(store) == []
