"""Ranks that are given unequal work, as by sequences of different lengths or by popular experts."""

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.cohorts import SIGMA_PER_MEAN_DEVIATION, Cohort
from msprof_agent.analysis.evidence import find_evidence
from msprof_agent.analysis.explanations import MAX_OPERATORS, longer_kernels, operator_names
from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.mending import even_out_work
from msprof_agent.analysis.outliers import Outlier
from msprof_agent.analysis.rank_work import Basis
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import Array, groups_of

_LEAST_UNEVEN_SHARE = 0.05
"""Kernels that take less than this share of the compute time look uneven by chance."""


def find_uneven_work(case: Case) -> list[Finding]:
    """Return one finding if giving each rank the mean work in each step would save enough."""
    work = case.work
    heavy = case.lineup.heavy()
    scenario = Scenario(work)
    varying: dict[int, float] = {}
    for cohort in work.cohorts:
        slots = _uneven_slots(case, cohort, heavy)
        if slots.any():
            even_out_work(scenario, cohort, slots, case.device_factors)
            swing_ns = cohort.grid.times.std(axis=(0, 1)) * slots
            for operator, own in groups_of(cohort.grid.operators):
                varying[operator] = varying.get(operator, 0) + float(swing_ns[own].sum())
    saving = scenario.saving() if varying else 0
    if saving < thresholds.LEAST_JOB_COST:
        return []

    lasting = [outlier for outlier in heavy if outlier.lasting and len(work.steps) >= thresholds.FEW_STEPS]
    finding = Finding.about("uneven_work", work.rank_numbers(outlier.row for outlier in lasting), case.job)
    excess = case.lineup.totals.excess
    finding.occurrences = int((excess.max(axis=0) >= thresholds.STALL).sum())
    finding.out_of = len(work.steps)
    clause = _describe_lasting(case, lasting, finding) if lasting else _describe_roaming(case, finding)
    finding.summary = (
        f"ranks get unequal work{_in_operators(case, varying)}: {clause}; "
        f"balance the sequence lengths or the experts: {case.set_price(finding, saving)}"
    )
    return [finding]


def _uneven_slots(case: Case, cohort: Cohort, heavy: list[Outlier]) -> Array:
    """Return which of a cohort's slots vary by more than jitter does, once slow devices are allowed for."""
    grid = cohort.grid
    if cohort.basis is Basis.GAPS:
        return np.zeros(1, bool)
    work = grid.times / case.device_factors[cohort.rows][:, :, None].astype(np.float32)
    usual = np.maximum(work.mean(axis=(0, 1)), 1)
    deviation = work / usual - 1
    spread = SIGMA_PER_MEAN_DEVIATION * np.abs(deviation).mean(axis=(0, 1))
    # The optimizer's work is fixed, so its spread is this job's jitter.
    jitter = float(np.median(spread[grid.in_optimizer])) if grid.in_optimizer.any() else 0
    uneven = spread > max(thresholds.UNEVEN_SPREAD, 2 * jitter)
    # One heavy rank among many hardly shows in the spread.
    for outlier in heavy:
        own, member = case.work.seats[outlier.row]
        if own is cohort:
            uneven |= deviation[member, outlier.steps].mean(axis=0) > outlier.size / 3
    uneven |= _spiking(deviation, grid.in_optimizer)
    return np.asarray(uneven & (grid.shares[uneven].sum() >= _LEAST_UNEVEN_SHARE))


def _spiking(deviation: Array, in_optimizer: Array) -> Array:
    """Return the slots that are far longer on some rank in most steps, as when the popular expert changes."""
    if deviation.shape[1] < thresholds.FEW_STEPS:
        return np.zeros(deviation.shape[2], bool)
    spikes = np.quantile(deviation.max(axis=0) - np.median(deviation, axis=0), 0.25, axis=0)
    spiking = spikes > thresholds.UNEVEN_SPIKE
    return np.asarray(spiking & ~spiking[in_optimizer].any())


def _in_operators(case: Case, varying: dict[int, float]) -> str:
    most = sorted((key for key in varying if key and varying[key]), key=lambda key: -varying[key])
    names = operator_names(case.tables, most[:MAX_OPERATORS])
    return f" in {', '.join(names[key] for key in most[:MAX_OPERATORS])}" if names else ""


def _describe_lasting(case: Case, lasting: list[Outlier], finding: Finding) -> str:
    heaviest = max(lasting, key=lambda outlier: outlier.size)
    finding.slowdown = heaviest.size
    peers = case.lineup.peers(heaviest.row, case.lineup.totals)
    finding.operators = longer_kernels(case.tables, case.work, heaviest.row, peers, heaviest.steps)
    finding.evidence = find_evidence(case, [outlier.row for outlier in lasting], heaviest.steps)
    return (
        f"that of {who(finding.ranks, case.job)} is lastingly up to {show_share(heaviest.size)} "
        "more than usual, while other kernels there are as fast as anywhere"
    )


def _describe_roaming(case: Case, finding: Finding) -> str:
    work = case.work
    healthy = work.compute / case.device_factors
    excess = np.concatenate(
        [healthy[cohort.rows] / healthy[cohort.rows].mean() - 1 for cohort in work.cohorts]
    )
    rows = np.concatenate([cohort.rows for cohort in work.cohorts])
    place, step = np.unravel_index(excess.argmax(), excess.shape)
    finding.slowdown = float(excess.max(axis=0).mean())
    finding.evidence = find_evidence(case, [int(rows[place])], np.arange(len(work.steps)) == step)
    return f"the busiest rank of a step computes {show_share(finding.slowdown)} longer than the mean"
