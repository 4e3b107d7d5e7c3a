"""Which processes make up one launch of one job.

A status file names its job only by the master's address and the world size. Many jobs share those: every
single-node job on 127.0.0.1 does, and so does each relaunch. So processes are joined in three rounds, from
the surest evidence to the weakest, and only where they ran at the same time and no rank would occur twice.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from msprof_agent.protocol.job_status import RankReport

SAME_MOMENT_SECONDS = 5.0
"""Writes this close together cannot be put in order, since a file is written only every few seconds."""

MAX_START_SPREAD_SECONDS = 1800.0
"""The ranks of a job begin their first operation within this time, or HCCL gives up."""


@dataclass(slots=True)
class Process:
    """One process of a job, as it was last reported."""

    report: RankReport
    node: str | None
    """None if several agents report the process and none can see it, as with a shared folder."""
    heard_at: float

    @property
    def started_at(self) -> float:
        return self.heard_at - self.report.age_seconds

    @property
    def written_at(self) -> float:
        return self.heard_at - self.report.quiet_seconds


@dataclass(slots=True)
class Launch:
    """Processes that belong together, by rank. The first stands for what they have in common."""

    first: Process
    ids: dict[int, str]
    """The id of each rank's process."""
    scheduler_ids: dict[str, str]
    first_start: float
    last_start: float
    last_write: float
    mixed: bool = False
    """Whether another job started with this one and looks the same, so that ranks may be misplaced."""

    @classmethod
    def of(cls, process: Process) -> "Launch":
        report = process.report
        start = process.started_at
        ids = {report.rank: report.id}
        return cls(
            process,
            ids,
            dict(report.scheduler_ids),
            first_start=start,
            last_start=start,
            last_write=process.written_at,
        )

    @property
    def is_whole(self) -> bool:
        return len(self.ids) == self.first.report.world_size

    def admits(self, earlier: "Launch") -> bool:
        """Return whether processes that started no later than these can be of the same launch."""
        gap = self.first_start - earlier.last_start
        ran_together = self.first_start < earlier.last_write + SAME_MOMENT_SECONDS
        return (
            gap < MAX_START_SPREAD_SECONDS
            and (ran_together or gap < SAME_MOMENT_SECONDS)
            and self.ids.keys().isdisjoint(earlier.ids.keys())
            and not self.is_scheduled_apart_from(earlier)
        )

    def is_scheduled_apart_from(self, other: "Launch") -> bool:
        return any(other.scheduler_ids.get(key, value) != value for key, value in self.scheduler_ids.items())

    def take(self, other: "Launch") -> None:
        self.ids.update(other.ids)
        self.scheduler_ids.update(other.scheduler_ids)
        self.first_start = min(self.first_start, other.first_start)
        self.last_start = max(self.last_start, other.last_start)
        self.last_write = max(self.last_write, other.last_write)
        self.mixed |= other.mixed


_ROUNDS: tuple[Callable[[Process], Hashable], ...] = (
    lambda process: (process.node, process.report.folder),
    lambda process: process.report.folder,
    lambda process: None,
)
"""What processes must share to be joined in each round: a node's folder, a folder's name, or nothing."""


def find_launches(processes: Iterable[Process]) -> list[Launch]:
    """Return the launches that these processes make up, oldest first."""
    launches = [Launch.of(process) for process in processes]
    for place_of in _ROUNDS:
        alike: dict[Hashable, list[Launch]] = defaultdict(list)
        whole = []
        for launch in launches:
            report = launch.first.report
            if launch.is_whole:
                whole.append(launch)
            else:
                alike[report.master_addr, report.world_size, place_of(launch.first)].append(launch)
        launches = whole + [joined for parts in alike.values() for joined in _join(parts)]
    return sorted(launches, key=lambda launch: launch.first_start)


def _join(parts: list[Launch]) -> list[Launch]:
    """Join the newest first, so that the files of an earlier launch are the ones left over."""
    joined: list[Launch] = []
    for part in sorted(parts, key=lambda part: part.first_start, reverse=True):
        home = next((launch for launch in reversed(joined) if launch.admits(part)), None)
        if home is None:
            joined.append(part)
        else:
            home.take(part)
    if len(joined) < len(parts):
        for later, earlier in pairwise(joined):
            if _are_lookalikes(later, earlier):
                later.mixed = True
                earlier.mixed = True
    return joined


def _are_lookalikes(later: Launch, earlier: Launch) -> bool:
    """Return whether nothing tells two launches apart, so that each may hold ranks of the other."""
    started_together = later.first_start < earlier.last_start + SAME_MOMENT_SECONDS
    ran_together = later.last_start < earlier.last_write
    return started_together and ran_together and not later.is_scheduled_apart_from(earlier)
