"""Results as text for a terminal. It reads plain data, so it works in the base install."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msprof_agent.protocol.ledger import Problem
from msprof_agent.protocol.requests import Receipts
from msprof_agent.protocol.status import CaptureState, NodeStatus
from msprof_agent.protocol.verdict import CaptureStatus, DeviceProgress, NodeProgress
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.text import count, fold_hosts, fold_numbers, printable, show_size, show_time

MAX_ROWS = 32
MAX_LINKS = 10
MAX_PROBLEMS = 20

Lines = Iterator[str]
Data = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Iterable[int] = (0,)) -> Lines:
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths, left = [max(map(len, column)) for column in zip(*cells, strict=True)], set(left)
    for row in cells:
        padded = (
            c.ljust(w) if n in left else c.rjust(w) for n, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(padded).rstrip()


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


def verdict(status: CaptureStatus) -> Lines:
    taking_part = [node for node in status.nodes if node.bytes]
    bad = f", {show_size(status.bad_bytes)} of it not records" if status.bad_bytes else ""
    yield (
        f"{status.capture}: {status.verdict}, {count(status.records, 'record')} in {show_size(status.bytes)} "
        f"from {count(len(taking_part), 'node')}{bad}"
    )
    yield from problems(status.problems)


def status(found: CaptureStatus, *, by_device: bool = False) -> Lines:
    def figures(counts: NodeProgress | DeviceProgress, lag: int) -> list[str]:
        return [show_size(counts.bytes), f"{counts.records:,}", show_size(counts.bad_bytes), show_size(lag)]

    yield from verdict(found)
    rows: list[list[object]] = []
    for node in found.nodes:
        lag = sum(device.lag_bytes for device in node.devices.values())
        rows.append([node.node, node.state, node.files, *figures(node, lag)])
        for number, device in node.devices.items() if by_device else ():
            name = "  host" if number == HOST_DEVICE else f"  device {number}"
            rows.append([name, "", "", *figures(device, device.lag_bytes)])
    yield ""
    yield from table(["node", "state", "files", "bytes", "records", "bad", "lag"], rows, left=(0, 1))
    notes = _folded((node.node, note) for node in found.nodes for note in node.notes)
    yield from _at_most(f"Note, {nodes}: {note}" for nodes, note in notes)
    yield from undecoded(found)


def undecoded(found: CaptureStatus) -> Lines:
    if found.undecoded:
        yield ""
        yield f"Stored, but not decoded or in doubt ({show_size(found.undecoded_bytes)}):"
        yield from problems(found.undecoded)


def problems(found: list[Problem]) -> Lines:
    def line(problem: Problem) -> str:
        place = " ".join(filter(None, (problem.node, problem.source)))
        if problem.start is not None:
            place += (
                f", bytes {problem.start} to {problem.end}" if problem.end else f", from byte {problem.start}"
            )
        return f"  {place}{': ' if place else ''}{problem.cause}"

    for fix in dict.fromkeys(problem.fix for problem in found):
        yield from _at_most(line(problem) for problem in found if problem.fix == fix)
        if fix:
            yield f"    what to do: {fix}"


def _at_most(lines: Iterable[str]) -> Lines:
    listed = list(lines)
    yield from listed[:MAX_PROBLEMS]
    if len(listed) > MAX_PROBLEMS:
        yield f"  and {len(listed) - MAX_PROBLEMS} more, which --json lists"


def _folded(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    nodes: dict[str, list[str]] = {}
    for node, text in pairs:
        nodes.setdefault(text, []).append(node)
    return ((fold_hosts(names), text) for text, names in nodes.items())


def receipts(answers: Receipts, accepted: str) -> Lines:
    """A line for each node; on a large cluster, for each different answer."""
    words = {"accepted": accepted, "refused": "refused", "silent": "silent"}
    lines = [
        (r.node, f"{words[r.outcome]}{f' ({r.error})' if r.code else ''}: {r.message}") for r in answers.nodes
    ]
    return (f"{nodes}  {text}" for nodes, text in (_folded(lines) if len(lines) > 8 else lines))


def nodes(found: list[NodeStatus]) -> Lines:
    def row(node: NodeStatus) -> list[str | None]:
        busy = "; ".join(_activity(*pair) for pair in node.captures.items() if pair[1].phase != "ended")
        state, spool = "online" if node.online else "offline", show_size(node.counters.spool_bytes)
        return [cell or None for cell in (node.node, state, node.version, spool, node.uplink, busy)]

    if not found:
        return iter(["No agent has reported. Start one with `msprof-agent agent`, on the same broker."])
    header = ["node", "state", "version", "spool", "uplink", "captures"]
    return table(header, map(row, found), left=(0, 1, 2, 4, 5))


def _activity(capture: str, state: CaptureState) -> str:
    devices = "all" if len(state.devices) > HOST_DEVICE else fold_numbers(state.devices)
    return f"{capture} {state.phase}{devices and f' on {devices}'} ({','.join(state.switches)})"


def captures(found: list[CaptureStatus]) -> Lines:
    if not found:
        return iter(["No captures yet. Make one with `msprof-agent start` or `msprof-agent import`."])
    rows = (
        [
            c.capture,
            c.verdict,
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(c.created_at)),
            len(c.nodes),
            show_size(c.bytes),
            f"{c.records:,}",
        ]
        for c in found
    )
    return table(["capture", "verdict", "started", "nodes", "bytes", "records"], rows, left=(0, 1, 2))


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
