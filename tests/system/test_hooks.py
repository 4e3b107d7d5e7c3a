"""Each hook, from `start` to a queryable table, against a stand-in for the vendor's program."""

import json
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from msprof_agent.simulate.rig import wait_for
from tests.support.needs import PROJECT
from tests.support.torch_worker import TorchWorker

pytestmark = pytest.mark.slow

STAND_IN = [sys.executable, str(PROJECT / "tests/support/stand_ins.py")]
COUNT = "SELECT count(*) AS n FROM ge_step"
RECORDS_IN_A_RUN = 5


def msprof(mood):
    workers = ["printf", r"101 0\n102 1\n103 2\n"]
    return {
        "hook": "msprof",
        "msprof_command": json.dumps([*STAND_IN, "msprof", mood]),
        "msprof_pids_command": json.dumps(workers),
    }


def with_agent(cluster, node, **settings):
    cluster.start_agent(node, **settings)
    cluster.await_nodes(node)


@contextmanager
def status_file(folder, worker, master):
    """The file by which a worker of a two-rank job is watched, rewritten as a running job's is."""
    began = time.time_ns() // 10**6
    file = folder / f"torch_hccl_status-{worker.rank}_{master}_{worker.device}_2_{worker.pid}_{began}.log"
    folder.mkdir(parents=True)
    ending = threading.Event()

    def write():
        for seq in range(1, 600):
            operation = {"seq": seq, "op_type": "ALLREDUCE", "pg_id": "0", "comm_ids": "all", "status": "end"}
            status = {"last_comm_op": [operation], "is_master": False, "exception_message": ""}
            file.write_text(json.dumps(status | {"global_pg_end_time": began}))
            if ending.wait(0.3):
                return

    writer = threading.Thread(target=write)
    writer.start()
    yield
    ending.set()
    writer.join()


def test_a_start_for_one_job_never_starts_the_others_profiler(cluster):
    config, status, nodes = cluster.folder / "configs", cluster.folder / "status", ("a0", "a1")
    jobs = {"llama": [], "qwen": []}
    with ExitStack() as stack:
        for rank, node in enumerate(nodes):
            for device, (job, workers) in enumerate(jobs.items()):
                place = {"pid": 5_000_000 + device, "device": device, "output": cluster.watched(node)}
                workers.append(stack.enter_context(TorchWorker(config / job, node, rank, **place)))
                stack.enter_context(status_file(status / node / job, workers[-1], "10.0.0.1"))
            with_agent(cluster, node, hook="torch_npu", torch_config_dir=config, job_status=status / node)

        def watched():
            return [len(job["workers"]) for job in json.loads(cluster.cli("jobs", "--json").stdout)]

        wait_for(lambda: watched() == [2, 2], "both jobs")
        assert "those watched are llama@" in cluster.cli("start", "one", "--job", "lama", status=1).stderr
        options = ("--steps", 3, "--shapes", "--label", "commit=4f2a", "--wait")
        cluster.cli("start", "one", "--job", "qwen@10.0.0.1", *options, env={"SUDO_USER": "operator7"})
    assert [len(worker.profiles) for worker in jobs["llama"]] == [0, 0]
    asked = [profile for worker in jobs["qwen"] for profile in worker.profiles]
    assert [(profile["active"], profile["record_shapes"]) for profile in asked] == [(3, True)] * 2
    ended = cluster.remote.status("one")
    assert (ended.verdict, ended.records) == ("complete", 2 * RECORDS_IN_A_RUN)
    assert [list(node.devices) for node in ended.nodes] == [[1], [1]]
    for command in (["status", "one"], ["captures"]):
        shown = cluster.cli(*command).stdout
        assert ("commit=4f2a" in shown, "operator7" in shown) == (True, True)


def test_four_agents_on_one_config_folder_take_fifty_starts(cluster):
    config, nodes = cluster.folder / "shared-config", [f"s{rank}" for rank in range(4)]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(TorchWorker(config, node, rank, output=cluster.watched(node)))
            for rank, node in enumerate(nodes)
        ]
        for node in nodes:
            cluster.start_agent(node, hook="torch_npu", torch_config_dir=config, torch_steps=1)
        cluster.await_nodes(*nodes)
        for number in range(50):
            receipts = cluster.start(f"turn{number}", nodes=nodes)
            for rank, receipt in enumerate(receipts.nodes):
                assert f"rank {rank} on {receipt.node}: Start Dynamic Profiler" in receipt.message
            cluster.remote.command(type="stop", capture=f"turn{number}")
        assert cluster.remote.wait("turn49").verdict == "complete"
    assert [len(worker.profiles) for worker in workers] == [50] * 4
    for node in nodes:
        cluster.end(node)


def test_torch_npu_with_no_job_fails_frees_the_devices_and_withdraws(cluster):
    (folder := cluster.folder / "unread").mkdir()
    with_agent(cluster, "jobless", hook="torch_npu", torch_config_dir=folder, hook_timeout=1)
    for name in ("jobless", "again"):
        assert "PROF_CONFIG_PATH" in cluster.cli("start", name, "--nodes", "jobless", status=3).stdout
    assert json.loads((folder / "profiler_config.json").read_text())["start_step"] == 0


def test_msprof_attaches_to_the_listed_devices_workers(cluster):
    with_agent(cluster, "dynamic", **msprof("willing"))
    [receipt] = cluster.start("attached", nodes=["dynamic"], devIdList=[0, 2]).nodes
    assert "started in 2 workers" in receipt.message
    assert cluster.stop("attached").verdict == "complete"
    assert cluster.rows("attached", COUNT) == [{"n": 2 * RECORDS_IN_A_RUN}]


def test_an_agents_restart_under_msprof_starts_a_second_profile_and_says_so(cluster):
    with_agent(cluster, "restarted", **msprof("willing"))
    cluster.start("twice", nodes=["restarted"], devIdList=[0])
    cluster.end("restarted", signal.SIGTERM)
    cluster.restart("restarted")
    wait_for(lambda: len(list(cluster.watched("restarted").iterdir())) == 2, "the second run")
    status = cluster.stop("twice")
    assert "the time between them is not profiled" in "".join(status.nodes[0].notes)
    assert status.records == 2 * RECORDS_IN_A_RUN


def test_a_command_gets_values_as_arguments_and_variables_with_no_shell(cluster):
    words = [*STAND_IN, "command", "willing", "{output}", "{capture}", "$(id) {switches}"]
    with_agent(cluster, "any", hook="command", start_command=json.dumps(words), stop_command='["false"]')
    [receipt] = cluster.start("own", nodes=["any"], devIdList=[0, 3], profSwitch="hccl").nodes
    assert receipt.message.endswith('["own", "$(id) hccl,model-load,op-detail", "0,3"]')
    assert "failed to stop" in "".join(cluster.stop("own").nodes[0].notes)
    assert cluster.rows("own", COUNT) == [{"n": RECORDS_IN_A_RUN}]
