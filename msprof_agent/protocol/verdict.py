"""What can be proved about a capture."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from msprof_agent.protocol.commands import DEFAULT_DURATION, Command
from msprof_agent.protocol.ledger import Problem, Summary
from msprof_agent.protocol.status import Counts

Verdict = Literal["collecting", "unknown", "incomplete", "empty", "cut", "complete"]
NodeState = Literal["collecting", "waiting", "silent", "refused", "idle", "closed"]

SILENT_SECONDS = 30.0
DRAIN_SECONDS = 10.0


class Plan(msgspec.Struct):
    """What the aggregator knows of a capture apart from its data."""

    created_at: float
    nodes: list[str] = []
    """The expected nodes; empty when they are not known."""
    named: bool = True
    """Whether the operator chose the nodes, rather than taking those online."""
    duration: float = DEFAULT_DURATION
    request: dict[str, Any] | None = None
    """The start, if this aggregator sent it and so repeats it."""
    refused: dict[str, str] = {}
    stopped_at: float | None = None
    stopped_devices: list[int] = []
    imported: bool = False


class DeviceProgress(Counts):
    lag_bytes: int = 0


class NodeProgress(msgspec.Struct):
    node: str
    state: NodeState
    files: int = 0
    bytes: int = 0
    records: int = 0
    bad_bytes: int = 0
    gaps: int = 0
    devices: dict[int, DeviceProgress] = {}
    notes: list[str] = []


class CaptureStatus(msgspec.Struct):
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


class SilencePolicy(msgspec.Struct):
    now: float
    listening_since: float = 0.0
    """No node counts as silent for time in which it could not have been heard."""
    silent_seconds: float = SILENT_SECONDS


def judge(
    capture: str, plan: Plan | None, summaries: Mapping[str, Summary], silence_policy: SilencePolicy
) -> CaptureStatus:
    commands = [summary.opening.command for summary in summaries.values() if summary.opening]
    plan = plan or Plan(
        created_at=min((summary.opened_at for summary in summaries.values()), default=silence_policy.now),
        duration=commands[0].duration if commands else DEFAULT_DURATION,
    )
    expected = set(plan.nodes).union(*(command.nodes or () for command in commands))
    nodes = [_progress(node, plan, summaries, silence_policy) for node in sorted(expected | summaries.keys())]
    stored = sum(node.bytes for node in nodes)
    reasons: dict[Verdict, list[Problem]] = {
        "unknown": [_silence(node.node) for node in nodes if node.state == "silent"],
        "incomplete": [problem for summary in summaries.values() for problem in summary.problems],
        "empty": [],
        "cut": [_cut(node, name) for node, summary in summaries.items() for name in summary.unfinished],
    }
    if not stored or plan.named:
        idle = [_idleness(summaries[node.node]) for node in nodes if node.state == "idle"]
        reasons["incomplete" if stored else "empty"] += idle
    if not stored and not reasons["empty"]:
        reasons["empty"].append(Problem("", "nothing was collected", "check the nodes' replies"))
    if not expected:
        fix = 'give "nodes" in the start, or start through the aggregator'
        reasons["cut"].append(Problem("", "it is not known which nodes should have taken part", fix))
    # A capture's first bytes are stored a moment before any node is known to have sent them.
    arriving = not nodes and plan.stopped_at is None
    collecting = arriving or any(node.state in ("collecting", "waiting") for node in nodes)
    verdict: Verdict = next((verdict for verdict, problems in reasons.items() if problems), "complete")
    return CaptureStatus(
        capture=capture,
        verdict="collecting" if collecting else verdict,
        created_at=plan.created_at,
        stopped=plan.stopped_at is not None or not collecting,
        bytes=stored,
        records=sum(node.records for node in nodes),
        bad_bytes=sum(node.bad_bytes for node in nodes),
        nodes=nodes,
        problems=reasons["incomplete"] if collecting else [p for found in reasons.values() for p in found],
        command=commands[0] if commands else None,
    )


def _progress(
    node: str, plan: Plan, summaries: Mapping[str, Summary], silence_policy: SilencePolicy
) -> NodeProgress:
    summary = summaries.get(node)
    if summary is None:
        if node in plan.refused:
            return NodeProgress(node, "refused", notes=[plan.refused[node]])
        drains = [other.opening.drain_seconds for other in summaries.values() if other.opening]
        last = min(plan.stopped_at or float("inf"), plan.created_at + plan.duration)
        silent = _is_overdue(last, max(drains, default=DRAIN_SECONDS), silence_policy)
        return NodeProgress(node, "silent" if silent else "waiting")
    state: NodeState = "closed" if summary.total.bytes else "idle"
    if not summary.closed:
        duration = summary.opening.command.duration if summary.opening else plan.duration
        stop = min(plan.stopped_at or float("inf"), summary.opened_at + duration)
        last = summary.progress_at if summary.round else max(stop, summary.progress_at)
        drain = summary.opening.drain_seconds if summary.opening else DRAIN_SECONDS
        state = "silent" if _is_overdue(last, drain, silence_policy) else "collecting"
    return NodeProgress(
        node,
        state,
        summary.sources,
        summary.total.bytes,
        summary.total.records,
        summary.total.bad_bytes,
        gaps=summary.gaps,
        devices={d: DeviceProgress(*msgspec.structs.astuple(c)) for d, c in sorted(summary.devices.items())},
        notes=summary.notes,
    )


def _is_overdue(last: float, drain_seconds: float, silence_policy: SilencePolicy) -> bool:
    return (
        silence_policy.now
        > max(last + drain_seconds, silence_policy.listening_since) + silence_policy.silent_seconds
    )


def _silence(node: str) -> Problem:
    return Problem(
        node,
        "it has not closed the capture",
        "check its agent with `msprof-agent doctor`; data arrives when it returns, or with `resend`",
    )


def _idleness(summary: Summary) -> Problem:
    watched = ", ".join(summary.opening.watched if summary.opening else []) or "nothing"
    return Problem(
        summary.node,
        f"no run appeared or grew; it watched {watched}",
        "check that the profiler is on and writes there, or use --existing for finished runs",
    )


def _cut(node: str, name: str) -> Problem:
    return Problem(
        node,
        "its producer was not seen to finish",
        "all that was read is stored; for the rest, stop the profiler before the capture",
        name,
    )
