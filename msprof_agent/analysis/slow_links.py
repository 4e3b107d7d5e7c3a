"""Links that take longer for a byte than others of their type do, on transfers of the same kind and size."""

from collections.abc import Iterator

from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding, who
from msprof_agent.job.tables import CaptureTables
from msprof_agent.text import show_time

SLOWER = 1.13
"""The least ratio of time per byte that counts: 12% less bandwidth."""
LEAST_BYTES = 256 * 1024
"""A smaller transfer shows latency, not bandwidth."""
_SIGMAS = 4.5
_MAX_FINDINGS = 100

# An RDMA transfer includes a handshake, so one that began before its peer came may have waited in it. That
# wait is taken off, and such a sample is not `clean`: it does not set the standard. `last` is how far into
# the transfer the group's last member came. Where the peer's entry was not captured, nothing can be said.
_SAMPLES = f"""
    CREATE OR REPLACE TEMP VIEW link_samples AS
    WITH large AS NOT MATERIALIZED (
        SELECT src_rank, dst_rank, link, group_hash, op_name_hash, seq, plane_id, bytes, transit_ns,
               hash(link, op_name_hash, group_size, round(2 * log2(bytes / transfers))) AS class,
               link LIKE '%ROCE' AND NOT p2p AS shakes_hands, start_ns - clock_offset_ns AS began
        FROM transfers WHERE transit_ns > 0 AND bytes >= {LEAST_BYTES} * transfers AND judged
    ), entries AS (
        SELECT group_hash, own_seq + shift AS seq, rank AS dst_rank, start_ns - clock_offset_ns AS entry,
               max(entry) OVER (PARTITION BY group_hash, own_seq + shift) AS last_entry
        FROM stored_rank_ops JOIN members USING (member) WHERE NOT p2p AND start_ns IS NOT NULL
    )
    SELECT *, early < transit_ns / 50 AS clean,
           CASE WHEN early < transit_ns THEN transit_ns - early ELSE transit_ns END / bytes AS pace
    FROM (SELECT large.*, greatest(entry - began, 0) AS early, last_entry - began AS last
          FROM large JOIN entries USING (group_hash, seq, dst_rank) WHERE shakes_hands
          UNION ALL SELECT *, 0, 0 FROM large WHERE NOT shakes_hands)"""

# Means are cheap, and leave few links for the test by quantiles.
_CANDIDATES = f"""
    CREATE OR REPLACE TEMP TABLE link_candidates AS
    WITH pairs AS (
        SELECT class, src_rank, dst_rank, avg(transit_ns / bytes) AS raw, max(pace) AS worst,
               avg(pace) FILTER (clean) AS mean, stddev(pace) FILTER (clean) AS deviation
        FROM link_samples GROUP BY ALL
    ), classes AS (
        SELECT class, median(mean) AS usual, coalesce(median(deviation / mean), 0) AS noise,
               1.48 * mad(mean) / median(mean) AS spread
        FROM pairs WHERE mean IS NOT NULL GROUP BY ALL
        HAVING count(DISTINCT (least(src_rank, dst_rank), greatest(src_rank, dst_rank))) >= 3
    )
    SELECT class, src_rank, dst_rank, usual, noise, spread FROM pairs JOIN classes USING (class)
    QUALIFY bool_or(raw >= 1.04 * usual AND worst >= {SLOWER} * usual)
            OVER (PARTITION BY src_rank, dst_rank)"""

# A straggler elsewhere in a ring can hold a handshake up too. It then ends a usual time after that one came.
_SUSPECTS = f"""
    SELECT link, src_rank, dst_rank, count(*) AS n, 1 / avg(usual) AS usual_gbps,
           quantile_disc(pace / usual, [0.25, 0.5]) AS ratio,
           count(*) FILTER (pace / usual >= {SLOWER}) AS slow, sum((pace - usual) * bytes) AS cost,
           max_by((group_hash, op_name_hash, seq, plane_id, (pace - usual) * bytes), pace / usual,
                  {MAX_EVIDENCE}) AS worst
    FROM link_samples JOIN link_candidates USING (class, src_rank, dst_rank)
    WHERE last / bytes < usual / 2 OR abs((transit_ns - last) / bytes - usual) > usual / 8
    GROUP BY link, src_rank, dst_rank
    HAVING n >= 3 AND ratio[1] >= 1 + ({SLOWER} - 1) / 2
       AND ratio[2] >= greatest({SLOWER}, 1 + {_SIGMAS} * greatest(avg(spread), avg(noise) / sqrt(n)))
    ORDER BY cost DESC, src_rank, dst_rank"""


def slow_links(merged: CaptureTables, elapsed_ns: int) -> Iterator[Finding]:
    merged.execute(_SAMPLES)
    [(candidates,)] = merged.execute(_CANDIDATES).fetchall()
    seen: set[tuple[int, ...]] = set()
    for suspect in merged.rows(_SUSPECTS) if candidates else ():
        ends = sorted((suspect["src_rank"], suspect["dst_rank"]))
        if tuple(ends) in seen or len(seen) == _MAX_FINDINGS:
            continue
        seen.add(tuple(ends))
        finding = Finding.about("slow_link", ends, merged.topology)
        finding.cost_ns = int(suspect["cost"])
        finding.cost_share = min(finding.cost_ns / max(elapsed_ns, 1), 1)
        finding.occurrences, finding.out_of = suspect["slow"], suspect["n"]
        finding.evidence = [
            Evidence(str(group % 2**64), merged.names[name], seq, int(cost), [plane])
            for group, name, seq, plane, cost in suspect["worst"]
        ]
        finding.summary = (
            f"the {suspect['link']} link between {' and '.join(who([end], merged.topology) for end in ends)} "
            f"moves {suspect['usual_gbps'] / suspect['ratio'][1]:.1f} GB/s where others move "
            f"{suspect['usual_gbps']:.1f}, in {finding.occurrences} of {finding.out_of} transfers, "
            f"which costs {show_time(finding.cost_ns)}, {finding.cost_share:.0%} of step time"
        )
        yield finding
