import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import PARTLY_DONE, show
from msprof_agent.protocol.requests import DIFF_THRESHOLD
from msprof_agent.reports import text

_PERCENT = options.Parsed(
    "percent", lambda given: click.FloatRange(0, 1e6)(given.strip().removesuffix("%")) / 100
)


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option(
    "--threshold", type=_PERCENT, default=DIFF_THRESHOLD, help="What counts as a change.  [default: 10%]"
)
@options.as_json
@options.with_backend
def command(backend: options.Backend, before: str, after: str, threshold: float, as_json: bool) -> int:
    """Compare two captures by operator, collective, rank and link.

    The exit status is 3 if anything has become slower by more than the threshold.

    \b
    Example:
      msprof-agent diff monday tuesday --threshold 5%
    """
    result = msgspec.json.decode(backend.diff(before, after, threshold))
    show(as_json, result, text.diff(result))
    return PARTLY_DONE if result["regressed"] else 0
