"""The collectives in which others waited longest for some ranks: what a timeline should show of a finding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from msprof_agent.analysis.case import Case
from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.analysis.replay import Replay
from msprof_agent.arrays import NEVER, NONE, Array, reduce_by
from msprof_agent.job.ranks import PairedOps
from msprof_agent.rank.waits import step_of

Row = dict[str, Any]

_WAITERS_SHOWN = 3
"""A timeline opens with the late rank and this many of those that waited for it."""

_DESCRIPTIONS = """
    SELECT op_id, group_id, coalesce(op_name, '') AS op_name, seq, member, own_seq, run_id
    FROM aligned_ops WHERE job = ? AND op_id IN ?"""
_PLANES = """
    SELECT member, own_seq, plane_id, wait_ns + transit_ns AS busy_ns FROM stored_rank_planes
    WHERE member IN ? AND own_seq IN ? AND plane_id + wait_ns + transit_ns IS NOT NULL ORDER BY plane_id"""


@dataclass(frozen=True)
class Accusation:
    """A finding, with the ranks and the steps in which its evidence is to be sought."""

    finding: Finding
    rows: list[int]
    steps: Array


@dataclass(frozen=True)
class _Wait:
    """An operation that came late, and the first few of other ranks that had waited for it."""

    late: int
    waiters: list[int]


def add_evidence(case: Case, *accusations: Accusation) -> None:
    """Give each finding the collectives that its ranks entered latest. All share one pass over the tables."""
    replay = case.work.replay
    if replay is None:
        return
    found = []
    for accusation in accusations:
        accused = np.isin(replay.comm_rows, accusation.rows)
        own = np.flatnonzero(accused)
        steps = step_of(replay.comm.start[own], case.work.ranks[accusation.rows[0]].edges)
        waits = _longest_waits(replay.comm, own[accusation.steps[steps]], ~accused)
        found += [(accusation.finding, wait) for wait in waits]
    if not found:
        return
    op_ids = [int(replay.comm.op_id[op]) for _, wait in found for op in (wait.late, wait.waiters[0])]
    described = {row["op_id"]: row for row in case.tables.rows(_DESCRIPTIONS, case.job.name, op_ids)}
    members = [row["member"] for row in described.values()]
    own_seqs = [row["own_seq"] for row in described.values()]
    with case.tables.of_runs([row["run_id"] for row in described.values()]) as their_nodes:
        planes = their_nodes.rows(_PLANES, members, own_seqs)
    for finding, wait in found:
        finding.evidence.append(_evidence(case.work, replay, wait, described, planes))


def _evidence(
    work: JobWork, replay: Replay, wait: _Wait, described: dict[int, Row], planes: list[Row]
) -> Evidence:
    """Describe a wait. Its planes are those that were busy for half of it on the rank that came first."""
    comm = replay.comm
    late = described[comm.op_id[wait.late]]
    first = described[comm.op_id[wait.waiters[0]]]
    waited_ns = int(comm.start[wait.late] - comm.start[wait.waiters[0]])
    its_planes = (
        row for row in planes if (row["member"], row["own_seq"]) == (first["member"], first["own_seq"])
    )
    ranks = [work.ranks[row] for row in replay.comm_rows[[wait.late, *wait.waiters]]]
    return Evidence(
        group_id=late["group_id"],
        op_name=late["op_name"],
        seq=late["seq"],
        cost_ns=waited_ns,
        planes=[row["plane_id"] for row in its_planes if 2 * row["busy_ns"] >= waited_ns],
        ranks=[rank.rank for rank in ranks],
        start_ns=int(comm.start[wait.waiters[0]]) - waited_ns,
        end_ns=int(comm.end[wait.late]),
        step=int(work.steps[step_of(comm.start[wait.late], ranks[0].edges)]),
    )


def _longest_waits(comm: PairedOps, own: Array, of_others: Array) -> list[_Wait]:
    """Return the latest of the operations `own`, each with those of other ranks that had waited for it."""
    pair_ids, own_pairs = np.unique(comm.pair_id[own], return_inverse=True)
    others = np.flatnonzero(of_others & np.isin(comm.pair_id, pair_ids))
    other_pairs = np.searchsorted(pair_ids, comm.pair_id[others])
    first_other = reduce_by(np.minimum, other_pairs, comm.start[others], len(pair_ids), NEVER)
    last_other = reduce_by(np.maximum, other_pairs, comm.start[others], len(pair_ids), NONE)
    last_own = reduce_by(np.maximum, own_pairs, comm.start[own], len(pair_ids), NONE)
    # A collective that others entered later still is poor evidence, so the wait of the last of them counts.
    lead = np.where(first_other < last_own, (last_own - first_other) + (last_own - last_other), 0)
    found = []
    for pair in np.argsort(-lead, kind="stable")[:MAX_EVIDENCE]:
        if lead[pair] > 0:
            late = own[own_pairs == pair]
            waiters = others[other_pairs == pair]
            earliest = waiters[np.argsort(comm.start[waiters], kind="stable")[:_WAITERS_SHOWN]]
            found.append(_Wait(int(late[comm.start[late].argmax()]), earliest.tolist()))
    return found
