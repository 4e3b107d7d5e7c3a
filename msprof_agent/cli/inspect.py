"""`inspect` validates record files and prints their records."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import say, say_json
from msprof_agent.disk.inspection import Inspection, inspect_path
from msprof_agent.text import count, show_size


@click.command("inspect")
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--limit", type=click.IntRange(0), default=10, show_default=True, help="Records shown of each stream."
)
@options.as_json
def command(paths: tuple[Path, ...], limit: int, as_json: bool) -> None:
    """Validate record files, or folders of them, and print their records.

    \b
    Example:
      msprof-agent inspect PROF_*/host/data/aging.compact.task_track.slice_0 --limit 3
    """
    inspections = (inspection for path in paths for inspection in inspect_path(path, limit))
    if as_json:
        say_json(list(inspections))
        return
    for inspection in inspections:
        say(_lines(inspection))


def _lines(inspection: Inspection) -> Iterator[str]:
    files, *later_slices = map(str, inspection.files)
    if later_slices:
        files += f" and {count(len(later_slices), 'later slice')}"
    kinds = "".join(f", {number:,} {kind}" for kind, number in inspection.kinds.items())
    yield f"{files}: {count(inspection.records, 'record')} in {show_size(inspection.bytes)}{kinds}"
    for bad in inspection.bad:
        yield f"  bad: {bad.size} bytes at offset {bad.offset} of {bad.file}: {bad.cause}"
    for record in inspection.shown:
        fields = (f"{key}={msgspec.json.encode(value).decode()}" for key, value in record.items())
        yield "  " + " ".join(fields)
