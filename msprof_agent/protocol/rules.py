"""The rules of the verdict. A capture is `complete` only if none of them finds a problem."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from msprof_agent.protocol.ledger import Summary
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.progress import NodeProgress, NodeState

Verdict = Literal["collecting", "unknown", "incomplete", "empty", "cut", "complete"]


@dataclass
class CaptureFacts:
    """All that the rules may look at."""

    plan: Plan
    summaries: Mapping[str, Summary]
    nodes: list[NodeProgress]
    knows_its_nodes: bool
    """Whether a start or an import has said which nodes take part."""
    damage: list[Problem]
    """What is wrong with the store's own files."""

    @property
    def has_data(self) -> bool:
        return any(node.bytes for node in self.nodes)

    def nodes_that_are(self, state: NodeState) -> list[str]:
        return [node.node for node in self.nodes if node.state == state]


def silent_nodes(evidence: CaptureFacts) -> Iterator[Problem]:
    fix = "check its agent with `msprof-agent doctor`; data arrives when it returns, or with `resend`"
    for node in evidence.nodes_that_are("silent"):
        yield Problem(node, "it has not closed the capture", fix)


def damaged_files(evidence: CaptureFacts) -> list[Problem]:
    return evidence.damage


def losses(evidence: CaptureFacts) -> Iterator[Problem]:
    """Yield what an agent or an import reported as left out, and every seal that the store cannot match."""
    yield from evidence.plan.left_out
    for summary in evidence.summaries.values():
        yield from summary.problems


def runs_stored_twice(evidence: CaptureFacts) -> Iterator[Problem]:
    """Yield the runs that two nodes sent. That takes agents on shared storage with different aggregators."""
    fix = "give all agents that watch one shared folder the same aggregator, and capture again"
    first_sender: dict[str, str] = {}
    for node, summary in evidence.summaries.items():
        for run in summary.runs:
            if run.is_repeat:
                continue
            others = {first_sender.setdefault(mark, node) for mark in run.marks} - {node}
            if others:
                yield Problem(node, f"it counts twice, since {min(others)} sent it too", fix, run.path)


def refusals(evidence: CaptureFacts) -> Iterator[Problem]:
    fix = "mend that and capture again, or leave the node out with --nodes"
    for node in evidence.nodes_that_are("refused"):
        yield Problem(node, f"it refused the start ({evidence.plan.refused[node]})", fix)


def idle_named_nodes(evidence: CaptureFacts) -> Iterable[Problem]:
    """Return the named nodes that gave nothing. A node that was merely online may well have no job."""
    if not (evidence.has_data and evidence.plan.named):
        return []
    known = {node.node for node in evidence.nodes}
    for summary in evidence.summaries.values():
        if any(run.host and run.host not in known for run in summary.runs):
            # A run on shared storage could not be traced to a node, so it may be the idle one's.
            return []
    return _idle_nodes(evidence)


def nothing_collected(evidence: CaptureFacts) -> list[Problem]:
    if evidence.has_data:
        return []
    return _idle_nodes(evidence) or [Problem("", "nothing was collected", "check the nodes' replies")]


def unfinished_producers(evidence: CaptureFacts) -> Iterator[Problem]:
    fix = "all that was read is stored; for the rest, stop the profiler before the capture"
    for node, summary in evidence.summaries.items():
        for name in summary.unfinished:
            yield Problem(node, "its producer was not seen to finish", fix, name)


def unknown_nodes(evidence: CaptureFacts) -> Iterator[Problem]:
    if not evidence.knows_its_nodes:
        fix = 'give "nodes" in the start, or start through the aggregator'
        yield Problem("", "it is not known which nodes should have taken part", fix)


def _idle_nodes(evidence: CaptureFacts) -> list[Problem]:
    fix = "check that the profiler is on and writes there, or use --existing for finished runs"
    problems = []
    for node in evidence.nodes_that_are("idle"):
        opening = evidence.summaries[node].opening
        watched = ", ".join(opening.watched) if opening else ""
        problems.append(Problem(node, f"no run appeared or grew; it watched {watched or 'nothing'}", fix))
    return problems


@dataclass(frozen=True)
class Rule:
    """A capture gets `verdict` if `check` finds a problem, and no rule before it has found one."""

    verdict: Verdict
    check: Callable[[CaptureFacts], Iterable[Problem]]
    is_early: bool = False
    """Whether its problems are certain, and so shown, while the capture is still collecting."""


RULES = (
    Rule("unknown", silent_nodes),
    Rule("incomplete", damaged_files, is_early=True),
    Rule("incomplete", losses, is_early=True),
    Rule("incomplete", runs_stored_twice, is_early=True),
    Rule("empty", nothing_collected),
    Rule("incomplete", refusals, is_early=True),
    Rule("incomplete", idle_named_nodes),
    Rule("cut", unfinished_producers),
    Rule("cut", unknown_nodes),
)
