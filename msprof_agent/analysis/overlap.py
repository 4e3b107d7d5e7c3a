"""Whether the time between a rank's collectives is its own, where no kernels were recorded to say so.

If compute goes on during a collective, a rank's lead carries over to the next one and would be counted once
for each. So a chance lead that persists from one collective to the next gives overlap away.
"""

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.cohorts import Cohort
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.analysis.outliers import usual_by_step
from msprof_agent.analysis.rank_work import Basis
from msprof_agent.arrays import Array


def hides_compute(work: JobWork, cohort: Cohort) -> bool:
    """Return whether a cohort has no kernels, and seems to compute during its collectives."""
    if cohort.basis is not Basis.GAPS or len(cohort.rows) < 2:
        return False
    if work.replay is None:
        return True
    comm = work.replay.comm
    firsts = np.searchsorted(work.replay.comm_rows, cohort.rows)
    length = int((np.searchsorted(work.replay.comm_rows, cohort.rows, "right") - firsts).min())
    operations = firsts[:, None] + np.arange(length)
    gaps = comm.start[operations[:, 1:]] - comm.end[operations[:, :-1]]
    if ((gaps < -thresholds.SLACK_NS) & ~comm.p2p[operations[:, 1:]].astype(bool)).any(axis=1).all():
        return True
    return leads_persist(np.pad(gaps, ((0, 0), (1, 0))), len(work.steps))


def leads_persist(gaps: Array, steps: int) -> bool:
    """Return whether a chance lead tends to recur at the next collective, given the gaps before each."""
    members, length = gaps.shape
    if length <= thresholds.FEW_STEPS:
        return False
    if length % steps or steps < thresholds.FEW_STEPS:
        steps = length
    lateness = (gaps - usual_by_step(gaps)).reshape(members, steps, -1)
    signs = np.sign(lateness - np.median(lateness, axis=1, keepdims=True)).reshape(members, -1)
    agreement = (signs[:, 1:] * signs[:, :-1]).mean(axis=1)
    chance = 1 / np.sqrt(members * length)
    return bool(np.quantile(agreement, 0.5, method="lower") > thresholds.PERSISTENCE + 2.5 * chance)
