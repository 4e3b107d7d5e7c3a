"""The bytes that the ranks of an A3 node write at its defaults, for the benchmarks of collection."""

from msprof_agent.simulate.encoders.today import Encoder
from msprof_agent.simulate.events import StageEvents
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.player import Player


def a3_job(steps):
    return Job(mode="expanded+aicpu", nodes=1, steps=steps)


def streams_by_rank(job):
    """Return, for each rank, the bytes of each of its streams."""
    player = Player(job)
    operations = [operation for _, stages in player.steps() for operation in stages[0]]
    events = StageEvents(operations, player.topology.names)
    return [Encoder(job.modes, rank, "").encode(events.of_rank(rank)) for rank in range(job.ranks)]
