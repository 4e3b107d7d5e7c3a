"""Results as text for a terminal. It reads plain data, so it works in the base install."""

from collections.abc import Callable, Iterator
from typing import Any

from msprof_agent.protocol.problems import Problem
from msprof_agent.reports.status_text import problems
from msprof_agent.text import count, fold_numbers, show_size, show_time, table

MAX_ROWS = 32
MAX_LINKS = 10
MAX_PROBLEMS = 20

Lines = Iterator[str]
Data = dict[str, Any]


def report(data: Data) -> Lines:
    nodes = count(len({rank["node"] for rank in data["ranks"]}), "node")
    yield f"{data['capture']}: {data['verdict']}, {count(len(data['ranks']), 'rank')} on {nodes}"
    yield ""
    yield from findings(data)
    yield from (f"Note: {note}." for note in data["notes"])
    if data["undecoded_bytes"]:
        yield f"Note: {show_size(data['undecoded_bytes'])} could not be decoded; `status` lists the files."
    yield from problems([Problem(**problem) for problem in data["problems"]])
    by_own = sorted(data["ranks"], key=lambda rank: -(rank["own_ns"] or 0))
    by_speed = sorted(data["links"], key=lambda link: link["gbps"] or float("inf"))
    ranks = data["ranks"] if len(by_own) <= MAX_ROWS else by_own
    yield from _section(
        "Ranks", ranks, "rank node device_id collectives own_ns transit_ns wait_ns late_ns", "most own time"
    )
    yield from _section("Planes", data["planes"], "plane_id ranks tasks bytes transit_ns wait_ns")
    yield from _section(
        "Links", by_speed, "src_rank dst_rank link bytes transit_ns gbps", "slowest", MAX_LINKS
    )
    yield from _section("Top operators", data["operators"], "name calls total_ns longest_ns")
    yield from _section("Steps", data["steps"], "step runs mean_ns longest_ns")


def findings(data: Data) -> Lines:
    if not data["findings"]:
        yield "No findings."
    for finding in data["findings"][:MAX_PROBLEMS]:
        yield f"{finding['kind']}: {finding['summary']}."
        for shown in finding["evidence"]:
            planes = f", planes {fold_numbers(shown['planes'])}" if shown["planes"] else ""
            collective = f"{shown['op_name']} #{shown['seq']} of group {shown['group_id']}"
            yield f"    {show_time(shown['cost_ns'])} in {collective}{planes}"
    if len(data["findings"]) > MAX_PROBLEMS:
        yield f"and {len(data['findings']) - MAX_PROBLEMS} more findings, which --json lists"


def _section(
    title: str, rows: list[Data], columns: str, order: str = "first", limit: int = MAX_ROWS
) -> Lines:
    if rows:
        keys = columns.split()
        yield ""
        yield title + (f" ({limit} of {len(rows)}, {order})" if len(rows) > limit else "")
        header = [key.removesuffix("_ns").removesuffix("_id").replace("gbps", "GB/s") for key in keys]
        left = [n for n, key in enumerate(keys) if key in ("node", "name", "link")]
        yield from table(header, ([_shown(key, row[key]) for key in keys] for row in rows[:limit]), left)


def _shown(key: str, value: Any) -> Any:
    styles: dict[str, Callable[[Any], str]] = {"bytes": show_size, "gbps": "{:.1f}".format}
    return None if value is None else styles.get(key, show_time if key.endswith("_ns") else str)(value)


def diff(data: Data) -> Lines:
    worse = sum(change["regression"] for change in data["changes"])
    yield (
        f"{data['before']} to {data['after']}: {count(worse, 'regression')} past {data['threshold']:.0%}, "
        f"of {data['compared']} means compared"
    )
    rows = [change | {"change": _change(change)} for change in data["changes"]]
    yield from _section("Changes", rows, "kind name per before_ns after_ns change", "worst first")


def _change(change: Data) -> str:
    if change["change"] is None:
        return "new" if change["before_ns"] is None else "gone"
    return f"{change['change']:+.0%}"
