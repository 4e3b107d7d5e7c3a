"""How many captures slowdowns may start. Profiling slows a job further, and its records fill the store."""

from dataclasses import dataclass

import msgspec

DAY_SECONDS = 86_400


class StartedCapture(msgspec.Struct):
    """A capture that an alert has started."""

    job: str
    started_at: float


@dataclass
class CaptureBudget:
    """A cool-down for each job, and a daily number for all jobs together."""

    cooldown_seconds: float
    per_day: int
    started: list[StartedCapture]

    def objection(self, job: str, now: float) -> str | None:
        """Return why this job may not be captured now, if there is a reason."""
        if any(old.job == job and now - old.started_at < self.cooldown_seconds for old in self.started):
            return "the job was captured within the cool-down"
        if sum(now - old.started_at < DAY_SECONDS for old in self.started) >= self.per_day:
            return "the day's budget of captures is spent"
        return None

    def spend(self, job: str, now: float) -> None:
        remembered_seconds = max(DAY_SECONDS, self.cooldown_seconds)
        self.started = [old for old in self.started if now - old.started_at < remembered_seconds]
        self.started.append(StartedCapture(job, now))
