"""`report` says where a job's step goes, and what causes that."""

from collections.abc import Iterable
from pathlib import Path

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import DONE, PARTLY_DONE, show
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.reports import text


@click.command("report")
@click.argument("name")
@click.option("--job", metavar="JOB", help="Report on this job only.  [default: all]")
@click.option("--html", type=options.PATH, metavar="FILE", help="Also write one offline page with charts.")
@click.option(
    "--hang-after", type=options.DURATION, default=HANG_SECONDS, help="How long makes a hang.  [default: 10s]"
)
@click.option("--fail-on-findings", is_flag=True, help="Exit with status 3 if there is a finding.")
@options.as_json
@options.with_location
def command(
    location: Location,
    name: str,
    job: str | None,
    html: Path | None,
    hang_after: float,
    fail_on_findings: bool,
    as_json: bool,
) -> int:
    """Say where the step goes, name the causes, and price them.

    \b
    Example:
      msprof-agent report run1 --html run1.html
    """
    encoded = location.report_service().report(name, hang_after, job=job)
    report = msgspec.json.decode(encoded)
    lines: Iterable[str] = text.report(report)
    if html:
        html.write_bytes(location.page_service().html(name, hang_after, job))
        lines = [*lines, "", f"Wrote {html}"]
    show(as_json, encoded, lines)
    if fail_on_findings and report["findings"]:
        return PARTLY_DONE
    return DONE
