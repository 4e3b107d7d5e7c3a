"""Links that take longer for a byte than others of their type do, on transfers of the same kind and size."""

from collections.abc import Iterator

from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding, who
from msprof_agent.analysis.merge import Merged
from msprof_agent.text import show_time

SLOWER = 1.13
"""The least ratio of time per byte that counts: 12% less bandwidth."""
LEAST_BYTES = 256 * 1024
"""A smaller transfer shows latency, not bandwidth."""
_SIGMAS = 4.5
_MAX_FINDINGS = 100

# An RDMA transfer includes a handshake, so one that began before the last member came may have waited in it.
# Such a sample is not `clean`. Less that wait, it still bounds the link's own time from below.
# Where a member's entry was not captured, nothing can be said.
_SAMPLES = f"""
    CREATE OR REPLACE TEMP TABLE link_samples AS
    WITH entries AS (
        SELECT group_hash, own_seq + shift AS seq, max(start_ns - clock_offset_ns) AS last_entry,
               count(start_ns) AS entered
        FROM stored_rank_ops JOIN members USING (member) WHERE NOT p2p GROUP BY ALL
    ), timed AS (
        SELECT *, CASE WHEN p2p OR link NOT LIKE '%ROCE' THEN 0
                       WHEN entered >= group_size THEN greatest(last_entry - start_ns + clock_offset_ns, 0)
                  END AS early
        FROM transfers LEFT JOIN entries USING (group_hash, seq)
        WHERE transit_ns > 0 AND bytes >= {LEAST_BYTES} * transfers
          AND rank NOT IN (SELECT unnest(?::BIGINT[]))
    )
    SELECT src_rank, dst_rank, link, group_hash, op_name_hash, seq, plane_id, bytes,
           hash(link, op_name_hash, group_size, round(2 * log2(bytes / transfers))) AS class,
           early < transit_ns / 20 AS clean,
           CASE WHEN early < transit_ns THEN transit_ns - early ELSE transit_ns END / bytes AS pace
    FROM timed WHERE early IS NOT NULL"""

_SUSPECTS = f"""
    WITH pairs AS (
        SELECT class, link, src_rank, dst_rank, count(*) AS n, count(*) FILTER (clean) AS n_clean,
               quantile_cont(pace, [0.25, 0.5, 0.75]) FILTER (clean) AS of_clean
        FROM link_samples GROUP BY ALL
    ), classes AS (
        SELECT class, median(of_clean[2]) AS usual, 1.48 * mad(of_clean[2]) / median(of_clean[2]) AS spread,
               median((of_clean[3] - of_clean[1]) / of_clean[2]) / 1.35 AS noise
        FROM pairs WHERE n_clean > 0 GROUP BY ALL
        HAVING count(DISTINCT (least(src_rank, dst_rank), greatest(src_rank, dst_rank))) >= 3
    ), ratios AS (
        SELECT link, src_rank, dst_rank, count(*) AS n, quantile_cont(pace / usual, [0.25, 0.5]) AS ratio,
               median(spread) AS spread, median(noise) AS noise, 1 / median(usual) AS usual_gbps,
               count(*) FILTER (pace / usual >= {SLOWER}) AS slow, sum((pace - usual) * bytes) AS cost,
               max_by((group_hash, op_name_hash, seq, plane_id, (pace - usual) * bytes),
                      pace / usual, {MAX_EVIDENCE}) AS worst
        FROM link_samples JOIN classes USING (class) JOIN pairs USING (class, link, src_rank, dst_rank)
        WHERE clean OR n_clean < 3 GROUP BY ALL
    )
    SELECT * FROM ratios
    WHERE n >= 2 AND ratio[1] >= 1 + ({SLOWER} - 1) / 2
      AND ratio[2] >= greatest({SLOWER}, 1 + {_SIGMAS} * greatest(spread, noise / sqrt(n)))
    ORDER BY cost DESC, src_rank, dst_rank"""


def slow_links(merged: Merged, elapsed_ns: int) -> Iterator[Finding]:
    merged.execute(_SAMPLES, [worker.rank for worker in merged.cast.workers if worker.run.unsupported])
    seen: set[tuple[int, ...]] = set()
    for suspect in merged.rows(_SUSPECTS):
        ends = sorted((suspect["src_rank"], suspect["dst_rank"]))
        if tuple(ends) in seen or len(seen) == _MAX_FINDINGS:
            continue
        seen.add(tuple(ends))
        finding = Finding.about("slow_link", ends, merged.cast)
        finding.cost_ns = int(suspect["cost"])
        finding.cost_share = min(finding.cost_ns / max(elapsed_ns, 1), 1)
        finding.occurrences, finding.out_of = suspect["slow"], suspect["n"]
        finding.evidence = [
            Evidence(str(group % 2**64), merged.names[name], seq, int(cost), [plane])
            for group, name, seq, plane, cost in suspect["worst"]
        ]
        finding.summary = (
            f"the {suspect['link']} link between {' and '.join(who([end], merged.cast) for end in ends)} "
            f"moves {suspect['usual_gbps'] / suspect['ratio'][1]:.1f} GB/s where others move "
            f"{suspect['usual_gbps']:.1f}, in {finding.occurrences} of {finding.out_of} transfers, "
            f"which costs {show_time(finding.cost_ns)}, {finding.cost_share:.0%} of step time"
        )
        yield finding
