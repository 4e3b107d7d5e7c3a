"""`status` shows a capture's progress and verdict."""

import time

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import say, show
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.reports import status_text

_WATCH_SECONDS = 1


@click.command("status")
@click.argument("name")
@click.option("--watch", is_flag=True, help="Show each device, every second, until the capture has ended.")
@options.as_json
@options.with_location
def command(location: Location, name: str, watch: bool, as_json: bool) -> None:
    """Show a capture's progress and verdict, and what stands behind it.

    \b
    Example:
      msprof-agent status run1 --watch
    """
    service = location.store_service()
    if not watch:
        status = service.status(name)
        show(as_json, status, status_text.status(status))
        return
    while True:
        status = service.status(name)
        _show_again(status, as_json)
        if status.verdict != "collecting":
            return
        time.sleep(_WATCH_SECONDS)


def _show_again(status: CaptureStatus, as_json: bool) -> None:
    """Print one more line of JSON, or draw the screen anew."""
    if as_json:
        click.echo(msgspec.json.encode(status))
    else:
        click.clear()
        say(status_text.status(status, by_device=True))
