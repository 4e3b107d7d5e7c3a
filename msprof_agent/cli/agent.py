"""`agent` runs the daemon of one node."""

from pathlib import Path
from typing import Any

import click

from msprof_agent.cli import options
from msprof_agent.settings import AgentSettings, load


@click.command("agent")
@options.config
@click.option("--node", metavar="NAME", help="This node's name.  [default: the host name]")
@click.option("--state", metavar="DIR", help="Where the spool and the captures' progress are kept.")
@click.option("--watch", metavar="DIR", multiple=True, help="A folder that the profiler writes below.")
@click.option("--job-status", "job_status", metavar="DIR", multiple=True, help="Holds jobs' status files.")
@click.option("--socket", metavar="PATH", help="A Unix socket that takes records.")
@click.option("--broker", metavar="URL", help="[default: mqtt://127.0.0.1:1883]")
@click.option("--aggregator", metavar="H:P", help="Its data port, or several.  [default: 127.0.0.1:7878]")
def command(config: Path | None, **flags: Any) -> None:
    """Run the daemon of one node.

    \b
    Example:
      msprof-agent agent --watch /data/prof --broker mqtt://head:1883 --aggregator head:7878
    """
    from msprof_agent.agent.daemon import run_agent
    from msprof_agent.service import run_service

    settings = load(AgentSettings, config, flags)
    run_service(settings, run_agent(settings))
