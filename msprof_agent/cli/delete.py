"""`delete` removes a capture from the store."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import show


@click.command("delete")
@click.argument("name")
@options.as_json
@options.with_location
def command(location: Location, name: str, as_json: bool) -> None:
    """Delete a capture that has ended. The nodes' own files stay.

    \b
    Example:
      msprof-agent delete run1
    """
    location.store_service().delete(name)
    show(as_json, {"capture": name, "deleted": True}, [f"Deleted {name}"])
