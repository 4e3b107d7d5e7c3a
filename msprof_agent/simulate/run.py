"""Runs a simulated job, as fast as it can be written or in real time."""

import time
from collections.abc import Callable

import numpy as np

from msprof_agent.simulate.events import HORIZON, Operation, StageEvents
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.player import Player
from msprof_agent.simulate.recorder import Destination, Recorder

HANG_NS = 12 * 10**9
"""A hung job stands still for this long before it is stopped or killed."""
_STOP_NS = 10**6
_INTO_COLLECTIVE_NS = 50_000
# Steps are written together until one of these is reached, since each write costs time for every rank.
_LIVE_BATCH_NS = 250_000_000
_BATCH_EVENTS_OF_RANK = 20_000
_BATCH_EVENTS = 16_000_000


def simulate(
    job: Job,
    out: Destination,
    *,
    live: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> int:
    """Write below `out/<node>`, or to one socket for each node. Return the number of bytes written."""
    clock_at_start = time.time_ns()
    began_ns = clock_at_start if job.start_ns is None else job.start_ns
    player = Player(job)
    recorders = {
        rank: Recorder(job, rank, out, began_ns, live=live)
        for rank in range(job.ranks)
        if rank not in job.missing_ranks
    }

    def wait_until(time_ns: float) -> None:
        if live:
            time.sleep(max(clock_at_start + time_ns - time.time_ns(), 0) / 1e9)

    unwritten: list[list[Operation]] = [[] for _ in range(job.stages)]
    written_to = 0.0

    def is_due() -> bool:
        if live:
            return player.now - written_to >= _LIVE_BATCH_NS
        return _is_large(unwritten[0], job)

    for step, stages in player.steps():
        for operations, more in zip(unwritten, stages, strict=True):
            operations += more
        is_last = step == job.steps - 1
        if step < 0 or not (is_last or is_due()):
            continue
        horizon = HORIZON
        if is_last and job.ends_early:
            horizon = _inside_last_collective(stages[0])
        written_to = min(player.now, horizon)
        progress(f"step {step + 1} of {job.steps}")
        wait_until(written_to)
        _record(job, player, unwritten, recorders, horizon)

    ended_ns = written_to + (_STOP_NS if job.hung_rank is None else HANG_NS)
    wait_until(ended_ns)
    for rank, recorder in recorders.items():
        groups = player.topology.described_for(rank) if job.rank_files == "groups" else None
        recorder.stop(ended_ns, groups)
    return sum(recorder.written for recorder in recorders.values())


def _record(
    job: Job, player: Player, unwritten: list[list[Operation]], recorders: dict[int, Recorder], horizon: float
) -> None:
    """Give every rank its share of the operations, and forget them."""
    for stage, operations in enumerate(unwritten):
        events = StageEvents(operations, player.topology.names)
        operations.clear()
        for index in range(job.stage_size):
            if recorder := recorders.get(stage * job.stage_size + index):
                recorder.record(events.of_rank(index), horizon)


def _is_large(operations: list[Operation], job: Job) -> bool:
    """Say whether one stage's unwritten operations should be written now, to bound the memory."""
    events = sum(1 + len(operation.tasks) for operation in operations)
    return events >= _BATCH_EVENTS_OF_RANK or events * job.ranks >= _BATCH_EVENTS


def _inside_last_collective(operations: list[Operation]) -> float:
    """Return a time at which most ranks have just entered their last collective."""
    for operation in reversed(operations):
        if operation.tasks:
            return min(float(np.median(operation.start)) + _INTO_COLLECTIVE_NS, HORIZON)
    return HORIZON
