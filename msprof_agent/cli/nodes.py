"""`nodes` lists the agents."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.remote import Remote
from msprof_agent.reports import status_text


@click.command("nodes")
@options.as_json
@options.with_server
def command(remote: Remote, as_json: bool) -> None:
    """List the agents, and what each is doing.

    \b
    Example:
      msprof-agent nodes --server http://head:7879
    """
    nodes = remote.nodes()
    show(as_json, nodes, status_text.nodes(nodes))
