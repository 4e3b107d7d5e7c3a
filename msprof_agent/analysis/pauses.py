"""Now this rank and now that one stands idle, as in garbage collection, and all others wait."""

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case
from msprof_agent.analysis.evidence import Accusation, add_evidence
from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import Array
from msprof_agent.model.tables import HostOpKind
from msprof_agent.text import count, show_time

_IN_ONE_PIECE = 0.25
"""A pause comes in one piece, or a few: the longest gap of the step grows by at least this part of it."""
_LONGER_CAPTURE = 4
"""A pause that came once would come several times in a capture this many times as long."""

_COLLECTING = f"""
    SELECT coalesce(sum(end_ns - start_ns), 0) FROM stored_host_ops JOIN ranks USING (run_id)
    WHERE job = ? AND kind = '{HostOpKind.GARBAGE_COLLECTION.value}'"""


def find_pauses(case: Case) -> list[Finding]:
    """Return one finding if several ranks pause, and the job would be enough faster if none did."""
    work = case.work
    pauses = measure_pauses(work)
    for suspect in case.lineup.suspects:
        if suspect.cause == "host":
            pauses[suspect.row, suspect.steps] = 0
    rows = np.flatnonzero(pauses.any(axis=1)).tolist()
    if not rows:
        return []
    scenario = Scenario(work)
    for row in rows:
        scenario.set_host(row, work.host[row] - pauses[row])
    saving = scenario.saving()
    if saving < thresholds.LEAST_JOB_COST:
        return []
    row, step = (int(place) for place in np.unravel_index(pauses.argmax(), pauses.shape))
    longest = (
        f"{who([work.ranks[row].rank])} stood idle for {show_time(pauses.max())} in step {work.steps[step]}"
    )
    if len(rows) == 1 or len(work.steps) == 1:
        advised = max(_LONGER_CAPTURE * len(work.steps), thresholds.ADVISED_STEPS)
        case.notes.append(f"{longest}; whether that recurs, and on whom, takes {advised} steps to tell")
        return []

    finding = Finding.about("pauses", [], case.job)
    finding.occurrences = int(pauses.any(axis=0).sum())
    finding.out_of = len(work.steps)
    add_evidence(case, Accusation(finding, [row], np.arange(len(work.steps)) == step))
    [(collecting_ns,)] = case.tables.execute(_COLLECTING, case.job.name).fetchall()
    cause = "the hosts were collecting garbage"
    if collecting_ns < pauses.sum() / 2:
        cause = "garbage collection or the data loader is the usual cause"
    finding.summary = (
        f"{count(len(rows), 'rank')} in turn pause while the others wait, "
        f"in {finding.occurrences} of {count(finding.out_of, 'step')}, and at worst {longest}; {cause}, "
        f"so collect on all ranks in the same step and load further ahead: {case.set_price(finding, saving)}"
    )
    return [finding]


def measure_pauses(work: JobWork) -> Array:
    """Return by row and step how long the rank paused. A pause that all ranks take together is none."""
    excess = _beyond_usual(work, work.host)
    shared_by_all = np.maximum(excess.min(axis=0), 0)
    excess -= shared_by_all
    long_enough = excess >= thresholds.STALL * np.median(work.compute + work.host)
    long_enough &= excess > np.array([[rank.shortest_stop_ns] for rank in work.ranks])
    in_one_piece = _beyond_usual(work, work.longest_gap) >= _IN_ONE_PIECE * excess
    # A pause can be shorter than the wait for data, which is then the longest gap.
    in_one_piece |= np.median(work.longest_gap) >= excess
    return np.where(long_enough & in_one_piece, excess, 0)


def _beyond_usual(work: JobWork, values: Array) -> Array:
    """Return each value less the lower quartile of its cohort. The first step lacks the wait before it."""
    excess = values.copy()
    for cohort in work.cohorts:
        later_steps = values[cohort.rows, min(1, len(work.steps) - 1) :]
        excess[cohort.rows] -= np.quantile(later_steps, 0.25, method="lower")
    return excess
