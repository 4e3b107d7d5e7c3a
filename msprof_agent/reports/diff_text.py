"""What `diff` prints. It reads the JSON, so that a client needs none of the aggregator's libraries."""

from collections.abc import Iterator

from msprof_agent.reports.sections import Data
from msprof_agent.text import count, show_size, show_time, table

MOST_CHANGES_SHOWN = 20


def diff(data: Data) -> Iterator[str]:
    changes = data["changes"]
    regressions = count(sum(change["regression"] for change in changes), "regression")
    yield (
        f"{data['before']} to {data['after']}: {regressions} past {data['threshold']:.0%}, "
        f"of {count(data['compared'], 'mean')} compared"
    )
    # An aggregator of release 1.0 gives no summary.
    yield from _section("In all", data.get("summary", []))
    yield from _section("Changes, the worst first", changes[:MOST_CHANGES_SHOWN])
    if len(changes) > MOST_CHANGES_SHOWN:
        yield f"and {len(changes) - MOST_CHANGES_SHOWN:,} more, which --json lists"


def _section(title: str, changes: list[Data]) -> Iterator[str]:
    if changes:
        yield from ("", title)
        yield from table(
            ["kind", "name", "per", "before", "after", "change"], map(_row, changes), left=(0, 1, 2)
        )


def _row(change: Data) -> list[str | None]:
    before = _amount(change, "before")
    after = _amount(change, "after")
    if change["change"] is not None:
        growth = f"{change['change']:+.0%}"
    elif before is None:
        growth = "new"
    elif after is None:
        growth = "gone"
    else:
        growth = ""
    return [change["kind"], change["name"], change["per"], before, after, growth]


def _amount(change: Data, side: str) -> str | None:
    """Return the time or the size on one side, `before` or `after`, or None if that side has none."""
    if change[f"{side}_ns"] is not None:
        return show_time(change[f"{side}_ns"])
    if change.get(f"{side}_bytes") is not None:
        return show_size(change[f"{side}_bytes"])
    return None
