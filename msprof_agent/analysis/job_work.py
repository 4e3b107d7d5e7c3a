"""A job's ranks over the steps that they share, with the replay that prices a change to them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.cohorts import Cohort
from msprof_agent.analysis.longest_path import CycleError
from msprof_agent.analysis.rank_work import Basis, RankReduction, RankWork, StepRows
from msprof_agent.analysis.replay import Replay
from msprof_agent.arrays import NONE, Array
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.job.traces import OperatorRoles, RankTrace, operator_roles, read_by_rank, read_traces, take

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
    pairs = tables.execute("SELECT op_id, peer_op_id FROM p2p_pairs WHERE job = ?", job.name).fetchnumpy()
    return job_work(
        steps=read_by_rank(tables, StepRows, _STEP_ROWS, job.name),
        traces=read_traces(tables, job.name),
        stages={rank: worker.stage for rank, worker in job.workers.items()},
        p2p_pairs=np.column_stack([pairs["op_id"], pairs["peer_op_id"]]).astype(np.int64),
        roles=operator_roles(tables),
    )


def job_work(
    steps: Mapping[int, StepRows],
    traces: Iterable[RankTrace],
    stages: Mapping[int, int],
    p2p_pairs: Array,
    roles: OperatorRoles,
) -> JobWork | None:
    """Return the work of the ranks that share steps, or None if there are none."""
    shared = _shared_steps(steps)
    reductions = [RankReduction(trace, shared[trace.rank]) for trace in traces if trace.rank in shared]
    if not reductions:
        return None
    comm = [reduction.comm for reduction in reductions]
    ranks = []
    graphs = []
    for stalls_most in _stalls_most(reductions):
        work, graph = reductions.pop(0).finish(stalls_most)
        ranks.append(work)
        graphs.append(graph)
    try:
        replay = Replay(graphs, comm, p2p_pairs) if any(len(graph.start) for graph in graphs) else None
    except CycleError:
        replay = None
    left_out = sorted(steps.keys() - shared.keys())
    return JobWork(shared[ranks[0].rank].step, ranks, _cohorts(ranks, stages, roles), replay, left_out)


def _shared_steps(steps: Mapping[int, StepRows]) -> dict[int, StepRows]:
    """Return the steps that all ranks have. One with only a sliver of them is left out, to spare the rest."""
    holders = Counter(number for rows in steps.values() for number in set(rows.step.tolist()))
    common = {number for number, ranks in holders.items() if 2 * ranks >= len(steps)}
    shared = set(common)
    kept = []
    for rank, rows in sorted(steps.items(), key=lambda item: -len(item[1])):
        left = shared.intersection(rows.step.tolist())
        if left and 2 * len(left) >= len(common):
            shared = left
            kept.append(rank)
    numbers = np.array(sorted(shared))
    return {rank: take(steps[rank], np.isin(steps[rank].step, numbers)) for rank in kept}


def _stalls_most(reductions: list[RankReduction]) -> list[Array]:
    """Return for each rank's operations whether the kernels of most members stood still for them."""
    pair_ids = np.concatenate([reduction.comm.pair_id for reduction in reductions])
    stalled = np.concatenate([reduction.stalls.stalled for reduction in reductions])
    _, pairs, members = np.unique(pair_ids, return_inverse=True, return_counts=True)
    most = 2 * np.bincount(pairs, stalled) > members
    return np.split(most[pairs], np.cumsum([len(reduction.comm) for reduction in reductions])[:-1])


def _cohorts(ranks: list[RankWork], stages: Mapping[int, int], roles: OperatorRoles) -> list[Cohort]:
    """Return the ranks by stage. Time between collectives cannot be held against measured compute."""
    alike: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for row, work in enumerate(ranks):
        alike[stages[work.rank], work.basis is Basis.GAPS].append(row)
    return [
        Cohort.of(stage, rows, [ranks[row] for row in rows], roles)
        for (stage, _), rows in sorted(alike.items())
    ]
