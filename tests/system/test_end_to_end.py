"""The main job, with real daemons and Mosquitto."""

import csv
import json
import socket
import struct
import subprocess
import time
from itertools import cycle, zip_longest

import pytest

from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import PROGRAM, wait_for
from msprof_agent.simulate.run import simulate
from tests.support.cluster import Operator, cli, plant, tree, write_in_pieces
from tests.support.needs import program, shared
from tests.support.stores import finished_run, hccl_records, steps

pytestmark = pytest.mark.slow

NODES = ("node0", "node1")


def test_two_real_workers_arrive_whole_and_match_huaweis_numbers(cluster, tmp_path):
    workers = sorted(shared("data/hccl-2rank/runs").iterdir())
    assert cluster.cli("start", "real").stdout.count("started") == 2
    writers = [
        write_in_pieces(tree(w), cluster.watched(n) / w.name, 3001)
        for w, n in zip(workers, NODES, strict=True)
    ]
    for _ in zip_longest(*writers):
        time.sleep(0.01)
    assert "real: complete" in cluster.cli("stop", "real").stdout

    sql = """SELECT rank, seq,
                    (SELECT count(*) FROM hccl_tasks t WHERE (t.rank, t.seq) = (c.rank, c.seq)) AS tasks,
                    start_ns, end_ns, p.transit_ns AS plane1_transit_ns, p.wait_ns AS plane1_wait_ns
             FROM collectives c JOIN planes p USING (group_id, seq, rank)
             WHERE plane_id = 1 ORDER BY rank, seq"""
    found = list(csv.DictReader(cluster.cli("query", "real", sql, "--csv").stdout.splitlines()))
    expected = list(csv.DictReader(shared("data/hccl-2rank/expected.csv").read_text().splitlines()))
    assert len(found) == len(expected) == 8
    for ours, theirs in zip(found, expected, strict=True):
        for column, value in ours.items():
            assert abs(int(value) - int(theirs[column])) <= (500 if column.endswith("_ns") else 0), column
    moved = cluster.rows(
        "real",
        """SELECT sum(bytes) AS bytes, sum(end_ns - start_ns) AS ns FROM hccl_tasks
           WHERE link = 'HCCS' AND name IN ('Memcpy', 'Reduce_Inline')
           GROUP BY rank, seq ORDER BY rank, seq""",
    )
    for ours, theirs in zip(moved, expected, strict=True):
        assert ours["bytes"] == int(theirs["hccs_bytes"])
        assert abs(ours["ns"] - int(theirs["hccs_transit_ns"])) <= 500
    assert cluster.rows("real", "SELECT sum(bytes) AS b FROM links") == [
        {"b": sum(row["bytes"] for row in moved)}
    ]

    cluster.cli("export", "real", "--format", "raw", "--out", tmp_path / "raw")
    for worker, node in zip(workers, NODES, strict=True):
        assert tree(tmp_path / "raw" / node / node / worker.name) == tree(worker)


@pytest.mark.parametrize(
    ("name", "data", "verdict"),
    [
        ("a", "cann8/910b", "complete"),
        ("b", "cann8/310b", "complete"),
        ("c", "cann8/310b-unfinished", "cut"),
        ("d", "cann5-mindspore/runs", "cut"),
    ],
)
def test_raw_export_is_what_the_profiler_wrote(cluster, tmp_path, name, data, verdict):
    files = {
        path: content
        for path, content in tree(shared(f"data/{data}")).items()
        if not path.startswith("expected")
    }
    cluster.start(name, nodes=["node0"])
    plant(files, cluster.watched("node0"))
    assert cluster.stop(name).verdict == verdict
    cluster.cli("export", name, "--format", "raw", "--out", tmp_path / "raw")
    assert tree(tmp_path / "raw/node0/node0") == files


