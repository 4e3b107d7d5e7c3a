"""Links that take longer for a byte than others of their type, on transfers of the same kind and size.

A sample is what one rank moved to or from one peer in one operation, and its pace is its time for a byte.
Samples that should have the same pace form a class. A link is slow if its median pace stands out in its
classes, and its lower quartile does too, so that a few congested transfers accuse nobody.
"""

from typing import Any

from msprof_agent.analysis.chance import SIGMA_PER_MEDIAN_DEVIATION
from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding, who
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables

SLOW_PACE = 1.13
"""The least ratio of time for a byte that counts: 12% less bandwidth."""
LEAST_BYTES = 256 * 1024
"""A smaller transfer shows latency, not bandwidth."""
_LEAST_SAMPLES = 3
"""Fewer transfers than this can all be slow by chance."""
_SLOW_OF_TWO = 2.0
"""Two links show nothing of how much healthy ones differ, so the slower must take this many times as long."""
_SIGMAS = 4.5
"""Chance takes one link in 300,000 this many standard deviations above the others."""
_SUSPECT_MEAN = 1.04
"""A link whose mean pace is below this ratio is not worth the costlier test by quantiles."""
_CLEAN_SHARE = 0.02
"""A sample sets the standard only if at most this share of it can have been spent waiting."""
_MAX_FINDINGS = 100
"""A broken switch slows many links, and the costliest hundred are enough to show it."""

# There are millions of samples, so they go by member and peer, and get their ranks once they are summed.
_LARGE = f"""
    SELECT member, peer, coalesce(pulled, false) AS pulled, link, op_name_hash, own_seq, plane_id, bytes,
           transit_ns, start_ns - clock_offset_ns AS began_ns,
           hash(link, op_name_hash, group_size, round(2 * log2(bytes / coalesce(transfers, 1)))) AS class,
           coalesce(link LIKE '%ROCE' AND NOT p2p, false) AS shakes_hands
    FROM stored_rank_links JOIN members USING (member)
    WHERE job = $1 AND judged AND NOT fused AND own_seq IS NOT NULL AND peer IS NOT NULL
      AND transit_ns > 0 AND bytes >= {LEAST_BYTES} * coalesce(transfers, 1)"""

# An RDMA transfer includes a handshake, so one that began before its peer was ready may have waited in it,
# and that time is taken off. A peer is ready once it has entered; if it begins a transfer of its own while
# this one lasts, it may have been busy inside its node until then. Where the peer was not captured, nothing
# can be said. `until_last_ns` is how far into the transfer the group's last member came.
_HANDSHAKES = f"""
    WITH sends AS MATERIALIZED (
        SELECT large.*, first_pair_id + shift + own_seq AS pair_id, place
        FROM ({_LARGE}) large JOIN members USING (member) WHERE shakes_hands
    ), first_sends AS (
        SELECT pair_id, place AS peer, min(began_ns) AS sent_ns FROM sends GROUP BY ALL
    ), entries AS MATERIALIZED (
        SELECT first_pair_id + shift + own_seq AS pair_id, place AS peer,
               start_ns - clock_offset_ns AS entry_ns
        FROM stored_rank_ops JOIN members USING (member)
        WHERE start_ns IS NOT NULL
          AND first_pair_id IN (SELECT first_pair_id FROM members SEMI JOIN sends USING (member))
    ), last_entries AS (
        SELECT pair_id, max(entry_ns) AS last_ns FROM entries GROUP BY ALL
    )
    SELECT sends.* EXCLUDE (pair_id, place),
           greatest(if(sent_ns < began_ns + transit_ns, sent_ns, entry_ns) - began_ns, 0) AS early_ns,
           coalesce(last_ns - began_ns, 0) AS until_last_ns
    FROM sends LEFT JOIN entries USING (pair_id, peer) LEFT JOIN first_sends USING (pair_id, peer)
    LEFT JOIN last_entries USING (pair_id) WHERE entry_ns IS NOT NULL"""

_SAMPLES = f"""
    SELECT *, early_ns < {_CLEAN_SHARE} * transit_ns AS clean,
           if(early_ns < transit_ns, transit_ns - early_ns, transit_ns) / bytes AS pace
    FROM (FROM link_handshakes UNION ALL SELECT *, 0, 0 FROM ({_LARGE}) WHERE NOT shakes_hands)"""

# `spread` is how much the links of a class differ for good, and `noise` how much one link varies.
# `recorded` is materialised, or the planner joins by place alone first, which is quadratic in the ranks.
_CANDIDATES = f"""
    WITH sums AS (
        SELECT class, member, peer, pulled, avg(transit_ns / bytes) AS with_waits, max(pace) AS worst,
               avg(if(clean, pace, NULL)) AS mean, stddev(if(clean, pace, NULL)) AS deviation
        FROM ({_SAMPLES}) GROUP BY ALL
    ), recorded AS MATERIALIZED (
        SELECT sums.*, job, group_hash, rank AS recorder FROM sums JOIN members USING (member)
    ), directions AS MATERIALIZED (
        SELECT r.*, if(pulled, p.rank, recorder) AS src_rank, if(pulled, recorder, p.rank) AS dst_rank
        FROM recorded r JOIN places p ON p.job = r.job AND p.group_hash = r.group_hash AND p.place = peer
    ), classes AS (
        SELECT class, count(DISTINCT (least(src_rank, dst_rank), greatest(src_rank, dst_rank))) AS link_count,
               if(link_count > 2, median(mean), min(mean)) AS usual,
               if(link_count > 2, {SIGMA_PER_MEDIAN_DEVIATION} * mad(mean) / median(mean),
                  {(_SLOW_OF_TWO - 1) / _SIGMAS}) AS spread,
               coalesce(median(deviation / mean), 0) AS noise
        FROM directions WHERE mean IS NOT NULL GROUP BY class HAVING link_count >= 2
    )
    SELECT class, member, peer, pulled, recorder, src_rank, dst_rank, usual, noise, spread
    FROM directions JOIN classes USING (class)
    QUALIFY bool_or(with_waits >= {_SUSPECT_MEAN} * usual AND worst >= {SLOW_PACE} * usual)
            OVER (PARTITION BY src_rank, dst_rank)"""

