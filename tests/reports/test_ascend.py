"""The folders for Huawei's tools, opened by those tools and by our own reader."""

import csv
import json
import subprocess
from collections import Counter

import pytest

from msprof_agent.protocol.requests import Export
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from tests.support.needs import program, shared
from tests.support.parsed_files import write_database
from tests.support.stores import Imported, simulated


def exported(store, folder):
    store.service.export("c", Export("ascend"), folder / "out")
    return folder / "out"


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def analyze(tool, mode, folder):
    command = [program("msprof-analyze"), tool, *mode, "-d", folder, "--force"]
    return subprocess.run(command, check=True, cwd=folder.parent, capture_output=True, text=True)


@pytest.mark.parametrize("job", ["ddp-db-level2", "stragglers"])
def test_an_export_reads_back_as_the_same_steps_and_links(tmp_path, job):
    store = Imported(tmp_path, shared(f"data/parsed/{job}"))
    again = Imported(tmp_path / "again", exported(store, tmp_path))
    for sql in (
        "SELECT rank, step, compute_ns, exposed_comm_ns, overlapped_ns, idle_ns FROM step_times ORDER BY ALL",
        "SELECT rank, group_id, op_name, count(*) FROM collectives GROUP BY ALL ORDER BY ALL",
        "SELECT src_rank, dst_rank, bytes, transit_ns FROM links ORDER BY ALL",
        "SELECT count(*), sum(value)::FLOAT FROM task_counters",
    ):
        assert again.rows(sql) == store.rows(sql)


def test_a_name_that_looks_like_a_formula_stays_text(tmp_path):
    rename = "UPDATE STRING_IDS SET value = '=1+1' WHERE value = 'Relu1'"
    store = Imported(tmp_path, write_database(tmp_path / "ascend_pytorch_profiler_2.db", None, rename))
    [path] = exported(store, tmp_path).glob("*/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    assert [row["Name"] for row in read_csv(path)] == ["MatMul1", "hcom_allReduce__097_0_1", "'=1+1"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    faults = {"slow_ranks": (SlowRank(5),), "slow_links": (SlowLink((4, 6)),)}
    job = Job(devices=4, steps=3, framework=True, clock_skew_ns=7 * 10**9, **faults)
    return simulated(tmp_path_factory.mktemp("ascend"), job)


@pytest.mark.slow
def test_msprof_analyze_finds_our_step_times_and_bandwidths(store, tmp_path):
    out = exported(store, tmp_path)
    analyze("cluster", ["-m", "all"], out)
    output = out / "cluster_analysis_output"
    their_steps = {
        (int(row["Index"]), int(row["Step"])): float(row["Computing"])
        for row in read_csv(output / "cluster_step_trace_time.csv")
        if row["Type"] == "rank"
    }
    our_steps = {(row["rank"], row["step"]): row["compute_ns"] / 1e3 for row in store.rows("FROM step_times")}
    assert len(their_steps) == 8 * 3
    assert their_steps == pytest.approx(our_steps)

    megabytes = Counter()
    milliseconds = Counter()
    for steps in json.loads((output / "cluster_communication_matrix.json").read_text()).values():
        totals = [links for step in steps.values() for name, links in step.items() if "-total@" in name]
        for pair, link in (item for links in totals for item in links.items()):
            if link["Transport Type"] != "LOCAL":
                megabytes[pair] += link["Transit Size(MB)"]
                milliseconds[pair] += link["Transit Time(ms)"]
    ours = {f"{link['src_rank']}-{link['dst_rank']}": link["gbps"] for link in store.rows("FROM links")}
    assert {pair: megabytes[pair] / milliseconds[pair] for pair in megabytes} == pytest.approx(ours)


@pytest.mark.slow
def test_the_advisor_runs_and_finds_the_slow_rank(store, tmp_path):
    done = analyze("advisor", ["all"], exported(store, tmp_path))
    assert "Traceback" not in done.stderr
    assert "Maximum computation time for rank 5" in done.stderr
    assert list(tmp_path.glob("mstt_advisor_*.html"))
