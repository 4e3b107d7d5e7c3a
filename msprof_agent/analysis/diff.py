"""What changed between two captures of a job. Means are compared, so the captures' lengths may differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from msprof_agent.errors import Error
from msprof_agent.job.catalog import select_job
from msprof_agent.job.tables import CaptureTables

LEAST_SHARE = 0.01
"""A change counts only if it is worth this share of what its kind amounted to in the first capture."""


class Change(msgspec.Struct, kw_only=True):
    """One mean that moved past the threshold, or that only one of the captures has."""

    kind: str
    name: str
    per: str
    """What the mean is taken over, such as `call` or `step`."""
    before_ns: float | None = None
    after_ns: float | None = None
    before_bytes: float | None = None
    """Memory has these in place of the times."""
    after_bytes: float | None = None
    change: float | None = None
    """The growth as a share of the first mean."""
    regression: bool = False


class Diff(msgspec.Struct):
    """The answer of `diff`."""

    before: str
    after: str
    threshold: float
    regressed: bool
    compared: int
    changes: list[Change]
    """Regressions come first, and the largest of them first."""
    summary: list[Change]
    """The step, its parts and the highest peak of memory, whether or not they changed."""
    before_job: str
    after_job: str


@dataclass(frozen=True)
class Measure:
    """A kind of thing that is compared. Its SQL gives a name, a total and a divisor for the job `$1`."""

    kind: str
    per: str
    sql: str
    side_by_side: bool = False
    """Ranks and links work at the same time, so each is weighed against one of them and not their sum."""
    in_bytes: bool = False
    in_summary: bool = False
    shows_kinship: bool = False
    """Captures that share no name of any such kind are not of the same program."""


class Amount(NamedTuple):
    total: float
    divisor: float

    @property
    def mean(self) -> float:
        return self.total / self.divisor


MEASURES = (
    Measure(
        "step",
        "step",
        """SELECT name, sum(ns), count(*) FROM (
               SELECT end_ns - start_ns AS "whole step", compute_ns AS compute,
                      exposed_comm_ns AS "exposed communication", idle_ns AS idle
               FROM step_times WHERE job = $1
           ) UNPIVOT (ns FOR name IN (COLUMNS(*))) GROUP BY name""",
        in_summary=True,
    ),
    Measure(
        "operator",
        "call",
        """SELECT coalesce(op_type, name), sum(end_ns - start_ns), count(*)
           FROM tasks SEMI JOIN (FROM ranks WHERE job = $1) USING (node, run, device_id)
           WHERE NOT is_hccl AND kind IS DISTINCT FROM 'wait' AND end_ns IS NOT NULL GROUP BY ALL""",
        shows_kinship=True,
    ),
    Measure(
        "collective",
        "call",
        """SELECT format('{} among {}', op_name, size), sum(end_ns - start_ns), count(*)
           FROM collectives JOIN groups USING (job, group_id)
           WHERE job = $1 AND end_ns IS NOT NULL GROUP BY ALL""",
        shows_kinship=True,
    ),
    Measure(
        "rank",
        "step",
        """SELECT format('{} own time', rank), sum(compute_ns + idle_ns), count(*)
           FROM step_times WHERE job = $1 GROUP BY ALL""",
        side_by_side=True,
    ),
    Measure(
        "link",
        "MB",
        """SELECT format('{} to {} {}', src_rank, dst_rank, link), transit_ns, bytes / 1e6
           FROM links WHERE job = $1 AND transit_ns > 0 AND bytes > 0""",
        side_by_side=True,
    ),
    Measure(
        "memory",
        "peak",
        """SELECT name, max(bytes), 1 FROM (
               SELECT allocated_bytes AS allocated, reserved_bytes AS reserved
               FROM memory_peaks JOIN ranks USING (run_id, device_id) WHERE job = $1
           ) UNPIVOT (bytes FOR name IN (COLUMNS(*))) GROUP BY name""",
        side_by_side=True,
        in_bytes=True,
        in_summary=True,
    ),
)


def diff(
    before: CaptureTables,
    after: CaptureTables,
    threshold: float,
    job: str | None = None,
    after_job: str | None = None,
) -> Diff:
    """Compare one job of each capture. `job` names it in both, unless `after_job` is given."""
    first = select_job(before, job).name
    second = select_job(after, after_job or job).name
    result = Diff(before.capture, after.capture, threshold, False, 0, [], [], first, second)
    are_kin = False
    for measure in MEASURES:
        old = _amounts(before, measure, first)
        new = _amounts(after, measure, second)
        shared = old.keys() & new.keys()
        are_kin |= measure.shows_kinship and bool(shared)
        result.compared += len(shared)
        result.changes += changes_between(old, new, measure, threshold)
        if measure.in_summary:
            result.summary += (_change(measure, name, old[name], new[name]) for name in sorted(shared))
    if not are_kin:
        raise Error(
            f"{before.capture} and {after.capture} share no timed operator or collective, so nothing was "
            "compared; give two captures of one program"
        )
    result.changes.sort(key=lambda change: (not change.regression, -abs(change.change or 0)))
    result.regressed = any(change.regression for change in result.changes)
    return result


def changes_between(
    old: dict[str, Amount], new: dict[str, Amount], measure: Measure, threshold: float
) -> Iterator[Change]:
    """Yield the means that moved past the threshold and by enough to matter, and those that came or went."""
    if not (old and new):
        return  # One capture did not record this kind, which says nothing about the job.
    whole = sum(amount.total for amount in old.values())
    if measure.side_by_side:
        whole /= len(old)
    for name in sorted(old.keys() | new.keys()):
        change = _change(measure, name, old.get(name), new.get(name))
        if name not in old or name not in new:
            yield change
            continue
        growth = new[name].mean - old[name].mean
        is_past_threshold = abs(growth) > threshold * old[name].mean
        matters = abs(growth) * old[name].divisor >= LEAST_SHARE * whole
        if is_past_threshold and matters:
            change.regression = growth > 0
            yield change


def _amounts(tables: CaptureTables, measure: Measure, job: str) -> dict[str, Amount]:
    rows = tables.execute(measure.sql, job).fetchall()
    return {
        name: Amount(float(total), float(divisor))
        for name, total, divisor in rows
        if name is not None and total is not None
    }


def _change(measure: Measure, name: str, old: Amount | None, new: Amount | None) -> Change:
    change = Change(kind=measure.kind, name=name, per=measure.per)
    before = old.mean if old else None
    after = new.mean if new else None
    if measure.in_bytes:
        change.before_bytes = before
        change.after_bytes = after
    else:
        change.before_ns = before
        change.after_ns = after
    if before and after is not None:
        change.change = after / before - 1
    return change