def test_a_raw_handle_from_mosquitto_pub_brings_its_devices_alone(cluster, tmp_path):
    def send(kind):
        handle = struct.pack("<QQI64III4x", 0x1002, 0, 2, 0, 2, *[0] * 62, 0xFFFFFFFF, kind)
        host, port = cluster.broker.split(":")
        flags = f"-h {host} -p {port} -q 1 -t msprof/cmd/node0/handle -s".split()
        subprocess.run([program("mosquitto_pub"), *flags], input=handle, check=True)
        return operator.replies.get(timeout=20)

    with Operator(cluster.broker) as operator:
        assert send(1)["code"] == 0
        simulate(Job(nodes=1, steps=3), cluster.folder / "prof")
        assert send(2)["code"] == 0
    assert cluster.overheard("handle").verdict == "complete"
    assert cluster.rows("handle", "SELECT device_id FROM ranks ORDER BY 1") == [
        {"device_id": 0},
        {"device_id": 2},
    ]
    assert len({name.split("/")[0] for name in cluster.stored("handle", "node0")}) == 2
    assert cluster.report("handle")["findings"] == []


def test_tag_80_over_the_socket_merges_by_plane_and_rank_unmeasured(cluster):
    cluster.start("bare")
    for rank, node in enumerate(NODES):
        data, sizes = hccl_records(rank, 1 - rank, device=0) * 3, cycle([1, 7, 103, 211])
        with socket.socket(socket.AF_UNIX) as producer:
            producer.connect(str(cluster.socket(node)))
            while data:
                data = data[producer.send(data[: next(sizes)]) :]
                time.sleep(0.002)
    cluster.await_bytes("bare", 2 * 15 * 104)
    assert cluster.stop("bare").verdict == "complete"
    planes = cluster.rows(
        "bare", "SELECT group_id, seq, rank, plane_id, tasks, bytes, wait_ns FROM planes ORDER BY ALL"
    )
    assert [tuple(row.values()) for row in planes] == [
        ("99", seq, rank, plane, 2, 4096, None) for seq in range(3) for rank in (0, 1) for plane in (0, 1)
    ]
    tasks = cluster.rows("bare", "SELECT DISTINCT measured, rank + peer_rank AS pair FROM hccl_tasks")
    assert tasks == [{"measured": False, "pair": 1}]
    assert "not measured" in cluster.cli("report", "bare").stdout


def test_the_simulator_streams_to_sockets(cluster):
    cluster.start("streams")
    size = simulate(
        Job(devices=2, steps=6, format="2021", slow_ranks=(SlowRank(3),)), [cluster.socket(n) for n in NODES]
    )
    cluster.await_bytes("streams", size)
    assert cluster.stop("streams").verdict == "complete"
    assert [finding["ranks"] for finding in cluster.report("streams")["findings"]] == [[3]]


def test_start_with_wait_ends_with_the_verdict_and_the_report(rig):
    cluster = rig.up("node1")
    plant(finished_run({"Framework.step_info.0.slice_0": steps(4)}, "PROF_old"), cluster.watched("node1"))
    done = cluster.cli(
        "start", "waited", "--nodes", "node[1-1]", "--duration", "0.5s", "--existing", "--wait"
    )
    assert done.stdout.startswith("node1  started")
    assert "waited: complete" in done.stdout
    assert "duration limit" in cluster.cli("status", "waited").stdout


def test_status_watch_shows_each_device_until_the_end(cluster):
    cluster.start("watched", nodes=["node0"])
    plant(
        finished_run({"Framework.step_info.3.slice_0": steps(4)}, "PROF_watched", 3), cluster.watched("node0")
    )
    cluster.launch("watcher", [*PROGRAM, "status", "watched", "--watch", f"--server={cluster.http}"])
    wait_for(lambda: "watched: collecting" in cluster.log("watcher"), "the first view")
    cluster.stop("watched")
    assert cluster.processes["watcher"].wait(60) == 0
    shown = cluster.log("watcher")
    assert ["device", "3", "273", "B", "4", "0", "B", "0", "B"] in [
        line.split() for line in shown.splitlines()
    ]
    assert "watched: complete" in shown


