"""Runs every detector on one job, and says what the data could not tell.

To add a detector, write a function from a `Case` to its findings and give it a row in `detectors`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from msprof_agent.analysis import opportunities, thresholds
from msprof_agent.analysis.blind_spots import blind_spots
from msprof_agent.analysis.case import Case
from msprof_agent.analysis.findings import Finding, Opportunity, who
from msprof_agent.analysis.hangs import find_hangs
from msprof_agent.analysis.kept import kept
from msprof_agent.analysis.link_costs import price_links
from msprof_agent.analysis.missing import find_missing_ranks
from msprof_agent.analysis.pauses import find_pauses
from msprof_agent.analysis.slow_links import find_slow_links
from msprof_agent.analysis.slow_ranks import find_slow_ranks
from msprof_agent.analysis.stage_imbalance import find_stage_imbalance
from msprof_agent.analysis.uneven_work import find_uneven_work
from msprof_agent.analysis.whatif import why_no_price
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.rank.work import Basis
from msprof_agent.text import count


class Diagnosis(msgspec.Struct):
    """What the detectors say about one job."""

    findings: list[Finding] = []
    opportunities: list[Opportunity] = []
    notes: list[str] = []
    replay_error: float | None = None


@dataclass(frozen=True)
class Need:
    """Something that a detector cannot do without."""

    is_met: Callable[[Case], bool]
    lack: str | None = None
    """What the report says where it is lacking. It is None if another note says that already."""


TRUSTED_RANKS = Need(lambda case: case.job.judged)
STEPS = Need(lambda case: case.work_if_any is not None)
KERNEL_TIMES = Need(
    lambda case: any(work.basis is not Basis.GAPS for work in case.work.ranks),
    "no kernel has a measured time; capture with the switch task-time",
)
OWN_KERNELS = Need(
    lambda case: not case.has_fused_operators, "the time of an MC2 kernel includes its wait for other ranks"
)
REPLAY = Need(lambda case: why_no_price(case) is None)


@dataclass(frozen=True)
class Detector:
    """One test of a job."""

    subject: str
    """What it tests, as the report names it where it is skipped."""
    find: Callable[[Case], Sequence[Finding | Opportunity]]
    needs: tuple[Need, ...] = ()
    """They are tried in order, so each may rely on those before it."""
    from_tables_alone: bool = True
    """Whether its result can be kept. That of a test which reads the clock or the status cannot."""


def detectors(status: CaptureStatus, hang_seconds: float) -> list[Detector]:
    """Return all detectors."""

    def hangs(case: Case) -> list[Finding]:
        findings, notes = find_hangs(case.tables, case.job, hang_seconds, case.tables.read_at)
        case.notes += notes
        return findings

    def missing_ranks(case: Case) -> list[Finding]:
        return list(find_missing_ranks(case.tables, case.job, status, case.tables.store.plan(status.capture)))

    def slow_links(case: Case) -> list[Finding]:
        return price_links(case, find_slow_links(case.tables, case.job))

    return [
        Detector("hangs", hangs, from_tables_alone=False),
        Detector("missing ranks", missing_ranks, from_tables_alone=False),
        Detector("slow ranks", find_slow_ranks, (TRUSTED_RANKS, STEPS, OWN_KERNELS)),
        Detector("slow links", slow_links, (TRUSTED_RANKS,)),
        Detector("stage imbalance", find_stage_imbalance, (TRUSTED_RANKS, STEPS, OWN_KERNELS)),
        Detector("uneven work", find_uneven_work, (TRUSTED_RANKS, STEPS, KERNEL_TIMES, OWN_KERNELS)),
        Detector("pauses", find_pauses, (TRUSTED_RANKS, STEPS, KERNEL_TIMES, OWN_KERNELS)),
        Detector("idle time", opportunities.host_bound, (STEPS, KERNEL_TIMES)),
        Detector("AI CPU operators", opportunities.ai_cpu_operators, (STEPS, KERNEL_TIMES)),
        Detector("overlap", opportunities.exposed_communication, (STEPS, KERNEL_TIMES, REPLAY)),
        Detector("small transfers", opportunities.small_transfers, (STEPS, KERNEL_TIMES, REPLAY)),
        Detector("pipeline bubbles", opportunities.pipeline_bubble, (STEPS, KERNEL_TIMES, REPLAY)),
    ]


def diagnose(tables: CaptureTables, job: JobInfo, status: CaptureStatus, hang_seconds: float) -> Diagnosis:
    """Return a job's findings and opportunities, each the costliest first, and the notes on it."""
    listed = detectors(status, hang_seconds)

    def from_tables() -> Diagnosis:
        case = Case(tables, job, blind_spots(tables, job))
        found = _run(case, [detector for detector in listed if detector.from_tables_alone])
        if job.judged and case.work_if_any and not case.has_fused_operators:
            found.notes += _limits_of_comparison(case)
            found.replay_error = case.work.replay_error
        return found

    settled = kept(tables, f"diagnosis of {job.name}", Diagnosis, from_tables)
    current = _run(Case(tables, job), [detector for detector in listed if not detector.from_tables_alone])
    findings = current.findings + settled.findings
    return Diagnosis(
        findings=sorted(findings, key=lambda finding: (finding.kind != "hang", -finding.cost_ns)),
        opportunities=sorted(settled.opportunities, key=lambda opportunity: -opportunity.cost_share),
        notes=current.notes + settled.notes,
        replay_error=settled.replay_error,
    )


