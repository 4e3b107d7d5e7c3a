"""Real PyTorch jobs with two agents. They run side by side, once, and each test reads one job's alerts."""

import importlib.util
import sys
import tempfile
from pathlib import Path

import pytest

from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import Cluster
from tests.support.needs import PROJECT, lacking

pytestmark = pytest.mark.slow

STALL_AFTER = 5
CAUSES = {
    "sleeps": "never_entered",
    "never-sends": "never_entered",
    "other-group": "other_group",
    "other-operation": "other_operation",
    "holds-gil": "silent",
    "stopped": "silent",
    "killed": "silent",
    "pauses": "never_entered",
}
JOBS = [*CAUSES, "healthy"]


def alerts_of(cluster, fault):
    return [alert for alert in cluster.remote.alerts() if alert.job.startswith(f"{fault}@")]


def state_of(cluster, fault):
    return next(job.state for job in cluster.remote.jobs() if job.job.startswith(f"{fault}@"))


@pytest.fixture(scope="module")
def watched():
    if importlib.util.find_spec("torch") is None:
        lacking("PyTorch is not installed")
    with tempfile.TemporaryDirectory(prefix="msprof-") as name, Cluster(Path(name)) as cluster:
        folder = cluster.folder / "status"
        folder.mkdir()
        command = [sys.executable, "-m", "tests.support.gloo_jobs", str(folder), *JOBS]
        cluster.launch("jobs", command, {"PYTHONPATH": str(PROJECT), "OMP_NUM_THREADS": "1"})
        cluster.up(aggregator={"stall_after": STALL_AFTER})
        for node in ("n0", "n1"):
            cluster.start_agent(node, job_status=folder / node)
        wait_for(
            lambda: sum(len(job.workers) for job in cluster.remote.jobs()) == 4 * len(JOBS), "the jobs", 150
        )
        wait_for(lambda: all(job.rate for job in cluster.remote.jobs()), "the jobs' first steps")
        for fault in JOBS:
            (folder / f"{fault}.go").touch()
        yield cluster
        print(*(cluster.log(name) for name in ("jobs", "aggregator")), sep="\n")


@pytest.mark.parametrize("fault", CAUSES)
def test_the_alert_names_the_faulty_rank_alone_within_five_seconds_of_stall_after(watched, fault):
    [alert] = wait_for(lambda: alerts_of(watched, fault), "the alert")
    assert (alert.kind, alert.cause, alert.ranks, alert.nodes) == ("hang", CAUSES[fault], [2], ["n1"])
    delay = alert.fired_at - float((watched.folder / f"status/{fault}.began").read_text())
    print(f"{fault}: {delay:.1f} s")
    assert delay < STALL_AFTER + 5


def test_the_alert_shows_where_a_sleeping_rank_stands(watched):
    [alert] = wait_for(lambda: [alert for alert in alerts_of(watched, "sleeps") if alert.stacks], "the stack")
    assert "rank 2 stands at gloo_jobs.py:" in alert.summary
    assert alert.stacks[0].text.endswith("in load_batch\n    time.sleep(LIFETIME_SECONDS)")


def test_a_pause_resolves(watched):
    wait_for(lambda: alerts_of(watched, "pauses"), "the alert")
    (watched.folder / "status/pauses.over").touch()
    wait_for(lambda: state_of(watched, "pauses") == "running", "the job to go on")
    assert [alert.resolution for alert in alerts_of(watched, "pauses")] == ["the job moves again"]


def test_a_healthy_job_that_ends_raises_nothing(watched):
    wait_for(lambda: alerts_of(watched, "killed"), "the time in which a false alert would come")
    assert (state_of(watched, "healthy"), alerts_of(watched, "healthy")) == ("ended", [])
