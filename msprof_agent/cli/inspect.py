"""The command `inspect`."""

from pathlib import Path

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import say, show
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
    found = (inspection for path in paths for inspection in inspect_path(path, limit))
    if as_json:
        show(True, list(found), [])
    for inspection in found:
        say(_lines(inspection))


def _lines(found: Inspection) -> list[str]:
    more = f" and {count(len(found.files) - 1, 'later slice')}" if len(found.files) > 1 else ""
    kinds = "".join(f", {number:,} {kind}" for kind, number in found.kinds.items())
    lines = [f"{found.files[0]}{more}: {count(found.records, 'record')} in {show_size(found.bytes)}{kinds}"]
    lines += (
        f"  bad: {bad.size} bytes at offset {bad.offset} of {bad.file}: {bad.cause}" for bad in found.bad
    )
    for record in found.shown:
        fields = (f"{key}={msgspec.json.encode(value).decode()}" for key, value in record.items())
        lines.append("  " + " ".join(fields))
    return lines
