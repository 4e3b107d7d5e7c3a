"""What a slow link costs: the job is replayed with the link at the pace of its kind."""

import numpy as np

from msprof_agent.analysis.case import Case
from msprof_agent.analysis.findings import Finding
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import NONE, Array, Index

_MOST_PRICED = 8
"""Each price takes a replay. Links past this many keep the estimate of their detector."""

# The two directions of a link work side by side, so a collective gains what its slower direction gains.
_HEALTHY_TIMES = """
    WITH moved AS (
        SELECT member, own_seq, src_rank, dst_rank, bytes, transit_ns,
               hash(link, op_name_hash, round(log2(bytes / coalesce(transfers, 1)))) AS class,
               coalesce([least(src_rank, dst_rank), greatest(src_rank, dst_rank)] = $2, false) AS on_link
        FROM transfers WHERE job = $1 AND transit_ns > 0 AND bytes > 0
    ), paces AS (
        SELECT class, median(transit_ns / bytes) AS pace FROM moved
        WHERE NOT on_link AND class IN (SELECT class FROM moved WHERE on_link) GROUP BY class
    ), directions AS (
        SELECT member, own_seq, sum(transit_ns) AS took_ns, sum(bytes * pace) AS healthy_ns
        FROM moved JOIN paces USING (class) WHERE on_link GROUP BY member, own_seq, src_rank, dst_rank
    )
    SELECT pair_id, max(took_ns - healthy_ns)::DOUBLE AS excess_ns, max(healthy_ns)::DOUBLE AS healthy_ns
    FROM directions JOIN aligned_ops USING (member, own_seq) GROUP BY pair_id HAVING excess_ns > 0"""


def mended_transfers(case: Case, ends: tuple[int, int], transfers: Array) -> Array:
    """Return the transfer times of the replay's operations, if this link were as fast as its kind."""
    assert case.work.replay is not None
    found = case.tables.execute(_HEALTHY_TIMES, case.job.name, sorted(ends)).fetchnumpy()
    rows = Index(np.asarray(found["pair_id"])).nth(case.work.replay.comm.pair_id)
    uses_link = rows != NONE
    # Transit over RDMA includes waiting for the peer, so the excess alone could take too much off.
    measured = transfers[uses_link]
    floor = np.minimum(measured, found["healthy_ns"][rows[uses_link]])
    mended = transfers.copy()
    mended[uses_link] = np.maximum(measured - found["excess_ns"][rows[uses_link]], floor)
    return mended


def price_links(case: Case, findings: list[Finding]) -> list[Finding]:
    """Give the findings of slow links their cost by replay, where the job has one, and return them."""
    work = case.work_if_any if findings else None
    if work is None or work.replay is None or not work.can_price or case.has_fused_operators:
        return findings
    for finding in findings[:_MOST_PRICED]:
        scenario = Scenario(work)
        scenario.set_transfers(
            mended_transfers(case, (finding.ranks[0], finding.ranks[1]), work.replay.transfers)
        )
        finding.summary += f"; {case.set_price(finding, scenario.saving())}"
    return findings
