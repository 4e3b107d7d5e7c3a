"""`status` shows a capture's progress and verdict."""

import time

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import say, show
from msprof_agent.reports import status_text


@click.command("status")
@click.argument("name")
@click.option("--watch", is_flag=True, help="Show each device, every second, until the capture has ended.")
@options.as_json
@options.with_holder
def command(holder: options.Holder, name: str, watch: bool, as_json: bool) -> None:
    """Show a capture's progress and verdict, and what stands behind it.

    \b
    Example:
      msprof-agent status run1 --watch
    """
    status = holder.status(name)
    if not watch:
        show(as_json, status, status_text.status(status))
    while watch:
        if as_json:
            click.echo(msgspec.json.encode(status))
        else:
            click.clear()
            say(status_text.status(status, by_device=True))
        if watch := status.verdict == "collecting":
            time.sleep(1)
            status = holder.status(name)
