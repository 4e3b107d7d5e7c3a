"""One job under examination: what every detector is given, each part worked out once and only on demand."""

from dataclasses import dataclass, field
from functools import cached_property

from msprof_agent.analysis.explanations import frequency_falls
from msprof_agent.analysis.findings import Finding
from msprof_agent.analysis.job_work import JobWork, read_job_work
from msprof_agent.analysis.mending import device_factors
from msprof_agent.analysis.suspects import Lineup
from msprof_agent.arrays import Array
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.text import show_time


@dataclass
class Case:
    """A job with its tables."""

    tables: CaptureTables
    job: JobInfo
    notes: list[str] = field(default_factory=list)
    """What the detectors could not tell, or saw but would not call a finding."""

    @cached_property
    def work_if_any(self) -> JobWork | None:
        return read_job_work(self.tables, self.job)

    @property
    def work(self) -> JobWork:
        """The job's steps. A detector that uses them must state that it needs them."""
        assert self.work_if_any is not None
        return self.work_if_any

    @cached_property
    def has_fused_operators(self) -> bool:
        """Whether the job runs MC2 operators, whose kernels wait for other ranks as they compute."""
        [(fused,)] = self.tables.execute(
            "SELECT bool_or(fused) FROM members WHERE job = ?", self.job.name
        ).fetchall()
        return bool(fused)

    @cached_property
    def frequency_falls(self) -> dict[int, float]:
        """By what share each throttled rank's frequency is below that of its peers."""
        return frequency_falls(self.tables, self.job)

    @cached_property
    def lineup(self) -> Lineup:
        ranks = [work.rank for work in self.work.ranks]
        throttled = {row for row, rank in enumerate(ranks) if rank in self.frequency_falls}
        return Lineup(self.work, [self.job.workers[rank].node for rank in ranks], throttled)

    @cached_property
    def device_factors(self) -> Array:
        """By row and step, how much a slow device lengthens its kernels."""
        return device_factors(self.work, self.lineup.suspects)

    def set_price(self, finding: Finding, saving: float) -> str:
        """Give a finding its cost, unless the job cannot be replayed, and return that as a clause."""
        if not self.work.can_price:
            return "its cost is unknown"
        finding.cost_share = max(saving, 0)
        finding.cost_ns = round(finding.cost_share * self.work.elapsed_ns)
        per_step = show_time(finding.cost_ns / len(self.work.steps))
        return f"mending it would save {show_share(finding.cost_share)} of the job's time, {per_step} a step"


def show_share(share: float) -> str:
    """Return a share in percent, with a decimal only where it is small."""
    return f"{share:.1%}" if abs(share) < 0.095 else f"{share:.0%}"
