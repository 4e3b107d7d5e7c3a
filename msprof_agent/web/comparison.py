"""A comparison as the page asks for it: with the jobs to choose from, and a first choice already made."""

import msgspec

from msprof_agent.analysis.diff import Diff, diff
from msprof_agent.errors import Error
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import DIFF_THRESHOLD
from msprof_agent.web.job_names import job_names


class BaselineChoice(msgspec.Struct, forbid_unknown_fields=True):
    """Names a baseline. A job that is left out is the first, or in the baseline the one of the same name."""

    baseline: str
    job: str | None = None
    baseline_job: str | None = None


class Comparison(msgspec.Struct):
    """Either a diff or the reason why there is none. The choices are there in both cases."""

    jobs: list[str]
    baseline_jobs: list[str]
    job: str | None
    baseline_job: str | None
    diff: Diff | None = None
    refusal: str | None = None


def comparison_of(baseline: CaptureTables, tables: CaptureTables, choice: BaselineChoice) -> Comparison:
    """Compare a job with one of the baseline, after choosing whichever of the two the user has not."""
    jobs = job_names(tables)
    baseline_jobs = job_names(baseline)
    job = choice.job or next(iter(jobs), None)
    namesake = job if job in baseline_jobs else None
    baseline_job = choice.baseline_job or namesake or next(iter(baseline_jobs), None)
    comparison = Comparison(jobs, baseline_jobs, job, baseline_job)
    try:
        comparison.diff = diff(baseline, tables, DIFF_THRESHOLD, baseline_job, job)
    except Error as error:
        comparison.refusal = str(error)
    return comparison
