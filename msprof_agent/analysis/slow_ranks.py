"""Ranks whose own time is longer than their peers', steadily or again and again."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding, Operator, who
from msprof_agent.analysis.own_time import Cohort
from msprof_agent.analysis.scores import SLOWER, Score, compare
from msprof_agent.job.catalog import select_jobs
from msprof_agent.job.ranks import Member
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql
from msprof_agent.text import show_time

LEAST_COST = 0.01
"""The least share of the elapsed time that a finding must cost."""
_MAX_EXPLAINED = 16


def slow_ranks(merged: CaptureTables, cohorts: list[Cohort]) -> Iterator[Finding]:
    worst: dict[int, float] = {}
    guilty: dict[int, Score] = {}
    for found in compare(cohorts):
        rank = found.member.worker.rank
        worst[rank] = max(worst.get(rank, 0), found.slowdown)
        if (found.steady or found.recurring) and found.cost_ns >= LEAST_COST * _elapsed_ns(merged, found):
            guilty[rank] = max(guilty.get(rank, found), found, key=lambda s: (s.steady, len(s.excess)))
    on_node: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(worst):
        on_node[merged.topology.by_rank[rank].node].append(rank)
    culprits = []
    for ranks in on_node.values():
        named = [rank for rank in ranks if rank in guilty]
        # Noise can hold some of a slow node's ranks just under the threshold.
        nearly = [rank for rank in ranks if rank in guilty or worst[rank] >= SLOWER * 0.6]
        if len(ranks) > 1 and nearly == ranks and 2 * len(named) >= len(ranks):
            culprits.append((ranks, max((guilty[rank] for rank in named), key=lambda score: score.cost_ns)))
        else:
            culprits += (([rank], guilty[rank]) for rank in named)
    for n, (ranks, score) in enumerate(sorted(culprits, key=lambda pair: -pair[1].cost_ns)):
        yield _finding(merged, ranks, score, explain=n < _MAX_EXPLAINED)


def _elapsed_ns(merged: CaptureTables, found: Score) -> int:
    rows, start = found.cohort.rows[found.index], merged.ops["start"]
    return max(int(max(merged.ops["end"][rows[-1]], start[rows[-1]]) - start[rows[0] - 1]), 1)


def _finding(merged: CaptureTables, ranks: list[int], score: Score, *, explain: bool) -> Finding:
    run_id = score.member.worker.run.id
    job = next(job for job in select_jobs(merged) if any(w.run.id == run_id for w in job.workers.values()))
    finding = Finding.about("slow_node" if len(ranks) > 1 else "slow_rank", ranks, job)
    late = score.excess > SLOWER / 2 * score.healthy_ns / len(score.excess) if score.steady else score.stalls
    finding.cost_ns, finding.cost_share = score.cost_ns, score.cost_ns / _elapsed_ns(merged, score)
    finding.occurrences, finding.out_of = int(late.sum()), len(late)
    slowdown = score.slowdown if score.steady else score.cost_ns / late.mean() / score.healthy_ns
    subject = f"node {finding.nodes[0]} ({who(ranks)})" if len(ranks) > 1 else who(ranks, job)
    finding.summary = (
        f"{subject} takes {slowdown:.0%} longer than its peers to reach {finding.occurrences} of "
        f"{finding.out_of} collectives, which costs {show_time(finding.cost_ns)}, "
        f"{finding.cost_share:.0%} of step time"
    )
    for interval in np.argsort(-score.excess)[:MAX_EVIDENCE]:
        row = score.cohort.rows[score.index, interval]
        name = merged.names[merged.ops["name"][row]]
        seq = int(merged.ops["own_seq"][row]) + score.member.shift
        finding.evidence.append(Evidence(score.member.group.id, name, seq, int(score.excess[interval])))
    if explain:
        finding.summary += f"; {_explain(merged, score, finding)}"
        for evidence in finding.evidence:
            evidence.planes = _waiting_planes(merged, score.member, evidence)
    return finding


def _explain(merged: CaptureTables, score: Score, finding: Finding) -> str:
    cohort, start = score.cohort, merged.ops["start"]
    peers = [int(n) for n in np.argsort(cohort.own.sum(axis=1))[: min((len(cohort.members) + 1) // 2, 3)]]
    windows = [
        f"({n}, {cohort.members[n].worker.run.id}, {cohort.members[n].worker.device or 0}, "
        f"{start[cohort.rows[n, 0] - 1]}, {start[cohort.rows[n, -1]]})"
        for n in {score.index, *peers}
    ]
    own, usual = Counter[str](), Counter[str]()
    for n, name, total in merged.execute(
        f"""SELECT n, coalesce({name_sql("key", "names")}, 'unnamed'), total FROM (
                SELECT n, coalesce(nullif(op_type_hash, 0), name_hash) AS key, sum(end_ns - start_ns) AS total
                FROM stored_tasks JOIN (VALUES {", ".join(windows)}) w(n, run_id, device_id, since, until)
                USING (run_id, device_id)
                WHERE NOT is_hccl AND start_ns >= since AND end_ns <= until GROUP BY ALL
            ) LEFT JOIN names ON hash = key"""
    ).fetchall():
        (own if n == score.index else usual)[name] += total if n == score.index else total // len(peers)
    if not own:
        return "no operator times were captured to say why"
    extra = own.total() - usual.total()
    if extra < score.cost_ns / 2:
        return "its operators do not account for it: the device sat idle, waiting for the host"
    finding.operators = [Operator(name, own[name], usual[name]) for name, _ in (own - usual).most_common(3)]
    return "these operators took longer: " + ", ".join(
        f"{op.name} +{show_time(op.total_ns - op.peers_ns)}" for op in finding.operators
    )


def _waiting_planes(merged: CaptureTables, culprit: Member, evidence: Evidence) -> list[int]:
    """The planes on which the other members waited for about as long as it was late."""
    others = [
        f"({m.id}, {evidence.seq - m.shift})" for m in culprit.group.members if m is not culprit and not m.p2p
    ]
    found = merged.execute(
        f"""SELECT DISTINCT plane_id FROM stored_rank_planes
            JOIN (VALUES {", ".join(others[:64])}) m(member, own_seq)
            USING (member, own_seq) WHERE wait_ns + transit_ns >= ? ORDER BY 1""",
        evidence.cost_ns // 2,
    )
    return [plane for (plane,) in found.fetchall()]
