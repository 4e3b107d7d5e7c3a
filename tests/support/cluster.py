"""Real daemons around Mosquitto, or else the embedded broker; and the command line as a user runs it."""

import json
import os
import queue
import socket
import subprocess
from contextlib import contextmanager, suppress

import paho.mqtt.client as paho
import psutil

from msprof_agent.protocol.requests import Query
from msprof_agent.simulate.rig import PROGRAM, Rig, wait_for
from tests.support.needs import NEED_ALL, find_program, program


def cli(*arguments, status=0, env=None, **options):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("MSPROF_AGENT_")} | (env or {})
    done = subprocess.run(
        [*PROGRAM, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=variables,
        timeout=120,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def listens(address):
    host, _, port = address.partition(":")
    with suppress(OSError), socket.create_connection((host, int(port))):
        return True
    return False


class Cluster(Rig):
    def start_broker(self, config=None):
        host, _, port = self.broker.partition(":")
        plain = f"listener {port} {host}\nallow_anonymous true\n"
        plain += "set_tcp_nodelay true\nmax_inflight_messages 1000\n"
        # As root, Mosquitto would change user, and so outlive a test run that is killed.
        (self.folder / "mosquitto.conf").write_text((config or plain) + "user root\n")
        self.launch("broker", [program("mosquitto"), "-c", str(self.folder / "mosquitto.conf")])
        wait_for(lambda: listens(self.broker), "the broker")

    def start_aggregator(self, label="aggregator", **settings):
        outside = {"broker": f"mqtt://{self.broker}"} if "broker" in self.processes else {}
        super().start_aggregator(label, **outside | {"decode_workers": 1} | settings)

    def start_agent(self, node, /, **settings):
        usual = {"devices": "0-7", "drain": 1, "poll": 0.05, "socket": self.socket(node)}
        super().start_agent(node, **usual | settings)

    def up(self, *nodes, aggregator=None, **settings):
        if find_program("mosquitto") or NEED_ALL:
            self.start_broker()
        self.start_aggregator(**aggregator or {})
        for node in nodes:
            self.start_agent(node, **settings)
        self.await_nodes(*nodes)
        return self

    @contextmanager
    def memory_capped(self, name, spare=80 * 10**6):
        process = psutil.Process(self.processes[name].pid)
        before = process.rlimit(psutil.RLIMIT_DATA)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + spare, before[1]))
        try:
            yield
        finally:
            process.rlimit(psutil.RLIMIT_DATA, before)

    def socket(self, node):
        return self.folder / f"{node}.sock"

    def cli(self, *arguments, **options):
        return cli(*arguments, "--server", f"http://{self.http}", **options)

    def start(self, name, **fields):
        receipts = self.remote.command(type="start", capture=name, **fields)
        assert receipts.all_accepted, receipts
        return receipts

    def stop(self, name):
        self.remote.command(type="stop", capture=name)
        return self.remote.wait(name)

    def overheard(self, name):
        """The verdict of another client's capture, of which the aggregator may not have heard yet."""
        wait_for(lambda: name in [capture.capture for capture in self.remote.captures()], name)
        return self.remote.wait(name)

    def rows(self, name, sql):
        return json.loads(self.remote.query(name, Query(sql, "json")))

    def report(self, name, hang_seconds=10):
        return json.loads(self.remote.report(name, hang_seconds))

    def stored(self, name, node):
        return tree(self.folder / "store/captures" / name / "nodes" / node / "raw" / node)

    def await_bytes(self, name, least=1):
        wait_for(lambda: self.remote.status(name).bytes >= least, f"{least} bytes of {name}")


class Operator:
    """A bare MQTT client."""

    def __init__(self, address):
        host, _, port = address.partition(":")
        self.replies, subscribed = queue.Queue(), queue.Queue()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        # By topic, since the embedded broker sends retained messages to everyone.
        self.client.message_callback_add(
            "msprof/reply/+", lambda *got: self.replies.put(json.loads(got[2].payload))
        )
        self.client.on_subscribe = lambda *_: subscribed.put(True)
        self.client.on_connect = lambda *_: self.client.subscribe("msprof/reply/+", 1)
        self.client.connect(host, int(port))
        self.client.loop_start()
        subscribed.get(timeout=20)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def publish(self, to, command, retain=False):
        payload = command if isinstance(command, bytes) else json.dumps(command)
        self.client.publish(f"msprof/cmd/{to}", payload, 1, retain).wait_for_publish(20)

    def ask(self, to, command=None, **fields):
        self.publish(to, fields if command is None else command)
        return self.replies.get(timeout=30)


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".complete")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def write_in_pieces(files, folder, piece=1000):
    """Yields after each write. As from the profiler, a `.done` follows its slice and `end_info` is last."""
    for name in sorted(files, key=lambda name: ("end_info" in name, ".slice_" in name, name)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for offset in range(0, max(len(files[name]), 1), piece):
            with (folder / name).open("ab") as file:
                file.write(files[name][offset : offset + piece])
            yield


def plant(files, folder):
    for _ in write_in_pieces(files, folder, 2**30):
        pass
