"""The report as data. Text, HTML and the web page all show this."""

from typing import Any

import msgspec
import numpy as np

from msprof_agent.analysis.diagnose import diagnose
from msprof_agent.analysis.findings import Finding
from msprof_agent.arrays import NONE, Array
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.ledger import Problem
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.reports.views import heat_map
from msprof_agent.store.database import name_sql

Table = list[dict[str, Any]]

_OPERATORS = f"""
    SELECT coalesce({name_sql("key", "n")}, 'unnamed') AS name, sum(calls)::BIGINT AS calls,
           sum(total)::BIGINT AS total_ns, max(longest) AS longest_ns
    FROM (SELECT coalesce(nullif(op_type_hash, 0), name_hash) AS key, count(*) AS calls,
                 sum(end_ns - start_ns) AS total, max(end_ns - start_ns) AS longest
          FROM stored_tasks WHERE NOT is_hccl GROUP BY ALL) LEFT JOIN names n ON hash = key
    GROUP BY ALL ORDER BY total_ns DESC NULLS LAST, calls DESC, name LIMIT 15"""
_PLANES = """
    SELECT plane_id, count(DISTINCT rank) AS ranks, sum(tasks)::BIGINT AS tasks, sum(bytes)::BIGINT AS bytes,
           sum(transit_ns)::BIGINT AS transit_ns, sum(wait_ns)::BIGINT AS wait_ns
    FROM (SELECT member, plane_id, sum(tasks) AS tasks, sum(bytes) AS bytes, sum(transit_ns) AS transit_ns,
                 sum(wait_ns) AS wait_ns FROM stored_rank_planes GROUP BY ALL) JOIN members USING (member)
    GROUP BY ALL ORDER BY plane_id"""
_STEPS = """
    SELECT step::VARCHAR AS step, count(*) AS runs, avg(end_ns - start_ns)::BIGINT AS mean_ns,
           max(end_ns - start_ns) AS longest_ns
    FROM steps s WHERE end_ns >= start_ns GROUP BY s.step ORDER BY s.step LIMIT 1000"""
_LATE = """
    SELECT rank, sum(entered - first)::BIGINT FROM (
        SELECT rank, start_ns - clock_offset_ns AS entered,
               min(start_ns - clock_offset_ns) OVER (PARTITION BY group_hash, own_seq + shift) AS first
        FROM stored_rank_ops JOIN members USING (member) WHERE NOT p2p
    ) GROUP BY ALL"""


class Report(msgspec.Struct, omit_defaults=True):
    capture: str
    verdict: str
    findings: list[Finding]
    notes: list[str]
    problems: list[Problem]
    measured: bool
    undecoded_bytes: int
    ranks: Table
    planes: Table
    links: Table
    operators: Table
    steps: Table
    heat: dict[str, Any] | None = None


def build_report(merged: CaptureTables, status: CaptureStatus, hang_seconds: float, *, heat: bool) -> Report:
    diagnosis = diagnose(merged, status, hang_seconds)
    has_steps = merged.files["ge_step"] or merged.files["msproftx"]
    return Report(
        capture=merged.capture,
        verdict=status.verdict,
        findings=diagnosis.findings,
        notes=diagnosis.notes,
        problems=status.problems,
        measured=bool((merged.ops["start"] != NONE).any()),
        undecoded_bytes=status.undecoded_bytes,
        ranks=_ranks(merged, diagnosis.own),
        planes=merged.rows(_PLANES),
        links=merged.rows("SELECT * FROM links ORDER BY ALL"),
        operators=merged.rows(_OPERATORS),
        steps=merged.rows(_STEPS) if has_steps else [],
        heat=heat_map(merged, diagnosis.own) if heat else None,
    )


def _ranks(merged: CaptureTables, own: Array) -> Table:
    ops, members = merged.ops, merged.topology.members
    late = dict(merged.execute(_LATE).fetchall())
    place = {worker: n for n, worker in enumerate(merged.topology.workers)}
    owner = np.array([place[member.worker] for member in members], np.int64)[ops["member"]]
    columns = {"own_ns": own, "transit_ns": ops["transit"], "wait_ns": ops["wait"]}
    sums = {name: np.bincount(owner, np.maximum(c, 0), len(place)) for name, c in columns.items()}
    counts, timed = (np.bincount(rows, minlength=len(place)) for rows in (owner, owner[ops["start"] != NONE]))
    return [
        {
            "rank": worker.rank,
            "node": worker.node,
            "device_id": worker.device,
            "run": worker.run.name,
            "collectives": int(counts[n]),
            **{name: int(totals[n]) if timed[n] else None for name, totals in sums.items()},
            "late_ns": late.get(worker.rank),
        }
        for worker, n in place.items()
    ]
