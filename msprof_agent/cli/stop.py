"""`stop` ends a capture and waits for its verdict."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.conclusion import conclude, exit_status_of_receipts
from msprof_agent.cli.output import show
from msprof_agent.remote import Remote
from msprof_agent.reports import status_text


@click.command("stop")
@click.argument("name")
@click.option("--devices", metavar="LIST", help="Stop only these, such as 0-3.")
@options.as_json
@options.with_server
def command(remote: Remote, name: str, devices: str | None, as_json: bool) -> int:
    """Stop a capture, wait until it can be queried, and print its verdict.

    \b
    Example:
      msprof-agent stop run1
    """
    receipts = remote.command(type="stop", capture=name, devIdList=devices)
    if receipts.running:  # Only some of its devices were stopped, so there is no verdict to wait for.
        show(as_json, receipts, status_text.receipts(receipts, "stopped"))
        return exit_status_of_receipts(receipts)
    return conclude(remote, name, receipts, "stopped", as_json)
