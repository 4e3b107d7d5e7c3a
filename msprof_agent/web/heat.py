"""The heat map: in each step, how much more each rank computed and idled than the others of its stage."""

from itertools import groupby
from operator import itemgetter

import msgspec

from msprof_agent.job.tables import CaptureTables

MOST_ROWS = 64
"""A job with more steps than this has several in a row, as their mean."""

# Of two ranks the discrete median is the lower, so that the slower shows its whole excess.
_CELLS = f"""
    WITH compared AS (
        SELECT rank, step, start_ns, end_ns, compute_ns + exposed_comm_ns + idle_ns AS step_ns,
               compute_ns - quantile_disc(compute_ns, 0.5) OVER peers AS more_compute_ns,
               idle_ns - quantile_disc(idle_ns, 0.5) OVER peers AS more_idle_ns,
               dense_rank() OVER (ORDER BY step) - 1 AS place, count(DISTINCT step) OVER () AS steps
        FROM step_times JOIN ranks USING (job, rank) WHERE job = $1 AND compute_ns IS NOT NULL
        WINDOW peers AS (PARTITION BY step, stage)
    )
    SELECT place * least(steps, {MOST_ROWS}) // steps AS row, rank,
           min(step) AS first_step, max(step) AS last_step, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
           avg(step_ns)::BIGINT AS step_ns, avg(more_compute_ns)::BIGINT AS more_compute_ns,
           avg(more_idle_ns)::BIGINT AS more_idle_ns
    FROM compared GROUP BY ALL ORDER BY row"""
_RANKS = "SELECT rank FROM ranks WHERE job = ? ORDER BY stage, rank"


class HeatRow(msgspec.Struct):
    """One step, or the mean of a few. Each list has a value for each of the map's ranks."""

    first_step: int
    last_step: int
    start_ns: str | None
    """With `end_ns`, the row's time on the job's aligned clock, as decimal text."""
    end_ns: str | None
    step_ns: int
    more_compute_ns: list[int | None]
    """How far each rank lies above the median of its stage."""
    more_idle_ns: list[int | None]


class HeatMap(msgspec.Struct):
    """One job's ranks, by stage, and its steps."""

    job: str
    ranks: list[int]
    rows: list[HeatRow]


def heat_map(tables: CaptureTables, job: str) -> HeatMap:
    ranks = [rank for (rank,) in tables.execute(_RANKS, job).fetchall()]
    rows = []
    for _, group in groupby(tables.stream(_CELLS, job), itemgetter("row")):
        cells = {cell["rank"]: cell for cell in group}
        timed = [cell for cell in cells.values() if cell["start_ns"] is not None]
        rows.append(
            HeatRow(
                first_step=min(cell["first_step"] for cell in cells.values()),
                last_step=max(cell["last_step"] for cell in cells.values()),
                start_ns=str(min(cell["start_ns"] for cell in timed)) if timed else None,
                end_ns=str(max(cell["end_ns"] for cell in timed)) if timed else None,
                step_ns=max(cell["step_ns"] for cell in cells.values()),
                more_compute_ns=[cells.get(rank, {}).get("more_compute_ns") for rank in ranks],
                more_idle_ns=[cells.get(rank, {}).get("more_idle_ns") for rank in ranks],
            )
        )
    return HeatMap(job, ranks, rows)
