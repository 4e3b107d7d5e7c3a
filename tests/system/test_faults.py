"""Real daemons, under the faults that need them: absences, stepped clocks, hung mounts and shared folders."""

import signal
import subprocess

import pytest

from msprof_agent.simulate.rig import PROGRAM, wait_for
from tests.support.cluster import cli, plant
from tests.support.runs import STREAM, stated_run
from tests.support.stores import steps

pytestmark = pytest.mark.slow

UNRELIABLE_AGENT = """
import os, pathlib, sys, time
folder = pathlib.Path(sys.argv.pop())
wall, scandir = time.time, os.scandir
time.time = lambda: wall() - 3600 * (folder / "step").exists()
def hanging(path):
    while str(path).rstrip("/").endswith("/mount") and (folder / "hang").exists():
        time.sleep(0.1)
    return scandir(path)
os.scandir = hanging
from msprof_agent.cli import main
main()
"""
"""An agent whose clock is an hour behind while a file `step` exists, and whose `mount` hangs on `hang`."""


def up_with_an_unreliable_agent(rig):
    rig.up()
    rig.watched("n0").mkdir(parents=True)
    flags = ["--node", "n0", "--state", rig.folder / "state", "--watch", rig.watched("n0")]
    flags += ["--broker", f"mqtt://{rig.broker}", "--aggregator", rig.data]
    rig.launch("n0", [PROGRAM[0], "-c", UNRELIABLE_AGENT, "agent", *map(str, flags), str(rig.folder)])
    rig.await_nodes("n0")


def test_a_duration_survives_a_clock_that_steps_back_and_a_hung_mount_harms_only_itself(rig):
    up_with_an_unreliable_agent(rig)
    rig.start("stepped", durationSeconds=2)
    (rig.folder / "step").touch()
    plant(stated_run(), rig.watched("n0"))
    assert rig.remote.wait("stepped").verdict == "complete"

    rig.start("hung")
    (rig.folder / "hang").touch()
    plant(stated_run("mount/PROF_2", pid=2) | stated_run("other/PROF_3", pid=3), rig.watched("n0"))
    assert rig.remote.command(type="stop", capture="hung").all_accepted
    status = rig.remote.wait("hung")
    assert (status.verdict, status.records) == ("incomplete", 10)
    assert [problem.source for problem in status.problems] == ["n0/mount"]


def test_a_stop_is_owed_to_an_absent_node_even_after_a_delete(rig):
    rig.up("n0", aggregator={"silent": 1})
    rig.start("c")
    plant(stated_run(ended=False), rig.watched("n0"))
    rig.await_bytes("c")
    rig.end("n0")
    wait_for(lambda: rig.remote.status("c").nodes[0].activity == "offline", "the node to show as offline")
    assert rig.stop("c").verdict == "unknown"
    rig.remote.delete("c")
    rig.restart("aggregator")
    plant({f"PROF_1/device_0/data/{STREAM}0": steps(5, 10)}, rig.watched("n0"))
    rig.restart("n0")

    def has_let_go():
        return any(node.online and node.captures["c"].phase == "ended" for node in rig.remote.nodes())

    wait_for(has_let_go, "the node to end the capture")
    rig.start("next")
    rig.stop("next")
    assert [capture.capture for capture in rig.remote.captures()] == ["next"]


def test_on_a_shared_folder_each_run_is_stored_once_under_the_host_that_wrote_it(rig):
    (shared := rig.folder / "shared").mkdir()
    rig.up("n0", "n1", watch=shared)
    rig.start("c")
    files = stated_run("a", "n0") | stated_run("b", "n1") | stated_run("c", "a-pod")
    plant(files, shared)
    rig.await_bytes("c")
    (shared / "b").rename(shared / "renamed")
    status = rig.stop("c")
    assert (status.verdict, status.bytes) == ("complete", sum(map(len, files.values())))
    rows = rig.rows("c", "SELECT node, count(*) AS n FROM ge_step GROUP BY 1 ORDER BY 1")
    assert rows == [{"node": node, "n": 10} for node in ("a-pod", "n0", "n1")]


def test_a_refusal_and_a_changed_file_reach_the_verdict_and_the_tables_count_once(rig):
    rig.up("n0", "n1")
    rig.start("busy", nodes=["n1"])
    rig.remote.command(type="start", capture="c")
    plant(stated_run(records=200), rig.watched("n0"))
    wait_for(lambda: rig.remote.status("c").records == 200, "the records")
    with (rig.watched("n0") / f"PROF_1/device_0/data/{STREAM}0").open("r+b") as file:
        file.seek(1000)
        file.write(b"!")
    shown = rig.cli("stop", "c", status=3).stdout
    assert "c: incomplete, 200 records" in shown
    assert "from 1 of 2 nodes" in shown
    assert "n0: it changed after it was read" in shown
    assert "n1: it refused the start" in shown
    assert rig.rows("c", "SELECT count(*) AS n FROM ge_step") == [{"n": 200}]


def test_a_raw_export_holds_every_file_whatever_the_folders_are_called(tmp_path):
    plant(files := stated_run("mindstudio_profiler_runs/sqlite/PROF_1"), tmp_path / "prof")
    cli("import", "c", tmp_path / "prof", "--store", tmp_path / "store")
    cli("export", "c", "--format", "raw", "--out", tmp_path / "out", "--store", tmp_path / "store")
    assert {name: (tmp_path / "out/n0/import" / name).read_bytes() for name in files} == files


INTERRUPTED_EXPORT = """
import os, signal, threading
from msprof_agent.reports import capture_service
def endless(tables, *_):
    # DuckDB looks for signals only between tasks, and a worker thread would take this query as one.
    tables.execute("SET threads = 1")
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    tables.execute("SELECT max(hash(range)) FROM range(1000000000000)").fetchall()
capture_service.export_parquet = endless
from msprof_agent.cli import main
main()
"""


def test_ctrl_c_inside_a_query_of_an_export_is_one_line(tmp_path):
    plant(stated_run(), tmp_path / "prof")
    cli("import", "c", tmp_path / "prof", "--store", tmp_path / "store")
    arguments = [
        "export",
        "c",
        "--format",
        "parquet",
        "--out",
        tmp_path / "out",
        "--store",
        tmp_path / "store",
    ]
    done = subprocess.run(
        [PROGRAM[0], "-c", INTERRUPTED_EXPORT, *arguments],
        capture_output=True,
        text=True,
        timeout=30,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr.strip()) == (130, "error: interrupted")
