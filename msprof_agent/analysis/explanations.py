"""What lies behind a slow rank: its operators, its host's operators, or its frequency."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.findings import Operator
from msprof_agent.analysis.job_work import JobWork
from msprof_agent.arrays import Array, groups_of
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql

Key = TypeVar("Key")

MAX_OPERATORS = 3
_NEARLY_ALL = 0.7
"""A host operator inside another is the better answer if it holds this much of the outer one's excess."""
_LEAST_EXPLAINED = 1 / 3
"""A host operator is named only if it explains this part of the time that the device idled for."""

_FREQUENCY_FALLS = """
    WITH spells AS (
        SELECT rank, mhz, greatest(time_ns - clock_offset_ns, $2) AS since,
               lead(time_ns - clock_offset_ns, 1, $3) OVER (PARTITION BY rank ORDER BY time_ns) AS until
        FROM stored_frequencies JOIN ranks USING (run_id, device_id) WHERE job = $1 AND mhz > 0
    ), means AS (
        SELECT rank, weighted_avg(mhz, until - since) AS mhz FROM spells WHERE until > since GROUP BY rank
    )
    SELECT rank, 1 - mhz / quantile_disc(mhz, 0.75) OVER () AS fall FROM means QUALIFY fall >= $4"""
_HOST_OPERATORS = f"""
    SELECT rank, {name_sql("name_hash", "n")} AS name, sum(end_ns - start_ns)::BIGINT
    FROM stored_host_ops JOIN ranks USING (run_id) LEFT JOIN names n ON n.hash = name_hash
    WHERE job = ? AND rank IN ? AND end_ns - clock_offset_ns > ? AND start_ns - clock_offset_ns < ?
      AND NOT starts_with(coalesce(n.name, ''), 'ProfilerStep') AND name_hash != 0 AND end_ns > start_ns
    GROUP BY ALL"""


def frequency_falls(tables: CaptureTables, job: JobInfo) -> dict[int, float]:
    """Return for each throttled rank by what share its mean frequency is below that of its peers."""
    found = tables.execute(_FREQUENCY_FALLS, job.name, job.start_ns, job.end_ns, thresholds.FREQUENCY_FALL)
    return dict(found.fetchall())


def operator_names(tables: CaptureTables, hashes: Iterable[int]) -> dict[int, str]:
    """Return the name of each operator."""
    found = tables.execute(
        f"""SELECT key, coalesce({name_sql("key", "n")}, 'unnamed')
            FROM unnest(?::BIGINT[]) wanted(key) LEFT JOIN names n ON n.hash = key""",
        list(hashes),
    )
    return dict(found.fetchall())


def longer_kernels(
    tables: CaptureTables, work: JobWork, row: int, peers: list[int], steps: Array
) -> list[Operator]:
    """Return the operators on which a rank spends the most time beyond its peers, in these steps."""

    def totals(row: int) -> Counter[int]:
        cohort, member = work.seats[row]
        by_slot = cohort.grid.times[member, steps].sum(axis=0, dtype=np.float64)
        return Counter({key: round(by_slot[slots].sum()) for key, slots in groups_of(cohort.grid.operators)})

    own = totals(row)
    usual = _mean([totals(peer) for peer in peers])
    longest = [key for key, _ in (own - usual).most_common(MAX_OPERATORS) if key]
    names = operator_names(tables, longest)
    return [Operator(names[key], own[key], usual[key]) for key in longest]


def longer_host_operator(
    tables: CaptureTables, job: JobInfo, ranks: list[int], span: tuple[int, int], excess_ns: float
) -> Operator | None:
    """Return the innermost host operator that explains most of the first rank's excess over the others."""
    totals: dict[int, Counter[str]] = {rank: Counter() for rank in ranks}
    for rank, name, total in tables.execute(_HOST_OPERATORS, job.name, ranks, *span).fetchall():
        totals[rank][name] = total
    own = totals.pop(ranks[0])
    if not any(totals.values()):
        return None
    usual = _mean([total for total in totals.values() if total])
    excess = own - usual
    largest = max(excess.values(), default=0)
    if largest < _LEAST_EXPLAINED * excess_ns:
        return None
    name = min((name for name in excess if excess[name] >= _NEARLY_ALL * largest), key=lambda name: own[name])
    return Operator(name, own[name], usual[name])


def _mean(totals: list[Counter[Key]]) -> Counter[Key]:
    """Return the mean for each key. A rank that lacks the key counts with 0."""
    return Counter({key: total // len(totals) for key, total in sum(totals, Counter[Key]()).items()})
