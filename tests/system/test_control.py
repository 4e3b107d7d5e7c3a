"""Commands, through a real broker."""

import json
import re
import shlex
import struct
import subprocess
from itertools import count

import pytest

from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import Operator, plant
from tests.support.needs import PROJECT, program
from tests.support.stores import finished_run, steps

pytestmark = pytest.mark.slow

NAMES = (f"c{n}" for n in count())


@pytest.fixture
def operator(cluster):
    """The agents are shared, so a test finds them finalized and leaves them so."""

    def finalize():
        for node in ("node0", "node1"):
            connected.ask(node, type="finalize")

    with Operator(cluster.broker) as connected:
        finalize()
        yield connected
        finalize()


def start(**fields):
    return {"type": "start", **fields}


def devices_of(cluster, node):
    [status] = [status for status in cluster.remote.nodes() if status.node == node]
    return {device: state for device, state in status.devices.items() if state.capture}


@pytest.mark.parametrize(
    ("before", "command", "error"),
    [
        ([], b"not json", "PARAM_INVALID"),
        ([], {"type": "pause"}, "PARAM_INVALID"),
        ([], start(profSwitch=0), "PARAM_INVALID"),
        ([], start(devIdList=[]), "PARAM_INVALID"),
        ([], start(devIdList=list(range(65))), "PARAM_INVALID"),
        ([], start(devIdList=[1, 1]), "PARAM_INVALID"),
        ([], start(devIdList=[1], devNums=2), "PARAM_INVALID"),
        ([{"type": "init"}], {"type": 0}, "REPEAT_INIT"),
        ([start(profSwitch="hccl")], {"type": "stop", "profSwitch": "aicpu"}, "CONFIG_INVALID"),
        ([], start(config="{not json"), "CONFIG_INVALID"),
        ([], start(config=2020), "CONFIG_INVALID"),
        ([start(capture="used"), {"type": "stop"}], start(capture="used"), "CONFIG_INVALID"),
        ([], start(dump="data"), "DIR_NO_ACCESS"),
        ([start()], {"type": "subscribe", "modelId": 1}, "FAILURE"),
        ([{"type": "subscribe", "modelId": 1}], start(), "FAILURE"),
        ([], start(expiresAt=1), "FAILURE"),
        ([], {"type": "finalize"}, "NOT_INITED"),
        ([], start(devIdList=[65]), "DEVICE_INVALID"),
        ([], start(devIdList=[8]), "DEVICE_INVALID"),
        ([], start(profSwitch="hccl,teleport"), "UNSUPPORTED"),
        ([], start(profSwitch=1 << 40), "UNSUPPORTED"),
        ([], start(aicoreMetrics=77), "UNSUPPORTED"),
        ([start(devIdList=[0, 1])], start(devIdList=[1, 2]), "REPEAT_START"),
        ([start(devIdList=[0])], {"type": "stop", "devIdList": [1]}, "NOT_STARTED"),
        ([], {"type": "unsubscribe", "modelId": 1}, "NOT_STARTED"),
    ],
)
def test_each_misuse_gets_its_code(operator, before, command, error):
    for earlier in before:
        assert operator.ask("node0", earlier)["code"] == 0
    assert operator.ask("node0", command)["error"] == f"PROF_ERROR_{error}"


def test_a_watched_folder_that_is_gone_is_refused(cluster, operator):
    moved = cluster.watched("node1").rename(cluster.folder / "moved")
    reply = operator.ask("node1", start())
    moved.rename(cluster.watched("node1"))
    assert (reply["code"], str(cluster.watched("node1")) in reply["message"]) == (4, True)


def test_require_init_and_the_2021_layout_are_settings(rig):
    rig.start_broker()
    rig.start_agent("n0", require_init=True, switch_layout=2021)
    wait_for(lambda: "connected to the broker" in rig.log("n0"), "the agent")
    with Operator(rig.broker) as operator:
        assert operator.ask("n0", start())["error"] == "PROF_ERROR_NOT_INITED"
        assert operator.ask("n0", type="init")["code"] == 0
        assert "switches hccl," in operator.ask("n0", start(profSwitch="0x20", devIdList=[0]))["message"]
        assert (
            "runtime-api"
            in operator.ask("n0", start(profSwitch=0x20, switchLayout=2020, devIdList=[1]))["message"]
        )


