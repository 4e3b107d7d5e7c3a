"""A cluster set up as docs/operations.md says, and what it refuses."""

import asyncio
import http.client
import json
import os
import re
import shlex
import socket
import ssl
import subprocess
import threading
from contextlib import closing, suppress

import pytest
import zstandard
from playwright.sync_api import expect

from msprof_agent.agent.uplink import TurnedAway, connect
from msprof_agent.net import Address
from msprof_agent.protocol import frames
from msprof_agent.protocol.entries import Data, Hello, compress, encode
from msprof_agent.remote import Remote
from msprof_agent.settings import AgentSettings
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import PROGRAM, wait_for
from msprof_agent.simulate.run import simulate
from tests.conftest import new_cluster
from tests.support.browser import browser_page
from tests.support.cluster import cli, plant
from tests.support.needs import PROJECT, old_openssl, program
from tests.support.stores import finished_run, steps
from tests.support.wire import exchange, header

pytestmark = pytest.mark.slow

NODES = ("node0", "node1")


@pytest.fixture(scope="module")
def secured():
    """The shipped files, with only their folders and addresses moved to this test's own.

    The secrets are made by OpenSSL 1.1.1, and node1 is started as systemd 243 would start it.
    """
    program("mosquitto_passwd")
    [documented] = re.findall(
        r"^config/make-secrets .*", (PROJECT / "docs/operations.md").read_text(), re.MULTILINE
    )
    for rig in new_cluster():
        rig.secrets = rig.folder / "secrets"
        moved = {"secrets": str(rig.secrets), "head.example": "127.0.0.1", "npu01": "node0", "npu02": "node1"}
        subprocess.run(
            [moved.get(word, word) for word in shlex.split(documented)],
            cwd=PROJECT,
            check=True,
            capture_output=True,
            env=os.environ | {"PATH": os.pathsep.join([str(old_openssl().parent), os.environ["PATH"]])},
        )

        def relocate(text, etc, node="", rig=rig):
            places = {
                "/etc/msprof-agent": etc,
                "/var/lib/msprof-agent": rig.folder / "state" / node,
                "/var/lib/msprof-aggregator": rig.folder / "store",
                "/run/msprof-agent/records.sock": rig.socket(node),
                "/data/prof": rig.watched(node),
                "listener 8883": f"listener {rig.broker.split(':')[1]} 127.0.0.1",
                "127.0.0.1:8883": rig.broker,
                "0.0.0.0:7878": rig.data,
                "127.0.0.1:7878": rig.data,
                "0.0.0.0:7879": rig.http,
            }
            return re.sub("|".join(places), lambda match: str(places[match[0]]), text)

        rig.start_broker(relocate((PROJECT / "config/mosquitto.conf").read_text(), rig.secrets / "head"))
        for name, role, etc in [
            ("aggregator", "aggregator", "head"),
            *((n, "agent", f"nodes/{n}") for n in NODES),
        ]:
            rig.watched(name).mkdir(parents=True)
            config = rig.secrets / etc / f"{role}.toml"
            config.write_text(relocate(config.read_text(), config.parent, name))
            command = [*PROGRAM, role, "--config", str(config)]
            if name == "node1":
                unit = relocate((PROJECT / "systemd/msprof-agent.service").read_text(), config.parent, name)
                [folder] = re.findall("^WorkingDirectory=(.*)", unit, re.MULTILINE)
                rig.launch(name, ["env", "--chdir", folder, *command])
            else:
                rig.launch(name, command, {"CREDENTIALS_DIRECTORY": str(config.parent)})
        rig.token, rig.ca = (rig.secrets / "head/http-token").read_text().strip(), rig.secrets / "ca.pem"
        rig.remote = Remote(f"https://{rig.http}", rig.token, rig.ca)
        rig.await_nodes(*NODES)
        yield rig


def secret(rig, path):
    return (rig.secrets / path).read_text().strip()


def doctor(rig, etc, role, status=0, credentials=None, **variables):
    env = {"CREDENTIALS_DIRECTORY": str(credentials or rig.secrets / etc)} | {
        f"MSPROF_AGENT_{k.upper()}": str(v) for k, v in variables.items()
    }
    done = cli("doctor", "--config", rig.secrets / etc / f"{role}.toml", "--json", env=env, status=status)
    return {check["check"].split()[0]: check for check in json.loads(done.stdout)}


def test_a_capture_from_the_web_page_shows_the_injected_slow_rank(secured):
    with browser_page(ignore_https_errors=True) as page:
        page.goto(f"https://{secured.http}/")
        page.get_by_label("Token").fill(secured.token)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_label("Name").fill("first")
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#receipts")).to_contain_text("accepted")
        simulate(Job(slow_ranks=(SlowRank(13, 1.3),)), secured.folder / "prof", live=True)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#title")).to_contain_text("complete")
        expect(page.locator(".finding")).to_contain_text("rank 13 (node1, device 5)")