def _run(case: Case, chosen: list[Detector]) -> Diagnosis:
    diagnosis = Diagnosis()
    skipped: dict[str, list[str]] = defaultdict(list)
    for detector in chosen:
        unmet = next((need for need in detector.needs if not need.is_met(case)), None)
        if unmet:
            if unmet.lack:
                skipped[unmet.lack].append(detector.subject)
            continue
        for found in detector.find(case):
            found.job = case.job.name
            if isinstance(found, Finding):
                diagnosis.findings.append(found)
            elif found.cost_share >= thresholds.LEAST_OPPORTUNITY:
                diagnosis.opportunities.append(found)
    diagnosis.notes = case.notes + [
        f"{', '.join(subjects)} could not be judged: {lack}" for lack, subjects in skipped.items()
    ]
    return diagnosis


def _limits_of_comparison(case: Case) -> Iterator[str]:
    """Yield a note on each thing that keeps slow ranks from being found or priced."""
    work = case.work
    if len(work.ranks) < 2:
        return
    if reason := why_no_price(case):
        yield f"no cost is given, because the job cannot be replayed: {reason}"
    if len(work.steps) < thresholds.FEW_STEPS:
        yield (
            f"the ranks share only {count(len(work.steps), 'step')}, too few to tell a small slowdown from "
            f"chance or from uneven work; capture {thresholds.ADVISED_STEPS} steps or more"
        )
    elif KERNEL_TIMES.is_met(case) and (
        advised := case.lineup.devices.steps_needed(thresholds.BLATANT_SLOWDOWN)
    ):
        yield (
            f"the work varies so much that {count(len(work.steps), 'step')} could hide a device that is "
            f"{thresholds.BLATANT_SLOWDOWN:.0%} slow; capture {advised} steps to tell"
        )
    if alone := work.rank_numbers(cohort.rows[0] for cohort in work.cohorts if len(cohort.rows) == 1):
        yield f"no captured peer does the same work as {who(alone)}, so slowness there can pass for more work"
    if case.lineup.unjudged:
        yield (
            f"{who(work.rank_numbers(case.lineup.unjudged))} cannot be called slow or not: compute seems to "
            "overlap the collectives, and no kernel was timed; capture with the switch task-time"
        )
    if work.left_out:
        yield f"{who(work.left_out)} recorded too few of the job's steps to be compared with the others"