@pytest.mark.parametrize(
    "junk",
    [
        bytes(range(256)),
        b"\xff" * 288,
        b" " * 5_000_000 + b"{}",
        b"[" * 100_000,
        b'{"a":' * 200 + b"1" + b"}" * 200,
        b"[]",
        b'{"type": ["start"]}',
        b'{"type": "start", "devIdList": {"0": 1}}',
        b'{"type": "start", "capture": "../../etc"}',
        b'{"type": "start", "durationSeconds": 1e999}',
        b'{"type": "start", "id": {"x": 1}, "nodes": 5}',
        b'{"type": "start", "capture": "\\ud800"}',
    ],
    ids=range(12),
)
def test_junk_is_refused_and_the_agent_goes_on(cluster, operator, junk):
    with cluster.memory_capped("node0"):
        assert operator.ask("node0", junk)["code"] == 1
    assert operator.ask("node0", type="init")["code"] == 0


def test_a_repeated_command_answers_as_the_first_did(operator):
    first = operator.ask("node0", start(id="once", devIdList=[0]))
    assert operator.ask("node0", start(id="once", devIdList=[0])) == first
    assert operator.ask("node0", start(capture=first["capture"], nodes=["node0"], devIdList=[0]))["code"] == 0
    for _ in range(2):
        assert operator.ask("node0", type="stop", capture=first["capture"])["code"] == 0


def test_a_start_for_all_needs_a_name(operator):
    operator.publish("all", start())
    assert [operator.replies.get(timeout=20)["code"] for _ in range(2)] == [1, 1]


def test_todays_longer_handle_is_read(operator):
    handle = struct.pack("<QQI64III", 0x1000, 0, 1, 5, *[0] * 63, 0xFFFFFFFF, 1).ljust(5424, b"/")
    assert "devices 5, switches hccl" in operator.ask("node0", handle)["message"]


def test_disjoint_captures_run_side_by_side_and_a_stop_may_name_some_devices(cluster, operator):
    cluster.cli("start", "left", "--nodes", "node0", "--devices", "0-1", "--switch", "Task Time")
    cluster.cli("start", "right", "--nodes", "node0", "--devices", "2", "--aicore-metrics", "memory")
    assert (
        "REPEAT_START" in cluster.cli("start", "third", "--nodes", "node0", "--devices", "1", status=3).stdout
    )
    for device in range(3):
        plant(
            finished_run(
                {f"Framework.step_info.{device}.slice_0": steps(device + 1)}, f"PROF_d{device}", device
            ),
            cluster.watched("node0"),
        )
    assert "stopped: left on devices 0" in cluster.cli("stop", "left", "--devices", "0").stdout
    wait_for(lambda: devices_of(cluster, "node0").keys() == {1, 2}, "the status")
    held = devices_of(cluster, "node0")
    assert (held[1].switches, held[2].metrics) == (["model-load", "op-detail", "task-time"], "Memory")
    assert "left: complete, 3 records" in cluster.cli("stop", "left", "--devices", "1").stdout
    assert cluster.stop("right").records == 3
    assert "third" not in [capture.capture for capture in cluster.remote.captures()]
    while not operator.replies.empty():
        operator.replies.get()


def test_subscribe_ships_every_byte_and_shows_one_model(cluster):
    other_model = steps(3).replace(b"ZZ\x19\0\x01", b"ZZ\x19\0\x07")
    cluster.cli("start", "model", "--nodes", "node1", "--model-id", "7")
    plant(
        files := finished_run({"Framework.step_info.0.slice_0": steps(5) + other_model}, "PROF_m"),
        cluster.watched("node1"),
    )
    assert cluster.stop("model").verdict == "complete"
    assert cluster.stored("model", "node1") == files
    assert cluster.rows("model", "SELECT model_id, count(*) AS n FROM ge_step GROUP BY 1") == [
        {"model_id": 7, "n": 3}
    ]


def test_another_clients_start_expects_those_online_and_lists_the_idle(cluster, operator):
    operator.publish("all/foreign", start())
    assert {operator.replies.get(timeout=20)["code"] for _ in range(2)} == {0}
    plant(finished_run({"Framework.step_info.0.slice_0": steps(5)}, "PROF_f"), cluster.watched("node0"))
    operator.publish("all/foreign", {"type": "stop"})
    assert {operator.replies.get(timeout=20)["code"] for _ in range(2)} == {0}
    status = cluster.overheard("foreign")
    assert (status.verdict, [node.state for node in status.nodes]) == ("complete", ["closed", "idle"])


