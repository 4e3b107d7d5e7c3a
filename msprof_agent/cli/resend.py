"""`resend` has the agents fill the holes in a capture."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.conclusion import conclude
from msprof_agent.remote import Remote


@click.command("resend")
@click.argument("name")
@click.option("--nodes", metavar="LIST", help="Ask only these.")
@options.as_json
@options.with_server
def command(remote: Remote, name: str, nodes: str | None, as_json: bool) -> int:
    """Have agents send again what the store lacks, even all of it.

    \b
    Example:
      msprof-agent resend run1
    """
    receipts = remote.command(type="resend", capture=name, nodes=nodes)
    return conclude(remote, name, receipts, "accepted", as_json)
