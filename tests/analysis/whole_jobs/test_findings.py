"""Faults that the simulator injects are named, and those that waited for them are not."""

import json
import shutil

import pytest
from msgspec.structs import replace

from msprof_agent.simulate.costs import true_costs
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from msprof_agent.simulate.run import simulate
from tests.support.cluster import cli
from tests.support.stores import Imported, simulated

pytestmark = pytest.mark.whole_job

BASE = Job(devices=4, steps=12, layers=2)


def slow(*ranks, factor=1.25, **options):
    return tuple(SlowRank(rank, factor, **options) for rank in ranks)


CASES = {
    "healthy": ({}, []),
    "healthy and noisy": ({"noise": 0.06, "hiccups": 0.01, "steps": 30}, []),
    "healthy with no noise": ({"noise": 0, "late_steps": 2}, []),
    "healthy, ending inside a collective": ({"ends_early": True}, []),
    "a healthy pipeline": ({"nodes": 4, "stages": 2}, []),
    "one rank": ({"slow_ranks": slow(6)}, [("slow_rank", [6])]),
    "one rank in 2021": ({"slow_ranks": slow(6), "format": "2021"}, [("slow_rank", [6])]),
    "one node alone": (
        {"nodes": 1, "devices": 8, "slow_ranks": slow(1, 5)},
        [("slow_rank", [1]), ("slow_rank", [5])],
    ),
    "three of a group of four": ({"slow_ranks": slow(0, 1, 2)}, [("slow_rank", [n]) for n in range(3)]),
    "a whole node": ({"nodes": 3, "slow_ranks": slow(4, 5, 6, 7)}, [("slow_node", [4, 5, 6, 7])]),
    "one step in five": ({"steps": 20, "slow_ranks": slow(3, factor=1.3, every=5)}, [("slow_rank", [3])]),
    "a rank in a pipeline": ({"nodes": 4, "stages": 2, "slow_ranks": slow(9)}, [("slow_rank", [9])]),
    "a link in a node": ({"slow_links": (SlowLink((1, 2), 0.8),)}, [("slow_link", [1, 2])]),
    "a link and a rank at its end": (
        {"slow_links": (SlowLink((1, 5), 0.8),), "slow_ranks": slow(5)},
        [("slow_link", [1, 5]), ("slow_rank", [5])],
    ),
    "a hang": ({"nodes": 3, "hung_rank": 6}, [("hang", [6])]),
    "a hang in 2021": ({"hung_rank": 6, "format": "2021"}, [("hang", [6])]),
    "a hang in a pipeline": ({"nodes": 4, "stages": 2, "hung_rank": 2}, [("hang", [2])]),
    "a rank that left nothing": ({"missing_ranks": frozenset({7})}, [("missing_rank", [7])]),
    "a node that left nothing": (
        {"missing_ranks": frozenset({4, 5, 6, 7})},
        [("missing_rank", [4, 5, 6, 7])],
    ),
    "a hung rank that left nothing": (
        {"nodes": 1, "hung_rank": 2, "missing_ranks": frozenset({2})},
        [("hang", [2]), ("missing_rank", [2])],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_named(tmp_path, case):
    changes, causes = CASES[case]
    assert simulated(tmp_path, replace(BASE, **changes)).causes() == causes


def test_findings_and_lateness_do_not_change_with_clocks_or_with_late_starts(tmp_path):
    job = replace(BASE, nodes=3, slow_ranks=slow(6), slow_links=(SlowLink((0, 4), 0.7),))
    stores = [
        simulated(tmp_path, replace(job, **changes), name)
        for name, changes in {"same": {}, "apart": {"clock_skew_ns": 11_560_000_000, "late_steps": 3}}.items()
    ]
    assert [store.causes() for store in stores] == [[("slow_link", [0, 4]), ("slow_rank", [6])]] * 2
    across = (
        "SELECT late_ns FROM collectives WHERE seq >= 3 AND rank % 4 = 2 AND bytes > 30e6 ORDER BY seq, rank"
    )
    assert len(stores[0].column(across)) == 27
    assert stores[1].column(across) == pytest.approx(stores[0].column(across), abs=30_000)


def test_a_slow_rank_is_explained_by_its_operators_or_by_the_host(tmp_path):
    job = replace(BASE, slow_ranks=slow(1, factor=1.5) + slow(6, host=True))
    busy, idle = simulated(tmp_path, job).report()["findings"]
    assert (busy["nodes"], busy["devices"], busy["operators"][0]["name"]) == (["node0"], [1], "MatMul")
    assert busy["cost_share"] == pytest.approx(true_costs(job)[0].cost_share, abs=0.03)
    assert (busy["occurrences"], busy["out_of"], busy["cause"]) == (12, 12, "kernels")
    assert busy["evidence"][0]["planes"]
    assert idle["cause"] == "host"


def test_without_measured_times_nobody_is_blamed(tmp_path):
    simulate(replace(BASE, slow_ranks=slow(1, factor=3)), tmp_path / "prof")
    for log in tmp_path.rglob("stars_soc*"):
        log.unlink()
    report = Imported(tmp_path, tmp_path / "prof").report()
    assert (report["findings"], report["measured"]) == ([], False)
    assert "not measured" in report["notes"][0]


def test_a_rank_with_damaged_records_is_left_out_and_the_rest_are_judged(tmp_path):
    simulate(replace(BASE, slow_ranks=slow(6, factor=1.5)), tmp_path / "prof")
    damaged = next((tmp_path / "prof/node0").glob("*_1001_*/*/host/data/*hccl_info.slice_0"))
    content = bytearray(damaged.read_bytes())
    third = len(content) // 3
    content[third : 2 * third] = b"\xff" * third
    damaged.write_bytes(content)
    store = Imported(tmp_path, tmp_path / "prof")
    assert store.causes() == [("slow_rank", [6])]
    assert store.column("SELECT max(late_ns) FROM collectives")[0] < 2 * BASE.layer_ns
    assert any("rank 1" in note and "lost" in note for note in store.report()["notes"])


def test_data_that_ends_inside_a_collective_gets_a_note_and_the_threshold_is_a_choice(tmp_path):
    store = simulated(tmp_path, replace(BASE, hung_rank=6))
    patient = store.report(hang_seconds=60)
    assert patient["findings"] == []
    assert any("waited for rank 6" in note for note in patient["notes"])


def test_ranks_are_assumed_when_nothing_states_them_and_the_report_says_so(tmp_path):
    simulate(replace(BASE, slow_ranks=slow(6)), tmp_path / "prof")
    for file in tmp_path.rglob("profiler_info*"):
        file.unlink()
    store = Imported(tmp_path, tmp_path / "prof")
    assert store.causes() == [("slow_rank", [6])]
    assert "assumed" in store.report()["notes"][0]


def test_diff_names_what_became_slower_and_exits_3(tmp_path):
    jobs = {
        "a": BASE,
        "same": replace(BASE, seed=1, steps=20),
        "b": replace(BASE, slow_ranks=slow(6, factor=2), slow_links=(SlowLink((0, 1)),)),
    }
    for name, job in jobs.items():
        store = simulated(tmp_path, job, name)
        shutil.rmtree(tmp_path / f"prof-{name}")
    assert "0 regressions" in cli("diff", "a", "same", "--store", store.root).stdout
    result = json.loads(cli("diff", "a", "b", "--store", store.root, "--json", status=3).stdout)
    worse = {(change["kind"], change["name"]) for change in result["changes"] if change["regression"]}
    assert worse >= {
        ("rank", "6 own time"),
        ("link", "0 to 1 HCCS"),
        ("operator", "MatMul"),
        ("collective", "hcom_allReduce_ among 4"),
    }
    assert [name for kind, name in worse if kind == "rank"] == ["6 own time"]
    cli("diff", "a", "b", "--store", store.root, "--threshold", "5000%")


def test_the_simulate_command_injects_what_it_is_told(tmp_path):
    cli(
        "simulate",
        "--out",
        tmp_path / "prof",
        "--devices",
        4,
        "--slow-rank",
        "4-7:1.3",
        "--slow-link",
        "0-1:0.6",
        "--clock-skew",
        "3s",
    )
    assert Imported(tmp_path, tmp_path / "prof").causes() == [
        ("slow_link", [0, 1]),
        ("slow_node", [4, 5, 6, 7]),
    ]
    assert "does not exist" in cli("simulate", "--out", tmp_path, "--hang", 99, status=2).stderr