def test_a_named_node_that_brings_nothing_makes_it_incomplete(cluster):
    cluster.start("named", nodes=["node0", "node1"])
    plant(finished_run({"Framework.step_info.0.slice_0": steps(5)}, "PROF_n"), cluster.watched("node0"))
    assert "node1: no run appeared or grew" in cluster.cli("stop", "named", status=3).stdout


def test_the_same_start_again_is_harmless_while_it_runs_and_refused_afterwards(cluster):
    assert cluster.cli("start", "twice").stdout == cluster.cli("start", "twice").stdout
    assert "has been used" in cluster.cli("start", "twice", "--devices", "1", status=2).stderr
    cluster.stop("twice")
    assert "has been used" in cluster.cli("start", "twice", status=2).stderr


def test_max_records_ends_a_capture(cluster):
    cluster.cli("start", "few", "--nodes", "node0", "--max-records", "7")
    plant(finished_run({"Framework.step_info.0.slice_0": steps(50)}, "PROF_few"), cluster.watched("node0"))
    status = cluster.remote.wait("few")
    assert (status.verdict, status.records) == ("cut", 7)


def test_dump_files_are_shipped_when_asked_for(rig):
    (dumps := rig.folder / "dumps").mkdir()
    (dumps / "old.bin").write_bytes(b"old")
    rig.up("n0", exception_dump=dumps).start("c", dump="exception")
    (dumps / "core.bin").write_bytes(b"\1\2\3")
    assert rig.stop("c").verdict == "complete"
    assert [path.name for path in (rig.folder / "store/captures/c/nodes/n0/raw/dumps").iterdir()] == [
        "core.bin"
    ]


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        (
            '\ufeff{"profiler": {"switch": "ON", "output": "/x",\r\n"hccl": "on", "aic_metrics": "Memory"}}',
            "acl-api,aicore-metrics,hccl,",
        ),
        (
            '{"startCfg": [{"jobID": "1", "deviceID": "3", "features": [{"name": "training_trace"}]}]}',
            "devices 3, switches model-load,op-detail,training-trace",
        ),
    ],
)
def test_config_json_takes_settings_that_people_have(cluster, tmp_path, content, answer):
    name = next(NAMES)
    (tmp_path / "acl.json").write_text(content)
    assert (
        answer
        in cluster.cli("start", name, "--nodes", "node0", "--config-json", tmp_path / "acl.json").stdout
    )
    cluster.stop(name)


def test_a_bad_config_json_is_named(cluster, tmp_path):
    (tmp_path / "acl.json").write_text('{"profiler": {"switch": "maybe"}}')
    shown = cluster.cli("start", "x", "--config-json", tmp_path / "acl.json", status=2).stderr
    assert "acl.json: bad profiler JSON: \"switch\" is 'maybe'" in shown


def test_the_documented_mosquitto_pub_examples_work(cluster, operator):
    examples = re.findall(
        r"^mosquitto_pub (?:.*\\\n)*.*", (PROJECT / "docs/control.md").read_text(), re.MULTILINE
    )
    host, port = cluster.broker.split(":")
    assert len(examples) >= 3
    for example in examples:
        arguments = shlex.split(example.replace("\\\n", "").replace("npu01", "node0"))[1:]
        subprocess.run([program("mosquitto_pub"), "-h", host, "-p", port, *arguments], check=True)
        for _ in range(2 if "cmd/all" in example else 1):
            assert operator.replies.get(timeout=20)["code"] == 0, example


def test_a_stop_of_some_devices_leaves_the_others_before_any_status_shows_the_start(rig):
    def accept(client, _, message):
        reply = {"id": json.loads(message.payload)["id"], "node": "slow", "capture": "c"}
        client.publish("msprof/reply/slow", json.dumps(reply))

    with Operator(rig.up().broker) as node:
        node.client.message_callback_add("msprof/cmd/slow", accept)
        node.client.subscribe("msprof/cmd/slow")
        node.client.publish("msprof/status/slow", '{"node": "slow", "online": true}', retain=True)
        rig.await_nodes("slow")
        rig.start("c")
        assert rig.remote.command(type="stop", capture="c", devIdList=[0]).running
