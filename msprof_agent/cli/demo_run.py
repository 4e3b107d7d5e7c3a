"""What `demo` does: it starts a cluster, captures a job with a slow rank, and checks the report."""

import random
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from msprof_agent.cli import demo_hang
from msprof_agent.cli.output import progress, say, show
from msprof_agent.errors import Error
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.reports import status_text, text
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import Rig
from msprof_agent.simulate.run import simulate

_CAPTURE = "demo"
_NODES = ("node0", "node1")
_JOB = Job(mode="expanded+aicpu", nodes=len(_NODES), devices=16, tensor_parallel=8, steps=30)
"""The job has two A3 nodes at their defaults."""
_SLOWDOWN = 1.3


def run_demo(*, keep: bool, as_json: bool) -> None:
    def narrate(lines: Iterable[str]) -> None:
        if not as_json:
            say(lines)

    _exit_in_good_order_on(signal.SIGTERM)
    slow = SlowRank(random.randrange(_JOB.ranks), _SLOWDOWN)
    with tempfile.TemporaryDirectory(prefix="msprof-demo-") as folder, Rig(Path(folder)) as rig:
        narrate(["Starting an aggregator with its broker, and two agents."])
        _start_cluster(rig)
        with demo_hang.hanging_job(rig, _NODES) as hung_rank:
            _capture(rig, msgspec.structs.replace(_JOB, slow_ranks=(slow,)), narrate)
            report = msgspec.json.decode(rig.remote.report(_CAPTURE, HANG_SECONDS))
            show(as_json, report, text.report(report))
            narrate(_slow_rank_lines(report, slow.rank))
            narrate(demo_hang.hang_lines(rig, hung_rank))
            if keep:
                _wait_for_ctrl_c(rig, on_stderr=as_json)


def _start_cluster(rig: Rig) -> None:
    rig.start_aggregator(stall_after=demo_hang.STALL_AFTER)
    for node in _NODES:
        rig.start_agent(node, devices=f"0-{_JOB.devices - 1}", job_status=demo_hang.status_folder(rig, node))
    rig.await_nodes(*_NODES)


def _capture(rig: Rig, job: Job, narrate: Callable[[Iterable[str]], None]) -> None:
    narrate(status_text.receipts(rig.remote.command(type="start", capture=_CAPTURE), "started"))
    simulate(job, rig.folder / "prof", live=True, progress=progress)
    narrate(status_text.receipts(rig.remote.command(type="stop", capture=_CAPTURE), "stopped"))
    narrate([*status_text.verdict(rig.remote.wait(_CAPTURE)), ""])


def _slow_rank_lines(report: dict[str, Any], slow_rank: int) -> list[str]:
    """Check that the report names the slow rank and no other, and return the lines that say so."""
    if [finding["ranks"] for finding in report["findings"]] != [[slow_rank]]:
        raise Error(f"the job was given a slow rank {slow_rank}, and the report does not name it alone")
    finding = next(text.findings(report))
    return ["", f"The job was given a slow rank {slow_rank}, and the report names it:", finding]


def _wait_for_ctrl_c(rig: Rig, *, on_stderr: bool) -> None:
    click.echo(f"\nThe page is at http://{rig.http}/#{_CAPTURE} until you press Ctrl-C.", err=on_stderr)
    another_job = f"msprof-agent simulate --live --steps 500 --out {rig.folder}/prof"
    click.echo(f"For another job: {another_job}", err=on_stderr)
    _exit_in_good_order_on(signal.SIGINT)
    signal.pause()


def _exit_in_good_order_on(stop_signal: signal.Signals) -> None:
    """Have a signal end the daemons, remove the folder, and exit with status 0."""
    signal.signal(stop_signal, lambda *_: sys.exit(0))
