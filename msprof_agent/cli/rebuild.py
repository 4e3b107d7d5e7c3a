"""`rebuild` makes a capture's tables again."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import show
from msprof_agent.reports import status_text


@click.command("rebuild")
@click.argument("name")
@options.as_json
@options.with_location
def command(location: Location, name: str, as_json: bool) -> None:
    """Make a capture's tables again from its raw files.

    \b
    Example:
      msprof-agent rebuild run1
    """
    service = location.store_service()
    service.rebuild(name)
    status = service.status(name)
    show(as_json, status, ["Rebuilt the tables.", *status_text.verdict(status)])
