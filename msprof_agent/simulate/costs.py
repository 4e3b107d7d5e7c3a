"""What each fault of a job truly costs: the job is played again without it, and nothing else changes."""

from collections.abc import Iterator
from itertools import groupby

import msgspec
from msgspec.structs import replace

from msprof_agent.simulate.job import Job
from msprof_agent.simulate.player import Player


class Fault(msgspec.Struct, frozen=True):
    """A fault, with the `kind` and `ranks` of the finding that should name it."""

    kind: str
    ranks: list[int]
    cost_share: float
    """The share of the job's time that mending it alone saves."""


def duration_ns(job: Job) -> float:
    """Return how long the job's profiled steps take, if nothing hangs."""
    player = Player(replace(job, hung_rank=None))
    began = player.now
    for step, _ in player.steps():
        if step < 0:
            began = player.now
    return player.now - began


def true_costs(job: Job) -> list[Fault]:
    """Price every fault that costs time. Hangs and missing ranks have no price."""
    whole = duration_ns(job)
    return [Fault(kind, ranks, 1 - duration_ns(mended) / whole) for kind, ranks, mended in _mendings(job)]


def _mendings(job: Job) -> Iterator[tuple[str, list[int], Job]]:
    """Yield each fault's kind and ranks, with the job as it would be without that fault."""
    for kind, ranks in _slow_parts(job):
        slow_ranks = tuple(slow for slow in job.slow_ranks if slow.rank not in ranks)
        slow_loaders = tuple(slow for slow in job.slow_loaders if slow.rank not in ranks)
        yield kind, ranks, replace(job, slow_ranks=slow_ranks, slow_loaders=slow_loaders)
    for link in job.slow_links:
        others = tuple(other for other in job.slow_links if other != link)
        yield "slow_link", sorted(link.ends), replace(job, slow_links=others)
    if job.heavy_stage:
        first = job.heavy_stage.stage * job.stage_size
        yield "stage_imbalance", list(range(first, first + job.stage_size)), replace(job, heavy_stage=None)
    if job.hot_experts or job.sequence_spread:
        hot = sorted(job.hot_experts.ranks) if job.hot_experts else []
        yield "uneven_work", hot, replace(job, hot_experts=None, sequence_spread=0.0)
    if job.pauses:
        yield "pauses", [], replace(job, pauses=None)


def _slow_parts(job: Job) -> Iterator[tuple[str, list[int]]]:
    """Yield each slow rank, or its node where all the node's ranks are slow, with the kind of finding."""
    slow = {fault.rank for fault in job.slow_ranks} | {fault.rank for fault in job.slow_loaders}
    for _, of_node in groupby(sorted(slow), job.node_of):
        ranks = list(of_node)
        if len(ranks) == job.devices > 1:
            yield "slow_node", ranks
        else:
            yield from (("slow_rank", [rank]) for rank in ranks)