def test_http_needs_the_token_and_the_ca(secured):
    server, ca = ("--server", f"https://{secured.http}"), ("--tls-ca", secured.ca)
    assert "--token-file" in cli("nodes", *server, *ca, status=1).stderr
    assert "--tls-ca" in cli("nodes", *server, status=1).stderr
    assert (
        "token is missing or wrong"
        in cli(
            "captures", *server, *ca, "--token-file", secured.secrets / "nodes/node0/token", status=1
        ).stderr
    )
    assert "node1" in cli("nodes", *server, *ca, "--token-file", secured.secrets / "head/http-token").stdout


def test_the_read_token_reads_a_capture_and_cannot_change_it(secured, tmp_path):
    simulate(Job(nodes=1, devices=2, steps=2), tmp_path)
    secured.remote.import_runs("shared", [tmp_path])
    token = secured.secrets / "head/http-read-token"
    reader = ("--server", f"https://{secured.http}", "--tls-ca", secured.ca, "--token-file", token)
    assert "shared: complete" in cli("report", "shared", *reader).stdout
    assert cli("query", "shared", "SELECT count(*) FROM ranks", "--csv", *reader).stdout.split()[-1] == "2"
    assert "can only read" in cli("delete", "shared", *reader, status=1).stderr
    assert secured.remote.status("shared").verdict == "complete"


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/api/commands"),
        ("POST", "/api/captures/query/import"),
        ("POST", "/api/captures/query/rebuild"),
        ("POST", "/api/a-route-of-a-later-release/query"),
        ("DELETE", "/api/captures/query"),
        ("PUT", "/api/captures/c/query"),
    ],
)
def test_the_read_token_is_refused_on_all_but_reading(secured, method, path):
    headers = {
        "Authorization": f"Bearer {secret(secured, 'head/http-read-token')}",
        "Content-Type": "application/json",
    }
    tls = ssl.create_default_context(cafile=secured.ca)
    with closing(http.client.HTTPSConnection(secured.http, context=tls)) as connection:
        connection.request(method, path, "{}", headers)
        response = connection.getresponse()
        assert (response.status, response.headers["Msprof-Role"]) == (403, "reader")


def test_doctor_tries_the_agents_token_and_not_the_operators(secured):
    checks = doctor(secured, "nodes/node0", "agent", token_file=secured.secrets / "head/http-token")
    assert checks["aggregator"]["outcome"] == "ok"


def test_only_operators_publish_commands(secured):
    def publish(user, password, capture):
        host, port = secured.broker.split(":")
        login = ["-u", user, "-P", secret(secured, password)] if user else []
        command = json.dumps({"type": "start", "capture": capture, "devIdList": [7], "durationSeconds": 0.1})
        flags = f"-h {host} -p {port} -q 1 -t msprof/cmd/node1".split()
        arguments = [*flags, "--cafile", secured.ca, *login, "-m", command]
        return subprocess.run([program("mosquitto_pub"), *arguments], capture_output=True).returncode

    assert publish(None, None, "anonymous") != 0
    publish("node0", "nodes/node0/broker-password", "neighbour")
    publish("node1", "nodes/node1/broker-password", "itself")
    publish("operator", "operator-password", "allowed")
    wait_for(lambda: "capture=allowed" in secured.log("node1"), "the operator's start")
    assert not re.search("anonymous|neighbour|itself", secured.log("node1"))


def test_a_node_needs_its_own_token_and_cannot_write_anothers_data(secured):
    async def send(node, token, entry=None):
        async with connect(
            Address(f"tls://{secured.data}"), AgentSettings(tls_ca=secured.ca), Hello(node, "x", token)
        ) as (channel, _):
            channel.writer.write(encode(entry))
            while True:
                await channel.receive()

    with (secured.secrets / "head/node-tokens").open("a") as tokens:
        tokens.write("# added later\r\n spare : abc\r\n")
    forged = Data("stolen", "node1", "x/file", 0, compress(b"x"))
    for node, token, cause in [
        ("node1", "abc", "wrong token"),
        ("stranger", "", "wrong token"),
        ("node1", secret(secured, "nodes/node1/token"), "another agent is connected"),
        ("spare", "abc", "may not send entries of node1"),
    ]:
        with pytest.raises(TurnedAway, match=cause):
            asyncio.run(send(node, token, forged))
    assert "stolen" not in [capture.capture for capture in secured.remote.captures()]


def test_doctor_passes_the_documented_set_up(secured):
    agent, aggregator = doctor(secured, "nodes/node0", "agent"), doctor(secured, "head", "aggregator")
    assert {name for name, check in (agent | aggregator).items() if check["outcome"] != "ok"} <= {
        "hook",
        "disk",
    }
    assert "may not publish commands" in agent["broker"]["detail"]
    assert agent["TLS"]["detail"] == "on"


