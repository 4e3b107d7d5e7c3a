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

from msprof_agent.job.bonds import Trial
from msprof_agent.job.fitting import JITTER_NS, SYNCHRONISED_NS
from msprof_agent.job.pairing import Exchange
from msprof_agent.job.polls import poll
from msprof_agent.job.workers import Operations, Worker

_LATENCY_NS = 250_000
"""A receive ends some time after its send, so their ends cannot show an offset that is smaller."""


class EstimateSource(IntEnum):
    """Where a reading comes from, the most exact first."""

    COLLECTIVES = 0
    SENDS = 1
    POLLS = 2
    FEW_ENDS = 3


@dataclass(frozen=True)
class OffsetEstimate:
    """One estimate of how far a worker's clock is ahead of another's."""

    worker: Worker
    reference: Worker
    offset_ns: int
    source: EstimateSource


def read_fits(trials: list[Trial]) -> list[OffsetEstimate]:
    """Return what fits say about the clocks. An offset that is lost in the scatter reads as none."""
    readings = []
    for trial in trials:
        fit = trial.fit
        if not fit.measured:
            continue
        source = EstimateSource.COLLECTIVES
        least_ns = max(JITTER_NS, 2 * fit.scatter_ns)
        if trial.track.member.p2p:
            source = EstimateSource.SENDS
            least_ns = max(least_ns, _LATENCY_NS)
        if not fit.confirmed:
            source = EstimateSource.FEW_ENDS
        offset_ns = round(fit.offset_ns) if abs(fit.offset_ns) >= least_ns else 0
        readings.append(
            OffsetEstimate(trial.track.member.worker, trial.anchor.member.worker, offset_ns, source)
        )
    return readings


def read_polls(exchanges: list[Exchange], operations: Operations) -> list[OffsetEstimate]:
    """Return one reading for each two nodes that these unpaired exchanges join."""
    readings: dict[tuple[str, str], OffsetEstimate] = {}
    for exchange in exchanges:
        first = exchange.first.worker
        second = exchange.second.worker
        if exchange.leads_back or first.node == second.node or (first.node, second.node) in readings:
            continue
        if result := poll(exchange, operations):
            offset_ns = result.offset_ns if abs(result.offset_ns) >= _LATENCY_NS else 0
            readings[first.node, second.node] = OffsetEstimate(first, second, offset_ns, EstimateSource.POLLS)
    return list(readings.values())


def set_clocks(workers: list[Worker], readings: list[OffsetEstimate]) -> None:
    """Give each worker its offset. A node that no reading reaches keeps its own clock."""
    clock_of = _number_clocks(workers, readings)
    between: dict[int, dict[tuple[EstimateSource, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for reading in readings:
        clock = clock_of[reading.worker]
        reference = clock_of[reading.reference]
        between[reference][reading.source, clock].append(reading.offset_ns)
        between[clock][reading.source, reference].append(-reading.offset_ns)

    offsets: dict[int, int] = {}
    for root in clock_of.values():
        # Each entry is a way to a clock: its last source, its number of hops, the clock and its offset.
        frontier = [(EstimateSource.COLLECTIVES, 0, root, 0)]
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


def _number_clocks(workers: list[Worker], readings: list[OffsetEstimate]) -> dict[Worker, int]:
    """Return the number of each worker's clock.

    A node has one clock, unless its workers disagree. Then several machines bear its name.
    """
    divided = {
        reading.worker.node
        for reading in readings
        if reading.worker.node == reading.reference.node
        and reading.source is EstimateSource.COLLECTIVES
        and abs(reading.offset_ns) >= SYNCHRONISED_NS
    }
    numbers: dict[str | int, int] = {}
    clock_of = {}
    for worker in workers:
        owner = worker.run.id if worker.node in divided else worker.node
        clock_of[worker] = numbers.setdefault(owner, len(numbers))
    return clock_of
