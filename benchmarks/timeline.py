"""The page's timeline on a large job, timed inside Chromium from each action until its picture is painted."""

from benchmarks.measure import cluster, row
from msprof_agent.simulate.job import Job
from tests.support.browser import browser_page
from tests.support.stores import simulated

JOB = Job(nodes=128, steps=10, layers=4, kernels=245)
FIRST_PICTURE_SECONDS = 2.0
ZOOM_SECONDS = 0.3
ZOOMS = 16
"""This many halvings lead from the whole capture down to a few kernels."""

_SPANS = """
    SELECT (SELECT count(*) FROM stored_tasks WHERE kind = 'kernel')
         + (SELECT count(*) FROM stored_rank_ops)"""

# Without a key, the time counts from when the page was asked for.
_SECONDS_UNTIL_PAINTED = """async (key) => {
    const began = key ? performance.now() : 0;
    if (key) {
        window.dispatchEvent(new KeyboardEvent("keydown", { key }));
    }
    while (!document.querySelector("#timeline[aria-busy=false]")) {
        await new Promise((resolve) => setTimeout(resolve, 10));
    }
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return (performance.now() - began) / 1000;
}"""


def seconds_to_open(page, address):
    page.goto("about:blank")
    page.goto(address, wait_until="commit")
    return page.evaluate(_SECONDS_UNTIL_PAINTED, "")


def await_findings(page):
    """The page asks for them after its first picture, and working them out takes both cores."""
    page.locator("#timeline.judged").wait_for(timeout=300_000)


def slowest_zoom(page):
    await_findings(page)
    return max(page.evaluate(_SECONDS_UNTIL_PAINTED, key) for key in "w" * ZOOMS + "s" * ZOOMS)


def report(work, seconds, target):
    row(work, f"{seconds:.2f} s", target=f"{target:g} s", met=seconds <= target)


def start_afresh(rig):
    """A new aggregator has sorted no spans. Its fork server starts with the first request that computes."""
    rig.restart("aggregator")
    rig.await_nodes()
    rig.rows("c", "SELECT 1")


def measure(rig, job):
    """The aggregator's store must hold the capture `c`."""
    address = f"http://{rig.http}/#c/timeline"
    squeezed = f"{address}?rows=fit"
    rig.up()
    with browser_page() as page:
        start_afresh(rig)
        report(f"timeline of {job}: first picture", seconds_to_open(page, address), FIRST_PICTURE_SECONDS)
        report(f"the same, slowest of {2 * ZOOMS} zooms", slowest_zoom(page), ZOOM_SECONDS)
        page.goto("about:blank")
        start_afresh(rig)
        report("first picture after a report", seconds_to_open(page, address), FIRST_PICTURE_SECONDS)
        await_findings(page)
        report("all ranks squeezed into the window", seconds_to_open(page, squeezed), FIRST_PICTURE_SECONDS)
        report(f"the same, slowest of {2 * ZOOMS} zooms", slowest_zoom(page), ZOOM_SECONDS)


def run(_options):
    with cluster() as rig:
        [spans] = simulated(rig.folder, JOB).column(_SPANS)
        measure(rig, f"{JOB.nodes * JOB.devices:,} ranks, {spans / 1e6:.1f} M spans")
