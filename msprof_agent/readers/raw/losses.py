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
    """Note the period of each loss in a stream's next chunk: from the record before it to the one after.

    A loss with no record after it lasts until NEVER, and is ended by the next chunk that has one.
    """
    if _COUNTED_TABLES.isdisjoint(kind.table for kind in slices.type.kinds):
        return
    positions = sorted(_garbage(slices, chunk) + slices.holes(progress.position, chunk.end))
    losses = progress.losses
    is_open = bool(losses) and losses[-1][1] == NEVER
    if not positions and not is_open:
        return
    stamps = _stamps(chunk, clock)
    if is_open and stamps.size:
        since, _ = losses.pop()
        losses.append((since, int(stamps["time"][0])))
    times = [progress.time, *stamps["time"].tolist(), NEVER]
    for records_before in np.searchsorted(stamps["offset"], positions).tolist():
        since, until = sorted([times[records_before], times[records_before + 1]])
        if len(losses) >= MAX_LISTED:
            # The list stays short, and its last period takes in all later ones.
            last_since, _ = losses.pop()
            since = min(since, last_since)
        losses.append((since, until))


def groups_touched(losses: list[Period], ops: Rows, facts: FactSet) -> set[int]:
    """Return the groups that were at work while records were lost. Records in no launch show that too."""
    groups: set[int] = set()
    for since, until in losses:
        had_not_ended = (ops["end"] >= since) | (ops["end"] == NONE)
        was_at_work = (ops["launched"] <= until) & had_not_ended
        groups.update(np.unique(ops["group"][was_at_work]).tolist())
        for records in (facts["collective"], facts["hccl"]):
            is_inside = (since <= records["time"]) & (records["time"] <= until)
            groups.update(np.unique(records["group_name"][is_inside]).tolist())
    return groups


def _garbage(slices: Slices, chunk: Chunk) -> list[int]:
    """Return where bad bytes stand in place of records.

    A record that is torn at the end of a stream was the last to be written, so nothing is missing there.
    """
    largest = max(kind.size for kind in slices.type.kinds)
    return [start for start, end in chunk.bad if end < slices.size or end - start >= largest]


def _stamps(chunk: Chunk, clock: Clock) -> Rows:
    """Return the offset and the time of each record that has one, in the order of the stream."""
    parts = [Rows(offset=np.arange(0), time=np.arange(0))]
    for records in chunk.records:
        stamp = next(field for field in records.kind.fields if field.name.endswith("_ns"))
        parts.append(Rows(offset=records.offsets, time=clock.to_ns(records.values[stamp.name])))
    stamps = Rows.concat(parts)
    stamps = stamps.where(stamps["time"] != NONE)
    return stamps.take(np.argsort(stamps["offset"]))
