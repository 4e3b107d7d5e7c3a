"""Collectives that are still open where the data ends."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from msprof_agent.analysis.findings import Evidence, Finding, who
from msprof_agent.arrays import NONE
from msprof_agent.job.ranks import Member, Worker
from msprof_agent.job.tables import CaptureTables
from msprof_agent.text import count, show_time


@dataclass
class Stuck:
    """One open collective, or one open send or receive."""

    member: Member
    name: str
    seq: int
    open_ns: int = 0
    inside: dict[int, Member] = field(default_factory=dict)
    awaited: set[int] = field(default_factory=set)
    """The ranks that its members' open waits name."""

    @property
    def label(self) -> str:
        return f"{self.name} #{self.seq} of group {self.member.group.id}"

    def absent(self) -> set[int]:
        group = self.member.group
        expected = self.awaited if self.member.p2p else group.captured
        # A member that was not captured may well be inside, unless someone still waits for it.
        return (expected | self.awaited) - self.inside.keys()


def hangs(merged: CaptureTables, threshold_seconds: float, now: float) -> tuple[list[Finding], list[str]]:
    """The findings, and notes on open collectives that are too young to be hangs."""
    stuck = _open_collectives(merged, now)
    waiting = {rank for collective in stuck for rank in collective.inside}
    hung = [collective for collective in stuck if collective.open_ns > threshold_seconds * 1e9]
    by_cause: dict[tuple[int, ...], list[Stuck]] = defaultdict(list)
    for collective in hung:
        causes = collective.absent() - waiting
        captured = causes & merged.topology.by_rank.keys()
        by_cause[tuple(sorted(captured or causes))].append(collective)
    if len(by_cause) > 1:
        by_cause.pop((), None)  # These wait for ranks that wait for the cause.
    notes = [
        f"the data ends inside {c.label}, where {who(sorted(c.inside))} "
        + (f"waited for {who(sorted(c.absent()))}" if c.absent() else "had entered")
        for c in stuck[:3]
        if not hung
    ]
    return [_finding(merged, list(causes), shown, len(waiting)) for causes, shown in by_cause.items()], notes


def _open_collectives(merged: CaptureTables, now: float) -> list[Stuck]:
    ops, found = merged.ops, dict[tuple[int, int, int], Stuck]()
    unfinished = np.flatnonzero((ops["start"] != NONE) & (ops["end"] == NONE))
    for row in unfinished.tolist():
        member = merged.topology.members[ops["member"][row]]
        worker, seq = member.worker, int(ops["own_seq"][row]) + member.shift
        peers = [member] if member.p2p else [other for other in member.group.members if not other.p2p]
        key = member.group.hash, member.id * member.p2p, seq
        if worker.run.limitations or (key not in found and any(_got_past(p, seq, merged) for p in peers)):
            continue
        stuck = found.setdefault(key, Stuck(member, merged.names[ops["name"][row]], seq))
        stuck.inside[worker.rank] = member
        stuck.open_ns = max(stuck.open_ns, _data_ends(worker, merged, now) - int(ops["start"][row]))
        if (peer := member.group.ranks.get(ops["waited_for"][row])) is not None:
            stuck.awaited.add(peer)
    return sorted(found.values(), key=lambda stuck: -stuck.open_ns)


def _got_past(member: Member, seq: int, merged: CaptureTables) -> bool:
    """If anyone finished this collective or a later one, it is records that are missing."""
    ends = merged.ops["end"][merged.spans[member.id]]
    return member.shift <= seq and bool((ends[seq - member.shift :] != NONE).any())


def _data_ends(worker: Worker, merged: CaptureTables, now: float) -> int:
    run = worker.run
    if run.ended_ns:
        return run.ended_ns
    return (run.last_ns or 0) + (int((now - run.grown_at) * 1e9) if worker.node in merged.open_nodes else 0)


def _finding(merged: CaptureTables, causes: list[int], shown: list[Stuck], waiting: int) -> Finding:
    first, finding = shown[0], Finding.about("hang", causes, merged.topology)
    finding.cost_ns, finding.occurrences, finding.out_of = first.open_ns, len(shown), len(shown)
    finding.evidence = [
        Evidence(c.member.group.id, c.name, c.seq, c.open_ns, _open_planes(merged, c)) for c in shown[:3]
    ]
    state = f"{first.label}, open for {show_time(first.open_ns)}"
    if causes:
        verb = "never answered" if first.member.p2p else "never entered"
        finding.summary = f"{who(causes, merged.topology)} {verb} {state}, and waits in no other"
    elif first.absent():
        finding.summary = f"{state}, lacks {who(sorted(first.absent()))}, waiting in another: a deadlock"
    else:
        finding.summary = f"every captured member entered {state}; suspect a link, or a rank not captured"
    finding.summary += f"; {count(waiting, 'rank')} waiting"
    return finding


def _open_planes(merged: CaptureTables, stuck: Stuck) -> list[int]:
    members = ", ".join(f"({member.id}, {stuck.seq - member.shift})" for member in stuck.inside.values())
    found = merged.execute(
        f"""SELECT DISTINCT plane_id FROM stored_rank_tasks JOIN (VALUES {members}) m(member, own_seq)
            USING (member, own_seq) WHERE start_ns IS NOT NULL AND end_ns IS NULL ORDER BY 1"""
    )
    return [plane for (plane,) in found.fetchall()]
