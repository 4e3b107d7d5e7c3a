"""The command `rebuild`."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.reports import status_text


@click.command("rebuild")
@click.argument("name")
@options.as_json
@options.with_holder
def command(holder: options.Holder, name: str, as_json: bool) -> None:
    """Make a capture's tables again from its raw files.

    \b
    Example:
      msprof-agent rebuild run1
    """
    holder.rebuild(name)
    status = holder.status(name)
    show(as_json, status, ["Rebuilt the tables.", *status_text.verdict(status)])
