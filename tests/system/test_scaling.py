"""Two aggregators on one shared store, with Dask."""

import shutil
import sys
import time
from itertools import islice

import pytest
from distributed import Client
from pyarrow import fs

from msprof_agent.agent.uplink import in_order_for
from msprof_agent.net import Address
from msprof_agent.protocol.requests import Export
from msprof_agent.remote import Remote
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import listens, plant, tree, write_in_pieces
from tests.support.needs import program
from tests.support.stores import simulated

pytestmark = pytest.mark.slow

JOB = Job(devices=4, steps=10, slow_ranks=(SlowRank(6),), slow_links=(SlowLink((0, 1)),))
NODES = ("node0", "node1")


def start_s3(rig, monkeypatch):
    for key in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"AWS_{key}", "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    ports = {
        f"{part}.port{kind}": rig.free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    (rig.folder / "s3").mkdir()
    loopback = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    rig.launch(
        "s3",
        [
            program("weed"),
            "server",
            "-s3",
            f"-dir={rig.folder}/s3",
            "-master.volumeSizeLimitMB=64",
            *loopback,
            *flags,
        ],
    )
    wait_for(lambda: listens(f"127.0.0.1:{ports['s3.port']}"), "the S3 server", 90)
    url = f"s3://profiles/cluster?scheme=http&endpoint_override=127.0.0.1:{ports['s3.port']}&region=us-east-1"
    fs.FileSystem.from_uri(f"{url}&allow_bucket_creation=true")[0].create_dir("profiles")
    return url


def start_dask(rig):
    address, dask = f"127.0.0.1:{rig.free_port()}", [sys.executable, "-m", "dask"]
    quiet = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    rig.launch("dask", [*dask, "scheduler", f"--host={address}", *quiet])
    for worker in ("dask-a", "dask-b"):
        own = ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", f"--local-directory={rig.folder}"]
        rig.launch(worker, [*dask, "worker", f"tcp://{address}", *own, *quiet])
    wait_for(lambda: listens(address), "the scheduler")
    return f"tcp://{address}"


def two_aggregators(rig, agent=None, **settings):
    """The answer is the second one's client. The hash gives node0 to the first and node1 to the second."""

    def splits(other):
        choices = [str(in_order_for(node, (Address(rig.data), Address(other)))[0]) for node in NODES]
        return choices == [rig.data, other]

    while not splits(other := f"127.0.0.1:{rig.free_port()}"):
        rig.data = f"127.0.0.1:{rig.free_port()}"
    second = Remote(http := f"127.0.0.1:{rig.free_port()}")
    rig.start_broker()
    rig.start_aggregator(name="a", **settings)
    rig.start_aggregator(
        "second", name="b", store=rig.folder / "store-b", listen=other, http=http, **settings
    )
    for node in NODES:
        rig.start_agent(node, aggregator=f"{rig.data},{other}", **agent or {})
    rig.await_nodes(*NODES)
    wait_for(lambda: sum(node.uplink == "connected" for node in second.nodes()) == 2, "both uplinks")
    return second


def test_s3_and_dask_give_the_tables_and_findings_of_one_machine(rig, tmp_path, monkeypatch):
    alone = simulated(tmp_path, JOB)
    scheduler = start_dask(rig)
    second = two_aggregators(rig, dask_scheduler=scheduler, shared_store=start_s3(rig, monkeypatch))
    rig.start("c")
    writes = write_in_pieces(files := tree(tmp_path / "prof-c"), rig.folder / "prof", 20_000)
    for victim in ("dask-a", "second"):
        for _ in islice(writes, 130):
            time.sleep(0.01)
        rig.restart(victim)
    for _ in writes:
        pass
    assert rig.stop("c").verdict == "complete"
    assert wait_for(lambda: second.wait("c"), "the second aggregator").verdict == "complete"
    second.rebuild("c")
    assert [path.name for path in (rig.folder / "store/captures/c/nodes").iterdir()] == ["node0"]
    for asked in (rig.remote, second):
        rig.remote = asked
        for table in ("tasks", "hccl_tasks", "planes", "collectives", "links"):
            assert rig.rows("c", sql := f"SELECT * FROM {table} ORDER BY ALL") == alone.rows(sql)
        assert rig.report("c")["findings"] == alone.report()["findings"] != []
    second.export("c", Export("raw"), tmp_path / "raw")
    assert {name.split("/", 1)[1]: data for name, data in tree(tmp_path / "raw").items()} == files
    with Client(scheduler) as dask:
        assert sum(dask.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


def test_agents_of_a_lost_aggregator_move_and_resend_fills_the_gap(rig, tmp_path):
    simulated(tmp_path, JOB)
    second = two_aggregators(rig, {"failover": 1}, shared_store=rig.folder / "shared")
    rig.start("c")
    files = tree(tmp_path / "prof-c")
    plant({name: data for name, data in files.items() if "end_info" not in name}, rig.folder / "prof")
    wait_for(lambda: any(node.bytes > 10**6 for node in second.status("c").nodes[1:]), "node1's data")
    rig.end("second")
    shutil.rmtree(rig.folder / "store-b")
    plant({name: data for name, data in files.items() if "end_info" in name}, rig.folder / "prof")
    assert rig.stop("c").verdict == "incomplete"
    assert "c: complete" in rig.cli("resend", "c").stdout
    assert rig.stored("c", "node1") == tree(tmp_path / "prof-c/node1")

    rig.restart("second")
    wait_for(
        lambda: [c.verdict for c in second.captures()] == ["complete"], "a new aggregator to learn of it"
    )
    rig.cli("delete", "c")
    wait_for(lambda: not second.captures(), "the deletion to spread")
