"""The heat map: in each step, how far each rank lies above the others of its stage."""

from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, get_args

import msgspec

from msprof_agent.job.tables import CaptureTables

Measure = Literal["compute", "idle", "lateness"]
"""Lateness is that of the rank's latest entry into a collective. It is known even without kernels."""

MOST_ROWS = 64
"""A job with more steps than this has several in a row, as their mean."""

# Of two ranks the discrete median is the lower, so that the slower shows its whole excess.
# The alias '\0' lets each of the COLUMNS keep its name.
_CELLS = f"""
    WITH steps_of_job AS (FROM step_times WHERE job = $1),
    latest AS (
        SELECT ops.rank, step, max(late_ns) AS late_ns
        FROM comm_ops ops ASOF JOIN steps_of_job s ON ops.rank = s.rank AND ops.end_ns > s.start_ns
        WHERE ops.job = $1 AND ops.end_ns <= s.end_ns GROUP BY ALL
    ), compared AS (
        SELECT rank, step, start_ns, end_ns,
               coalesce(compute_ns + exposed_comm_ns + idle_ns, end_ns - start_ns) AS step_ns,
               compute_ns - quantile_disc(compute_ns, 0.5) OVER peers AS compute,
               idle_ns - quantile_disc(idle_ns, 0.5) OVER peers AS idle,
               late_ns - quantile_disc(late_ns, 0.5) OVER peers AS lateness,
               dense_rank() OVER (ORDER BY step) - 1 AS place, count(DISTINCT step) OVER () AS steps
        FROM steps_of_job JOIN ranks USING (job, rank) LEFT JOIN latest USING (rank, step)
        WINDOW peers AS (PARTITION BY step, stage)
    )
    SELECT place * least(steps, {MOST_ROWS}) // steps AS row, rank,
           min(step) AS first_step, max(step) AS last_step, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
           avg(COLUMNS(['step_ns', 'compute', 'idle', 'lateness']))::BIGINT AS '\\0'
    FROM compared WHERE step_ns > 0 GROUP BY ALL ORDER BY row"""
_RANKS = "SELECT rank FROM ranks WHERE job = ? ORDER BY stage, rank"


class HeatRow(msgspec.Struct):
    """One step, or the mean of a few."""

    first_step: int
    last_step: int
    start_ns: str | None
    """With `end_ns`, the row's time on the job's aligned clock, as decimal text."""
    end_ns: str | None
    step_ns: int
    excess_ns: dict[Measure, list[int | None]]
    """How far each of the map's ranks lies above the median of its stage, by each measure that is known."""


class HeatMap(msgspec.Struct):
    """One job's ranks, by stage, and its steps."""

    job: str
    ranks: list[int]
    rows: list[HeatRow]


def heat_map(tables: CaptureTables, job: str) -> HeatMap:
    ranks = [rank for (rank,) in tables.execute(_RANKS, job).fetchall()]
    rows = groupby(tables.stream(_CELLS, job), itemgetter("row"))
    return HeatMap(job, ranks, [_row(list(cells), ranks) for _, cells in rows])


def _row(cells: list[dict[str, Any]], ranks: list[int]) -> HeatRow:
    """Put one row together from its cells, of which each rank has at most one."""
    row = HeatRow(
        first_step=min(cell["first_step"] for cell in cells),
        last_step=max(cell["last_step"] for cell in cells),
        start_ns=None,
        end_ns=None,
        step_ns=max(cell["step_ns"] for cell in cells),
        excess_ns={},
    )
    if timed := [cell for cell in cells if cell["start_ns"] is not None]:
        row.start_ns = str(min(cell["start_ns"] for cell in timed))
        row.end_ns = str(max(cell["end_ns"] for cell in timed))
    for measure in get_args(Measure):
        known = {cell["rank"]: cell[measure] for cell in cells if cell[measure] is not None}
        if known:
            row.excess_ns[measure] = [known.get(rank) for rank in ranks]
    return row
