"""`diff` compares two captures."""

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import DONE, PARTLY_DONE, show
from msprof_agent.protocol.requests import DIFF_THRESHOLD
from msprof_agent.reports import diff_text

_PERCENTAGES = click.FloatRange(0, 1e6)


def _percent_as_share(text: str) -> float:
    return float(_PERCENTAGES(text.strip().removesuffix("%"))) / 100


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option(
    "--threshold",
    type=options.Parsed("percent", _percent_as_share),
    default=DIFF_THRESHOLD,
    help="What counts as a change.  [default: 10%]",
)
@click.option("--job", metavar="JOB", help="The job to compare, if a capture holds several.")
@click.option("--after-job", metavar="JOB", help="The job in AFTER, if it has another name there.")
@options.as_json
@options.with_location
def command(
    location: Location,
    before: str,
    after: str,
    threshold: float,
    job: str | None,
    after_job: str | None,
    as_json: bool,
) -> int:
    """Compare two captures by step, operator, collective, rank, link and memory.

    The exit status is 3 if anything has grown by more than the threshold, and 1 if the
    captures have nothing in common.

    \b
    Example:
      msprof-agent diff monday tuesday --threshold 5%
    """
    result = msgspec.json.decode(location.capture_service().diff(before, after, threshold, job, after_job))
    show(as_json, result, diff_text.diff(result))
    if result["regressed"]:
        return PARTLY_DONE
    return DONE
