"""A capture's status: what can be proved about it, and where it stands."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.ledger import Summary
from msprof_agent.protocol.plan import Plan as Plan
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.progress import DRAIN_SECONDS as DRAIN_SECONDS
from msprof_agent.protocol.progress import SILENT_SECONDS as SILENT_SECONDS
from msprof_agent.protocol.progress import DeviceProgress as DeviceProgress
from msprof_agent.protocol.progress import NodeProgress as NodeProgress
from msprof_agent.protocol.progress import SilencePolicy as SilencePolicy
from msprof_agent.protocol.progress import absent_node, end_of, present_node
from msprof_agent.protocol.rules import RULES, CaptureFacts, Verdict
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.text import count, fold_hosts, fold_numbers, show_size

EXAMPLES_OF_A_REASON = 5


class Reason(msgspec.Struct):
    """All problems that have one cause."""

    verdict: Verdict
    cause: str
    fix: str
    count: int
    nodes: str
    """The nodes, as a host list."""
    problems: list[Problem]
    """The first few."""


class CaptureStatus(msgspec.Struct):
    """The answer of `status`."""

    capture: str
    verdict: Verdict
    created_at: float
    stopped: bool
    bytes: int
    records: int
    bad_bytes: int
    nodes: list[NodeProgress]
    problems: list[Problem]
    """Why the verdict is not `complete`."""
    command: Command | None = None
    queryable: bool = False
    """Whether the tables hold all that is stored."""
    undecoded_bytes: int = 0
    undecoded: list[Problem] = []
    phase: Literal["running", "stopping", "ended"] = "ended"
    seconds_left: float | None = None
    """While it is running, the time until its duration stops it."""
    asked: str = ""
    """What the start asked for, in a line."""
    labels: dict[str, str] = {}
    operator: str | None = None
    nodes_with_data: int = 0
    reasons: list[Reason] = []
    """The problems by cause, the gravest first."""
    headline: str = ""


def judge(
    capture: str,
    plan: Plan | None,
    summaries: Mapping[str, Summary],
    silence: SilencePolicy,
    addressed: Collection[str] = (),
    damage: Collection[Problem] = (),
) -> CaptureStatus:
    """Return a capture's status, from its plan and from what the store holds of each node.

    `addressed` holds the nodes that the start listed, as the agents passed them on. `damage` is what is
    wrong with the store's own files.
    """
    openings = [summary.opening for summary in summaries.values() if summary.opening]
    plan = plan or _assumed_plan(summaries.values(), silence.now)
    expected = set(plan.nodes).union(addressed)
    for opening in openings:
        expected.update(opening.command.nodes or ())
    with_data = _nodes_with_data(summaries)
    drain_seconds = max((opening.drain_seconds for opening in openings), default=DRAIN_SECONDS)
    nodes = []
    for node in sorted(expected.union(summaries)):
        if node in summaries:
            nodes.append(present_node(summaries[node], plan, node in with_data, silence))
        else:
            nodes.append(absent_node(node, plan, drain_seconds, silence))
    status = CaptureStatus(
        capture=capture,
        verdict="complete",
        created_at=plan.created_at,
        stopped=True,
        bytes=sum(node.bytes for node in nodes),
        records=sum(node.records for node in nodes),
        bad_bytes=sum(node.bad_bytes for node in nodes),
        nodes=nodes,
        problems=[],
        command=openings[0].command if openings else plan.start,
        nodes_with_data=sum(node.node in with_data for node in nodes),
    )
    # A capture's first bytes are stored a moment before any node is known to have sent them.
    is_arriving = not nodes and plan.stopped_at is None and not damage
    if is_arriving or any(node.state in ("collecting", "waiting") for node in nodes):
        _mark_as_collecting(status, plan, silence.now)
    _apply_rules(status, CaptureFacts(plan, summaries, nodes, bool(expected), list(damage)))
    for row in nodes:
        is_stopping = row.state == "collecting" and status.phase == "stopping"
        row.activity = "stopping" if is_stopping else row.state
    if status.command and not plan.imported:
        _add_request(status, status.command, plan, expected)
    status.headline = _headline(status)
    return status


def add_live_state(
    status: CaptureStatus, status_of: Callable[[str], NodeStatus | None] | None, connected: Container[str]
) -> None:
    """Add what only a running aggregator knows: who is online, and how far behind.

    `status_of` gives an online node's status, and is None while the broker is away. `connected` holds the
    nodes on the data port.
    """
    for row in status.nodes:
        if not row.is_open:
            continue
        live = status_of(row.node) if status_of else None
        if live or row.node in connected:
            row.online = True
        elif status_of:
            row.online = False
            row.activity = "offline"
        if live and (state := live.captures.get(status.capture)):
            for device, written in sorted(state.written.items()):
                progress = row.devices.setdefault(device, DeviceProgress())
                progress.lag_bytes = max(written - progress.bytes, 0)


def _assumed_plan(summaries: Collection[Summary], now: float) -> Plan:
    """Return the plan of a capture whose start no aggregator saw."""
    plan = Plan(min((summary.opened_at for summary in summaries), default=now))
    for summary in summaries:
        if summary.opening:
            plan.duration = summary.opening.command.duration
    return plan


def _nodes_with_data(summaries: Mapping[str, Summary]) -> set[str]:
    """Return the nodes whose data is stored. On shared storage, it may have come by way of another node."""
    senders = {node for node, summary in summaries.items() if summary.total.bytes}
    return senders | {run.host for summary in summaries.values() for run in summary.runs if run.host}


def _mark_as_collecting(status: CaptureStatus, plan: Plan, now: float) -> None:
    status.verdict = "collecting"
    status.stopped = plan.stopped_at is not None
    seconds_left = end_of(plan, plan.created_at, plan.duration) - now
    if status.stopped or seconds_left <= 0:
        status.phase = "stopping"
    else:
        status.phase = "running"
        status.seconds_left = seconds_left


def _add_request(status: CaptureStatus, command: Command, plan: Plan, expected: set[str]) -> None:
    """Say what was asked for. Agents are not sent the labels and the operator, but the plan has them."""
    command = replace(command, nodes=tuple(sorted(expected)) or None)
    if asked := plan.start:
        command = replace(command, labels=asked.labels, operator=asked.operator)
    status.command = command
    status.labels = command.labels
    status.operator = command.operator
    status.asked = _describe(command)


def _apply_rules(status: CaptureStatus, evidence: CaptureFacts) -> None:
    """List the problems that the rules find. The first to find one gives an ended capture its verdict."""
    for rule in RULES:
        if status.verdict == "collecting" and not rule.is_early:
            continue
        problems = list(rule.check(evidence))
        if problems and status.verdict == "complete":
            status.verdict = rule.verdict
        status.problems += problems
        status.reasons += _by_cause(rule.verdict, problems)


def _by_cause(verdict: Verdict, problems: list[Problem]) -> list[Reason]:
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.cause, problem.fix].append(problem)
    reasons = []
    for (cause, fix), group in groups.items():
        nodes = fold_hosts({problem.node for problem in group if problem.node})
        reasons.append(Reason(verdict, cause, fix, len(group), nodes, group[:EXAMPLES_OF_A_REASON]))
    return reasons


def _describe(command: Command) -> str:
    parts = []
    if command.job:
        parts.append(f"job {command.job}")
    if command.devices:
        parts.append(f"devices {fold_numbers(command.devices)}")
    else:
        parts.append("all devices")
    parts.append(f"switches {','.join(sorted(command.switches or ()))}")
    if command.steps:
        parts.append(f"for {count(command.steps, 'step')}")
    else:
        parts.append(f"for {command.duration:g} s")
    if command.level is not None:
        parts.append(f"level {command.level}")
    if command.memory:
        parts.append("with memory")
    if command.shapes:
        parts.append("with shapes")
    if command.existing:
        parts.append("with existing runs")
    if command.nodes:
        parts.append(f"on {fold_hosts(command.nodes)}")
    return ", ".join(parts)


def nodes_that_gave_data(status: CaptureStatus) -> str:
    """Return words such as `2 nodes`, or `1 of 2 nodes`."""
    expected = count(len(status.nodes), "node")
    if status.nodes_with_data == len(status.nodes):
        return expected
    return f"{status.nodes_with_data:,} of {expected}"


def _headline(status: CaptureStatus) -> str:
    state = str(status.verdict)
    if status.phase == "stopping":
        state += " (stopping)"
    amount = show_size(status.bytes)
    if status.records or not status.bytes:
        amount = f"{count(status.records, 'record')} in {amount}"
    headline = f"{state}, {amount} from {nodes_that_gave_data(status)}"
    if status.bad_bytes:
        headline += f", {show_size(status.bad_bytes)} of it not records"
    return headline
