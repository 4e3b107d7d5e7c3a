"""Jobs whose every step is a wait for the host, some kernels in a row, and one all-reduce of all ranks.

A step so lasts as long as its slowest rank and the transfer, which makes every price easy to work out.
"""

import numpy as np

from msprof_agent.analysis.case import Case
from msprof_agent.analysis.job_work import job_work
from msprof_agent.arrays import NONE
from msprof_agent.rank.steps import StepRows
from msprof_agent.rank.traces import OperatorRoles
from tests.support.handmade import MS, GivenRanks, trace
from tests.support.handmade_tables import MergedJob, hashed, op

OPERATORS = ("MatMul", "Attention", "Adam")
FIRST_STEP = 10
"""The first step's number is not 0, so that a number is never mistaken for a place."""


def even(ranks=4, steps=4, slots=(50, 30, 10)):
    """Kernel times in milliseconds by rank, step and slot, which a test may then change."""
    return np.tile(np.array(slots, float), (ranks, steps, 1))


def lockstep(times, *, host=0, transfer=10, operators=OPERATORS, stages=None, gaps_only=(), **columns):
    """Return the work of such a job, whose rank numbers are its rows.

    `host` is the wait before each step, by rank and step. That before the first shows only as a late start.
    The ranks in `gaps_only` recorded no kernels. `columns` are those of the all-reduces.
    """
    ranks, steps, slots = times.shape
    host = np.broadcast_to(host, (ranks, steps))
    busy = host + times.sum(axis=2)
    edges = np.append(0, np.cumsum(busy.max(axis=0) + transfer))
    traces = []
    rows = {}
    for rank in range(ranks):
        ends = (edges[:-1] + host[rank])[:, None] + times[rank].cumsum(axis=1)
        kernels = np.stack([ends - times[rank], ends], axis=2).reshape(-1, 2)
        kinds = [hashed(name) for name in operators[:slots]] * steps
        if rank in gaps_only:
            kernels = kinds = []
        collectives = np.stack([ends[:, -1], edges[1:]], axis=1)
        traces.append(trace(rank, kernels, collectives, [0] * len(kinds), operators=kinds, **columns))
        own = (np.append(host[rank, 0], edges[1:]) * MS).round().astype(np.int64)
        rows[rank] = StepRows(own[:-1], own[1:], FIRST_STEP + np.arange(steps), *np.full((3, steps), NONE))
    roles = OperatorRoles(optimizer=np.array([hashed("Adam")]), attention=np.array([hashed("Attention")]))
    stages = dict(enumerate(stages or [0] * ranks))
    return job_work(rows, GivenRanks(traces, roles=roles), stages)


def job_of(work, operators=OPERATORS, **options):
    """Return the tables that name this work's operators and its all-reduces."""
    stages = {row: cohort.stage for row, (cohort, _) in work.seats.items()}
    job = MergedJob(range(len(work.ranks)), stages=stages, **options)
    for rank in job.info.workers:
        job.member(rank, *[op()] * len(work.steps), first_pair_id=0)
    for name in operators:
        job.name(name)
    return job


def case_of(work, job=None, **options):
    """Return a case about this work, in which no frequency fell."""
    job = job or job_of(work, **options)
    case = Case(job.on_demand, job.info)
    case.work_if_any = work
    case.frequency_falls = {}
    return case


def with_transfers(job, links):
    """Record that 10 MB went over each link, from a rank to a rank, in so many milliseconds in each step."""
    for (source, target), times in links.items():
        for step, transit in enumerate(times):
            keys = {"member": source, "own_seq": step, "op_name": "allReduce", "peer": target}
            job.add("stored_rank_links", **keys, link="HCCS", bytes=10**7, transit=transit)
    return job
