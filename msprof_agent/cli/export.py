"""`export` writes a capture in a format that other programs open."""

from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import show
from msprof_agent.errors import UsageError
from msprof_agent.protocol.requests import Export, ExportFormat
from msprof_agent.text import count, show_size


@click.command("export")
@click.argument("name")
@click.option("--format", type=click.Choice(get_args(ExportFormat), case_sensitive=False), required=True)
@click.option("--out", type=options.PATH, required=True, help="A new or empty folder; for a trace, a file.")
@click.option("--job", help="Only this job of the capture. The table `jobs` lists them.")
@click.option("--ranks", metavar="LIST", help="Trace: only these, such as 0-7.")
@click.option("--since", type=options.DURATION, help="Trace: from this long after its first event.")
@click.option("--until", type=options.DURATION, help="Trace: up to this long after its first event.")
@click.option(
    "--max-size", "max_bytes", type=options.SIZE, help="Trace: end it at this size.  [default: 200MB]"
)
@options.as_json
@options.with_location
def command(location: Location, name: str, out: Path, as_json: bool, **flags: Any) -> None:
    """Write a capture as raw files, Parquet, a trace, or msprof-analyze's folders.

    \b
    Example:
      msprof-agent export run1 --format trace --ranks 8-15 --until 2s --out run1.json
    """
    request = _checked_request(flags)
    is_folder = request.format != "trace"
    if is_folder and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not an empty folder; choose another --out")
    service = location.capture_service()
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    exported = service.export(name, request, out.absolute())
    line = f"Wrote {count(exported.files, 'file')}, {show_size(exported.bytes)}, to {out}"
    if exported.note:
        line += f"; {exported.note}"
    show(as_json, exported, [line])


def _checked_request(flags: dict[str, Any]) -> Export:
    given = {key: value for key, value in flags.items() if value is not None}
    try:
        request = msgspec.convert(given, Export)
    except msgspec.ValidationError as error:
        raise UsageError(str(error)) from None
    if request.format == "raw" and request.job is not None:
        raise UsageError("--format raw gives all of a capture's files; leave out --job")
    trace_flags = given.keys() - {"format", "job"}
    if trace_flags and request.format != "trace":
        raise UsageError("--ranks, --since, --until and --max-size are for --format trace")
    return request
