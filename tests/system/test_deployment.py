"""Installs, units, the container's steps and monitoring."""

import json
import os
import platform
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from msprof_agent.cli import COMMANDS
from msprof_agent.cli import program as commands
from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import plant
from tests.support.needs import PROJECT, program
from tests.support.stores import finished_run, steps

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv", "--quiet"]
UNITS = ["msprof-agent.service", "msprof-aggregator.service"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def checkout(tmp_path):
    """The files that an install needs, in a repository of their own."""
    shutil.copytree(
        PROJECT / "msprof_agent", tmp_path / "src/msprof_agent", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, tmp_path / "src")
    git = [program("git"), "-C", tmp_path / "src", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *step)
    return tmp_path / "src"


def installed(folder, requirement):
    run(*UV, "venv", "--python", sys.executable, folder)
    run(*UV, "pip", "install", "--python", folder, requirement)
    return folder / "bin/msprof-agent"


def test_the_base_install_runs_an_agent_and_a_wheel_with_the_extra_runs_the_demo(checkout, tmp_path, cluster):
    run(*UV, "build", "--wheel", "--out-dir", tmp_path / "dist", checkout)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    command = installed(tmp_path / "env", wheel)
    assert not list((tmp_path / "env").rglob("numpy"))
    flags = [
        "--node",
        "lean",
        "--state",
        tmp_path / "state",
        "--watch",
        tmp_path / "prof",
        "--aggregator",
        cluster.data,
    ]
    plant(finished_run({"Framework.step_info.0.slice_0": steps(3)}), tmp_path / "prof")
    cluster.launch("lean", list(map(str, [command, "agent", *flags, "--broker", f"mqtt://{cluster.broker}"])))
    cluster.await_nodes("lean")
    server = ["--server", cluster.http]
    assert "lean: complete" in run(
        command, "start", "lean", "--nodes", "lean", "--existing", "--duration", "0.2s", "--wait", *server
    )
    assert "3 records" in run(command, "inspect", tmp_path / "prof")
    cluster.end("lean")
    for needs_more in (["demo"], ["import", "c", tmp_path / "prof", "--store", tmp_path / "store"]):
        refused = subprocess.run([command, *needs_more], capture_output=True, text=True)
        assert (refused.returncode, "pip install '.[aggregator]'" in refused.stderr) == (1, True)
    run(*UV, "pip", "install", "--python", tmp_path / "env", f"{wheel}[aggregator]")
    assert "and the report names it" in run(command, "demo", cwd=tmp_path)


def test_from_a_git_url_demo_keep_serves_the_page_until_it_is_stopped(checkout, tmp_path, rig):
    command = installed(tmp_path / "env", f"msprof-agent[aggregator] @ git+{checkout.as_uri()}")
    rig.launch("demo", [str(command), "demo", "--keep"])
    [page] = wait_for(lambda: re.findall(r"The page is at (\S+)", rig.log("demo")), "the demo", 120)
    with urllib.request.urlopen(page) as response:
        assert b"static/main.js" in response.read()
    assert rig.end("demo", signal.SIGINT) == 0
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(page)


def build_image(dockerfile, tmp_path):
    """Each step runs as written, with the image's folders moved below a temporary one."""
    text = re.sub(r"(?<=[ =])/(?=opt|src|var)", f"{tmp_path}/", (PROJECT / dockerfile).read_text())
    steps = [line.split(" ", 1) for line in text.splitlines() if line and not line.startswith("#")]
    variables = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("MSPROF", "VIRTUAL_ENV", "PYTHONPATH"))
    }
    for word, rest in steps:
        if word == "WORKDIR":
            (here := Path(rest)).mkdir()
        elif word == "COPY" and "--from" not in rest:
            *sources, target = rest.split()
            run("cp", "-r", *(PROJECT / source for source in sources), here / target)
        elif word == "RUN":
            own_user = rest.replace("-o 10001 -g 10001", f"-o {os.getuid()} -g {os.getgid()}")
            run("sh", "-c", own_user, cwd=here, env=variables)
        elif word == "ENV":
            key, value = rest.split("=")
            variables[key] = value.replace("$PATH", variables["PATH"])
    return steps, variables


def test_the_agents_image_touches_the_file_that_its_probes_look_at(tmp_path, rig):
    steps, variables = build_image("config/kubernetes/agent.Dockerfile", tmp_path)
    heartbeat = tmp_path / "heartbeat"
    settings = {"BROKER": f"mqtt://{rig.broker}", "AGGREGATOR": rig.data, "HEARTBEAT_FILE": str(heartbeat)}
    variables |= {f"MSPROF_AGENT_{key}": value for key, value in settings.items()}
    _, daemon_set = yaml.safe_load_all((PROJECT / "config/kubernetes/agent.yaml").read_text())
    [container] = daemon_set["spec"]["template"]["spec"]["containers"]
    probe = container["livenessProbe"]["exec"]["command"]

    def is_alive():
        moved = [word.replace("/tmp/heartbeat", str(heartbeat)) for word in probe]
        return subprocess.run(moved, capture_output=True).returncode == 0

    given = dict(steps)
    rig.launch("container", json.loads(given["ENTRYPOINT"]) + json.loads(given["CMD"]), variables)
    wait_for(is_alive, "the probe")
    assert rig.end("container", signal.SIGTERM) == 0
    os.utime(heartbeat, (0, 0))
    assert not is_alive()


