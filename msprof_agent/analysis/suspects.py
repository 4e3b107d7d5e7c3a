"""Sorts the ranks that take longer into slow devices, slow hosts, and those that are given more work."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.device_or_work import Lengthening, grid_of_stages
from msprof_agent.analysis.findings import Cause
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.analysis.outliers import Outlier, PeerComparison
from msprof_agent.analysis.overlap import hides_compute
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import Array
from msprof_agent.rank.work import Basis

_MOST_PEERS = 8
"""A suspect is held against this many healthy peers, kernel by kernel."""
_MOST_IDLE_GROWTH = 4.0
"""Mending a slow device gives it at most this many times its idle time, since a tiny one scales badly."""
_LEAST_SINGLE_STEP = 2 * thresholds.BLATANT_SLOWDOWN
"""One slow step is worth a note only from this slowdown on."""
_SLOWER_PACE = 1 + thresholds.HOST_SPREAD
"""A host launches more slowly than its peers only if it takes more than this many times as long."""


@dataclass(frozen=True)
class Suspect:
    """A rank that is slow for a reason of its own."""

    row: int
    cause: Cause | None
    """What is slow. It is unknown where no kernels were recorded."""
    steps: Array
    """Whether it is slow in each step."""
    slowdown: float
    lasting: bool
    peers: list[int]
    """The rows of some healthy ranks that do the same work."""
    healthy_host_ns: Array
    """The time that its device would spend waiting for its host in each step, if it were healthy."""
    head_start_ns: float = 0.0
    """How much earlier it would then have begun its first step."""

    @property
    def weight(self) -> float:
        """Its slowdown, summed over the steps."""
        return self.slowdown * int(self.steps.sum())

    def mend(self, scenario: Scenario) -> None:
        """Make the rank as fast as its peers."""
        if self.cause != "host":
            scenario.scale_kernels(self.row, np.where(self.steps, 1 / (1 + self.slowdown), 1)[:, None])
        scenario.set_host(self.row, self.healthy_host_ns)
        scenario.start_earlier(self.row, self.head_start_ns)


class Lineup:
    """All of a job's ranks, each held against its cohort."""

    def __init__(self, work: JobWork, nodes: Sequence[str], throttled: Collection[int] = ()) -> None:
        """`nodes` has the node of each row, and `throttled` the rows whose frequency fell."""
        self._work = work
        self._nodes = nodes
        self._throttled = throttled
        hidden = [hides_compute(work, cohort) for cohort in work.cohorts]
        self.unjudged = [row for cohort in compress(work.cohorts, hidden) for row in cohort.rows.tolist()]
        """The rows that have no kernels, and whose time between collectives is not their own."""
        cohorts = [cohort.rows for cohort, hides in zip(work.cohorts, hidden, strict=True) if not hides]
        slowness = np.empty_like(work.compute)
        for cohort in work.cohorts:
            slowness[cohort.rows] = cohort.grid.slowness
        self.devices = PeerComparison(slowness, slowness, cohorts, thresholds.HEALTHY_SPREAD)
        """The ranks by the time that each takes for a unit of work."""
        self.totals = PeerComparison(work.compute, work.compute, cohorts, thresholds.HEALTHY_SPREAD)
        """The ranks by their compute time, however much work that is."""

        own = work.compute + work.host
        host_share = float(np.median(work.host.sum(axis=1) / np.maximum(own.sum(axis=1), 1)))
        spread = math.hypot(thresholds.HEALTHY_SPREAD / 2, thresholds.HOST_SPREAD * host_share)
        self.hosts = PeerComparison(work.host, own, cohorts, spread)
        """The ranks by the time in which each device waits for its host."""

        found = [*self._slow_hosts(), *self._slow_stages(), *self._slow_devices()]
        found.sort(key=lambda suspect: suspect.weight)
        weightiest = {suspect.row: suspect for suspect in found}
        self.suspects = sorted(weightiest.values(), key=lambda suspect: suspect.weight)[::-1]
        """Each slow rank with its weightier cause, the slowest first."""

    def heavy(self) -> list[Outlier]:
        """Return the ranks that compute longer than their peers though their devices are not slow."""
        slow = {suspect.row for suspect in self.suspects if suspect.cause != "host"}
        found = self.totals.outliers(thresholds.LEAST_SLOWDOWN, self._nodes)
        return [outlier for outlier in found if outlier.row not in slow]

    def peers(self, row: int, comparison: PeerComparison) -> list[int]:
        """Return the rows of a few ranks of the same cohort that are healthy by this measure."""
        rows = self._work.seats[row][0].rows
        healthy = rows[comparison.healthy[rows] & (rows != row)]
        if not len(healthy):
            healthy = rows[rows != row]
        # An odd stride meets every device number.
        stride = len(healthy) // _MOST_PEERS | 1
        return list(healthy[::stride][:_MOST_PEERS].tolist())

    def _slow_devices(self) -> list[Suspect]:
        """Return the ranks whose devices are slower than those of their cohort."""
        return [
            self._slow_device(outlier.row, outlier, self.peers(outlier.row, self.devices))
            for outlier in self.devices.outliers(thresholds.LEAST_SLOWDOWN, self._nodes)
            if outlier.row in self._throttled or self._is_device(outlier)
        ]

    def _is_device(self, outlier: Outlier) -> bool:
        """Return whether a slow device explains an outlier better than luck or more work does."""
        if self.devices.could_be_luck(outlier):
            return False
        cohort, member = self._work.seats[outlier.row]
        if cohort.basis is not Basis.KERNELS:
            enough_steps = len(self._work.steps) >= thresholds.FEW_STEPS
            return enough_steps and outlier.size >= thresholds.BLATANT_SLOWDOWN
        peers = [self._work.seats[peer][1] for peer in self.peers(outlier.row, self.devices)]
        return Lengthening(cohort.grid, member, peers, outlier).is_the_device()

    def _slow_device(self, row: int, outlier: Outlier, peers: list[int]) -> Suspect:
        """Return a suspect whose kernels are to blame."""
        # Slow kernels give the host time to get ahead, which a healthy device would not.
        host = self._work.host[row]
        restored = np.clip(self.hosts.baseline[row], host, _MOST_IDLE_GROWTH * host)
        cause: Cause | None = "kernels"
        if self._work.ranks[row].basis is Basis.GAPS:
            cause = None
        host_ns = np.where(outlier.steps, restored, host)
        return Suspect(row, cause, outlier.steps, outlier.size, outlier.lasting, peers, host_ns)

    def _slow_stages(self) -> list[Suspect]:
        """Return the ranks of a stage that lies on one slow node, and so has no healthy rank of its own."""
        cohorts = self._work.cohorts
        if len(cohorts) < 2 or any(cohort.basis is not Basis.KERNELS for cohort in cohorts):
            return []
        grid = grid_of_stages(cohorts)
        if grid.in_optimizer.all():
            return []
        stages = PeerComparison(
            grid.slowness, grid.slowness, [np.arange(len(cohorts))], thresholds.HEALTHY_SPREAD
        )
        found = []
        for outlier in stages.outliers(thresholds.LEAST_SLOWDOWN, [str(cohort.stage) for cohort in cohorts]):
            rows = cohorts[outlier.row].rows.tolist()
            others = [place for place in np.flatnonzero(stages.healthy).tolist() if place != outlier.row]
            on_one_node = len({self._nodes[row] for row in rows}) == 1
            if on_one_node and others and Lengthening(grid, outlier.row, others, outlier).is_the_node():
                peers = cohorts[others[0]].rows[:_MOST_PEERS].tolist()
                found += [self._slow_device(row, outlier, peers) for row in rows]
        return found

    def _slow_hosts(self) -> list[Suspect]:
        """Return the ranks whose devices wait for their hosts longer than those of their cohort do."""
        found = []
        for outlier in self.hosts.outliers(thresholds.LEAST_SLOWDOWN, self._nodes):
            work = self._work.ranks[outlier.row]
            peers = self.peers(outlier.row, self.hosts)
            healthy_host = self.hosts.baseline[outlier.row]
            excess = np.maximum(work.host - healthy_host, 0) * outlier.steps
            longest_excess = work.longest_gap - np.median(self._work.longest_gap[peers], axis=0)
            # One long gap in one step may be a pause that any rank could have.
            if len(excess) == 1 and longest_excess[0] > excess[0] / 2:
                continue
            shown_ns = min(shown_by_launches(self._work, outlier.row, peers, outlier.steps), excess.sum())
            healthy_ns = (work.compute + healthy_host)[outlier.steps].sum()
            if shown_ns >= thresholds.LEAST_SLOWDOWN * healthy_ns:
                found.append(self._slow_host(outlier, peers, float(shown_ns / excess.sum()), excess))
        return found

    def _slow_host(self, outlier: Outlier, peers: list[int], share: float, excess: Array) -> Suspect:
        """Return a suspect whose host is to blame for this share of its excess of idle time in each step."""
        work = self._work.ranks[outlier.row]
        # What held it up before its first step shows only as a late start.
        head_start_ns = 0.0
        if outlier.lasting and outlier.steps[:2].any():
            usual_start_ns = statistics.median_low(self._work.ranks[peer].edges[0] for peer in peers)
            unseen_ns = share * (excess.max() - excess[0])
            head_start_ns = float(np.clip(work.edges[0] - usual_start_ns, 0, unseen_ns))
        host_ns = work.host - share * excess
        size = share * outlier.size
        return Suspect(
            outlier.row, "host", outlier.steps, size, outlier.lasting, peers, host_ns, head_start_ns
        )

    def worst_slow_step(self) -> Outlier | None:
        """Return the worst single step in which a device that is no suspect was blatantly slow, if any."""
        excess = self.devices.excess.copy()
        excess[[suspect.row for suspect in self.suspects]] = 0
        row, step = np.unravel_index(excess.argmax(), excess.shape)
        size = float(excess[row, step])
        if size < max(_LEAST_SINGLE_STEP, thresholds.STALL_SIGMAS * self.devices.noise):
            return None
        outlier = Outlier(int(row), np.arange(excess.shape[1]) == step, size, lasting=False)
        cohort, _ = self._work.seats[outlier.row]
        if cohort.basis is Basis.KERNELS and self._is_device(outlier):
            return outlier
        return None


