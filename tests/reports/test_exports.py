"""Exports, opened by the programs that they are for."""

import json
import subprocess
from collections import defaultdict
from itertools import pairwise

import pytest

from msprof_agent.protocol.requests import Export
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from tests.support.cluster import cli
from tests.support.needs import lacking, program
from tests.support.stores import simulated


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    job = Job(
        devices=4, steps=5, slow_ranks=(SlowRank(5),), slow_links=(SlowLink((4, 6)),), clock_skew_ns=7 * 10**9
    )
    return simulated(tmp_path_factory.mktemp("exports"), job)


def spans_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def test_parquet_opens_in_pandas(store, tmp_path):
    import pandas

    cli("export", "c", "--format", "parquet", "--out", tmp_path / "out", "--store", store.root)
    collectives = pandas.read_parquet(tmp_path / "out/collectives.parquet")
    assert (len(collectives), set(collectives["op_name"])) == (8 * 5 * 5, {"hcom_allReduce_"})
    assert all(pandas.read_parquet(path).columns.size for path in (tmp_path / "out").iterdir())
    assert (
        "not an empty folder"
        in cli(
            "export", "c", "--format", "raw", "--out", tmp_path / "out", "--store", store.root, status=2
        ).stderr
    )


def test_clickhouse_reads_the_stores_own_parquet_in_place(store):
    try:
        import chdb
    except ImportError:
        lacking("chdb is not installed")
    tables = f"{store.root}/captures/c/nodes/*/tables"
    theirs = chdb.query(
        f"""SELECT name, count(), sum(end_ns - start_ns), toString(any(name_hash))
            FROM file('{tables}/rank_tasks.*.parquet') t
            JOIN (SELECT DISTINCT hash, name FROM file('{tables}/names.*.parquet')) n ON name_hash = hash
            GROUP BY name ORDER BY name
            SETTINGS output_format_json_quote_64bit_integers = 0""",
        "JSONCompact",
    )
    ours = store.rows(
        "SELECT name, count(*), sum(end_ns - start_ns) FROM hccl_tasks GROUP BY name ORDER BY name"
    )
    rows = json.loads(str(theirs))["data"]
    assert [row[:3] for row in rows] == [list(row.values()) for row in ours]
    assert rows[2][::3] == ["Notify_Wait", str(12341183500839242503 - 2**64)]


def test_a_trace_is_aligned_with_a_process_per_rank_and_a_track_per_plane(store, tmp_path):
    store.service.export("c", Export("trace"), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {
        event["args"]["name"] for event in events if event["name"] == "thread_name" and event["pid"] == 1
    }
    assert tracks == {"collectives", "plane 0", "plane 1", "plane 2", "plane 3", "stream 2"}
    assert sum(event["name"] == "process_name" for event in events) == 8
    by_track, spans = defaultdict(list), spans_in(tmp_path / "trace.json")
    for span in spans:
        by_track[span["pid"], span["tid"]].append(span)
    assert all(
        a["ts"] + a["dur"] <= b["ts"] + 1e-6 for track in by_track.values() for a, b in pairwise(track)
    )
    assert max(span["ts"] for span in spans) < 1e6
    counts = "SELECT (SELECT count(*) FROM hccl_tasks) + (SELECT count(*) FROM tasks)"
    assert [len(spans)] == store.column(counts)


def test_a_trace_has_a_window_a_rank_filter_and_a_size_cap(store, tmp_path):
    out = tmp_path / "trace.json"
    cli(
        "export",
        "c",
        "--format",
        "trace",
        "--out",
        out,
        "--ranks",
        "2-3",
        "--since",
        "20ms",
        "--until",
        "40ms",
        "--store",
        store.root,
    )
    assert {span["pid"] - 1 for span in spans_in(out)} == {2, 3}
    assert all(span["ts"] <= 40_000 and span["ts"] + span["dur"] >= 20_000 for span in spans_in(out))
    note = store.service.export("c", Export("trace", max_bytes=50_000), out).note
    assert (45_000 < out.stat().st_size <= 50_000, bool(spans_in(out)), "to stay under 50.0 kB" in note) == (
        True,
    ) * 3


def test_msprof_analyze_reads_the_ascend_export_and_finds_our_bandwidths(store, tmp_path):
    store.service.export("c", Export("ascend"), tmp_path / "out")
    subprocess.run(
        [program("msprof-analyze"), "cluster", "-d", tmp_path / "out", "-m", "all", "--force"],
        check=True,
        cwd=tmp_path,
    )
    matrices = json.loads(
        (tmp_path / "out/cluster_analysis_output/cluster_communication_matrix.json").read_text()
    )
    theirs = {
        pair: link["Bandwidth(GB/s)"]
        for steps in matrices.values()
        for name, links in steps["step1"].items()
        for pair, link in links.items()
        if name.startswith("allreduce-total") and link["Transport Type"] != "LOCAL"
    }
    ours = {
        f"{link['src_rank']}-{link['dst_rank']}": link["gbps"] for link in store.rows("SELECT * FROM links")
    }
    assert theirs == pytest.approx(ours, abs=0.001)
    assert min(theirs, key=theirs.get) in ("4-6", "6-4")
    times = json.loads((tmp_path / "out/cluster_analysis_output/cluster_communication.json").read_text())
    assert len(times) == 6
