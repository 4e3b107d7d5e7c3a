"""The step across ranks: from the tables of single runs to jobs, ranks, groups and pairs.

It reads one row for each operation and none of the tasks of a collective, and its cost is linear in them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from msprof_agent.job import schemas
from msprof_agent.job.bonds import Trial, gather_evidence
from msprof_agent.job.clocks import Reading, reading_of, set_clocks, vote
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
from msprof_agent.job.tracks import Track, collective_families, p2p_families
from msprof_agent.job.workers import Operations, Worker, read_workers
from msprof_agent.store.database import Database

Row = dict[str, Any]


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


def merge(database: Database) -> dict[str, pa.Table]:
    """Return each table of `schemas.TABLES` by its name."""
    workers, operations = read_workers(database)
    jobs = merge_workers(workers, operations)
    group_names = dict(
        database.execute(
            "SELECT hash, name FROM names WHERE hash IN (SELECT group_hash FROM stored_rank_members)"
        ).fetchall()
    )
    rows: dict[str, Iterable[Row]] = {
        "jobs": map(_job_row, jobs),
        "ranks": (row for job in jobs for row in _rank_rows(job)),
        "groups": (row for job in jobs for row in _group_rows(job, group_names)),
        "members": _member_rows(jobs, operations),
        "places": (row for job in jobs for row in _place_rows(job)),
    }
    tables = {name: pa.Table.from_pylist(list(rows[name]), schemas.TABLES[name].schema) for name in rows}
    return tables | {
        "p2p_pairs": pa.concat_tables([schemas.P2P_PAIRS.schema.empty_table(), *map(_pairs, jobs)])
    }


def merge_workers(workers: list[Worker], operations: Operations) -> list[MergedJob]:
    """Divide the workers into jobs, and number, pair and align each job by itself."""
    members = [member for worker in workers for member in worker.members]
    collectives = list(collective_families(members, operations).values())
    channels = list(p2p_families(members, operations).values())
    fitter = Fitter()
    teams = find_jobs(workers, gather_evidence(collectives + channels, fitter))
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
    readings = [reading for trial in trials if (reading := reading_of(trial))]
    set_clocks(workers, readings + _votes(by_time, operations))

    corrected = [trial for trial in trials if fitter.refit(trial.track, trial.anchor)]
    if corrected:
        series, in_order = pair()
    pair_by_time(by_time, operations)

    size = world_size(workers, groups)
    set_stages(workers, groups, size)
    infer_roles(workers, groups)
    exchanges = [*map(exchange_of, in_order), *by_time]
    return MergedJob(name, workers, team.doubt, ranks_assumed, size, groups, series, exchanges)


def _votes(exchanges: list[Exchange], operations: Operations) -> list[Reading]:
    """Return one reading for each two nodes that these exchanges join."""
    readings: dict[tuple[str, str], Reading] = {}
    for exchange in exchanges:
        nodes = exchange.first.worker.node, exchange.second.worker.node
        if exchange.leads_back or nodes[0] == nodes[1] or nodes in readings:
            continue
        if reading := vote(exchange, operations):
            readings[nodes] = reading
    return list(readings.values())


def _job_row(job: MergedJob) -> Row:
    moments = [
        moment - worker.clock_offset_ns
        for worker in job.workers
        for moment in (worker.run.started_ns, worker.run.last_ns, worker.run.ended_ns)
        if moment is not None
    ]
    return {
        "job": job.name,
        "ranks": len(job.workers),
        "world_size": job.world_size,
        "nodes": list(dict.fromkeys(worker.node for worker in job.workers)),
        "start_ns": min(moments, default=None),
        "end_ns": max(moments, default=None),
        "judged": job.doubt is None,
        "reason": job.doubt,
        "ranks_assumed": job.ranks_assumed,
    }


def _rank_rows(job: MergedJob) -> Iterator[Row]:
    for worker in sorted(job.workers, key=lambda worker: worker.rank):
        yield {
            "rank": worker.rank,
            "node": worker.node,
            "run": worker.run.name,
            "device_id": worker.device,
            "clock_offset_ns": worker.clock_offset_ns,
            "run_id": worker.run.id,
            "job": job.name,
            "stage": worker.stage,
        }


def _group_rows(job: MergedJob, names: dict[int, str]) -> Iterator[Row]:
    for group in job.groups:
        yield {
            "job": job.name,
            "group_id": group.id,
            "name": names.get(group.hash),
            "role": group.role,
            "size": group.size,
            "ranks": sorted(group.captured.union(group.ranks.values())),
            "captured": len(group.captured),
            "group_hash": group.hash,
        }


def _place_rows(job: MergedJob) -> Iterator[Row]:
    for group in job.groups:
        for place, rank in group.ranks.items():
            yield {"job": job.name, "group_hash": group.hash, "place": place, "rank": rank}


def _member_rows(jobs: list[MergedJob], operations: Operations) -> Iterator[Row]:
    """An operation with no partner has its own id for a `pair_id`, so those of collectives begin above."""
    first_pair_id = len(operations.end)
    unfinished_before = np.concatenate([[0], np.cumsum(np.isnan(operations.end))])
    for job in jobs:
        pairing: dict[int, Row] = {}
        for series in job.series:
            for member, shift in series.shifts.items():
                pairing[member.id] = {"shift": shift, "judged": False}
            for member in series.paired:
                pairing[member.id].update(judged=True, first_pair_id=first_pair_id)
            for trial in series.trials:
                if trial.fit.confirmed:
                    pairing[trial.track.member.id]["confirmed"] = True
                    pairing[trial.anchor.member.id]["confirmed"] = True
            first_pair_id += series.length

        for group in job.groups:
            group_size = group.size or len(group.captured)
            for member in group.members:
                yield {
                    "member": member.id,
                    "job": job.name,
                    "rank": member.worker.rank,
                    "run_id": member.worker.run.id,
                    "group_hash": group.hash,
                    "group_id": group.id,
                    "group_size": group_size,
                    "p2p": member.p2p,
                    "fused": member.fused,
                    "place": member.place,
                    "shift": 0,
                    "clock_offset_ns": member.worker.clock_offset_ns,
                    "judged": not member.doubtful,
                    "confirmed": False,
                    "unfinished": unfinished_before[member.op_ids.stop]
                    - unfinished_before[member.op_ids.start],
                    "first_op_id": member.op_ids.start,
                    **pairing.get(member.id, {}),
                }


def _pairs(job: MergedJob) -> pa.Table:
    rows = [np.empty((0, 3), np.int64)]
    for exchange in job.exchanges:
        firsts, seconds = exchange.pairs.T
        rows.append(np.stack([firsts, seconds, np.full_like(firsts, exchange.second.worker.rank)], axis=1))
        rows.append(np.stack([seconds, firsts, np.full_like(firsts, exchange.first.worker.rank)], axis=1))
    op_ids, peer_op_ids, peer_ranks = np.concatenate(rows).T.copy()
    columns = {"op_id": op_ids, "peer_op_id": peer_op_ids, "peer_rank": peer_ranks}
    return schemas.P2P_PAIRS.rows({"job": pa.repeat(job.name, len(op_ids)), **columns})