def test_nodes_and_captures_have_json(cluster):
    assert [(n["node"], n["online"]) for n in json.loads(cluster.cli("nodes", "--json").stdout)] == [
        (n, True) for n in NODES
    ]
    cluster.start("listed")
    assert json.loads(cluster.cli("stop", "listed", "--json", status=3).stdout)["verdict"] == "empty"
    assert "listed" in [
        capture["capture"] for capture in json.loads(cluster.cli("captures", "--json").stdout)
    ]
    assert "listed" in cluster.cli("captures").stdout
    assert "node1  online" in cluster.cli("nodes").stdout


def test_import_diff_rebuild_and_delete_work_through_the_server(cluster, tmp_path):
    for name, job in {
        "before": Job(nodes=1, steps=4),
        "after": Job(nodes=1, steps=4, slow_ranks=(SlowRank(2),)),
    }.items():
        simulate(job, tmp_path / name)
        assert "Imported 8 runs" in cluster.cli("import", name, tmp_path / name).stdout
    assert "2 own time" in cluster.cli("diff", "before", "after", status=3).stdout
    cluster.cli("rebuild", "after")
    cluster.cli("report", "after", "--html", tmp_path / "report.html")
    assert "slow_rank" in (tmp_path / "report.html").read_text()
    cluster.cli("delete", "after")
    assert "no capture named after" in cluster.cli("status", "after", status=1).stderr


def test_a_live_report_names_a_slow_rank_and_withdraws_a_hang_whose_end_arrives(cluster, tmp_path):
    def kinds():
        return sorted(finding["kind"] for finding in cluster.report("live", hang_seconds=1)["findings"])

    simulate(Job(nodes=1, devices=4, steps=8, slow_ranks=(SlowRank(2),)), tmp_path)
    files = {
        name: data
        for name, data in tree(tmp_path / "node0").items()
        if "end_info" not in name and ".done" not in name
    }
    # Every device log is behind, and rank 2's host has not launched the last step's collectives yet.
    held = {name: 64 * (len(data) // 64 // 4) for name, data in files.items() if "stars_soc" in name}
    launches = [name for name in files if "_1002_" in name and "/host/data/" in name and "_dic" not in name]
    held |= {name: len(files[name]) // 8 for name in launches}
    cluster.start("live", nodes=["node0"])
    plant(
        {name: data[: len(data) - held.get(name, 0)] for name, data in files.items()},
        cluster.watched("node0"),
    )
    wait_for(lambda: kinds() == ["hang", "slow_rank"], "both findings")
    plant({name: files[name][-size:] for name, size in held.items()}, cluster.watched("node0"))
    wait_for(lambda: kinds() == ["slow_rank"], "the hang to be withdrawn")
    assert cluster.report("live")["verdict"] == "collecting"
    assert "still collecting" in cluster.cli("delete", "live", status=1).stderr
    cluster.stop("live")


def test_mistakes_get_one_line_that_names_the_fix(cluster, tmp_path):
    (tmp_path / "agent.toml").write_text('spool_limt = "1GB"\n')
    mistakes = [
        (cli("agent", "--config", tmp_path / "agent.toml", status=2), "did you mean spool_limit?"),
        (
            cli("nodes", "--server", f"127.0.0.1:{cluster.free_port()}", status=1),
            "start one, or check --server",
        ),
        (cli("nodes", "--server", cluster.data, status=1), "check --server"),
        (cluster.cli("report", "nonesuch", status=1), "`msprof-agent captures` lists"),
        (cluster.cli("start", "../up", status=2), "use up to 128 bytes of letters"),
        (cluster.cli("start", "x", "--switch", "hcl", status=2), "use any of acl-api"),
        (cluster.cli("start", "x", "--duration", "soon", status=2), "such as 30s"),
        (cli("report", "x", "--store", tmp_path, status=1), "is not a store"),
    ]
    for done, fix in mistakes:
        assert fix in done.stderr
        assert done.stderr.count("\n") == 1
