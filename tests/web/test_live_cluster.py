"""The page steers a cluster of real daemons, and says what is so when parts of it fail."""

import http.server
import json
import signal
import sys
import threading
import zipfile

import pytest
from playwright.sync_api import expect

from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import wait_for
from msprof_agent.simulate.run import simulate
from tests.support.browser import column, downloaded, follow, press
from tests.support.cluster import plant
from tests.support.needs import program
from tests.support.stores import finished_run, steps
from tests.support.watched_job import NODES, StandInJob

pytestmark = pytest.mark.slow


def start(page, **fields):
    for label, text in fields.items():
        page.get_by_label(label.capitalize(), exact=True).fill(text)
    press(page, "Start")


def delete(page):
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")


def names(cluster):
    return [status.capture for status in cluster.remote.captures()]


def test_the_whole_flow_from_start_to_delete(cluster, page):
    page.goto(f"http://{cluster.http}/")
    expect(column(page, "nodes", 2)).to_have_text(["online", "online"])
    start(page, name="训练1", devices="9")
    expect(page.locator("#refusals")).to_contain_text("no device 9 here")
    start(page, devices="0-3", duration="20m")
    expect(page.locator("#receipts")).to_contain_text("accepted node0, node1")
    expect(page.locator(".facts")).to_contain_text("19 min")
    expect(page.locator(".facts")).to_contain_text("devices 0-3")

    simulate(Job(devices=4, steps=8, slow_ranks=(SlowRank(6),)), cluster.folder / "prof")
    expect(page.locator(".finding")).to_contain_text("rank 6 (node1, device 2)")
    expect(page.locator("#title")).to_contain_text("collecting")
    press(page, "Stop")
    expect(page.locator("#title")).to_contain_text("complete")
    expect(page.locator("#receipts")).to_be_empty()

    checks = {
        "HTML report": lambda path: "slow_rank" in path.read_text(),
        "Perfetto trace": lambda path: json.loads(path.read_text())["traceEvents"],
        "Parquet": lambda path: "collectives.parquet" in zipfile.ZipFile(path).namelist(),
        "Ascend folders": lambda path: zipfile.ZipFile(path).namelist(),
        "Raw files": lambda path: zipfile.ZipFile(path).namelist(),
    }
    for label, check in checks.items():
        page.get_by_text("Download", exact=True).click()
        assert check(downloaded(page, label))

    delete(page)
    expect(page.get_by_role("heading", name="New capture")).to_be_visible()
    expect(page.locator("#captures")).not_to_contain_text("训练1")
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("no capture named 训练1")


def test_a_mistyped_node_leaves_the_name_free_and_a_duration_has_its_unit(cluster, page):
    page.goto(f"http://{cluster.http}/")
    start(page, name="typo", nodes="nod0", duration="10m")
    expect(page.locator("#refusals")).to_have_text(
        "Nodes: no agent named nod0 has reported; did you mean node0?"
    )
    assert "typo" not in names(cluster)
    start(page, nodes="node0")
    expect(page.locator(".facts")).to_contain_text("on node0")
    assert cluster.remote.status("typo").command.duration == 600
    cluster.stop("typo")


def test_a_start_through_a_hook_says_that_it_waits_and_then_shows_the_receipt(rig, page):
    go_on = rig.folder / "go on"
    script = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.05)\nprint('armed')"
    command = json.dumps([sys.executable, "-c", script, str(go_on)])
    rig.up("hooked", hook="command", start_command=command)
    page.goto(f"http://{rig.http}/")
    start(page, name="by-hook", nodes="hooked")
    expect(column(page, "nodes", 3).first).to_contain_text("by-hook: starting")
    expect(page.get_by_role("status")).to_contain_text("Waiting for the nodes' answers")
    expect(page.get_by_role("button", name="Start")).to_be_disabled()
    go_on.touch()
    expect(page.locator("#receipts")).to_contain_text("armed")


def test_a_node_that_is_away_during_a_stop_and_a_delete(rig, page):
    rig.up("stays", "leaves", aggregator={"silent": 1})
    rig.start("run")
    for node in ("stays", "leaves"):
        plant(finished_run({"Framework.step_info.0.slice_0": steps(3)}, f"PROF_{node}"), rig.watched(node))
    rig.await_bytes("run", 2 * len(steps(3)))
    rig.end("leaves")
    page.goto(f"http://{rig.http}/#run/collection")
    expect(column(page, "progress", 2)).to_have_text(["offline", "collecting"])
    expect(column(page, "progress", 6)).to_have_text(["–", "0 B"])  # noqa: RUF001
    expect(page.locator("#warnings")).to_contain_text("Offline: leaves")

    press(page, "Stop")
    expect(page.locator("#title")).to_contain_text("unknown")
    expect(page.locator("#warnings")).to_contain_text("leaves: it has not closed the capture")
    delete(page)
    expect(page.locator("#captures")).to_have_text("None yet.")

    rig.restart("leaves")
    expect(column(page, "nodes", 2)).to_have_text(["online", "online"])
    expect(column(page, "nodes", 3)).to_have_text(["nothing", "nothing"])
    assert names(rig) == []


