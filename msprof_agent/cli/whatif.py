"""`whatif` predicts a job's step time with something mended."""

import re

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import show
from msprof_agent.errors import UsageError
from msprof_agent.protocol.requests import WhatIf
from msprof_agent.reports import text
from msprof_agent.text import parse_numbers

_LINK = re.compile(r"\s*(\d{1,9})\s*-\s*(\d{1,9})\s*")


def _parse_link(given: str) -> tuple[int, int]:
    match = _LINK.fullmatch(given)
    if not match or int(match[1]) == int(match[2]):
        raise UsageError(f"{given!r} is not a link; give the ranks at its two ends, like 3-11")
    return int(match[1]), int(match[2])


@click.command("whatif")
@click.argument("name")
@click.option("--job", metavar="JOB", help="The job, where the capture holds several.")
@click.option(
    "--fix-rank",
    "fix_ranks",
    type=options.Parsed("ranks", parse_numbers),
    multiple=True,
    help="Make this rank, or ranks such as 8-15, as fast as their peers. May be repeated.",
)
@click.option(
    "--fix-link",
    "fix_links",
    type=options.Parsed("A-B", _parse_link),
    multiple=True,
    help="Make the link between two ranks as fast as others of its kind. May be repeated.",
)
@click.option("--even", is_flag=True, help="Give every operator its mean time over all ranks and steps.")
@options.as_json
@options.with_location
def command(
    location: Location,
    name: str,
    job: str | None,
    fix_ranks: tuple[list[int], ...],
    fix_links: tuple[tuple[int, int], ...],
    even: bool,
    as_json: bool,
) -> None:
    """Replay a job with something mended, and say how long a step would take.

    \b
    Example:
      msprof-agent whatif run1 --fix-rank 13
    """
    ranks = [rank for listed in fix_ranks for rank in listed]
    prediction = location.capture_service().whatif(name, WhatIf(job, ranks, list(fix_links), even))
    show(as_json, prediction, text.prediction(msgspec.json.decode(prediction)))