def shown_by_launches(work: JobWork, row: int, peers: list[int], steps: Array) -> float:
    """Return how much of a rank's extra idle time its launches bear out, or infinity if they cannot say.

    Where the hosts set the pace, those that wait for the slowest go on launching meanwhile, and so their
    devices idle less. A host that is 1% slower can then have twice the idle time. Its pace tells the truth.
    """
    cohort, _ = work.seats[row]
    if cohort.basis is not Basis.KERNELS or work.ranks[row].late_launch_share < thresholds.LAUNCH_BOUND:
        return math.inf
    own = _launch_pace_by_slot(work, row, steps)
    usual = np.median([_launch_pace_by_slot(work, peer, steps) for peer in peers], axis=0)
    by_pace = (own - usual)[own > _SLOWER_PACE * usual].sum()

    # The peers may spend as long between two launches waiting for their devices as this rank for its data.
    stops = work.longest_gap[row] > work.ranks[row].shortest_stop_ns
    by_long_gaps = (work.longest_gap[row] - np.median(work.longest_gap[peers], axis=0))[steps & stops].sum()

    # Where calls differ in number, a slot holds many and the host's wait too. A median leaves that out.
    own_median = np.median(work.ranks[row].kernels.launch_pace)
    usual_median = np.median([np.median(work.ranks[peer].kernels.launch_pace) for peer in peers])
    ratio = own_median / max(usual_median, 1)
    by_median = 0
    if ratio > _SLOWER_PACE:
        by_median = own.sum() * (1 - 1 / ratio)
    return float(max(by_pace, by_long_gaps, by_median))


def _launch_pace_by_slot(work: JobWork, row: int, steps: Array) -> Array:
    """Return how long a rank's host worked before launching the kernels of each slot, in these steps."""
    cohort, member = work.seats[row]
    kernels = work.ranks[row].kernels
    pace = kernels.launch_pace * steps[kernels.step]
    return np.bincount(cohort.slots[member], pace, len(cohort.grid.operators))