def test_a_capture_that_is_still_draining_says_stopping_and_offers_no_delete(cluster, page):
    cluster.start("draining", nodes=["node0"])
    cluster.processes["node0"].send_signal(signal.SIGSTOP)
    try:
        page.goto(f"http://{cluster.http}/#draining")
        press(page, "Stop")
        expect(page.locator("#title")).to_contain_text("stopping")
        expect(page.locator("#captures a", has_text="draining")).to_contain_text("stopping")
        expect(page.locator("header").get_by_role("button")).to_have_count(0)
    finally:
        cluster.processes["node0"].send_signal(signal.SIGCONT)
    expect(page.get_by_role("button", name="Delete")).to_be_visible()


def test_a_paused_aggregator_is_named_and_no_other_capture_can_be_stopped(cluster, page):
    cluster.start("shown", nodes=["node0"])
    cluster.start("other", nodes=["node1"])
    page.goto(f"http://{cluster.http}/#shown")
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    expect(page.locator("#captures")).to_contain_text("other")
    cluster.processes["aggregator"].send_signal(signal.SIGSTOP)
    try:
        follow(page, "other")
        expect(page.locator("#title")).to_have_text("other")
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()
        expect(page.locator("#troubles")).to_contain_text("does not answer")
    finally:
        cluster.processes["aggregator"].send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Stop")
    wait_for(lambda: cluster.remote.status("other").stopped, "the stop")
    assert not cluster.remote.status("shown").stopped
    cluster.stop("shown")
    cluster.stop("other")


def test_without_the_broker_nodes_are_unknown_and_the_warning_goes_when_it_is_back(rig, page):
    program("mosquitto")
    rig.up("node0")
    page.goto(f"http://{rig.http}/")
    expect(column(page, "nodes", 2)).to_have_text("online")
    rig.end("broker")
    expect(page.locator("#troubles")).to_contain_text("no connection to its broker")
    expect(column(page, "nodes", 2)).to_have_text("unknown")
    expect(column(page, "nodes", 3)).to_have_text("not known")
    rig.restart("broker")
    expect(column(page, "nodes", 2)).to_have_text("online")
    expect(page.locator("#troubles")).to_have_text("")


def test_jobs_and_alerts_follow_a_hang_and_its_end_without_a_reload(rig, page):
    rig.up(aggregator={"stall_after": "3s"})
    page.goto(f"http://{rig.http}/#/jobs")
    expect(page.get_by_text("No job is watched")).to_be_visible()
    with StandInJob(rig) as job:
        for node in NODES:
            rig.start_agent(node, **job.agent_settings(node))
        expect(column(page, "jobs", 4)).to_have_text("node0, node1")
        expect(column(page, "jobs", 2)).to_have_text("running")
        job.hung_rank = 3
        follow(page, "See the alert")
        expect(page.locator(".firing")).to_contain_text("rank 3 (node1) never entered", ignore_case=True)
        expect(page.get_by_role("link", name="Alerts")).to_contain_text("1 firing")
        job.hung_rank = None
        expect(page.locator(".resolved")).to_contain_text("It lasted")
        follow(page, "Jobs")
        follow(page, "Capture it")
        expect(page.get_by_label("Job", exact=True)).to_have_value("pretrain@node0")


def test_a_sign_in_holds_across_tabs_and_ends_in_all_and_a_reader_sees_no_start(rig, page):
    for role in ("operator", "reader"):
        (rig.folder / role).write_text(f"the-{role}s-token")
    rig.start_aggregator(http_token_file=rig.folder / "operator", http_read_token_file=rig.folder / "reader")
    wait_for(rig.remote.health, "the aggregator")

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")

    page.goto(f"http://{rig.http}/")
    sign_in("wrong")
    expect(page.get_by_role("alert")).to_have_text("The aggregator refused that token.")
    sign_in("the-operators-token")
    expect(page.locator("#captures")).to_have_text("None yet.")
    second = page.context.new_page()
    second.goto(f"http://{rig.http}/")
    expect(second.locator("#captures")).to_have_text("None yet.")
    expect(second.get_by_role("button", name="Start")).to_be_visible()
    press(second, "Sign out")
    expect(second.get_by_label("Token")).to_be_visible()

    sign_in("the-readers-token")
    expect(second.get_by_text("No agent has reported")).to_be_visible()
    expect(second.get_by_role("button", name="Start")).to_be_hidden()


def test_another_site_cannot_start_or_delete_a_capture(cluster, page):
    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    cluster.start("kept", nodes=["node0"])
    cluster.stop("kept")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        page.evaluate(
            """(api) => {
                const body = JSON.stringify({type: "start", capture: "forged"});
                const form = JSON.stringify({name: "forged"});
                const headers = {"Content-Type": "application/json"};
                return Promise.allSettled([
                    fetch(`${api}/commands`, {method: "POST", mode: "no-cors", body}),
                    fetch(`${api}/commands`, {method: "POST", headers, body}),
                    fetch(`${api}/start`, {method: "POST", mode: "no-cors", body: form}),
                    fetch(`${api}/captures/kept`, {method: "DELETE"}),
                ]);
            }""",
            f"http://{cluster.http}/api",
        )
        site.shutdown()
    assert "kept" in names(cluster)
    assert "forged" not in names(cluster)
