"""From the tables of single runs to the tables across ranks that `schemas.py` declares."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from msprof_agent.job import schemas
from msprof_agent.job.merge import MergedJob, merge_workers
from msprof_agent.job.workers import Operations, read_workers
from msprof_agent.store.database import Database

Row = dict[str, Any]

_GROUP_NAMES = "SELECT hash, name FROM names WHERE hash IN (SELECT unnest(?::BIGINT[]))"


def merge(database: Database) -> dict[str, pa.Table]:
    """Return each table of `schemas.TABLES` by its name."""
    workers, operations = read_workers(database)
    jobs = merge_workers(workers, operations)
    group_hashes = [group.hash for job in jobs for group in job.groups]
    group_names = dict(database.execute(_GROUP_NAMES, group_hashes).fetchall())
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
