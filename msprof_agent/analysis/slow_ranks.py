"""Ranks whose own time is longer than their peers', steadily or again and again."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding, Operator, who
from msprof_agent.analysis.merge import Merged
from msprof_agent.analysis.own_time import Cohort
from msprof_agent.analysis.ranks import Member
from msprof_agent.decode.arrays import Array
from msprof_agent.store.database import spelt
from msprof_agent.text import show_time

SLOWER = 0.10
"""The least excess of own time that counts."""
LEAST_COST = 0.01
"""The least share of the elapsed time that a finding must cost."""
_SIGMAS = 4.0
_CHANCE = 0.002
"""That a job's random stalls fall on one rank as often as they did."""
_MAX_EXPLAINED = 16


@dataclass
class Score:
    """One member against its cohort."""

    cohort: Cohort
    index: int
    excess: Array
    """In each interval, over a healthy member's own time."""
    healthy_ns: float
    slowdown: float
    steady: bool
    stalls: Array
    episodes: int
    elapsed_ns: int

    @property
    def member(self) -> Member:
        return self.cohort.members[self.index]

    @property
    def cost_ns(self) -> int:
        return int(self.excess.sum() if self.steady else self.excess[self.stalls].sum())


def slow_ranks(merged: Merged, cohorts: list[Cohort]) -> Iterator[Finding]:
    families: dict[tuple[int, int], list[Score]] = defaultdict(list)
    for cohort in cohorts:
        families[cohort.own.shape] += _scores(cohort, merged)
    worst: dict[int, Score] = {}
    guilty: dict[int, Score] = {}
    for scores in families.values():
        for score in sorted(scores, key=lambda score: score.slowdown):
            rank = score.member.worker.rank
            if rank not in worst or score.slowdown > worst[rank].slowdown:
                worst[rank] = score
            if score.cost_ns >= LEAST_COST * score.elapsed_ns and (score.steady or _recurs(score, scores)):
                guilty[rank] = max(guilty.get(rank, score), score, key=lambda s: (s.steady, len(s.excess)))
    on_node: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(worst):
        on_node[merged.cast.by_rank[rank].node].append(rank)
    culprits = []
    for ranks in on_node.values():
        found = [rank for rank in ranks if rank in guilty]
        # Noise can hold some of a slow node's ranks just under the threshold.
        nearly = [rank for rank in ranks if rank in guilty or worst[rank].slowdown >= SLOWER * 0.6]
        if len(ranks) > 1 and nearly == ranks and 2 * len(found) >= len(ranks):
            culprits.append((ranks, max((guilty[rank] for rank in found), key=lambda score: score.cost_ns)))
        else:
            culprits += (([rank], guilty[rank]) for rank in found)
    for n, (ranks, score) in enumerate(sorted(culprits, key=lambda pair: -pair[1].cost_ns)):
        yield _finding(merged, ranks, score, explain=n < _MAX_EXPLAINED)


