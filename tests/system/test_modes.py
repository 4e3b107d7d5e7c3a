"""One job with a slow rank gets the same finding in every mode, by import and live."""

import pytest
from msgspec.structs import replace

from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from msprof_agent.simulate.run import simulate
from tests.support.stores import simulated

HEALTHY = Job(devices=3, steps=10, layers=2, warmup_steps=1)
SLOW_RANK = replace(HEALTHY, slow_ranks=(SlowRank(4, 1.3),))
WITH_LINKS = [
    *("host", "expanded", "solo", "aicpu", "graph", "950"),
    *("expanded+solo+aicpu", "expanded+graph+aicpu"),
]
WITHOUT_LINKS = ["aiv", "level0", "expanded+graph+aiv", "level0+aicpu"]


@pytest.mark.parametrize("mode", WITH_LINKS + WITHOUT_LINKS)
def test_an_import_names_the_slow_rank(tmp_path, mode):
    store = simulated(tmp_path, replace(SLOW_RANK, mode=mode))
    assert (store.status.verdict, store.status.undecoded) == ("complete", [])
    assert store.causes() == [("slow_rank", [4])]


@pytest.mark.slow
@pytest.mark.parametrize("mode", WITH_LINKS + WITHOUT_LINKS)
def test_a_live_capture_of_hccl_alone_names_the_slow_rank(cluster, mode):
    name = mode.replace("+", "-")
    cluster.cli("start", name, "--switch", "hccl")
    simulate(replace(SLOW_RANK, mode=mode, device_batch_bytes=16_000), cluster.folder / "prof", live=True)
    assert cluster.stop(name).verdict == "complete"
    assert cluster.rows(name, "SELECT count(*) AS ranks FROM ranks") == [{"ranks": SLOW_RANK.ranks}]
    findings = cluster.report(name)["findings"]
    assert [(finding["kind"], finding["ranks"]) for finding in findings] == [("slow_rank", [4])]


@pytest.mark.parametrize("mode", WITH_LINKS)
def test_a_slow_link_is_named_in_every_mode_that_records_links(tmp_path, mode):
    job = replace(HEALTHY, mode=mode, slow_links=(SlowLink((0, 2), 0.3),))
    assert simulated(tmp_path, job).causes() == [("slow_link", [0, 2])]


@pytest.mark.parametrize("mode", ["aiv", "level0"])
def test_a_mode_that_records_no_links_says_so_and_blames_no_rank_for_one(tmp_path, mode):
    job = replace(HEALTHY, mode=mode, slow_links=(SlowLink((0, 2), 0.3),))
    report = simulated(tmp_path, job).report()
    assert report["findings"] == []
    assert any("link" in note for note in report["notes"])


def test_mc2_is_decoded_and_the_report_says_what_it_cannot_judge(tmp_path):
    store = simulated(tmp_path, replace(HEALTHY, mode="mc2"))
    fused = store.column("SELECT count(*) FROM collectives WHERE op_name LIKE 'MatmulAllReduce%'")
    assert fused == [HEALTHY.ranks * HEALTHY.steps * HEALTHY.layers]
    report = store.report()
    assert report["findings"] == []
    assert any("MC2" in note for note in report["notes"])
