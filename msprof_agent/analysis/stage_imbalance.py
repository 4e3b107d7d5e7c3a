"""A pipeline stage that has more work than the others, so that they wait for it."""

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.evidence import Accusation, add_evidence
from msprof_agent.analysis.explanations import longer_kernels
from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.mending import even_out_stages, stage_work
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.text import show_time

_LEAST_SIGMAS = 3.5
"""Where work varies from step to step, a stage must be heavier by this many standard errors."""


def find_stage_imbalance(case: Case) -> list[Finding]:
    """Return a finding for the heaviest stage, if sharing the work out evenly would save enough."""
    work = case.work
    stages = {cohort.stage for cohort in work.cohorts}
    # A stage has two cohorts where only some of its ranks have kernels, and then its work is not known.
    if len(stages) < 2 or len(stages) < len(work.cohorts) or case.lineup.unjudged:
        return []
    loads = stage_work(work, case.device_factors)
    heaviest = int(loads.argmax())
    cohort = work.cohorts[heaviest]
    others_ns = max(float(np.delete(loads, heaviest).mean()), 1)
    excess = float(loads[heaviest]) / others_ns - 1
    if excess < max(thresholds.HEAVY_STAGE, _LEAST_SIGMAS * _standard_error(case, heaviest)):
        return []
    scenario = Scenario(work)
    even_out_stages(scenario, work, case.device_factors)
    saving = scenario.saving()
    if saving < thresholds.LEAST_JOB_COST:
        if excess >= thresholds.BLATANT_SLOWDOWN:
            case.notes.append(
                f"stage {cohort.stage} computes {show_share(excess)} more than the other stages, "
                "but balancing them would save little while the job is otherwise as it is"
            )
        return []

    ranks = [rank for rank, worker in case.job.workers.items() if worker.stage == cohort.stage]
    finding = Finding.about("stage_imbalance", sorted(ranks), case.job)
    finding.slowdown = excess
    finding.occurrences = int((work.compute[cohort.rows].mean(axis=0) > work.compute.mean(axis=0)).sum())
    finding.out_of = len(work.steps)
    finding.summary = (
        f"stage {cohort.stage} ({who(finding.ranks)}) computes {show_time(loads[heaviest])} in a step, "
        f"{show_share(excess)} more than the other stages; give it fewer layers: "
        f"{case.set_price(finding, saving)}"
    )
    if len(finding.nodes) == 1 and len(case.job.nodes) > 1:
        finding.summary += f"; if the layers are even, check its node, {finding.nodes[0]}"
    every_step = np.ones(len(work.steps), bool)
    peers = [int(other.rows[0]) for other in work.cohorts if other is not cohort]
    if all(work.seats[peer][0].basis is cohort.basis for peer in peers):
        finding.operators = longer_kernels(case.tables, work, int(cohort.rows[0]), peers, every_step)
    add_evidence(case, Accusation(finding, cohort.rows.tolist(), every_step))
    return [finding]


def _standard_error(case: Case, place: int) -> float:
    """Return how well the steps tell this stage's excess over the others."""
    compute = case.work.compute / case.device_factors
    by_step = np.array([compute[cohort.rows].mean(axis=0) for cohort in case.work.cohorts])
    excess = by_step[place] / np.maximum(np.delete(by_step, place, axis=0).mean(axis=0), 1)
    return float(excess.std() / np.sqrt(max(len(excess) - 1, 1)))
