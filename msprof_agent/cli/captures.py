"""`captures` lists what is stored."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import show
from msprof_agent.reports import status_text


@click.command("captures")
@options.as_json
@options.with_location
def command(location: Location, as_json: bool) -> None:
    """List what is stored.

    \b
    Example:
      msprof-agent captures --store /data/msprof
    """
    captures = location.store_service().captures()
    show(as_json, captures, status_text.captures(captures))
