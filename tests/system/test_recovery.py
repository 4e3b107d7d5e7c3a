"""Real processes that are killed, go missing, or run out of room."""

import json
import shutil
import signal
import socket
import time
from random import Random

import psutil
import pytest

from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import Operator, plant, write_in_pieces
from tests.support.needs import program
from tests.support.stores import finished_run, steps

pytestmark = pytest.mark.slow

STREAM = "Framework.step_info.0.slice_"


def noisy_run(megabytes, name="PROF_1"):
    random = Random(name)
    return finished_run({f"aicore.data.0.slice_{n}": random.randbytes(10**6) for n in range(megabytes)}, name)


def node_status(rig, node):
    return next(status for status in rig.remote.nodes() if status.node == node)


def test_kill_9_of_each_process_in_mid_capture_leaves_every_byte_stored_once(rig):
    program("mosquitto")
    rig.up("n0").start("c")
    files = finished_run({f"{STREAM}{n}": steps(2000, 2000 * n) for n in range(10)})
    writes = write_in_pieces(files, rig.watched("n0"), 10_007)

    def write_some():
        for _ in range(20):
            next(writes)
            time.sleep(0.01)

    for victim in ("n0", "aggregator", "broker"):
        write_some()
        rig.restart(victim)
        write_some()
        rig.await_nodes("n0")
    rig.end("aggregator")
    write_some()
    rig.restart("n0")
    for _ in writes:
        pass
    rig.restart("aggregator")
    rig.await_nodes("n0")
    status = rig.stop("c")
    assert (status.verdict, status.records, status.bytes) == (
        "complete",
        20_000,
        sum(map(len, files.values())),
    )
    assert rig.stored("c", "n0") == files
    assert rig.rows("c", "SELECT count(*) AS n, count(DISTINCT cur_iter_num) AS d FROM ge_step") == [
        {"n": 20_000, "d": 20_000}
    ]


def test_an_agent_starts_alone_obeys_without_an_aggregator_and_keeps_its_deadline_across_a_restart(rig):
    rig.start_agent("n0")
    wait_for(lambda: "no connection to the broker" in rig.log("n0"), "the agent to miss its broker")
    rig.start_broker()
    wait_for(lambda: "connected to the broker" in rig.log("n0"), "the agent to connect")
    with Operator(rig.broker) as operator:
        assert operator.ask("n0", type="start", capture="c", nodes=["n0"], durationSeconds=2)["code"] == 0
    plant(files := finished_run({f"{STREAM}0": steps(9)}), rig.watched("n0"))
    rig.end("broker")
    rig.restart("n0")
    wait_for(lambda: "capture closed" in rig.log("n0"), "the duration to end it")
    assert rig.end("n0", signal.SIGTERM) == 0
    rig.restart("n0")
    rig.start_aggregator()
    assert rig.overheard("c").verdict == "complete"
    assert rig.stored("c", "n0") == files


def test_a_node_that_was_away_joins_and_one_that_stays_away_makes_it_unknown(rig):
    rig.up("n0", aggregator={"silent": 1})
    shown = rig.cli("start", "c", "--nodes", "n[0-2]", status=3).stdout
    assert shown.count("silent: it is offline") == 2
    rig.start_agent("n1", drain=1)
    wait_for(lambda: "capture started" in rig.log("n1"), "n1 to join")
    for node in ("n0", "n1"):
        plant(finished_run({f"{STREAM}0": steps(9)}), rig.watched(node))
    shown = rig.cli("stop", "c", status=3).stdout
    assert "c: unknown, 18 records" in shown
    assert "n2: it has not closed the capture" in shown
    rig.end("n1")
    wait_for(lambda: not node_status(rig, "n1").online, "the last will")


def test_retained_commands_are_not_obeyed(rig):
    rig.start_broker()
    with Operator(rig.broker) as operator:
        operator.publish("n0", {"type": "start", "capture": "stale"}, retain=True)
        rig.start_agent("n0")
        wait_for(lambda: "connected to the broker" in rig.log("n0"), "the agent")
        assert operator.ask("n0", type="stop", id="probe")["error"] == "PROF_ERROR_NOT_STARTED"


def test_resend_refills_a_store_that_was_lost(rig):
    rig.up("n0").start("c")
    plant(files := finished_run({f"{STREAM}{n}": steps(99, n) for n in range(3)}), rig.watched("n0"))
    rig.stop("c")
    rig.end("aggregator")
    shutil.rmtree(rig.folder / "store")
    rig.restart("aggregator")
    rig.await_nodes("n0")
    assert "c: complete" in rig.cli("resend", "c").stdout
    assert rig.stored("c", "n0") == files

    rig.cli("delete", "c")
    (rig.watched("n0") / f"PROF_1/device_0/data/{STREAM}1").unlink()
    shown = rig.cli("resend", "c", status=3).stdout
    assert f"n0 n0/PROF_1/device_0/data/{STREAM}1, bytes 0 to 6336" in shown
    assert "n0: these bytes never arrived" in shown
    assert "remembers nonesuch" in rig.cli("resend", "nonesuch", status=1).stderr