def _scores(cohort: Cohort, merged: Merged) -> Iterator[Score]:
    """Healthy is the lower quartile, so that up to three quarters of a group can be slow at once."""
    own, (members, intervals) = cohort.own, cohort.own.shape
    usual = np.sort(own, axis=0)[(members - 1) // 4]
    above = own - usual
    quiet = np.argsort(above.sum(axis=1))[: (members + 1) // 2]
    above -= np.median(above[quiet])
    scale = np.maximum(usual, max(usual.mean(), 1))
    relative = above / scale
    centred = relative - np.median(relative, axis=1, keepdims=True)
    noise = 1.48 * float(np.median(np.abs(centred if members > 3 else np.ptp(centred, axis=0))))
    healthy_ns = max(float(own[quiet].sum(axis=1).mean()), 1)
    excess = own - own[quiet].mean(axis=0)
    slowdown = excess.sum(axis=1) / healthy_ns
    # A steady fault still shows without its worst intervals; a stall or two does not.
    trimmed = (
        np.sort(above, axis=1)[:, : intervals - max(intervals // 4, 1)].mean(axis=1) * intervals / healthy_ns
    )
    steady = (slowdown >= max(SLOWER, _SIGMAS * noise / math.sqrt(intervals))) & (trimmed >= SLOWER * 0.7)
    stalls = relative > max(SLOWER, _SIGMAS * noise)
    episodes = (np.diff(stalls.astype(np.int8), axis=1, prepend=0) == 1).sum(axis=1)
    start, end = merged.ops["start"], merged.ops["end"]
    elapsed = np.maximum(end[cohort.rows[:, -1]], start[cohort.rows[:, -1]]) - start[cohort.rows[:, 0] - 1]
    for n in range(members):
        yield Score(
            cohort,
            n,
            excess[n],
            healthy_ns,
            float(slowdown[n]),
            bool(steady[n]),
            stalls[n],
            int(episodes[n]),
            int(elapsed[n]),
        )


def _recurs(score: Score, family: list[Score]) -> bool:
    """Whether this member stalls too often for the rate at which the others do."""
    if score.episodes < 2:
        return False
    others = [other for other in family if other.member.worker.node != score.member.worker.node]
    others = others if len(others) >= 4 else [other for other in family if other is not score]
    counts = np.array([min(int(other.stalls.sum()), 2 * other.episodes) for other in others])
    # The share that stall at all gives a rate which a few other culprits do not inflate.
    touched = float((counts > 0).mean())
    rate = min(counts.mean(), -math.log(1 - touched)) if touched < 0.8 else counts.mean()
    own, p = min(int(score.stalls.sum()), 2 * score.episodes), 1 / (len(others) + 1)
    total = own + round(rate * len(others))
    if own <= total * p:
        return False
    terms = (
        math.lgamma(total + 1)
        - math.lgamma(k + 1)
        - math.lgamma(total - k + 1)
        + k * math.log(p)
        + (total - k) * math.log(1 - p)
        for k in range(own, min(total, own + 200) + 1)
    )
    return sum(map(math.exp, terms)) * len(family) < _CHANCE


def _finding(merged: Merged, ranks: list[int], score: Score, *, explain: bool) -> Finding:
    finding = Finding.about("slow_node" if len(ranks) > 1 else "slow_rank", ranks, merged.cast)
    late = score.excess > SLOWER / 2 * score.healthy_ns / len(score.excess) if score.steady else score.stalls
    finding.cost_ns, finding.cost_share = score.cost_ns, score.cost_ns / max(score.elapsed_ns, 1)
    finding.occurrences, finding.out_of = int(late.sum()), len(late)
    slowdown = score.slowdown if score.steady else score.cost_ns / late.mean() / score.healthy_ns
    subject = f"node {finding.nodes[0]} ({who(ranks)})" if len(ranks) > 1 else who(ranks, merged.cast)
    finding.summary = (
        f"{subject} takes {slowdown:.0%} longer than its peers to reach {finding.occurrences} of "
        f"{finding.out_of} collectives, which costs {show_time(finding.cost_ns)}, "
        f"{finding.cost_share:.0%} of step time"
    )
    for interval in np.argsort(-score.excess)[:MAX_EVIDENCE]:
        row = score.cohort.rows[score.index, interval]
        name, seq = (
            merged.names[merged.ops["name"][row]],
            int(merged.ops["own_seq"][row]) + score.member.shift,
        )
        finding.evidence.append(Evidence(score.member.group.id, name, seq, int(score.excess[interval])))
    if explain:
        finding.summary += f"; {_explain(merged, score, finding)}"
        for evidence in finding.evidence:
            evidence.planes = _waiting_planes(merged, score.member, evidence)
    return finding


def _explain(merged: Merged, score: Score, finding: Finding) -> str:
    cohort, start = score.cohort, merged.ops["start"]
    peers = [int(n) for n in np.argsort(cohort.own.sum(axis=1))[: min((len(cohort.members) + 1) // 2, 3)]]
    windows = [
        f"({n}, {cohort.members[n].worker.run.id}, {cohort.members[n].worker.device or 0}, "
        f"{start[cohort.rows[n, 0] - 1]}, {start[cohort.rows[n, -1]]})"
        for n in {score.index, *peers}
    ]
    own, usual = Counter[str](), Counter[str]()
    for n, name, total in merged.execute(
        f"""SELECT n, coalesce({spelt("key", "names")}, 'unnamed'), total FROM (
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


def _waiting_planes(merged: Merged, culprit: Member, evidence: Evidence) -> list[int]:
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
