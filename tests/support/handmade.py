"""Traces that are small enough to check in one's head. Times are given in milliseconds."""

import numpy as np

from msprof_agent.analysis.job_work import job_work
from msprof_agent.arrays import NONE
from msprof_agent.job.ranks import PairedOps
from msprof_agent.rank.steps import StepRows
from msprof_agent.rank.traces import Kernels, OperatorRoles, RankTrace

MS = 1_000_000
OPS_PER_RANK = 100


def trace(rank, kernels, collectives=(), launches=None, p2p=False, operators=None, **columns):
    """The n-th collective of every rank is the same one. With `p2p` they are sends and receives instead."""
    start, end = times(kernels)
    launch = start if launches is None else nanoseconds(launches)
    operators = np.ones(len(start), np.int64) if operators is None else np.array(operators, np.int64)
    comm = operations(collectives, p2p, first_op_id=rank * OPS_PER_RANK, **columns)
    return RankTrace(rank, Kernels(start, end, operators, launch), comm)


def operations(spans, p2p=False, first_op_id=0, **columns):
    """Each of `columns` gives one of `PairedOps`, as a list or as one value for all."""
    start, end = times(spans)
    numbers = np.arange(len(start))
    op_ids = first_op_id + numbers
    usual = {
        "launch": start,
        "member": first_op_id,
        "own_seq": numbers,
        "op_id": op_ids,
        "pair_id": np.where(p2p, op_ids, numbers),
        "label": 0,
        "lane": np.where(p2p, numbers, 0),
        "p2p": p2p,
        "needs_all": np.logical_not(p2p),
        "judged": True,
        "bytes": 0,
    }
    columns = {name: np.broadcast_to(value, len(start)).copy() for name, value in (usual | columns).items()}
    return PairedOps(start, end, **columns)


def one_step(*traces, p2p_pairs=(), stages=None):
    """The work of a job with these ranks, all of it in one step."""
    steps = {}
    for own in traces:
        start = min([*own.kernels.start, *own.comm.start])
        end = max([*own.kernels.end, *own.comm.end])
        steps[own.rank] = StepRows(*np.array([[start], [end], [0], [NONE], [NONE], [NONE]]))
    stages = dict(zip(steps, stages or [0] * len(steps), strict=True))
    return job_work(steps, GivenRanks(traces, p2p_pairs), stages)


def times(spans):
    """The starts and the ends of these spans, in nanoseconds."""
    return nanoseconds(spans).reshape(-1, 2).T


def nanoseconds(milliseconds):
    return (np.array(milliseconds, float) * MS).round().astype(np.int64)


def milliseconds(nanoseconds):
    return (np.asarray(nanoseconds) / MS).tolist()


class GivenRanks:
    """Stands in for `JobRanks`, with traces that are already paired and on one clock."""

    def __init__(self, traces, p2p_pairs=(), stored=(), roles=None):
        self.roles = roles or OperatorRoles(*np.zeros((2, 0), np.int64))
        self.read = set()
        """The ranks whose traces were asked for."""
        self._traces = {own.rank: own for own in traces}
        self._p2p_pairs = [*p2p_pairs, *(pair[::-1] for pair in p2p_pairs)]
        self._stored = stored

    def stored_reductions(self):
        return iter(self._stored)

    def traces(self, ranks):
        self.read.update(ranks)
        return {rank: self._traces[rank] for rank in sorted(ranks) if rank in self._traces}

    def forget_traces(self):
        pass

    def paired(self, comm):
        return comm

    def p2p_pairs(self):
        return np.array(self._p2p_pairs, np.int64).reshape(-1, 2)
