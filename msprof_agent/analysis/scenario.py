"""A job with something mended, and what that would save."""

import numpy as np

from msprof_agent.analysis.job_work import JobWork
from msprof_agent.arrays import Array
from msprof_agent.rank.waits import step_of


class Scenario:
    """Collects changes to a job, and says what they save. Changes to one rank's kernels multiply."""

    def __init__(self, work: JobWork) -> None:
        self._work = work
        self._kernel_factors: dict[int, Array] = {}
        self._host = work.host.copy()
        self._head_starts = np.zeros(len(work.ranks))
        self._transfers: Array | None = None

    def scale_kernels(self, row: int, factors: Array | float) -> None:
        """Multiply a rank's kernel times by factors that broadcast to its steps and slots."""
        self._kernel_factors[row] = self._kernel_factors.get(row, np.ones(1, np.float32)) * factors

    def set_host(self, row: int, host_ns: Array) -> None:
        """Stretch or shrink a rank's gaps, so that in each step they add up to this."""
        self._host[row] = host_ns

    def start_earlier(self, row: int, head_start_ns: float) -> None:
        """Let a rank begin its first step so much earlier."""
        self._head_starts[row] = head_start_ns

    def set_transfers(self, transfers: Array) -> None:
        """Give each row of the replay's `comm` this transfer time."""
        self._transfers = transfers

    def compute(self) -> Array:
        """Return the compute time by row and step, as changed so far."""
        compute = self._work.compute.copy()
        for row, factors in self._kernel_factors.items():
            cohort, member = self._work.seats[row]
            times = cohort.grid.times[member]
            compute[row] *= (times * factors).sum(axis=1) / np.maximum(times.sum(axis=1), 1)
        return compute

    def saving(self) -> float:
        """Return the share of the job's time that the changes save. It is negative if they cost time.

        Where the job cannot be replayed this is a rough figure, good only for deciding what is worth naming:
        each step is taken to last as long as its busiest rank.
        """
        work = self._work
        if work.replay is None or not work.can_price:
            before = (work.compute + work.host).max(axis=0)
            after = (self.compute() + self._host).max(axis=0)
            return float((before - after).sum()) / work.elapsed_ns
        durations = work.replay.measured.copy()
        for row, factors in self._kernel_factors.items():
            durations.work[work.replay.pieces_of(row)] *= self._by_piece(row, factors)
        for row in np.flatnonzero((self._host != work.host).any(axis=1)).tolist():
            own = work.replay.activities_of(row)
            factors = self._host[row] / np.maximum(work.host[row], 1)
            by_activity = factors[step_of(work.replay.start[own], work.ranks[row].edges)]
            durations.lag[own] *= np.where(durations.lag[own] > 0, by_activity, 1)
            durations.gaps[own] *= by_activity
        durations.lag[work.replay.roots] -= self._head_starts[work.replay.rows_of(work.replay.roots)]
        if self._transfers is not None:
            durations.work[work.replay.operations] = self._transfers
        return (work.replay.unchanged_ns - work.replay.play(durations)) / work.elapsed_ns

    def _by_piece(self, row: int, factors: Array) -> Array:
        """Return by how much each of a rank's pieces changes, given the factors of its steps and slots."""
        cohort, member = self._work.seats[row]
        kernels = self._work.ranks[row].kernels
        by_kernel = np.broadcast_to(factors, cohort.grid.times.shape[1:])[kernels.step, cohort.slots[member]]
        before = np.bincount(kernels.piece, kernels.duration)
        after = np.bincount(kernels.piece, kernels.duration * by_kernel)
        return after / np.maximum(before, 1)
