"""How far a run has come, and so where its cut may be put.

Streams reach the disk at different times. The cut must stay behind each one that will still bring records
from before it, but cannot wait for one that has ended or that seldom writes. These rules tell the two apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msprof_agent.arrays import NONE

PATIENCE_NS = 30_000_000_000
"""A steady stream that falls further behind than this is taken to have ended."""
_BUSY_SHARE = 0.05
"""A stream with this share of the facts held is waited for, however far behind it is."""
_STEADY_SHARE = 0.001
"""A stream with this share of the run's bytes writes steadily."""


@dataclass(frozen=True)
class StreamPace:
    """How far one stream has come."""

    time: int
    """About the time of its latest facts, or NONE if it has had none."""
    bytes_read: int
    rows_held: int
    is_batched: bool
    """Whether it reaches the disk 2 MiB at a time, as a device's streams do, and so can be minutes behind."""


def leading_streams(streams: Sequence[StreamPace]) -> list[StreamPace]:
    """Return the streams that say how far the run has come: the busy ones, and the steady ones.

    After a stall streams arrive one by one, so one that has written steadily counts while it is only behind.
    """
    newest = max(stream.time for stream in streams)
    recent = [stream for stream in streams if stream.time > max(newest - PATIENCE_NS, NONE)]
    recent_bytes = sum(stream.bytes_read for stream in recent)
    rows_held = sum(stream.rows_held for stream in streams)
    busy = [stream for stream in streams if stream.rows_held >= _BUSY_SHARE * rows_held]
    steady = [stream for stream in recent if stream.bytes_read >= _STEADY_SHARE * recent_bytes]
    return busy + steady


def awaited_batches(streams: Sequence[StreamPace], reached: int, most_rows: int) -> list[StreamPace]:
    """Return the batched streams whose next batch is waited for.

    One is taken to be idle if the run had already `reached` a later time, or once `most_rows` are held.
    """
    if sum(stream.rows_held for stream in streams) >= most_rows:
        return []
    return [stream for stream in streams if stream.is_batched and stream.time >= max(reached, 0)]


def cut_time(awaited: Sequence[StreamPace], margin_ns: int) -> int:
    """Return the time a margin behind the slowest of these streams, or NONE if there is no such time."""
    time = min((stream.time for stream in awaited), default=NONE) - margin_ns
    if time <= 0:
        return NONE
    return time
