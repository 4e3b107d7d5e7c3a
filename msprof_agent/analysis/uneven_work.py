"""Ranks that are given unequal work, as by sequences of different lengths or by popular experts."""

from collections import defaultdict

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.chance import SIGMA_PER_MEAN_DEVIATION
from msprof_agent.analysis.cohorts import Cohort, sample
from msprof_agent.analysis.evidence import Accusation, add_evidence
from msprof_agent.analysis.explanations import MAX_OPERATORS, longer_kernels, operator_names
from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.mending import even_out_work
from msprof_agent.analysis.outliers import Outlier
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import Array, groups_of
from msprof_agent.rank.work import Basis

_LEAST_UNEVEN_SHARE = 0.05
"""Kernels that take less than this share of the compute time look uneven by chance."""
_TRIFLING_SWING = 0.05
"""An operator that has less than this share of all the variation is not named."""
_WITHOUT_HICCUPS = 0.95
"""Deviations past this quantile count as no larger than it."""
_CONTRAST = 2.0
"""A kernel is singled out if it varies this many times as much as the steady ones."""
_DOUBT_SIGMAS = 2
"""A spread that is seen in few samples counts as smaller by this many of its standard errors."""
_PART_OF_EXCESS = 1 / 3
"""A heavy rank has more work in each kernel that shows this part of its whole excess."""


def find_uneven_work(case: Case) -> list[Finding]:
    """Return one finding if giving each rank the mean work in each step would save enough."""
    work = case.work
    heavy = case.lineup.heavy()
    scenario = Scenario(work)
    swings_ns: dict[int, float] = defaultdict(float)
    for cohort in work.cohorts:
        slots = _uneven_slots(case, cohort, heavy)
        if slots.any():
            even_out_work(scenario, cohort, slots, case.device_factors)
            swing_ns = cohort.grid.times.std(axis=(0, 1)) * slots
            for operator, own in groups_of(cohort.grid.operators):
                swings_ns[operator] += float(swing_ns[own].sum())
    if not swings_ns:
        return []
    saving = scenario.saving()
    if saving < thresholds.LEAST_JOB_COST:
        return []

    lasting = [outlier for outlier in heavy if _is_lastingly_heavy(case, outlier)]
    finding = Finding.about("uneven_work", work.rank_numbers(outlier.row for outlier in lasting), case.job)
    excess = case.lineup.totals.excess
    finding.occurrences = int((excess.max(axis=0) >= thresholds.STALL).sum())
    finding.out_of = len(work.steps)
    clause = _describe_lasting(case, lasting, finding) if lasting else _describe_roaming(case, finding)
    finding.summary = (
        f"ranks get unequal work{_in_operators(case, swings_ns)}: {clause}; "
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
            uneven |= deviation[member, outlier.steps].mean(axis=0) > _PART_OF_EXCESS * outlier.size
    return uneven


def varying_slots(deviation: Array, shares: Array, in_optimizer: Array) -> Array:
    """Return which slots vary by more than jitter does, given each time's deviation from its slot's median.

    Jitter touches all kernels alike. Unequal work singles some out, or else is far larger than jitter.
    """
    members, steps, _ = deviation.shape
    spread = _spread_by_slot(deviation)
    least_spread = spread / (1 + _DOUBT_SIGMAS / np.sqrt(members * steps))
    steady_spread = _lower_quartile(spread, shares)
    # The optimizer's work is always the same, so all its spread is jitter.
    if in_optimizer.any():
        optimizer_spread = float(np.median(spread[in_optimizer]))
        jitter = min(steady_spread, optimizer_spread)
    else:
        optimizer_spread = 0
        jitter = min(steady_spread, thresholds.UNEVEN_SPREAD / 2)

    uneven = least_spread > max(thresholds.UNEVEN_SPREAD, _CONTRAST * steady_spread)
    uneven |= least_spread > max(thresholds.WIDEST_JITTER, _CONTRAST * optimizer_spread)
    if steps >= thresholds.FEW_STEPS:
        uneven |= _spiking_slots(deviation, shares)
    if shares[uneven].sum() < _LEAST_UNEVEN_SHARE:
        return np.zeros(len(shares), bool)
    # The kernels that vary less with the same cause are mended too.
    return np.asarray(uneven | (spread > max(thresholds.UNEVEN_SPREAD, _CONTRAST * jitter)))


def _spread_by_slot(deviation: Array) -> Array:
    """Return each slot's standard deviation. A rare hiccup is left out, or it would single its kernel out."""
    sizes = np.abs(sample(deviation))
    np.minimum(sizes, np.quantile(sizes, _WITHOUT_HICCUPS, axis=(0, 1), method="lower"), out=sizes)
    return np.asarray(SIGMA_PER_MEAN_DEVIATION * sizes.mean(axis=(0, 1)))


def _spiking_slots(deviation: Array, shares: Array) -> Array:
    """Return which slots are far longer on some rank in most steps, as where the popular expert changes."""
    spike_by_step = deviation.max(axis=0) - np.median(sample(deviation), axis=0)
    spikes = np.quantile(spike_by_step, 0.25, axis=0)
    return np.asarray(spikes > max(thresholds.UNEVEN_SPIKE, _CONTRAST * _lower_quartile(spikes, shares)))


def _lower_quartile(values: Array, shares: Array) -> float:
    """Return the value that the slots of a quarter of the compute time stay under."""
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(shares[order]), shares.sum() / 4)]])


def _in_operators(case: Case, swings_ns: dict[int, float]) -> str:
    """Return ` in A, B` for the operators whose times swing the most, or nothing if none has a name."""
    least_ns = _TRIFLING_SWING * sum(swings_ns.values())
    named = [operator for operator in swings_ns if operator and swings_ns[operator] > least_ns]
    if not named:
        return ""
    widest = sorted(named, key=lambda operator: -swings_ns[operator])[:MAX_OPERATORS]
    names = operator_names(case.tables, widest)
    return f" in {', '.join(names[operator] for operator in widest)}"


def _describe_lasting(case: Case, lasting: list[Outlier], finding: Finding) -> str:
    """Return a clause on the ranks that always have more work, and give the finding its evidence."""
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
    """Return a clause on a load that moves from rank to rank, and give the finding its worst step."""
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
