"""How far each worker's clock is ahead of its job's, which is the clock of the job's first node.

Every fit between two nodes is a reading of their offset. The offsets are passed on from node to node,
over the most exact readings first, so a pipeline's stages are joined by their sends where no collective
spans them. Drift is not modelled.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from statistics import median_low

import numpy as np

from msprof_agent.job.bonds import Trial
from msprof_agent.job.fitting import JITTER_NS, LEAST_SHARED, SYNCHRONISED_NS
from msprof_agent.job.pairing import Exchange, directions
from msprof_agent.job.workers import Operations, Worker

_VOTERS = 32
_CANDIDATES = 512
"""An offset is voted on by the first few ends of one member, each against the first many of the other."""
_LEAST_TURNOUT = 0.25
"""The share of the voters that must agree. A middle stage has half its operations with each neighbour."""
_NEARLY_AS_MANY = 0.8
"""Clocks are taken to agree if that gets this share of the votes of the best offset."""


class Source(IntEnum):
    """Where a reading comes from, the most exact first."""

    COLLECTIVES = 0
    SENDS = 1
    VOTES = 2
    FEW_ENDS = 3


@dataclass(frozen=True)
class Reading:
    """One estimate of how far a worker's clock is ahead of another's."""

    worker: Worker
    reference: Worker
    offset_ns: int
    source: Source


def reading_of(trial: Trial) -> Reading | None:
    """Return what a fit says about the clocks. An offset that is lost in the scatter reads as none."""
    fit = trial.fit
    if not fit.measured:
        return None
    offset_ns = round(fit.offset_ns)
    if abs(offset_ns) < max(JITTER_NS, 2 * fit.scatter_ns):
        offset_ns = 0
    source = Source.SENDS if trial.track.member.p2p else Source.COLLECTIVES
    if not fit.confirmed:
        source = Source.FEW_ENDS
    return Reading(trial.track.member.worker, trial.anchor.member.worker, offset_ns, source)


def vote(exchange: Exchange, operations: Operations) -> Reading | None:
    """Read the offset of two members whose operations are not paired: the most common gap between ends."""
    ballots = [
        np.subtract.outer(operations.end[own[:_VOTERS]], operations.end[theirs[:_CANDIDATES]])
        for own, theirs in directions(exchange, operations)
    ]
    if not ballots:
        return None
    gaps = np.sort(np.concatenate(ballots, axis=None))
    votes = np.searchsorted(gaps, gaps + JITTER_NS) - np.arange(len(gaps))
    most = int(votes.max())
    if most < max(LEAST_SHARED, _LEAST_TURNOUT * sum(map(len, ballots))):
        return None
    if (votes[np.abs(gaps) < JITTER_NS] >= _NEARLY_AS_MANY * most).any():
        offset_ns = 0
    else:
        offset_ns = round(gaps[votes.argmax() + most // 2])
    return Reading(exchange.first.worker, exchange.second.worker, offset_ns, Source.VOTES)


def set_clocks(workers: list[Worker], readings: list[Reading]) -> None:
    """Give each worker its offset. A node that no reading reaches keeps its own clock."""
    clock_of = _number_clocks(workers, readings)
    between: dict[int, dict[tuple[Source, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for reading in readings:
        clock = clock_of[reading.worker]
        reference = clock_of[reading.reference]
        between[reference][reading.source, clock].append(reading.offset_ns)
        between[clock][reading.source, reference].append(-reading.offset_ns)

    offsets: dict[int, int] = {}
    for root in clock_of.values():
        frontier = [(Source.COLLECTIVES, 0, root, 0)]
        while frontier:
            _, hops, clock, offset_ns = heapq.heappop(frontier)
            if clock in offsets:
                continue
            offsets[clock] = offset_ns
            for (source, other), gaps in between[clock].items():
                heapq.heappush(frontier, (source, hops + 1, other, offset_ns + median_low(gaps)))
    for worker in workers:
        offset_ns = offsets[clock_of[worker]]
        worker.clock_offset_ns = offset_ns if abs(offset_ns) >= JITTER_NS else 0


def _number_clocks(workers: list[Worker], readings: list[Reading]) -> dict[Worker, int]:
    """A node has one clock, unless its workers disagree: then several machines bear its name."""
    divided = {
        reading.worker.node
        for reading in readings
        if reading.worker.node == reading.reference.node
        and reading.source is Source.COLLECTIVES
        and abs(reading.offset_ns) >= SYNCHRONISED_NS
    }
    numbers: dict[str | int, int] = {}
    clock_of = {}
    for worker in workers:
        owner = worker.run.id if worker.node in divided else worker.node
        clock_of[worker] = numbers.setdefault(owner, len(numbers))
    return clock_of
