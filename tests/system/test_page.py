"""The web page and the HTML report, in Chromium."""

import http.server
import json
import threading
import zipfile

import pytest
from playwright.sync_api import expect

from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.run import simulate
from tests.support.browser import browser_page
from tests.support.stores import Imported

MARKUP = "</script><img src=x onerror=throw(1)>"


@pytest.fixture(scope="module")
def page():
    with browser_page() as opened:
        yield opened


def test_the_whole_flow_from_start_to_delete(cluster, page):
    page.goto(f"http://{cluster.http}/")
    expect(page.locator("#captures")).to_have_text("None yet.")
    expect(page.locator("#nodes .online")).to_have_count(2)
    page.get_by_label("Name").fill("bad name")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#error")).to_contain_text("cannot name a capture")
    page.get_by_label("Name").fill("训练1")
    page.get_by_label("Devices").fill("9")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#refusals")).to_contain_text("no device 9 here")
    page.get_by_label("Devices").fill("")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#receipts")).to_contain_text("node0, node1")
    simulate(Job(devices=4, steps=8, slow_ranks=(SlowRank(6),)), cluster.folder / "prof")
    expect(page.locator(".finding")).to_contain_text("rank 6 (node1, device 2)")
    expect(page.locator("#title")).to_contain_text("collecting")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#title")).to_contain_text("complete")

    page.locator("#heat canvas").click(position={"x": 100, "y": 30})
    expect(page.locator("#timeline h3")).to_contain_text("#0 of group")
    expect(page.locator("#timeline canvas")).to_be_visible()
    page.get_by_label("SQL").fill(f"SELECT 9007199254740993 AS big, '{MARKUP}' AS name")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result td")).to_have_text(["9007199254740993", MARKUP])
    page.get_by_label("SQL").fill("SELECT nonsense")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result .error")).to_contain_text("nonsense")

    checks = {
        "HTML report": lambda path: "slow_rank" in path.read_text(),
        "Perfetto trace": lambda path: json.loads(path.read_text())["traceEvents"],
    }
    for label in ("HTML report", "Perfetto trace", "Parquet", "Ascend folders", "Raw files"):
        with page.expect_download() as download:
            page.get_by_role("button", name=label).click()
        assert checks.get(label, lambda path: zipfile.ZipFile(path).namelist())(download.value.path())

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#captures")).to_have_text("None yet.")
    page.goto(f"http://{cluster.http}/#gone")
    expect(page.locator("#offline")).to_contain_text("no capture named gone")


def test_another_site_cannot_start_or_delete_a_capture(cluster, page):
    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    cluster.start("kept")
    cluster.stop("kept")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        page.evaluate(
            """(api) => {
                const body = JSON.stringify({type: "start", capture: "forged"});
                const headers = {"Content-Type": "application/json"};
                return Promise.allSettled([
                    fetch(`${api}/commands`, {method: "POST", mode: "no-cors", body}),
                    fetch(`${api}/commands`, {method: "POST", headers, body}),
                    fetch(`${api}/captures/kept`, {method: "DELETE"}),
                ]);
            }""",
            f"http://{cluster.http}/api",
        )
        site.shutdown()
    stored = [capture.capture for capture in cluster.remote.captures()]
    assert ("kept" in stored, "forged" in stored) == (True, False)


def test_the_page_says_when_the_aggregator_is_away(rig, page):
    rig.up()
    page.goto(f"http://{rig.http}/")
    expect(page.locator("#nodes")).to_contain_text("No agent has reported")
    rig.end("aggregator")
    expect(page.locator("#offline")).to_contain_text("does not answer")


def test_the_html_report_needs_no_network_and_shows_names_as_text(page, tmp_path):
    simulate(Job(nodes=1, steps=5, slow_ranks=(SlowRank(3),)), tmp_path / "prof")
    for dictionary in tmp_path.rglob("*hash_dic.slice_0"):
        dictionary.write_text(dictionary.read_text().replace(":MatMul", f":{MARKUP}"))
    (tmp_path / "report.html").write_bytes(Imported(tmp_path, tmp_path / "prof").service.html("c", 10))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".finding")).to_contain_text(MARKUP)
    expect(page.locator("canvas")).to_have_count(3)
    page.locator("#heat canvas").hover(position={"x": 500, "y": 22 + 3 * 20 + 10})
    expect(page.locator("#heat .readout")).to_contain_text("rank 3, collective")
    assert not [url for url in requests if not url.startswith("file:") and "/api/" not in url]
    assert page.locator("img").count() == 0