# A straggler elsewhere in a ring can hold a handshake up too. Such a transfer ends a usual time after the
# straggler came, and is left out.
_HELD_BY_STRAGGLER = """
    until_last_ns / bytes >= usual / 2 AND abs((transit_ns - until_last_ns) / bytes - usual) <= usual / 8"""

_SLOW_LINKS = f"""
    SELECT link, src_rank, dst_rank, count(*) AS samples, 1 / avg(usual) AS usual_gbps,
           quantile_disc(pace / usual, 0.25) AS lower_ratio, quantile_disc(pace / usual, 0.5) AS ratio,
           count(*) FILTER (pace / usual >= {SLOW_PACE}) AS slow, sum((pace - usual) * bytes) AS cost_ns,
           max_by({{recorder: recorder, group_id: group_id, op_name_hash: op_name_hash, seq: own_seq + shift,
                    plane_id: plane_id, cost_ns: (pace - usual) * bytes,
                    start_ns: began_ns, end_ns: began_ns + transit_ns}},
                  pace / usual, {MAX_EVIDENCE}) AS worst
    FROM ({_SAMPLES}) JOIN link_candidates USING (class, member, peer, pulled) JOIN members USING (member)
    WHERE NOT ({_HELD_BY_STRAGGLER})
    GROUP BY link, src_rank, dst_rank
    HAVING count(*) >= {_LEAST_SAMPLES} AND lower_ratio >= (1 + {SLOW_PACE}) / 2
       AND ratio >= greatest({SLOW_PACE}, 1 + {_SIGMAS} * greatest(avg(spread), avg(noise) / sqrt(count(*))))
    ORDER BY cost_ns DESC, src_rank, dst_rank"""

_SPAN = """
    SELECT max(end_ns - clock_offset_ns) - min(start_ns - clock_offset_ns)
    FROM stored_rank_ops JOIN members USING (member) WHERE job = ?"""
_OP_NAMES = "SELECT hash, name FROM names WHERE hash IN (SELECT op_name_hash FROM stored_rank_ops)"


def find_slow_links(tables: CaptureTables, job: JobInfo) -> list[Finding]:
    """Return a finding for each slow link, the costliest first. The two directions of a link are one."""
    if not job.judged or not tables.files["rank_links"]:
        return []
    tables.save_as("link_handshakes", _HANDSHAKES, [job.name])
    if not tables.save_as("link_candidates", _CANDIDATES, [job.name]):
        return []
    # The rows come costliest first, so each link keeps its worse direction.
    links: dict[frozenset[int], dict[str, Any]] = {}
    for link in tables.rows(_SLOW_LINKS, job.name):
        links.setdefault(frozenset((link["src_rank"], link["dst_rank"])), link)
    [(span_ns,)] = tables.execute(_SPAN, job.name).fetchall()
    op_names = dict(tables.execute(_OP_NAMES).fetchall())
    return [_finding(link, job, span_ns, op_names) for link in list(links.values())[:_MAX_FINDINGS]]


def _finding(link: dict[str, Any], job: JobInfo, span_ns: int | None, op_names: dict[int, str]) -> Finding:
    """Return the finding for a row of `_SLOW_LINKS`. Its share is an estimate, which a replay may replace."""
    ends = sorted((link["src_rank"], link["dst_rank"]))
    finding = Finding.about("slow_link", ends, job)
    finding.cost_ns = int(link["cost_ns"])
    if span_ns:
        finding.cost_share = min(finding.cost_ns / span_ns, 1)
    finding.slowdown = link["ratio"] - 1
    finding.occurrences = link["slow"]
    finding.out_of = link["samples"]
    finding.evidence = [
        Evidence(
            group_id=sample["group_id"],
            op_name=op_names.get(sample["op_name_hash"], ""),
            seq=sample["seq"],
            cost_ns=int(sample["cost_ns"]),
            planes=[] if sample["plane_id"] is None else [sample["plane_id"]],
            ranks=sorted(ends, key=lambda end: end != sample["recorder"]),
            start_ns=sample["start_ns"],
            end_ns=sample["end_ns"],
        )
        for sample in link["worst"]
    ]
    finding.summary = (
        f"the {link['link']} link between {who(ends[:1], job)} and {who(ends[1:], job)} "
        f"moves {link['usual_gbps'] / link['ratio']:.1f} GB/s where others move {link['usual_gbps']:.1f}, "
        f"in {finding.occurrences} of {finding.out_of} transfers"
    )
    return finding
