from pathlib import Path

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.reports import text


@click.command("report")
@click.argument("name")
@click.option("--html", type=options.PATH, metavar="FILE", help="Also write one offline page with charts.")
@click.option(
    "--hang-after", type=options.DURATION, default=HANG_SECONDS, help="How long makes a hang.  [default: 10s]"
)
@options.as_json
@options.with_backend
def command(backend: options.Backend, name: str, html: Path | None, hang_after: float, as_json: bool) -> None:
    """Name the cause, then show ranks, planes, links and operators.

    \b
    Example:
      msprof-agent report run1 --html run1.html
    """
    report = backend.report(name, hang_after)
    if html:
        html.write_bytes(backend.html(name, hang_after))
    show(
        as_json, report, [*text.report(msgspec.json.decode(report)), *(["", f"Wrote {html}"] if html else [])]
    )
