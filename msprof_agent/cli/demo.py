"""`demo` runs a whole cluster on this machine, and captures a simulated job on it."""

import random
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import progress, say, show
from msprof_agent.errors import Error
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.reports import status_text, text
from msprof_agent.simulate.job import Job, SlowRank

_NODES = ("node0", "node1")
_JOB = Job(mode="expanded+aicpu", nodes=len(_NODES), devices=16, tensor_parallel=8, steps=30)
"""Two A3 nodes at their defaults."""
_SLOWDOWN = 1.3


@click.command("demo")
@click.option("--keep", is_flag=True, help="Leave it running until Ctrl-C, and print the web page's address.")
@options.as_json
def command(keep: bool, as_json: bool) -> None:
    """Capture a simulated job of two A3 nodes on this machine, find its slow rank, and see a hang named.

    A broker, an aggregator and two agents run as real processes on loopback, in a temporary folder.

    \b
    Example:
      msprof-agent demo --keep
    """
    from msprof_agent.cli import demo_hang
    from msprof_agent.simulate.rig import Rig
    from msprof_agent.simulate.run import simulate

    def tell(*lines: str) -> None:
        if not as_json:
            say(lines)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    slow = SlowRank(random.randrange(_JOB.ranks), _SLOWDOWN)
    with (
        tempfile.TemporaryDirectory(prefix="msprof-demo-") as folder,
        Rig(Path(folder)) as rig,
        ExitStack() as stack,
    ):
        tell("Starting an aggregator with its broker, and two agents.")
        rig.start_aggregator(stall_after=demo_hang.STALL_AFTER)
        for node in _NODES:
            rig.start_agent(
                node, devices=f"0-{_JOB.devices - 1}", job_status=demo_hang.status_folder(rig, node)
            )
        rig.await_nodes(*_NODES)
        hung_rank = stack.enter_context(demo_hang.hanging_job(rig, _NODES))
        tell(*status_text.receipts(rig.remote.command(type="start", capture="demo"), "started"))
        job = msgspec.structs.replace(_JOB, slow_ranks=(slow,))
        simulate(job, rig.folder / "prof", live=True, progress=progress)
        tell(*status_text.receipts(rig.remote.command(type="stop", capture="demo"), "stopped"))
        tell(*status_text.verdict(rig.remote.wait("demo")), "")
        report = msgspec.json.decode(rig.remote.report("demo", HANG_SECONDS))
        show(as_json, report, text.report(report))
        if [finding["ranks"] for finding in report["findings"]] != [[slow.rank]]:
            raise Error(f"the job was given a slow rank {slow.rank}, and the report does not name it alone")
        tell(
            "",
            f"The job was given a slow rank {slow.rank}, and the report names it:",
            next(text.findings(report)),
        )
        tell(*demo_hang.hang_lines(rig, hung_rank))
        if keep:
            click.echo(f"\nThe page is at http://{rig.http}/#demo until you press Ctrl-C.", err=as_json)
            click.echo(
                f"For another job: msprof-agent simulate --live --steps 500 --out {folder}/prof", err=as_json
            )
            signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
            signal.pause()
