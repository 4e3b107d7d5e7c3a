"""The collectives in which others waited longest for some ranks: what a timeline should show of a finding."""

import numpy as np

from msprof_agent.analysis.case import Case
from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence
from msprof_agent.analysis.waits import step_of
from msprof_agent.arrays import NEVER, NONE, Array, reduce_by
from msprof_agent.job.traces import CommOps

_WAITERS_SHOWN = 3

_DESCRIPTIONS = """
    SELECT op_id, group_id, coalesce(op_name, ''), seq, member, own_seq
    FROM aligned_ops WHERE job = ? AND op_id IN ?"""
_WAITING_PLANES = """
    SELECT DISTINCT plane_id FROM stored_rank_planes
    WHERE member = ? AND own_seq = ? AND wait_ns + transit_ns >= ? AND plane_id IS NOT NULL ORDER BY ALL"""


def find_evidence(case: Case, rows: list[int], steps: Array) -> list[Evidence]:
    """Return the collectives, in these steps, that the ranks in these rows entered latest."""
    replay = case.work.replay
    if replay is None:
        return []
    comm = replay.comm
    own = np.flatnonzero(np.isin(replay.comm_rows, rows))
    own = own[steps[step_of(comm.start[own], case.work.ranks[rows[0]].edges)]]
    meetings = _longest_waits(comm, own, np.isin(replay.comm_rows, rows, invert=True))
    if not meetings:
        return []
    wanted = [int(comm.op_id[op]) for late, waiters in meetings for op in (late, waiters[0])]
    described = {
        row[0]: row[1:] for row in case.tables.execute(_DESCRIPTIONS, case.job.name, wanted).fetchall()
    }
    found = []
    for late, waiters in meetings:
        group_id, op_name, seq, *_ = described[comm.op_id[late]]
        *_, member, own_seq = described[comm.op_id[waiters[0]]]
        waited_ns = int(comm.start[late] - comm.start[waiters[0]])
        planes = case.tables.execute(_WAITING_PLANES, member, own_seq, waited_ns // 2).fetchall()
        ranks = [case.work.ranks[row] for row in replay.comm_rows[[late, *waiters]]]
        found.append(
            Evidence(
                group_id,
                op_name,
                seq,
                cost_ns=waited_ns,
                planes=[plane for (plane,) in planes],
                ranks=[work.rank for work in ranks],
                start_ns=int(comm.start[waiters[0]]) - waited_ns,
                end_ns=int(comm.end[late]),
                step=int(case.work.steps[step_of(comm.start[late], ranks[0].edges)]),
            )
        )
    return found


def _longest_waits(comm: CommOps, own: Array, of_others: Array) -> list[tuple[int, list[int]]]:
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
            found.append((int(late[comm.start[late].argmax()]), earliest.tolist()))
    return found
