"""The step across ranks: it divides workers into jobs, and numbers, pairs and aligns each job.

It reads one row for each operation, and its cost is linear in them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from msprof_agent.job.bonds import Trial, gather_evidence
from msprof_agent.job.clocks import read_fits, read_polls, set_clocks
from msprof_agent.job.fitting import Fitter
from msprof_agent.job.numbering import Group, assign_ranks, find_groups, world_size
from msprof_agent.job.pairing import (
    Exchange,
    Series,
    exchange_of,
    pair_by_time,
    pair_collectives,
    pair_in_order,
    unordered_exchanges,
)
from msprof_agent.job.parallelism import infer_roles, set_stages
from msprof_agent.job.partition import Team, find_jobs
from msprof_agent.job.polls import bonds_by_polls
from msprof_agent.job.tracks import Track, collective_families, p2p_families, peerless_families
from msprof_agent.job.workers import Operations, Worker


@dataclass
class MergedJob:
    """All that the merge found out about one job."""

    name: str
    workers: list[Worker]
    doubt: str | None
    ranks_assumed: bool
    world_size: int
    groups: list[Group]
    series: list[Series]
    exchanges: list[Exchange]


def merge_workers(workers: list[Worker], operations: Operations) -> list[MergedJob]:
    """Divide the workers into jobs, and number, pair and align each job by itself."""
    members = [member for worker in workers for member in worker.members]
    collectives = list(collective_families(members, operations).values())
    channels = list(p2p_families(members, operations).values())
    fitter = Fitter()
    evidence = gather_evidence(collectives + channels, fitter)
    for family in peerless_families(members, operations).values():
        evidence.bonds += bonds_by_polls(family, operations)
    teams = find_jobs(workers, evidence)
    teams.sort(key=lambda team: (team.first_ns, team.workers[0].node, team.workers[0].run.name))

    team_of = {worker: team for team in teams for worker in team.workers}
    tracks: dict[Team, dict[int, list[Track]]] = defaultdict(lambda: defaultdict(list))
    for number, family in enumerate(collectives):
        for track in family:
            tracks[team_of[track.member.worker]][number].append(track)
    return [
        _merge_job(name, team, list(tracks[team].values()), operations, fitter)
        for name, team in zip(name_jobs(team.workers[0].node for team in teams), teams, strict=True)
    ]


def name_jobs(first_nodes: Iterable[str]) -> list[str]:
    """Name jobs, given in the order of their starts, after their first nodes: `job-n0`, then `job-n0.2`.

    A name so made stays the same when rank files arrive, and when other jobs join the capture.
    """
    uses: Counter[str] = Counter()
    names: dict[str, None] = {}
    for node in first_nodes:
        name = f"job-{node}"
        while name in names:
            uses[node] += 1
            name = f"job-{node}.{uses[node] + 1}"
        names[name] = None
    return list(names)


def _merge_job(
    name: str, team: Team, families: list[list[Track]], operations: Operations, fitter: Fitter
) -> MergedJob:
    workers = team.workers
    ranks_assumed = assign_ranks(workers)
    groups = find_groups(workers)
    members = [member for group in groups for member in group.members]
    channels = list(p2p_families(members, operations).values())

    def pair() -> tuple[list[Series], list[Trial]]:
        series = [pair_collectives(family, fitter) for family in families]
        return series, [trial for channel in channels if (trial := pair_in_order(channel, fitter))]

    series, in_order = pair()
    by_time = unordered_exchanges(groups, in_order)
    trials = [*(trial for one in series for trial in one.trials), *in_order]
    set_clocks(workers, read_fits(trials) + read_polls(by_time, operations))

    corrected = [trial for trial in trials if fitter.refit(trial.track, trial.anchor)]
    if corrected:
        series, in_order = pair()
    pair_by_time(by_time, operations)

    size = world_size(workers, groups)
    set_stages(workers, groups, size)
    infer_roles(workers, groups)
    exchanges = [*map(exchange_of, in_order), *by_time]
    return MergedJob(name, workers, team.doubt, ranks_assumed, size, groups, series, exchanges)
