"""Jobs shaped like real training: each cause is named, and priced as the simulator knows it to cost."""

import pytest

from msprof_agent.analysis.case import Case
from msprof_agent.analysis.slow_ranks import find_slow_ranks
from msprof_agent.job.catalog import select_job
from msprof_agent.job.tables import CaptureTables
from msprof_agent.simulate.costs import true_costs
from msprof_agent.simulate.job import HeavyStage, HotExperts, Job, Pauses, SlowLink, SlowLoader, SlowRank
from msprof_agent.store.layout import Store
from tests.support.stores import simulated

pytestmark = pytest.mark.whole_job

PIPELINE = {"shape": "pipeline", "nodes": 4, "devices": 2, "stages": 2, "layers": 1}

FAULTS = {
    "a slow rank of two": {"shape": "ddp", "nodes": 1, "slow_ranks": (SlowRank(1, 1.1),)},
    "a slow rank among uneven sequences": {
        "shape": "fsdp",
        "sequence_spread": 0.3,
        "packed": False,
        "slow_ranks": (SlowRank(2, 1.2),),
    },
    "a slow node that is a whole stage": {
        **PIPELINE,
        "stages": 4,
        "slow_ranks": (SlowRank(2, 1.3), SlowRank(3, 1.3)),
    },
    "a slow link": {"shape": "fsdp", "devices": 4, "slow_links": (SlowLink((1, 5), 0.3),)},
    "a heavy stage": {**PIPELINE, "heavy_stage": HeavyStage(1, 1.5)},
    "hot experts": {"shape": "moe", "devices": 4, "hot_experts": HotExperts((5,), 2)},
    "garbage collection": {"shape": "ddp", "steps": 12, "pauses": Pauses(0.15, 15_000_000)},
}
NOBODYS_FAULT = {
    "host_bound": {"shape": "moe", "launch_ns": 1_000_000},
    "pipeline_bubble": PIPELINE,
    "ai_cpu_operators": {"shape": "ddp", "ai_cpu_ns": 4_000_000},
    "small_transfers": {"message_bytes": 20_000, "layer_ns": 200_000},
    "exposed_communication": {"nodes": 2},
}


def small_job(**fields):
    return Job(**{"devices": 2, "steps": 8, "layers": 3, "layer_ns": 10_000_000} | fields)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_named_and_priced(tmp_path, fault):
    job = small_job(**FAULTS[fault])
    findings = simulated(tmp_path, job).report()["findings"]
    said = {(finding["kind"], *finding["ranks"]): finding["cost_share"] for finding in findings}
    truth = {(known.kind, *known.ranks): known.cost_share for known in true_costs(job)}
    assert said == pytest.approx(truth, abs=0.03)
    assert all(finding["evidence"] and finding["job"] for finding in findings)


@pytest.mark.parametrize("kind", NOBODYS_FAULT)
def test_what_slows_all_ranks_alike_is_an_opportunity_and_no_finding(tmp_path, kind):
    report = simulated(tmp_path, small_job(**{"layer_ns": 4_000_000} | NOBODYS_FAULT[kind])).report()
    assert report["findings"] == []
    assert kind in [opportunity["kind"] for opportunity in report["opportunities"]]


def test_a_host_that_barely_sets_the_pace_is_not_slow_though_it_has_all_the_idle_time(tmp_path):
    assert simulated(tmp_path, Job(nodes=1, devices=2, steps=6, launch_ns=1_000_000)).causes() == []


def test_kernels_that_wait_as_they_compute_accuse_nobody(tmp_path):
    report = simulated(tmp_path, small_job(**PIPELINE, mode="mc2", slow_ranks=(SlowRank(3),))).report()
    assert report["findings"] == []
    assert any("stage imbalance" in note and "MC2" in note for note in report["notes"])


def test_a_fall_in_frequency_makes_a_device_slow_though_only_some_kernels_show_it(tmp_path):
    store = simulated(tmp_path, small_job(shape="moe", nodes=1, devices=4, hot_experts=HotExperts((1,), 1.5)))
    tables = CaptureTables(Store.open(store.root), store.name)
    frequencies = """
        SELECT run_id, device_id, 0 AS time_ns, if(rank = 1, 1200, 1800) AS mhz FROM ranks"""
    tables.declare("stored_frequencies", frequencies)
    [finding] = find_slow_ranks(Case(tables, select_job(tables)))
    assert finding.ranks == [1]
    assert "its frequency is 33% below theirs" in finding.summary


def test_a_slow_device_is_explained_by_its_operators_from_the_step_at_which_it_began(tmp_path):
    job = small_job(shape="ddp", steps=12, slow_ranks=(SlowRank(3, 2, since=8),))
    [finding] = simulated(tmp_path, job).report()["findings"]
    assert (finding["ranks"], finding["cause"], finding["since_step"]) == ([3], "kernels", 8)
    assert finding["slowdown"] == pytest.approx(1, abs=0.05)
    assert finding["operators"][0]["name"] == "MatMulGrad"
    for shown in finding["evidence"]:
        assert shown["ranks"][0] == 3
        assert shown["step"] >= 8
        assert shown["end_ns"] - shown["start_ns"] > shown["cost_ns"] > 0


def test_a_slow_host_is_explained_by_what_it_did(tmp_path):
    job = small_job(shape="ddp", framework=True, slow_loaders=(SlowLoader(2, 10_000_000),))
    report = simulated(tmp_path, job).report()
    [finding] = report["findings"]
    assert (finding["ranks"], finding["cause"], finding["since_step"]) == ([2], "host", None)
    assert "DataLoader" in finding["operators"][0]["name"]
    assert sorted(peak["rank"] for peak in report["memory"]["peaks"]) == [0, 1, 2, 3]
