"""What `doctor` says of a peer that is set up wrongly. `test_access.py` runs it on a real cluster."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from msprof_agent.protocol.entries import Ack, encode
from tests.support.cluster import cli


def test_doctor_warns_of_an_aggregator_whose_clock_is_an_hour_ahead(rig):
    def greet(server):
        for _ in ("aggregator", "clock"):
            with server.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(encode(Ack(0, time.time() + 3600)))

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as beside:
        server.settimeout(60)
        beside.submit(greet, server)
        places = ["--state", rig.folder / "state", "--broker", f"mqtt://{rig.broker}"]
        done = cli(
            "doctor", *places, "--aggregator", f"127.0.0.1:{server.getsockname()[1]}", "--json", status=1
        )
    [clock] = [check for check in json.loads(done.stdout) if check["check"].startswith("clock")]
    assert clock["outcome"] == "warning"
    assert clock["detail"].startswith(("359", "3600"))
    assert "run NTP" in clock["detail"]
