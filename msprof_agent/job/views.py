"""The views that show the tables of single runs in the terms of their jobs: ranks, groups and pairs."""

from msprof_agent.job.workers import OP_KINDS, OpKind
from msprof_agent.store.database import name_sql

_KEY = f"m.group_id, {name_sql('t.op_name_hash', 'o')} AS op_name, t.own_seq + m.shift AS seq, m.rank"
_JOINS = "t JOIN members m USING (member) LEFT JOIN op_kinds o ON o.hash = t.op_name_hash"


def _peer_at(place: str) -> str:
    """Return the join that gives `p.rank`, the rank at this place in the member's group."""
    return f"LEFT JOIN places p ON p.job = m.job AND p.group_hash = m.group_hash AND p.place = {place}"


# Two operations share an id if each is the other's only partner.
_P2P_PARTNERS = """
    WITH single AS (
        SELECT op_id, min(peer_op_id) AS peer_op_id, min(peer_rank) AS peer_rank
        FROM p2p_pairs GROUP BY op_id HAVING count(*) = 1
    )
    SELECT own.op_id, own.peer_rank,
           CASE WHEN peer.op_id IS NOT NULL THEN least(own.op_id, own.peer_op_id) END AS pair_id
    FROM single own LEFT JOIN single peer ON peer.op_id = own.peer_op_id"""

_ALIGNED_OPS = f"""
    SELECT m.job, {_KEY}, m.run_id, m.first_op_id + own_seq AS op_id,
           coalesce(m.first_pair_id + m.shift + own_seq, x.pair_id, m.first_op_id + own_seq) AS pair_id,
           CASE WHEN NOT p2p THEN 'collective'
                WHEN o.kind = {OpKind.SEND.value} THEN 'send'
                WHEN o.kind = {OpKind.RECEIVE.value} THEN 'receive'
                ELSE 'batch' END AS kind,
           fused, start_ns - clock_offset_ns AS start_ns, end_ns - clock_offset_ns AS end_ns,
           launch_ns - clock_offset_ns AS launch_ns, stream_id, launch_id,
           CASE WHEN p2p THEN coalesce(x.peer_rank, p.rank) END AS peer_rank,
           count, data_type, bytes, transit_ns, wait_ns, sync_ns, p.rank AS waited_for, longest_wait_ns,
           judged, member, own_seq, p2p, clock_offset_ns
    FROM stored_rank_ops {_JOINS}
    {_peer_at("t.waited_for")}
    LEFT JOIN p2p_partners x ON x.op_id = m.first_op_id + own_seq"""

# The pair's id alone would do for the window. The other keys let a filter on them run before it.
_COMM_OPS = """
    SELECT *, CASE WHEN judged AND NOT p2p
                   THEN start_ns - min(start_ns) OVER (PARTITION BY pair_id, job, group_id, seq)
              END AS late_ns
    FROM aligned_ops"""

_COLLECTIVES = """
    SELECT group_id, op_name, seq, rank, start_ns + clock_offset_ns AS start_ns,
           end_ns + clock_offset_ns AS end_ns, transit_ns, wait_ns, late_ns, bytes, sync_ns, waited_for,
           longest_wait_ns, p2p, job
    FROM comm_ops"""

_HCCL_TASKS = f"""
    SELECT {_KEY}, plane_id, {name_sql("name_hash", "n")} AS name, p.rank AS peer_rank, bytes, link,
           transport, start_ns, end_ns, start_ns IS NOT NULL AS measured, stream_id, task_id,
           peer AS peer_place, m.job
    FROM stored_rank_tasks {_JOINS}
    LEFT JOIN names n ON n.hash = name_hash
    {_peer_at("peer")}"""

_PLANES = f"""
    SELECT {_KEY}, plane_id, tasks, bytes, transit_ns, wait_ns, m.job FROM stored_rank_planes {_JOINS}"""

_ENDS = """
    CASE WHEN pulled THEN p.rank ELSE m.rank END AS src_rank,
    CASE WHEN pulled THEN m.rank ELSE p.rank END AS dst_rank,
    CASE WHEN p.rank IS NULL THEN m.group_id || '/' || peer END AS unmapped_peer"""

_TRANSFERS = f"""
    SELECT t.*, m.* EXCLUDE (member), own_seq + shift AS seq, p.rank AS peer_rank, {_ENDS}
    FROM stored_rank_links t JOIN members m USING (member)
    {_peer_at("peer")}"""

_LINKS = f"""
    SELECT src_rank, dst_rank, link, sum(bytes)::BIGINT AS bytes, sum(transit_ns)::BIGINT AS transit_ns,
           sum(timed_bytes) / nullif(sum(transit_ns), 0) AS gbps, unmapped_peer, job
    FROM (SELECT t.*, m.job, {_ENDS} FROM link_sums t JOIN members m USING (member) {_peer_at("peer")})
    GROUP BY ALL"""

VIEWS = {
    "op_kinds": OP_KINDS,
    "p2p_partners": _P2P_PARTNERS,
    "aligned_ops": _ALIGNED_OPS,
    "comm_ops": _COMM_OPS,
    "collectives": _COLLECTIVES,
    "hccl_tasks": _HCCL_TASKS,
    "planes": _PLANES,
    "transfers": _TRANSFERS,
    "links": _LINKS,
}
