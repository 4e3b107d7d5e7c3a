"""`import` stores runs that are already on a disk."""

from pathlib import Path

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import show
from msprof_agent.reports import status_text
from msprof_agent.text import count


@click.command("import")
@click.argument("name")
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@options.as_json
@options.with_location
def command(location: Location, name: str, paths: tuple[Path, ...], as_json: bool) -> None:
    """Store raw runs or parsed output, found at any depth in folders and in zip or tar archives.

    \b
    Example:
      msprof-agent import run1 ./prof node2.tar.gz --store ./store
    """
    service = location.store_service()
    imported = service.import_runs(name, paths)
    status = service.status(name)
    headline = f"Imported {count(imported.runs, 'run')}"
    if imported.known_runs:
        headline += f"; {imported.known_runs} already stored"
    lines = [
        headline,
        *(f"Skipped: {why}" for why in imported.skipped[: status_text.MAX_LINES]),
        *status_text.verdict(status),
        *status_text.notes(status),
        *status_text.undecoded(status),
    ]
    show(as_json, msgspec.to_builtins(status) | msgspec.to_builtins(imported), lines)
