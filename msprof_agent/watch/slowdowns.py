"""Whether a job runs slower than it used to, judged by the collectives that one of its ranks begins.

All ranks of a job slow down together, so one rank's counters give the job's pace and name nobody. Time is
cut into laps. A lap lasts until the job has worked in every group that it constantly uses. So a checkpoint
of any length spoils only one lap, and so does an evaluation, which leaves out the groups that reduce
gradients. A slowdown, in contrast, holds back every group alike, lap after lap.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median, median_low

from msprof_agent.protocol.job_status import LatestOperation, WatchedGroup

RECENT_LAPS = 10
"""The laps that are judged. Together they last at least `slow_after`."""

MIN_SLOW_LAPS = 8
"""So many of the recent laps must be slow. The rest may have been lucky in where they were cut."""

PAST_LAPS = 120
"""The laps before the recent ones, from which the usual rate is taken."""

BLOCK_LAPS = 5
"""Laps are averaged in blocks of this many, which evens out steps that come in bursts."""

MIN_LAP_COLLECTIVES = 10
"""With fewer, one collective more or less would look like a change of pace."""

SLOW_SPEED = 0.85
RECOVERED_SPEED = 0.92
"""The gap between the two speeds keeps an alert from coming and going."""

MIN_GROUP_SHARE = 0.5
"""A group with less than this part of its usual share of the collectives has been left out of the work."""


@dataclass(frozen=True)
class Lap:
    """A stretch of time, and the collectives that each group began in it."""

    seconds: float
    collectives: Counter[WatchedGroup]

    @classmethod
    def joining(cls, laps: Iterable["Lap"]) -> "Lap":
        seconds = 0.0
        collectives: Counter[WatchedGroup] = Counter()
        for lap in laps:
            seconds += lap.seconds
            collectives.update(lap.collectives)
        return cls(seconds, collectives)

    @property
    def rate(self) -> float:
        return self.collectives.total() / self.seconds

    def share_of(self, group: WatchedGroup) -> float:
        return self.collectives[group] / self.collectives.total()


@dataclass(frozen=True)
class Slowdown:
    """The rates, in collectives a second, of a job that has become slow."""

    rate: float
    usual_rate: float


class Pace:
    """The laps of one job, of which it keeps a bounded number."""

    def __init__(self, slow_after: float) -> None:
        self._lap_seconds = slow_after / RECENT_LAPS
        self._past: deque[Lap] = deque(maxlen=PAST_LAPS)
        self._recent: deque[Lap] = deque(maxlen=RECENT_LAPS)
        self._lap_began_at: float | None = None
        self._counts_then: Counter[WatchedGroup] = Counter()
        self._last_counts: Counter[WatchedGroup] = Counter()
        self._blocks: list[Lap] = []
        self._constant_groups: set[WatchedGroup] = set()

    def record(self, time: float, operations: Iterable[LatestOperation], *, learn: bool = True) -> bool:
        """Take the counters of one write, and return whether a lap has ended.

        Unless `learn` is set, the laps do not enter the job's past.
        """
        counts = Counter({operation.group: operation.seq for operation in operations})
        has_moved = counts != self._last_counts
        self._last_counts = counts
        # The counters go back when a job makes its groups anew.
        have_gone_back = bool(self._counts_then - counts)
        if self._lap_began_at is None or have_gone_back:
            self._begin_lap(time, counts)
            return False
        lap = Lap(time - self._lap_began_at, counts - self._counts_then)
        if lap.seconds > PAST_LAPS * self._lap_seconds:
            # The job has been idle, or at other work, for as long as its past reaches. That says nothing now.
            self.forget_past()
            self.forget_recent()
            self._begin_lap(time, counts)
            return False
        # Ending a lap only on a move keeps whole steps in it, where a step's collectives come in one burst.
        if not (has_moved and self._is_whole(lap)):
            return False
        if learn and len(self._recent) == RECENT_LAPS:
            self._past.append(self._recent[0])
            self._blocks = _blocks(list(self._past))
        self._recent.append(lap)
        self._constant_groups = _constant_groups([*self._past, *self._recent])
        self._begin_lap(time, counts)
        return True

    def forget_recent(self) -> None:
        """Start judging afresh, so that the laps of a slowdown never count as usual."""
        self._recent.clear()

    def forget_past(self) -> None:
        self._past.clear()
        self._blocks = []
        self._constant_groups = set()

    @property
    def rate(self) -> float | None:
        if not self._recent:
            return None
        return Lap.joining(list(self._recent)[-BLOCK_LAPS:]).rate

    @property
    def usual_rate(self) -> float | None:
        if len(self._past) < RECENT_LAPS:
            return None
        return median(block.rate for block in self._blocks)

    def slowdown(self) -> Slowdown | None:
        usual = self.usual_rate
        if usual is None or len(self._recent) < RECENT_LAPS:
            return None
        slow_laps = [lap for lap in self._recent if lap.rate < SLOW_SPEED * usual]
        if len(slow_laps) < MIN_SLOW_LAPS or Lap.joining(self._recent).rate >= SLOW_SPEED * usual:
            return None
        if not self._is_usual_work(Lap.joining(slow_laps)):
            return None
        return Slowdown(median(lap.rate for lap in slow_laps), usual)

    def has_recovered(self, usual_rate: float) -> bool:
        if len(self._recent) < BLOCK_LAPS:
            return False
        latest = Lap.joining(list(self._recent)[-BLOCK_LAPS:])
        return latest.rate >= RECOVERED_SPEED * usual_rate and self._is_usual_work(latest)

    def _is_whole(self, lap: Lap) -> bool:
        return (
            lap.seconds >= self._lap_seconds
            and lap.collectives.total() >= MIN_LAP_COLLECTIVES
            and self._constant_groups <= lap.collectives.keys()
        )

    def _is_usual_work(self, lap: Lap) -> bool:
        """Return whether each group has its usual share. An evaluation may use them all, but some barely."""
        for group in {group for block in self._blocks for group in block.collectives}:
            usual_share = median_low(block.share_of(group) for block in self._blocks)
            if lap.share_of(group) < MIN_GROUP_SHARE * usual_share:
                return False
        return True

    def _begin_lap(self, time: float, counts: Counter[WatchedGroup]) -> None:
        self._lap_began_at = time
        self._counts_then = counts


def _constant_groups(laps: Sequence[Lap]) -> set[WatchedGroup]:
    """Return the groups that worked in most laps, once there are enough laps to leave the start-up behind."""
    if len(laps) < RECENT_LAPS:
        return set()
    uses = Counter(group for lap in laps for group in lap.collectives)
    return {group for group, used in uses.items() if 2 * used > len(laps)}


def _blocks(laps: Sequence[Lap]) -> list[Lap]:
    """Return the laps joined into whole blocks. The oldest are left out, since a job warms up in those."""
    starts = range(len(laps) % BLOCK_LAPS, len(laps), BLOCK_LAPS)
    return [Lap.joining(laps[start : start + BLOCK_LAPS]) for start in starts]
