"""When a capture by steps is over. No hook can tell for every profiler, but the runs can."""

from collections.abc import Iterable

from msprof_agent.agent.state import Claim
from msprof_agent.records.sidecars import has_ended


class StepsEnd:
    """Finds the moment at which every run of a capture has ended, and no other has appeared for a while.

    The wait is for workers that began a step later than the rest, and for the rank files, which come last.
    """

    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        self._all_ended_since: float | None = None

    def is_reached(self, claims: Iterable[Claim], now: float) -> bool:
        runs = [claim for claim in claims if not claim.dump]
        if not runs or not all(has_ended(run.files) for run in runs):
            self._all_ended_since = None
            return False
        if self._all_ended_since is None:
            self._all_ended_since = now
        return now - self._all_ended_since >= self._wait_seconds
