"""The launches and HCCL calls of a graph's collectives, inferred where their records lack.

Those records are written only when the profile stops, so a live or killed run has none. Two things make up
for them. A collective's operator record is stamped at the end of its launch, and so is called its *closer*.
And an HCCL record is written just beside the track that it describes.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, Timeline, at, mix, reduce_by
from msprof_agent.readers.raw.calls import Calls
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.meanings import (
    AICPU_KERNEL,
    AICPU_SETUP,
    OPAQUE_KERNEL,
    SUBTASKS,
    Meanings,
    means,
)
from msprof_agent.readers.raw.modes.graph import EAGER, LONGEST_CALL_NS
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of

_HCCL_CORE = number_of(enums.TASK_TYPE, "HCCL")


def with_missing_calls(facts: FactSet, tracks: Rows, meanings: Meanings) -> tuple[Rows, Rows]:
    """Return the launches and the HCCL calls: the recorded ones, and then the inferred ones."""
    launches = facts["launch"]
    closers = _closers(facts["operator"], meanings)
    hccl = _closed_by(closers, facts["hccl"])
    hccl = hccl.where(Calls(launches).around(hccl) == NONE)
    if not hccl.size:
        return launches, facts["hccl_call"]
    candidates = _closed_by(closers, _could_be_hccl(tracks, facts["graph_operator"], meanings))
    track = _nearest_track(hccl, candidates, meanings)
    used, call = np.unique(track[track != NONE], return_inverse=True)
    described = candidates.take(used)
    calls = _calls_around(described, call, hccl["time"][track != NONE])
    infos = _closed_by(closers, facts["collective"])
    inferred = _launches_around(closers, described["closer"], calls["time"], infos)
    return Rows.concat([launches, inferred]), Rows.concat([facts["hccl_call"], calls])


def _calls_around(tracks: Rows, track_of_record: Array, record_times: Array) -> Rows:
    """Return for each track the shortest HCCL call that holds it and its records."""
    first_record = reduce_by(np.minimum, track_of_record, record_times, tracks.size, NEVER)
    last_record = reduce_by(np.maximum, track_of_record, record_times, tracks.size, NONE)
    return Rows(
        time=np.minimum(first_record, tracks["time"]),
        end=np.maximum(last_record, tracks["time"]),
        thread=tracks["thread"],
        name=np.zeros(tracks.size, np.int64),
        is_slave=np.zeros(tracks.size, bool),
    )


def _launches_around(closers: Rows, closer_of_call: Array, call_times: Array, infos: Rows) -> Rows:
    """Return for each closer that has calls the shortest launch that holds them and its `hccl_op_info`."""
    start = reduce_by(np.minimum, closer_of_call, call_times, closers.size, NEVER)
    has_calls = np.flatnonzero(start < NEVER)
    np.minimum.at(start, infos["closer"], infos["time"])
    return Rows(
        time=start[has_calls],
        end=closers["time"][has_calls],
        thread=closers["thread"][has_calls],
        name=closers["op_name"][has_calls],
        id=np.full(len(has_calls), NONE),
    )


def _closers(operators: Rows, meanings: Meanings) -> Rows:
    """Return the operator records of collectives, less those of the launches inside them."""
    inner = means(operators["op_name"], AICPU_KERNEL, meanings.names)
    inner |= means(operators["op_name"], AICPU_SETUP, meanings.names)
    return operators.where((operators["core"] == _HCCL_CORE) & ~inner)


def _closed_by(closers: Rows, records: Rows) -> Rows:
    """Return the records that one of these follows closely on their thread, each with that `closer`."""
    closer = Timeline(closers["thread"], closers["time"]).first_from(records["thread"], records["time"])
    is_close = at(closers["time"], closer, NEVER) - records["time"] < LONGEST_CALL_NS
    return Rows(records, closer=closer).where(is_close)


def _could_be_hccl(tracks: Rows, operators: Rows, meanings: Meanings) -> Rows:
    """Return the captured tracks, less those of the AI CPU and those that are known to compute."""
    kernels = operators.where(operators["core"] != _HCCL_CORE)
    computes = np.isin(mix(tracks["key"], tracks["model"]), mix(kernels["key"], kernels["model_id"]))
    on_aicpu = means(tracks["type_number"], AICPU_KERNEL, meanings.task_types)
    is_opaque = means(kernels["op_name"], OPAQUE_KERNEL, meanings.names)
    computes &= ~np.isin(tracks["key"], kernels["key"][is_opaque])
    return tracks.where((tracks["graph"] != EAGER) & ~computes & ~on_aicpu)


def _nearest_track(hccl: Rows, tracks: Rows, meanings: Meanings) -> Array:
    """Return for each HCCL record the nearest track of its launch. A sub-task needs a task that has such."""
    is_subtask = (hccl["context_id"] != NONE) & ~means(hccl["name"], OPAQUE_KERNEL, meanings.names)
    has_subtasks = means(tracks["type_number"], SUBTASKS, meanings.task_types)
    timeline = Timeline(mix(tracks["closer"], has_subtasks), tracks["time"])
    return timeline.nearest(mix(hccl["closer"], is_subtask), hccl["time"])
