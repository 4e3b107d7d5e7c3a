"""Ranks that are given unequal work, as by sequences of different lengths or by popular experts."""

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.cohorts import SIGMA_PER_MEAN_DEVIATION, Cohort, sample
from msprof_agent.analysis.evidence import Accusation, add_evidence
from msprof_agent.analysis.explanations import MAX_OPERATORS, longer_kernels, operator_names
from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.mending import even_out_work
from msprof_agent.analysis.outliers import Outlier
from msprof_agent.analysis.rank_work import Basis
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import Array, groups_of

_LEAST_UNEVEN_SHARE = 0.05
"""Kernels that take less than this share of the compute time look uneven by chance."""
_TRIFLING_SWING = 0.05
"""An operator that has less than this share of all the variation is not named."""
_WITHOUT_HICCUPS = 0.95
"""Deviations past this quantile count as no larger than it."""
_CONTRAST = 2.0
"""A kernel is singled out if it varies this many times as much as the steady ones."""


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

    lasting = [outlier for outlier in heavy if _is_lastingly_heavy(case, outlier)]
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


def _is_lastingly_heavy(case: Case, outlier: Outlier) -> bool:
    """Return whether a rank has more than its share. That others have less than theirs is not enough."""
    cohort, member = case.work.seats[outlier.row]
    loads = (case.work.compute[cohort.rows] / case.device_factors[cohort.rows])[:, outlier.steps].sum(axis=1)
    if loads[member] < (1 + thresholds.LEAST_SLOWDOWN) * loads.mean():
        return False
    enough_steps = len(outlier.steps) >= thresholds.FEW_STEPS
    return enough_steps and outlier.lasting and not case.lineup.totals.could_be_luck(outlier)


def _uneven_slots(case: Case, cohort: Cohort, heavy: list[Outlier]) -> Array:
    """Return which of a cohort's slots are given unequal work, once slow devices are allowed for."""
    grid = cohort.grid
    if cohort.basis is Basis.GAPS:
        return np.zeros(1, bool)
    deviation = grid.times / case.device_factors[cohort.rows][:, :, None].astype(np.float32)
    deviation /= np.maximum(np.median(sample(deviation), axis=(0, 1)), 1)
    deviation -= 1
    uneven = varying_slots(deviation, grid.shares, grid.in_optimizer)
    # One heavy rank among many hardly shows in the spread.
    for outlier in heavy:
        own, member = case.work.seats[outlier.row]
        if own is cohort:
            uneven |= deviation[member, outlier.steps].mean(axis=0) > outlier.size / 3
    return uneven


def varying_slots(deviation: Array, shares: Array, in_optimizer: Array) -> Array:
    """Return which slots vary by more than jitter does, given each time's deviation from its slot's median.

    Jitter touches all kernels alike. Unequal work singles some out, or else is far larger than jitter.
    """
    members, steps, _ = deviation.shape
    sizes = np.abs(sample(deviation))
    # A rare hiccup would single its kernel out.
    np.minimum(sizes, np.quantile(sizes, _WITHOUT_HICCUPS, axis=(0, 1), method="lower"), out=sizes)
    spread = SIGMA_PER_MEAN_DEVIATION * sizes.mean(axis=(0, 1))
    surely = spread / (1 + 2 / np.sqrt(members * steps))
    fixed = float(np.median(spread[in_optimizer])) if in_optimizer.any() else 0
    steadiest = _lower_quartile(spread, shares)
    uneven = surely > max(thresholds.UNEVEN_SPREAD, _CONTRAST * steadiest)
    uneven |= surely > max(thresholds.WIDEST_JITTER, _CONTRAST * fixed)
    if steps >= thresholds.FEW_STEPS:
        # Where the popular expert changes, few ranks have it in a step, but some rank always does.
        spikes = np.quantile(deviation.max(axis=0) - np.median(sample(deviation), axis=0), 0.25, axis=0)
        uneven |= spikes > max(thresholds.UNEVEN_SPIKE, _CONTRAST * _lower_quartile(spikes, shares))
    if shares[uneven].sum() < _LEAST_UNEVEN_SHARE:
        return np.zeros(len(shares), bool)
    # The kernels that vary less with the same cause are mended too.
    jitter = min(steadiest, fixed) if in_optimizer.any() else min(steadiest, thresholds.UNEVEN_SPREAD / 2)
    return np.asarray(uneven | (spread > max(thresholds.UNEVEN_SPREAD, _CONTRAST * jitter)))


def _lower_quartile(values: Array, shares: Array) -> float:
    """Return the value that the slots of a quarter of the compute time stay under."""
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(shares[order]), shares.sum() / 4)]])


def _in_operators(case: Case, varying: dict[int, float]) -> str:
    most = sorted(
        (key for key in varying if key and varying[key] > _TRIFLING_SWING * sum(varying.values())),
        key=lambda key: -varying[key],
    )
    names = operator_names(case.tables, most[:MAX_OPERATORS])
    return f" in {', '.join(names[key] for key in most[:MAX_OPERATORS])}" if names else ""


def _describe_lasting(case: Case, lasting: list[Outlier], finding: Finding) -> str:
    heaviest = max(lasting, key=lambda outlier: outlier.size)
    finding.slowdown = heaviest.size
    peers = case.lineup.peers(heaviest.row, case.lineup.totals)
    finding.operators = longer_kernels(case.tables, case.work, heaviest.row, peers, heaviest.steps)
    add_evidence(case, Accusation(finding, [outlier.row for outlier in lasting], heaviest.steps))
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
    add_evidence(case, Accusation(finding, [int(rows[place])], np.arange(len(work.steps)) == step))
    return f"the busiest rank of a step computes {show_share(finding.slowdown)} longer than the mean"
