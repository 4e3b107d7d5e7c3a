"""A job's ranks over the steps that they share, with the replay that prices a change to them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.cohorts import Cohort
from msprof_agent.analysis.longest_path import CycleError
from msprof_agent.analysis.replay import Replay
from msprof_agent.arrays import NONE, Array
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.ranks import JobRanks, PairedOps
from msprof_agent.job.tables import CaptureTables
from msprof_agent.rank.reading import read_by_rank
from msprof_agent.rank.steps import StepRows
from msprof_agent.rank.traces import OperatorRoles, concatenate, take
from msprof_agent.rank.work import Basis, RankWork, Reduction, reduce_trace

_STEP_ROWS = f"""
    SELECT rank, start_ns AS start, end_ns AS "end", step, coalesce(compute_ns, {NONE}) AS compute,
           coalesce(overlapped_ns, {NONE}) AS overlapped, coalesce(idle_ns, {NONE}) AS idle
    FROM step_times WHERE job = ?"""


@dataclass
class JobWork:
    """What the detectors of slowness look at. A row is a rank's place in `ranks`."""

    steps: Array
    """The numbers of the steps that are compared."""
    ranks: list[RankWork]
    cohorts: list[Cohort]
    replay: Replay | None
    """The job's graph, unless its operations seem to wait for each other in a circle."""
    left_out: list[int]
    """The ranks that have only a sliver of the steps."""

    @cached_property
    def compute(self) -> Array:
        """The compute time by row and step."""
        return np.array([work.compute for work in self.ranks], float)

    @cached_property
    def host(self) -> Array:
        """By row and step, the time in which the device neither computed nor waited for a collective."""
        return np.array([work.host for work in self.ranks], float)

    @cached_property
    def longest_gap(self) -> Array:
        """The longest stretch of that time, by row and step."""
        return np.array([work.longest_gap for work in self.ranks], float)

    @cached_property
    def elapsed_ns(self) -> float:
        """The time that the compared steps took."""
        return max(float(np.median([work.edges[-1] - work.edges[0] for work in self.ranks])), 1)

    @cached_property
    def seats(self) -> dict[int, tuple[Cohort, int]]:
        """For each row, its cohort and its place among the members."""
        return {
            row: (cohort, member)
            for cohort in self.cohorts
            for member, row in enumerate(cohort.rows.tolist())
        }

    @property
    def replay_error(self) -> float | None:
        """By what share the unchanged replay misses the measured time."""
        if self.replay is None:
            return None
        return abs(self.replay.miss_ns) / self.elapsed_ns

    @property
    def can_price(self) -> bool:
        return self.replay_error is not None and self.replay_error <= thresholds.REPLAY_ERROR

    def rank_numbers(self, rows: Iterable[int]) -> list[int]:
        """Return the ranks of these rows in rising order."""
        return sorted(self.ranks[row].rank for row in rows)


def read_job_work(tables: CaptureTables, job: JobInfo) -> JobWork | None:
    """Return a job's work, or None if no step of it was measured."""
    steps = read_by_rank(tables, StepRows, _STEP_ROWS, job.name)
    stages = {rank: worker.stage for rank, worker in job.workers.items()}
    return job_work(steps, tables.ranks_of(job.name), stages)


def job_work(steps: Mapping[int, StepRows], ranks: JobRanks, stages: Mapping[int, int]) -> JobWork | None:
    """Return the work of the ranks that share steps, or None if there are none."""
    shared = _shared_steps(steps)
    reductions = _reductions_over(shared, ranks)
    if not reductions:
        return None
    comm = ranks.paired(concatenate([reduction.comm for reduction in reductions.values()]))
    overruled = _overruled(reductions, comm)
    for rank, trace in ranks.traces(overruled).items():
        reductions[rank] = reduce_trace(trace, shared[rank], overruled[rank])
    works = [reduction.work for reduction in reductions.values()]
    graphs = [reduction.graph for reduction in reductions.values()]
    # The replay needs the most memory of all, so what it does not need goes first.
    ranks.forget_traces()
    reductions.clear()

    replay = None
    if any(len(graph.start) for graph in graphs):
        with suppress(CycleError):
            replay = Replay(graphs, comm, ranks.p2p_pairs())
    left_out = sorted(steps.keys() - shared.keys())
    return JobWork(shared[works[0].rank].step, works, _cohorts(works, stages, ranks.roles), replay, left_out)


def _shared_steps(steps: Mapping[int, StepRows]) -> dict[int, StepRows]:
    """Return the steps that all ranks have. One with only a sliver of them is left out, to spare the rest."""
    numbers = {rank: frozenset(rows.step.tolist()) for rank, rows in steps.items()}
    holders = Counter(chain.from_iterable(numbers.values()))
    common = {number for number, ranks in holders.items() if 2 * ranks >= len(steps)}
    shared = common
    kept = []
    for rank in sorted(steps, key=lambda rank: -len(steps[rank])):
        left = shared & numbers[rank]
        if left and 2 * len(left) >= len(common):
            shared = left
            kept.append(rank)
    trimmed = {rank: steps[rank] for rank in kept}
    for rank in kept:
        if numbers[rank] != shared:
            trimmed[rank] = take(steps[rank], np.isin(steps[rank].step, list(shared)))
    return trimmed


def _reductions_over(steps: Mapping[int, StepRows], ranks: JobRanks) -> dict[int, Reduction]:
    """Return each rank's reduction over these steps, by rising rank. A stored one serves if it has them."""
    reductions = {}
    for stored in ranks.stored_reductions():
        rank = stored.work.rank
        if rank in steps and np.array_equal(stored.work.edges, steps[rank].edges):
            reductions[rank] = stored
    for rank, trace in ranks.traces(steps.keys() - reductions.keys()).items():
        reductions[rank] = reduce_trace(trace, steps[rank])
    return dict(sorted(reductions.items()))


def _overruled(reductions: Mapping[int, Reduction], comm: PairedOps) -> dict[int, Array]:
    """Return the ranks that stood still for an operation whose other members mostly did not.

    Each rank comes with an array that says, for each of its operations, whether most members stood still.
    `comm` holds the operations of all ranks, in the order of `reductions`.
    """
    stalled = np.concatenate([reduction.stalled for reduction in reductions.values()])
    stalls_most = (2 * np.bincount(comm.pair_id, stalled) > np.bincount(comm.pair_id))[comm.pair_id]
    overruled = {}
    first = 0
    for rank, reduction in reductions.items():
        own = stalls_most[first : first + len(reduction.comm)]
        first += len(own)
        if (reduction.needs_peers & ~own).any():
            overruled[rank] = own
    return overruled


def _cohorts(ranks: list[RankWork], stages: Mapping[int, int], roles: OperatorRoles) -> list[Cohort]:
    """Return the ranks by stage. Time between collectives cannot be held against measured compute."""
    alike: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for row, work in enumerate(ranks):
        alike[stages[work.rank], work.basis is Basis.GAPS].append(row)
    return [
        Cohort.of(stage, rows, [ranks[row] for row in rows], roles)
        for (stage, _), rows in sorted(alike.items())
    ]
