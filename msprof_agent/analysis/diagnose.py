"""All findings of a capture, and notes on what the data cannot tell."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.hangs import hangs
from msprof_agent.analysis.missing import missing_ranks
from msprof_agent.analysis.own_time import Cohort, cohorts, own_gaps
from msprof_agent.analysis.slow_links import slow_links
from msprof_agent.analysis.slow_ranks import slow_ranks
from msprof_agent.arrays import NONE, Array
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.text import show_time

_LONG_WAIT_NS = 1_000_000


@dataclass
class Diagnosis:
    findings: list[Finding]
    notes: list[str]
    own: Array
    """For each row of `CaptureTables.ops`, the own time before it."""


def diagnose(merged: CaptureTables, status: CaptureStatus, hang_seconds: float = HANG_SECONDS) -> Diagnosis:
    skew = max(merged.offsets.values(), default=0) - min(merged.offsets.values(), default=0)
    own = own_gaps(merged)
    compared = list(cohorts(merged, own))
    findings, notes = hangs(merged, hang_seconds, time.time())
    if merged.ops.size:
        slow = [*slow_ranks(merged, compared), *slow_links(merged, _elapsed_ns(merged))]
        findings += sorted(slow, key=lambda finding: -finding.cost_ns)
        findings += missing_ranks(merged.topology, status, merged.store.plan(merged.capture))
    notes += _long_wait(merged)
    notes += _blind_spots(merged, compared)
    if skew > _LONG_WAIT_NS:
        notes.append(
            f"the nodes' clocks are up to {show_time(skew)} apart; late_ns and timelines allow for it"
        )
    return Diagnosis(findings, notes, own)


def _elapsed_ns(merged: CaptureTables) -> int:
    ends = (merged.ops["end"][rows] for rows in merged.spans.values())
    spans = (
        int(end.max() - merged.ops["start"][rows][end != NONE].min())
        for end, rows in zip(ends, merged.spans.values(), strict=True)
        if end.max() != NONE
    )
    return max(spans, default=0)


def _long_wait(merged: CaptureTables) -> Iterator[str]:
    """A wait for a rank that was not captured is all that the data shows of it."""
    longest: tuple[int, int, str, int] | None = None
    waiters: dict[tuple[int, str, int], list[int]] = {}
    for member in merged.topology.members:
        absent = [place for place, rank in member.group.ranks.items() if rank not in merged.topology.by_rank]
        if member.p2p or not absent:
            continue
        ops = merged.ops.take(np.r_[merged.spans[member.id]])
        waits = np.where(np.isin(ops["waited_for"], absent), ops["longest_wait"], 0)
        if waits[row := int(waits.argmax())] >= _LONG_WAIT_NS:
            key = (
                member.group.ranks[ops["waited_for"][row]],
                merged.names[ops["name"][row]],
                row + member.shift,
            )
            waiters.setdefault(key, []).append(member.worker.rank)
            longest = max(longest or (0, *key), (int(waits[row]), *key))
    if longest:
        wait, peer, name, seq = longest
        ranks = sorted(waiters[peer, name, seq])
        waited = f"{who(ranks)} waited up to {show_time(wait)} for rank {peer}"
        yield f"{waited}, which was not captured, in {name} #{seq}"


def _blind_spots(merged: CaptureTables, compared: list[Cohort]) -> Iterator[str]:
    topology = merged.topology
    if topology.assumed and len(topology.workers) > 1:
        yield "no file states the ranks, so they were assumed: numbered by node and device"
    for reason in sorted(
        {reason for worker in topology.workers for reason in worker.run.limitations}, key=str
    ):
        ranks = [worker.rank for worker in topology.workers if reason in worker.run.limitations]
        yield f"{who(ranks)} cannot be judged: {reason.cause}"
    if not topology.members:
        yield "there are no HCCL records, so ranks cannot be compared; capture with the switch hccl"
        return
    timed = {m.worker.rank for m in topology.members if merged.ops["start"][merged.spans[m.id]].max() != NONE}
    if untimed := sorted({member.worker.rank for member in topology.members} - timed):
        yield f"times of {who(untimed)} are not measured (no usable device log), so nobody is blamed for them"
    if alone := sorted(timed - {member.worker.rank for cohort in compared for member in cohort.members}):
        yield f"{who(alone)} cannot be called slow or not: no peer in the same stage shares three collectives"
