"""Traces that are small enough to check in one's head. Times are given in milliseconds."""

import numpy as np

from msprof_agent.analysis.job_work import job_work
from msprof_agent.analysis.rank_work import StepRows
from msprof_agent.job.traces import CommOps, Kernels, OperatorRoles, RankTrace

MS = 1_000_000
OPS_PER_RANK = 100


def trace(rank, kernels, collectives=(), launches=None, p2p=False):
    """The n-th collective of every rank is the same one. With `p2p` they are sends and receives instead."""
    start, end = _times(kernels)
    launch = start if launches is None else np.array(launches) * MS
    comm_start, comm_end = _times(collectives)
    numbers = np.arange(len(comm_start))
    op_ids = rank * OPS_PER_RANK + numbers
    comm = CommOps(
        start=comm_start,
        end=comm_end,
        launch=comm_start,
        op_id=op_ids,
        pair_id=op_ids if p2p else numbers,
        label=np.zeros_like(numbers),
        lane=numbers if p2p else np.zeros_like(numbers),
        p2p=np.full(len(numbers), p2p),
        needs_all=np.full(len(numbers), not p2p),
        judged=np.ones(len(numbers), bool),
        bytes=np.zeros_like(numbers),
    )
    return RankTrace(rank, Kernels(start, end, np.ones(len(start), np.int64), launch), comm)


def one_step(*traces, p2p_pairs=()):
    """The work of a job with these ranks, all of it in one step."""
    steps = {}
    for own in traces:
        start = min(own.kernels.start.min(), own.comm.start.min())
        end = max(own.kernels.end.max(), own.comm.end.max())
        steps[own.rank] = StepRows(*np.array([[start], [end], [0], [0], [0], [0]]))
    pairs = np.array([*p2p_pairs, *(pair[::-1] for pair in p2p_pairs)], np.int64).reshape(-1, 2)
    return job_work(steps, traces, dict.fromkeys(steps, 0), pairs, OperatorRoles(*np.zeros((2, 0), np.int64)))


def _times(spans):
    return (np.array(spans, float).reshape(-1, 2).T * MS).round().astype(np.int64)
