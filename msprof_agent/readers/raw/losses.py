"""When a stream lost records. The groups that were at work then cannot be judged on this rank."""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Rows
from msprof_agent.disk.slices import Slices
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.chunks import Chunk
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.progress import MAX_LISTED, Period, StreamProgress

_COUNTED_TABLES = {"api_event", "task_track", "hccl_op_info", "hccl_info", "device_log", "aicpu_markers"}
"""If the stream of one of these tables loses records, collectives may be miscounted or mistimed."""


def note_losses(slices: Slices, chunk: Chunk, clock: Clock, progress: StreamProgress) -> None:
    """Note the period of each loss in a stream's next chunk: from the record before it to the one after."""
    if _COUNTED_TABLES.isdisjoint(kind.table for kind in slices.type.kinds):
        return
    # A record that is torn at the end of a stream was the last to be written, so nothing is missing.
    largest = max(kind.size for kind in slices.type.kinds)
    places = [start for start, end in chunk.bad if end < slices.size or end - start >= largest]
    places += (hole for hole in slices.holes if progress.position <= hole < chunk.end)
    losses = progress.losses
    is_open = bool(losses) and losses[-1][1] == NEVER
    if not places and not is_open:
        return
    stamps = _stamps(chunk, clock)
    if is_open and stamps.size:
        losses[-1] = losses[-1][0], int(stamps["time"][0])
    times = [progress.time, *stamps["time"].tolist(), NEVER]
    for before in np.searchsorted(stamps["offset"], sorted(places)).tolist():
        since, until = sorted(times[before : before + 2])
        if len(losses) >= MAX_LISTED:
            since = min(since, losses.pop()[0])
        losses.append((since, until))


def _stamps(chunk: Chunk, clock: Clock) -> Rows:
    """Return the offset and the time of each record that has one, in the order of the stream."""
    parts = [Rows(offset=np.arange(0), time=np.arange(0))]
    for records in chunk.records:
        field = next(field for field in records.kind.fields if field.name.endswith("_ns"))
        parts.append(Rows(offset=records.offsets, time=clock.to_ns(records.values[field.name])))
    stamps = Rows.concat(parts)
    stamps = stamps.where(stamps["time"] != NONE)
    return stamps.take(np.argsort(stamps["offset"]))


def groups_touched(losses: list[Period], ops: Rows, facts: FactSet) -> set[int]:
    """Return the groups that were at work while records were lost. Records in no launch show that too."""
    groups: set[int] = set()
    for since, until in losses:
        was_open = (ops["launched"] <= until) & ((ops["end"] >= since) | (ops["end"] == NONE))
        groups.update(np.unique(ops["group"][was_open]).tolist())
        for records in (facts["collective"], facts["hccl"]):
            inside = (since <= records["time"]) & (records["time"] <= until)
            groups.update(np.unique(records["group_name"][inside]).tolist())
    return groups
