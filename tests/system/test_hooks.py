"""Each hook, from `start` to a queryable table, against a stand-in for the vendor's program."""

import json
import sys

import psutil
import pytest

from msprof_agent.simulate.rig import wait_for
from tests.support.needs import PROJECT

STAND_IN = [sys.executable, str(PROJECT / "tests/support/stand_ins.py")]
COUNT = "SELECT count(*) AS n FROM ge_step"


def msprof(mood):
    workers = ["printf", r"101 0\n102 1\n103 2\n"]
    return {
        "hook": "msprof",
        "msprof_command": json.dumps([*STAND_IN, "msprof", mood]),
        "msprof_pids_command": json.dumps(workers),
    }


def command(mood):
    words = [*STAND_IN, "command", mood, "{output}", "{capture}", "$(id) {switches}"]
    return {"hook": "command", "start_command": json.dumps(words)}


def with_agent(cluster, node, **settings):
    cluster.start_agent(node, **settings)
    cluster.await_nodes(node)


def test_torch_npu_starts_twice_in_a_row_and_the_duration_counts_from_its_receipt(cluster):
    (folder := cluster.folder / "dynamic").mkdir()
    cluster.launch("job", [*STAND_IN, "torch", str(folder)])
    with_agent(cluster, "torch", hook="torch_npu", torch_config_dir=folder)
    for name in ("first", "second"):
        [receipt] = cluster.start(name, nodes=["torch"], durationSeconds=1).nodes
        assert "Start Dynamic Profiler at" in receipt.message
        assert cluster.remote.wait(name).verdict == "complete"
        assert cluster.rows(name, COUNT) == [{"n": 5}]
    assert json.loads((folder / "profiler_config.json").read_text())["start_step"] == 0


def test_torch_npu_with_no_job_fails_and_disarms(cluster):
    (folder := cluster.folder / "unread").mkdir()
    with_agent(cluster, "jobless", hook="torch_npu", torch_config_dir=folder, hook_timeout=0.5)
    assert "PROF_CONFIG_PATH" in cluster.cli("start", "jobless", "--nodes", "jobless", status=3).stdout
    assert json.loads((folder / "profiler_config.json").read_text())["start_step"] == 0


def test_msprof_attaches_to_the_listed_devices_workers_and_quits(cluster):
    with_agent(cluster, "dynamic", **msprof("willing"))
    assert (
        "started in 2 workers"
        in cluster.start("attached", nodes=["dynamic"], devIdList=[0, 2]).nodes[0].message
    )
    assert cluster.stop("attached").verdict == "complete"
    assert cluster.rows("attached", COUNT) == [{"n": 10}]
    heard = (cluster.folder / "prof/heard").read_text().splitlines()
    assert [line for line in heard if line.startswith("103")] == ["103 start", "103 stop", "103 quit"]
    assert not [line for line in heard if line.startswith("102")]


def test_a_command_gets_values_as_arguments_and_variables_with_no_shell(cluster):
    with_agent(cluster, "any", **command("willing"), stop_command='["false"]')
    [receipt] = cluster.start("own", nodes=["any"], devIdList=[0, 3], profSwitch="hccl").nodes
    assert receipt.message.endswith('["own", "$(id) hccl,model-load,op-detail", "0,3"]')
    assert "failed to stop" in "".join(cluster.stop("own").nodes[0].notes)
    assert cluster.rows("own", COUNT) == [{"n": 5}]


@pytest.mark.parametrize(
    ("hook", "mood", "message"),
    [
        (msprof, "refusing", "device has not been set up"),
        (msprof, "dying", "cannot connect to the process"),
        (msprof, "slow", "no receipt within 1.5 s"),
        (command, "refusing", "exited with 1: no such job"),
        (command, "dying", "killed by signal 9"),
        (command, "slow", "no receipt within 1.5 s"),
    ],
)
def test_a_failure_reaches_the_operator_frees_the_devices_and_leaves_no_process(cluster, hook, mood, message):
    node = f"{hook.__name__}-{mood}"
    with_agent(cluster, node, hook_timeout=1.5 if mood == "slow" else 30, **hook(mood))
    [receipt] = cluster.remote.command(type="start", capture=node, nodes=[node], devIdList=[1]).nodes
    assert (receipt.error, message in receipt.message) == ("PROF_ERROR_FAILURE", True), receipt
    wait_for(lambda: not psutil.Process(cluster.processes[node].pid).children(), "its processes to end")
    wait_for(
        lambda: not any(status.captures for status in cluster.remote.nodes() if status.node == node),
        "free devices",
    )
    cluster.end(node)