def test_the_bundle_runs_an_agent_with_no_python_on_the_path(tmp_path, cluster):
    program("micromamba")
    tools = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    run(
        PROJECT / "config/make-bundle",
        platform.machine(),
        "agent",
        tmp_path,
        env=os.environ | {"PATH": tools},
    )
    run("tar", "-xf", next(tmp_path.glob("*.tar.gz")), "-C", tmp_path)
    (bare := tmp_path / "bare").mkdir()
    for name in ("dirname", "readlink"):
        (bare / name).symlink_to(program(name))
    plant(finished_run({"Framework.step_info.0.slice_0": steps(3)}), tmp_path / "prof")
    flags = {"node": "bundled", "state": tmp_path / "state", "watch": tmp_path / "prof"}
    flags |= {"aggregator": cluster.data, "broker": f"mqtt://{cluster.broker}"}
    command = [str(tmp_path / "msprof-agent/bin/msprof-agent"), "agent"]
    command += (f"--{flag}={value}" for flag, value in flags.items())
    cluster.launch("bundled", command, {"PATH": str(bare)})
    cluster.await_nodes("bundled")
    cluster.start("bundled", nodes=["bundled"], existing=True)
    status = cluster.stop("bundled")
    cluster.end("bundled")
    assert (status.verdict, status.records) == ("complete", 3)


def test_the_dockerfiles_steps_give_a_healthy_aggregator(tmp_path, rig):
    steps, variables = build_image("Dockerfile", tmp_path)
    given = dict(steps)
    assert [word for word, _ in steps].count("FROM") == 2
    assert given["USER"] == "10001:10001"
    variables |= {
        f"MSPROF_AGENT_{key}": value
        for key, value in {"HTTP": rig.http, "LISTEN": rig.data, "EMBEDDED_BROKER": rig.broker}.items()
    }
    check = json.loads(given["HEALTHCHECK"].partition("CMD")[2])

    def is_healthy():
        return subprocess.run(check, env=variables, capture_output=True, cwd=tmp_path).returncode == 0

    assert not is_healthy()
    rig.launch("container", json.loads(given["ENTRYPOINT"]) + json.loads(given["CMD"]), variables)
    wait_for(is_healthy, "the health check")
    assert Path(given["VOLUME"], "format.json").exists()
    assert rig.end("container", signal.SIGTERM) == 0


def test_the_compose_file_is_valid():
    config = json.loads(
        run(program("docker-compose"), "-f", PROJECT / "config/compose.yaml", "config", "--format", "json")
    )
    assert config["services"]["aggregator"]["build"]["context"] == str(PROJECT)
    assert Path(config["services"]["broker"]["volumes"][0]["source"]).is_file()


@pytest.mark.parametrize("unit", UNITS)
def test_units_verify_and_score_under_3(tmp_path, unit):
    text = (PROJECT / "systemd" / unit).read_text()
    (tmp_path / unit).write_text(text.replace("/opt/msprof-agent/bin", os.path.dirname(sys.executable)))
    assert run(program("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / unit) == ""
    scored = run("systemd-analyze", "security", "--offline=true", tmp_path / unit)
    assert float(re.search(r"Overall exposure level .*: ([\d.]+)", scored)[1]) < 3
    _, role, _, config = shlex.split(re.search("^ExecStart=(.*)", text, re.MULTILINE)[1])
    settings = (PROJECT / "config" / Path(config).name).read_text()
    assert role in config
    assert set(re.findall(r'^\w+_file = "(.*)"', settings, re.MULTILINE)) == set(
        re.findall("LoadCredential=(.*):", text)
    )


@pytest.mark.parametrize("name", ["n0", "aggregator"])
def test_daemons_speak_systemds_notify_protocol(rig, monkeypatch, name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(rig.folder / "notify"))
        manager.settimeout(60)
        for key, value in {
            "NOTIFY_SOCKET": rig.folder / "notify",
            "WATCHDOG_USEC": 300_000,
            "JOURNAL_STREAM": "8:1",
        }.items():
            monkeypatch.setenv(key, str(value))
        rig.start_aggregator() if name == "aggregator" else rig.start_agent(name)
        while manager.recv(99) != b"READY=1":
            pass
        assert [manager.recv(99) for _ in range(2)] == [b"WATCHDOG=1"] * 2
        rig.processes[name].terminate()
        while manager.recv(99) != b"STOPPING=1":
            pass
    assert rig.processes[name].wait(30) == 0
    assert re.match(r"<6>a\w+ ready ", rig.log(name))


def test_metrics_pass_promtool_and_show_a_nodes_bad_bytes_and_gaps(cluster):
    def metrics():
        with urllib.request.urlopen(f"http://{cluster.http}/metrics") as response:
            return response.read().decode()

    cluster.start("counted", nodes=["node1"])
    plant(
        finished_run({"Framework.step_info.0.slice_1": steps(4) + b"junk" + steps(4)}),
        cluster.watched("node1"),
    )
    cluster.stop("counted")
    wait_for(lambda: 'msprof_node_gaps_total{node="node1"} 1.0' in metrics(), "the gap")
    for line in (
        'bad_bytes_total{node="node1"} 4.0',
        'records_total{node="node1"} 8.0',
        'lag_bytes{node="node1"} 0.0',
        'spool_bytes{node="node0"}',
    ):
        assert f"msprof_node_{line}" in metrics()
    run(program("promtool"), "check", "metrics", input=metrics())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_that_it_accepts(name):
    command = commands.get_command(None, name)
    examples = re.findall(r"^ +msprof-agent (.*)", command.help, re.MULTILINE)
    assert {shlex.split(example)[0] for example in examples} == {name}
    for example in examples:
        command.make_context(name, shlex.split(example)[1:])