def test_a_socket_that_was_open_at_a_kill_is_a_gap(rig):
    rig.up("n0").start("c")
    with socket.socket(socket.AF_UNIX) as producer:
        producer.connect(str(rig.socket("n0")))
        producer.sendall(steps(10))
        rig.await_bytes("c", 640)
        rig.restart("n0")
    wait_for(lambda: rig.remote.status("c").problems, "the gap")
    status = rig.stop("c")
    assert status.verdict == "incomplete"
    assert "while this connection was open" in status.problems[0].cause


def test_a_full_spool_drops_socket_records_by_name_and_never_stalls_the_producer(rig):
    rig.up("n0", spool_limit="1MB").start("c")
    rig.end("aggregator")
    noise = Random(0).randbytes
    block = b"".join(b"ZZ\x19\0" + noise(60).replace(b"Z", b"z") for _ in range(16_000))
    with socket.socket(socket.AF_UNIX) as producer:
        producer.settimeout(30)
        producer.connect(str(rig.socket("n0")))
        for _ in range(30):
            producer.sendall(block)
    rig.restart("aggregator")
    rig.await_nodes("n0")
    status = rig.stop("c")
    dropped = sum(int(problem.cause.split()[0]) for problem in status.problems)
    assert status.verdict == "incomplete"
    assert status.records * 64 + dropped == 30 * len(block)


def test_a_spool_larger_than_the_agents_memory_is_sent_after_a_restart(rig):
    rig.up("n0").start("c")
    rig.end("aggregator")
    plant(files := noisy_run(150), rig.watched("n0"))
    spool = rig.folder / "state/n0/spool"
    wait_for(lambda: sum(path.stat().st_size for path in spool.iterdir()) > 150e6, "the spool to fill")
    rig.restart("n0")
    rig.restart("aggregator")
    rig.await_nodes("n0")
    assert rig.stop("c").bytes == sum(map(len, files.values()))
    with open(f"/proc/{rig.processes['n0'].pid}/status") as status:
        peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak_kb < 100_000


def test_a_full_store_holds_agents_back_stays_readable_and_goes_on_after_a_delete(rig):
    rig.up("n0", aggregator={"store_limit": "8MB"}).start("old")
    plant(noisy_run(6) | finished_run({f"{STREAM}0": steps(9)}), rig.watched("n0"))
    rig.stop("old")
    rig.start("new")
    plant(files := noisy_run(6, "PROF_2"), rig.watched("n0"))
    wait_for(
        lambda: any("store is full" in p.cause for p in rig.remote.status("new").problems), "a full store"
    )
    assert rig.remote.status("new").bytes < 4e6
    assert rig.rows("old", "SELECT count(*) AS n FROM ge_step") == [{"n": 9}]
    rig.cli("delete", "old")
    assert rig.stop("new").verdict == "complete"
    assert rig.stored("new", "n0") == files


def test_retention_deletes_by_size_and_by_age(rig):
    def stored():
        return [capture.capture for capture in rig.remote.captures()]

    rig.up("n0", aggregator={"keep_size": "2.5MB"})
    for name in ("a", "b", "c"):
        rig.start(name)
        plant(noisy_run(1, f"PROF_{name}"), rig.watched("n0"))
        rig.stop(name)
    wait_for(lambda: stored() == ["b", "c"], "the oldest to go")
    rig.start("running")
    rig.end("aggregator", signal.SIGTERM)
    rig.start_aggregator(keep_age="0.1s")
    wait_for(lambda: stored() == ["running"], "all that have ended to go")


def test_a_killed_decoder_is_replaced_and_none_outlives_its_aggregator(rig):
    rig.up("n0").start("c")
    plant({f"PROF_1/device_0/data/{STREAM}0": steps(5)}, rig.watched("n0"))
    wait_for(lambda: (status := rig.remote.status("c")).bytes and status.queryable, "the first tables")
    aggregator = psutil.Process(rig.processes["aggregator"].pid)
    for worker in set(aggregator.children(recursive=True)) - set(aggregator.children()):
        worker.kill()
    plant({f"PROF_1/device_0/data/{STREAM}0": steps(5, 5)}, rig.watched("n0"))
    rig.stop("c")
    assert json.loads(rig.cli("query", "c", "SELECT count(*) AS n FROM ge_step", "--json").stdout) == [
        {"n": 10}
    ]
    family = aggregator.children(recursive=True)
    rig.end("aggregator")
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), "its workers to end")


def test_twins_and_shared_folders_get_a_clear_error(rig):
    rig.up("n0")
    cases = {
        "twin": (lambda: rig.start_agent("twin", node="n0"), 2, "already online as n0"),
        "lodger": (
            lambda: rig.start_agent("lodger", state=rig.folder / "state/n0"),
            1,
            "in use by another agent",
        ),
        "second": (lambda: rig.start_aggregator("second"), 1, "in use by another aggregator"),
    }
    for name, (start, status, message) in cases.items():
        start()
        assert rig.processes[name].wait(30) == status
        assert message in rig.log(name).splitlines()[-1]
    wait_for(lambda: node_status(rig, "n0").online, "the first agent to stay")
    assert rig.start("c").nodes[0].node == "n0"