def test_doctor_names_each_fix(secured, tmp_path):
    for name in ("token", "broker-password"):
        (tmp_path / name).write_text("wrong")
    (tmp_path / "format.json").write_text('{"kind": "state", "version": 99}')
    hook = {"hook": "command", "start_command": '["nonesuch"]'}
    found = doctor(
        secured,
        "nodes/node0",
        "agent",
        1,
        credentials=tmp_path,
        watch=tmp_path / "gone",
        state=tmp_path,
        **hook,
    )
    fixes = {
        "aggregator": "token_file must match",
        "broker": "broker_password_file",
        "watch": "create it",
        "state": "upgrade",
        "hook": "full path",
    }
    assert {
        name: fix
        for name, fix in fixes.items()
        if found[name]["outcome"] == "failed" and fix in found[name]["detail"]
    } == fixes
    renamed = doctor(secured, "nodes/node0", "agent", 1, node="node1", broker_username="node0")
    assert "the ACL denies msprof/status/node1" in renamed["broker"]["detail"]


def test_no_secret_reaches_a_log(secured):
    logs = "".join(secured.log(name) for name in secured.processes)
    paths = [path for path in secured.secrets.rglob("*") if path.name.endswith(("token", "password"))]
    assert len(paths) == 12
    assert not [path for path in paths if path.read_text().strip() in logs]


def data(capture="c", source="x/y", payload=None):
    return encode(Data(capture, "guest", source, 0, payload or compress(b"x")))


HELLO = encode(Hello("guest", "x"))
REFUSED = {
    "check that this is the aggregator's data port": [b"GET / HTTP/1.1\r\n\r\n"],
    "past the limit of 4096": [header(length=5000)],
    "past the limit of 2097152": [HELLO, header(length=2**31)],
    "frame version 2 is newer": [header(version=2)],
    "must begin with a hello": [data()],
    "checksum does not match": [HELLO, data()[:-1] + b"?"],
    "declares at most 1048576": [HELLO, data(payload=zstandard.compress(bytes(10**8)))],
    "cannot name a capture": [HELLO, data(capture="..")],
    "cannot name a node": [encode(Hello("../guest", "x"))],
    "'../../x' is not a relative path": [HELLO, data(source="../../x")],
    "'/tmp/x' is not a relative path": [HELLO, data(source="/tmp/x")],
    "unreadable entry": [HELLO, frames.frame(b"\x91" * 100_000)],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_data_port_refuses_and_goes_on(cluster, cause):
    with cluster.memory_capped("aggregator"):
        assert cause in exchange(cluster.data, *REFUSED[cause])
    assert cluster.remote.captures() == []


def test_a_flooding_node_and_a_stalled_one_do_not_starve_a_third(rig):
    def flood():
        megabyte = compress(bytes(2**20))
        with suppress(OSError):
            while True:
                flooder.sendall(data("flood", payload=megabyte) * 1000)

    rig.up("n0")
    with (
        socket.create_connection(rig.data.split(":")) as flooder,
        socket.create_connection(rig.data.split(":")) as stalled,
    ):
        stalled.sendall(encode(Hello("slow", "x")) + header(length=2**20) + b"half")
        flooder.sendall(HELLO)
        (flooding := threading.Thread(target=flood, daemon=True)).start()
        wait_for(rig.remote.captures, "the flood to arrive")
        rig.start("c")
        plant(finished_run({"Framework.step_info.0.slice_0": steps(50_000)}), rig.watched("n0"))
        status = rig.stop("c")
        assert (status.verdict, status.records, flooding.is_alive()) == ("complete", 50_000, True)
        flooder.shutdown(socket.SHUT_RDWR)


def test_connections_are_limited(rig):
    rig.up(aggregator={"max_connections": 2})
    with socket.create_connection(rig.data.split(":")), socket.create_connection(rig.data.split(":")):
        assert "limit of 2 connections" in exchange(rig.data)


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Host": "rebound.example"}, "{}", 403),
        ({"Origin": "http://other.example"}, "{}", 403),
        ({"Content-Type": "text/plain"}, "{}", 415),
        ({}, " " * 300_000, 413),
        ({}, "[" * 10_000, 400),
        ({}, '{"type": "start", "capture": "c", "nodes": 5}', 400),
    ],
    ids=range(6),
)
def test_http_refuses(cluster, headers, body, status):
    connection = http.client.HTTPConnection(cluster.http)
    connection.request("POST", "/api/commands", body, {"Content-Type": "application/json"} | headers)
    response = connection.getresponse()
    assert (response.status, "error" in json.load(response)) == (status, True)
