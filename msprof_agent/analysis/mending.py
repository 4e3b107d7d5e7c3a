"""The ways in which a scenario can share work out evenly. Each keeps the total work."""

from collections.abc import Iterable

import numpy as np

from msprof_agent.analysis.cohorts import Cohort
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.analysis.suspects import Suspect
from msprof_agent.arrays import Array


def device_factors(work: JobWork, suspects: Iterable[Suspect]) -> Array:
    """Return by row and step how much a slow device lengthens its kernels. A healthy one has 1."""
    factors = np.ones_like(work.compute)
    for suspect in suspects:
        if suspect.cause != "host":
            factors[suspect.row, suspect.steps] += suspect.slowdown
    return factors


def even_out_work(scenario: Scenario, cohort: Cohort, slots: Array, devices: Array) -> None:
    """Give each of these slots its mean work on every member in every step.

    `devices` has the factors of `device_factors`, which stay: a slow device is a fault of its own.
    """
    slowness = devices[cohort.rows][:, :, None].astype(np.float32)
    mean = (cohort.grid.times / slowness).mean(axis=(0, 1))
    for member, row in enumerate(cohort.rows.tolist()):
        factors = mean * slowness[member] / np.maximum(cohort.grid.times[member], 1)
        scenario.scale_kernels(row, np.where(slots, factors, 1))


def stage_work(work: JobWork, devices: Array) -> Array:
    """Return each cohort's mean compute time in a step, as healthy devices would take it."""
    return np.array([(work.compute[cohort.rows] / devices[cohort.rows]).mean() for cohort in work.cohorts])


def even_out_stages(scenario: Scenario, work: JobWork, devices: Array) -> None:
    """Give every stage the mean work of all stages."""
    loads = stage_work(work, devices)
    for cohort, load in zip(work.cohorts, loads.tolist(), strict=True):
        for row in cohort.rows.tolist():
            scenario.scale_kernels(row, float(loads.mean()) / max(load, 1))


def even_out_everything(scenario: Scenario, work: JobWork) -> None:
    """Give every kernel its mean time over all ranks and steps, and every stage the same total."""
    alike = np.ones_like(work.compute)
    for cohort in work.cohorts:
        even_out_work(scenario, cohort, np.ones(len(cohort.grid.operators), bool), alike)
    even_out_stages(scenario, work, alike)
