"""Watching with real daemons, from a stand-in job's status files to the delivered alert."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import paho.mqtt.client as paho
import pytest

from msprof_agent.client import Cluster
from msprof_agent.simulate.costs import true_costs
from msprof_agent.simulate.rig import wait_for
from tests.support.needs import PROJECT
from tests.support.watched_job import NODES, StandInJob

pytestmark = pytest.mark.slow


@contextmanager
def webhook():
    """Give a URL that fails its first request, and the list of the alerts that it has taken."""
    taken = []
    answers = iter([503])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := next(answers, 204)) == 204:
                taken.append(alert)
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/secret-path", taken
        finally:
            server.shutdown()


@contextmanager
def subscriber(address):
    """Give the list of the topics and alerts that an operator hears."""
    heard = []
    subscribed = threading.Event()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.username_pw_set("operator")
    client.on_connect = lambda *_: client.subscribe("msprof/alert/+", 1)
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda *got: heard.append((got[2].topic, json.loads(got[2].payload)))
    client.connect("127.0.0.1", int(address.partition(":")[2]))
    client.loop_start()
    try:
        assert subscribed.wait(30)
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


def changes(alerts):
    """A change may be delivered twice, and is then the same."""
    return list(dict.fromkeys((alert["id"], alert["revision"], alert["state"]) for alert in alerts))


def test_a_hang_is_delivered_under_the_shipped_acl_and_outlives_restarts(rig):
    acl = PROJECT / "config/mosquitto.acl"
    rig.start_broker(
        f"listener {rig.broker.partition(':')[2]} 127.0.0.1\nallow_anonymous true\nacl_file {acl}\n"
    )
    with webhook() as (url, posted), subscriber(rig.broker) as heard, StandInJob(rig) as job:
        rig.start_aggregator(stall_after="3s", alert_webhook=url, broker_username="aggregator")
        for node in NODES:
            rig.start_agent(node, broker_username=node, **job.agent_settings(node))
        wait_for(lambda: [len(seen.workers) for seen in rig.remote.jobs()] == [4], "the job")
        job.hung_rank = 3
        wait_for(lambda: posted and heard, "the alert")
        [alert] = json.loads(rig.cli("alerts", "--json").stdout)
        assert (alert["kind"], alert["job"], alert["ranks"], alert["nodes"]) == (
            "hang",
            "pretrain@node0",
            [3],
            ["node1"],
        )
        assert heard[0] == (f"msprof/alert/{alert['id']}", alert)
        assert "rank 3 (node1) never entered" in rig.cli("alerts").stdout
        assert rig.cli("jobs").stdout.splitlines()[1].split()[:3] == ["pretrain@node0", "hung", "node0,node1"]

        rig.restart("aggregator")
        rig.restart("node1")
        wait_for(
            lambda: (
                [seen.still_seconds > 4 for seen in rig.remote.jobs() if len(seen.workers) == 4] == [True]
            ),
            "the job",
        )
        client = Cluster(f"http://{rig.http}")
        assert [(again.id, again.state) for again in client.alerts()] == [(alert["id"], "firing")]
        job.hung_rank = None
        wait_for(lambda: posted[-1]["state"] == heard[-1][1]["state"] == "resolved", "the resolution")
        assert [seen.state for seen in client.jobs()] == ["running"]
    assert changes(posted) == [(alert["id"], 1, "firing"), (alert["id"], 2, "resolved")]
    assert changes(one for _, one in heard) == changes(posted)
    assert "secret-path" not in rig.log("aggregator")


def test_a_job_that_turns_slow_leads_with_no_command_to_an_alert_that_names_the_slow_rank(rig):
    rig.up(aggregator={"slow_after": "5s", "slowdown_capture": True, "slowdown_duration": "3s"})
    with StandInJob(rig) as job:
        for node in NODES:
            rig.start_agent(node, **job.agent_settings(node) | {"drain": 10})
        wait_for(lambda: any(seen.usual_rate for seen in rig.remote.jobs()), "the job's usual rate")
        assert not rig.remote.alerts()
        job.turn_slow(rank=2, factor=1.6)
        [alert] = wait_for(
            lambda: [one for one in rig.remote.alerts() if one.capture_stage in ("analysed", "failed")],
            "the alert's findings",
        )
    assert (alert.kind, alert.state, alert.ranks, alert.nodes) == ("slowdown", "firing", [2], ["node1"]), (
        alert
    )
    assert [(finding.kind, finding.cause) for finding in alert.findings] == [("slow_rank", "kernels")]
    assert alert.cost_share == pytest.approx(true_costs(job.job)[0].cost_share, abs=0.05)
    assert ([capture.capture for capture in rig.remote.captures()], job.profiles) == ([alert.capture], 1)
