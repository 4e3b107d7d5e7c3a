"""One rank's device memory over time, in as many slices as a chart can show."""

from typing import Annotated

import msgspec
from msgspec import Meta

from msprof_agent.job.tables import CaptureTables

SLICES = 300

# A slice holds the most of its own samples and of the level at which it began, so that no peak is lost.
_CURVE = f"""
    WITH samples AS (
        SELECT time_ns - min(time_ns) OVER () AS time_ns, allocated_bytes, reserved_bytes,
               (max(time_ns) OVER () - min(time_ns) OVER ()) // {SLICES} + 1 AS slice_ns
        FROM stored_memory JOIN ranks USING (run_id, device_id)
        WHERE job = $1 AND rank = $2 AND time_ns IS NOT NULL
    ), slices AS (
        SELECT slice, slice_ns, slice * slice_ns AS time_ns
        FROM range({SLICES}) numbers(slice), (SELECT DISTINCT slice_ns FROM samples)
    )
    SELECT slice_ns, max(allocated_bytes), max(reserved_bytes) FROM (
        SELECT time_ns // slice_ns AS slice, slice_ns, allocated_bytes, reserved_bytes FROM samples
        UNION ALL
        SELECT slice, slices.slice_ns, allocated_bytes, reserved_bytes
        FROM slices ASOF JOIN samples ON slices.time_ns >= samples.time_ns
    ) GROUP BY slice, slice_ns ORDER BY slice"""


class RankChoice(msgspec.Struct, forbid_unknown_fields=True):
    """Names one rank of one job."""

    job: str
    rank: Annotated[int, Meta(ge=0, lt=2**40)]


class MemoryCurve(msgspec.Struct):
    """The most memory in each slice of time, from the rank's first sample on."""

    rank: int
    slice_ns: int
    allocated_bytes: list[int | None]
    reserved_bytes: list[int | None]


def memory_curve(tables: CaptureTables, choice: RankChoice) -> MemoryCurve:
    curve = MemoryCurve(choice.rank, 1, [], [])
    for slice_ns, allocated, reserved in tables.execute(_CURVE, choice.job, choice.rank).fetchall():
        curve.slice_ns = slice_ns
        curve.allocated_bytes.append(allocated)
        curve.reserved_bytes.append(reserved)
    return curve
