"""`msprof_agent.client`, `msprof_agent.reporter`, and the C example."""

import asyncio
import os
import socket
import subprocess
import sys

import pytest

from msprof_agent.client import AsyncCluster, Cluster, Code, Error, Refused, create_config
from msprof_agent.reporter import Reporter
from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import plant
from tests.support.needs import PROJECT, program
from tests.support.stores import finished_run, steps

pytestmark = pytest.mark.slow


def plant_steps(cluster, name):
    plant(finished_run({"Framework.step_info.0.slice_0": steps(5)}, f"PROF_{name}"), cluster.watched("node0"))


def test_the_client_mirrors_the_profiling_api(cluster):
    client = Cluster(f"http://{cluster.http}")
    assert client.init().all_accepted
    assert [receipt.code for receipt in client.init("node0").nodes] == [Code.REPEAT_INIT]
    with client.capture("sync", create_config([0], ["hccl"])):
        plant_steps(cluster, "sync")
        with pytest.raises(Refused, match="device 0 is started by sync"), client.capture("clash"):
            pytest.fail("it must not start")
    assert client.query("sync", "SELECT cur_iter_num FROM ge_step")["cur_iter_num"].to_pylist() == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert client.report("sync")["verdict"] == client.status("sync").verdict == "complete"
    client.start("left-running")
    assert client.finalize().all_accepted
    assert client.wait("left-running").verdict == "empty"
    with pytest.raises(Error, match="unknown switch"):
        create_config(switches=["teleport"])


def test_the_async_client_does_the_same(cluster):
    async def job():
        client = AsyncCluster(f"http://{cluster.http}")
        async with client.capture("async", nodes=[node.node for node in await client.nodes()][:1]):
            plant_steps(cluster, "async")
        return await client.query("async", "SELECT * FROM ge_step")

    assert asyncio.run(job()).num_rows == 5


def test_the_reporter_hears_start_and_stop_and_its_records_become_tables(cluster):
    heard = []
    with Reporter(
        cluster.socket("node0"), device=2, rank=5, on_start=heard.append, on_stop=lambda _: 1 / 0
    ) as reporter:
        cluster.start("marks", nodes=["node0"], devIdList=[2])
        wait_for(lambda: reporter.active, "the start")
        with reporter.step(7), reporter.range("forward"):
            reporter.mark("é" * 100)
        assert cluster.stop("marks").verdict == "complete"
        assert (reporter.active, reporter.dropped, heard[0].devices) == (False, 0, (2,))
    marks = cluster.rows("marks", "SELECT message, event_type FROM msproftx ORDER BY start_ns")
    assert marks == [
        {"message": "forward", "event_type": "PUSH_POP"},
        {"message": "é" * 63, "event_type": "MARK"},
    ]
    sql = """SELECT step, end_ns > start_ns AS ordered, abs(start_ns / 1e9 - epoch(now())) < 600 AS dated
             FROM steps"""
    assert cluster.rows("marks", sql) == [{"step": 7, "ordered": True, "dated": True}]
    assert cluster.report("marks")["steps"][0]["step"] == "7"


def test_the_reporter_survives_a_fork(cluster):
    job = """if True:
        import os, sys
        from msprof_agent.reporter import Reporter
        assert not {"msgspec", "numpy", "structlog"} & sys.modules.keys()
        reporter = Reporter(sys.argv[1])
        reporter.mark("before")
        child = os.fork()
        for _ in range(1000):
            reporter.mark("parent" if child else "child")
        if child:
            os.wait()
    """
    cluster.start("forked", nodes=["node0"])
    subprocess.run([sys.executable, "-c", job, cluster.socket("node0")], check=True, timeout=60)
    cluster.await_bytes("forked", 2001 * 256)
    assert cluster.stop("forked").bad_bytes == 0
    counts = cluster.rows("forked", "SELECT message, count(*) AS n FROM msproftx GROUP BY 1 ORDER BY 1")
    assert [tuple(row.values()) for row in counts] == [("before", 1), ("child", 1000), ("parent", 1000)]


def test_the_reporter_counts_drops_while_the_agent_is_absent_or_stuck(rig):
    path = rig.folder / "late.sock"
    with Reporter(path, buffer_bytes=10_000) as reporter, socket.socket(socket.AF_UNIX) as stuck:
        reporter.mark("nobody listens")
        assert not reporter.report("not bytes")
        with reporter.step(-1):
            assert reporter.dropped == 3
        stuck.bind(os.fspath(path))
        stuck.listen()
        wait_for(lambda: reporter.report(steps(1)), "it to connect")
        before = reporter.dropped
        accepted = sum(reporter.report(steps(100)) for _ in range(2000))
        assert 0 < accepted == 2000 - (reporter.dropped - before) < 2000


def test_the_c_example_reports_between_start_and_stop(cluster, tmp_path):
    source, built = PROJECT / "docs/reporter.c", tmp_path / "reporter"
    subprocess.run([program("gcc"), "-Wall", "-Wextra", "-Werror", source, "-o", built], check=True)
    cluster.launch("c-example", [str(built), str(cluster.socket("node1"))])
    cluster.start("from-c", nodes=["node1"])
    cluster.await_bytes("from-c", 1000)
    assert cluster.stop("from-c").verdict == "complete"
    assert cluster.processes["c-example"].wait(30) == 0
    assert cluster.rows("from-c", "SELECT DISTINCT message FROM msproftx") == [{"message": "hello from C"}]


def test_a_wrong_greeting_is_refused_and_noted_and_idle_records_are_counted(cluster):
    def send(data):
        with socket.socket(socket.AF_UNIX) as producer:
            producer.connect(str(cluster.socket("node1")))
            producer.sendall(data)

    send(steps(12))
    wait_for(lambda: cluster.remote.nodes()[1].counters.discarded_records >= 12, "the count")
    cluster.start("greeted", nodes=["node1"])
    send(b'{"stream": "../../escape"}\n' + steps(1))
    send(b"{" + b" " * 5000)
    wait_for(lambda: len(cluster.remote.status("greeted").nodes[0].notes) == 2, "both notes")
    assert cluster.stop("greeted").bytes == 0
