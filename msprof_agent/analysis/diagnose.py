"""All findings of a capture, and notes on what the data cannot tell."""

import time
from dataclasses import dataclass

from msprof_agent.analysis.blind_spots import blind_spots
from msprof_agent.analysis.findings import Finding
from msprof_agent.analysis.hangs import find_hangs
from msprof_agent.analysis.missing import find_missing_ranks
from msprof_agent.analysis.own_time import cohorts, own_gaps
from msprof_agent.analysis.slow_links import find_slow_links
from msprof_agent.analysis.slow_ranks import slow_ranks
from msprof_agent.arrays import Array
from msprof_agent.job.catalog import select_jobs
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.protocol.verdict import CaptureStatus


@dataclass
class Diagnosis:
    findings: list[Finding]
    notes: list[str]
    own: Array
    """For each row of `CaptureTables.ops`, the own time before it."""


def diagnose(merged: CaptureTables, status: CaptureStatus, hang_seconds: float = HANG_SECONDS) -> Diagnosis:
    merged.offsets  # noqa: B018 - this sets the shifts that `cohorts` reads.
    own = own_gaps(merged)
    findings: list[Finding] = []
    notes: list[str] = []
    slow = list(slow_ranks(merged, list(cohorts(merged, own)))) if merged.ops.size else []
    for job in select_jobs(merged):
        hangs, hang_notes = find_hangs(merged, job, hang_seconds, time.time())
        costly = [finding for finding in slow if finding.job == job.name and job.judged]
        costly += find_slow_links(merged, job)
        findings += hangs + sorted(costly, key=lambda finding: -finding.cost_ns)
        findings += find_missing_ranks(merged, job, status, merged.store.plan(merged.capture))
        notes += hang_notes + blind_spots(merged, job)
    return Diagnosis(findings, notes, own)
