"""Whether the time between a rank's collectives is its own, where no kernels were recorded to say so.

If compute goes on during a collective, a rank's lead carries over to the next one and would be counted once
for each. So a chance lead that persists from one collective to the next gives overlap away.
"""

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.cohorts import Cohort, lower_median
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.analysis.outliers import usual_by_step
from msprof_agent.arrays import Array
from msprof_agent.rank.waits import SLACK_NS
from msprof_agent.rank.work import Basis

_CHANCE_SIGMAS = 2.5
"""The agreement of successive leads must be past the threshold by this many of its standard errors."""


def hides_compute(work: JobWork, cohort: Cohort) -> bool:
    """Return whether a cohort has no kernels, and seems to compute during its collectives."""
    if cohort.basis is not Basis.GAPS or len(cohort.rows) < 2:
        return False
    if work.replay is None:
        return True
    comm = work.replay.comm
    firsts = np.searchsorted(work.replay.comm_rows, cohort.rows)
    stops = np.searchsorted(work.replay.comm_rows, cohort.rows, "right")
    # Each member has a row of operations, as long as that of the member with the fewest.
    operations = firsts[:, None] + np.arange((stops - firsts).min())
    later = operations[:, 1:]
    gaps = comm.start[later] - comm.end[operations[:, :-1]]
    # A collective that begins inside the one before it was issued by compute that went on meanwhile.
    begins_inside = (gaps < -SLACK_NS) & (comm.p2p[later] == 0)
    if begins_inside.any(axis=1).all():
        return True
    return leads_persist(np.insert(gaps, 0, 0, axis=1), len(work.steps))


def leads_persist(gaps: Array, steps: int) -> bool:
    """Return whether a chance lead tends to recur at the next collective, given the gaps before each."""
    members, length = gaps.shape
    if length <= thresholds.FEW_STEPS:
        return False
    if length % steps or steps < thresholds.FEW_STEPS:
        # The steps do not show what is usual at each place, so each collective counts as a step.
        steps = length
    lateness = (gaps - usual_by_step(gaps)).reshape(members, steps, length // steps)
    # What a member shows at the same place of every step is no chance.
    by_chance = lateness - np.median(lateness, axis=1, keepdims=True)
    signs = np.sign(by_chance).reshape(members, length)
    agreement = (signs[:, 1:] * signs[:, :-1]).mean(axis=1)
    error = 1 / np.sqrt(members * length)
    return bool(lower_median(agreement) > thresholds.PERSISTENCE + _CHANCE_SIGMAS * error)
