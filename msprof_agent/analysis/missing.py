"""Ranks that the groups' sizes imply and no run supplies."""

from collections import defaultdict
from collections.abc import Iterator

from msprof_agent.analysis.findings import Finding, who
from msprof_agent.job.ranks import Topology
from msprof_agent.protocol.verdict import CaptureStatus, Plan

_USUAL_DEVICES = 8


def missing_ranks(topology: Topology, status: CaptureStatus, plan: Plan | None) -> Iterator[Finding]:
    """None are named during a capture, when a run may still be on its way."""
    short = [group for group in topology.groups if len(group.captured) < group.size]
    if not short or status.verdict == "collecting":
        return
    missing = set(range(_world_size(topology))) - topology.by_rank.keys()
    if not (plan and plan.imported) and (asked := _asked_for(topology, status, plan)) is not None:
        missing &= asked
    if missing:
        finding = Finding.about("missing_rank", sorted(missing), topology)
        finding.occurrences, finding.out_of = len(short), len(topology.groups)
        finding.summary = f"no run supplies {who(finding.ranks)}, which the sizes of the groups imply" + (
            " (ranks were assumed, so the numbers may differ)" if topology.assumed else ""
        )
        yield finding


def _world_size(topology: Topology) -> int:
    """Ranks count densely from 0, and groups of one size that share no member lie side by side."""
    seen: dict[int, set[int]] = defaultdict(set)
    covered: dict[int, int] = defaultdict(int)
    for group in topology.groups:
        if seen[group.size].isdisjoint(group.captured):
            seen[group.size] |= group.captured
            covered[group.size] += group.size
    known = (rank for group in topology.groups for rank in (*group.ranks.values(), *group.captured))
    return max(*covered.values(), max(known) + 1)


def _asked_for(topology: Topology, status: CaptureStatus, plan: Plan | None) -> set[int] | None:
    """The ranks that the operator's choice of devices and nodes covers; None if nothing was left out."""
    chosen = status.command and status.command.devices
    all_nodes = plan is not None and not plan.named
    if chosen is None and (all_nodes or any(not node.bytes for node in status.nodes)):
        return None
    workers = [worker for worker in topology.workers if worker.device is not None]
    has_whole_group = any(len(group.captured) >= group.size > 1 for group in topology.groups)
    width = max((w.device or 0 for w in workers), default=0) + 1 if has_whole_group else _USUAL_DEVICES
    return {w.rank - (w.device or 0) + device for w in workers for device in chosen or range(width)}
