"""What changed between two captures. Means are compared, so their lengths may differ."""

from typing import Any

import msgspec

from msprof_agent.analysis.own_time import own_gaps
from msprof_agent.arrays import NONE
from msprof_agent.job.tables import CaptureTables

LEAST_SHARE = 0.01
"""A change counts only if it is worth this share of the time that its kind took in the first capture."""

_MEASURES = {
    "operator": """
        SELECT coalesce(op_type, name), sum(end_ns - start_ns), count(*)
        FROM tasks WHERE NOT is_hccl AND end_ns IS NOT NULL AND name IS NOT NULL GROUP BY ALL""",
    "collective": """
        SELECT format('{} among {}', op_name, group_size), sum(end_ns - start_ns), count(*)
        FROM collectives JOIN (SELECT DISTINCT group_id, group_size FROM members) USING (group_id)
        WHERE end_ns IS NOT NULL AND op_name IS NOT NULL GROUP BY ALL""",
    "link": """
        SELECT format('{} to {} {}', src_rank, dst_rank, link), transit_ns, bytes / 1e6
        FROM links WHERE transit_ns > 0 AND bytes > 0 AND src_rank IS NOT NULL AND dst_rank IS NOT NULL""",
}
_PER = {"operator": "call", "collective": "call", "rank": "collective", "link": "MB"}


class Change(msgspec.Struct):
    kind: str
    name: str
    per: str
    before_ns: float | None
    after_ns: float | None
    change: float | None
    regression: bool


class Diff(msgspec.Struct):
    before: str
    after: str
    threshold: float
    regressed: bool
    compared: int
    changes: list[Change]


def diff(before: CaptureTables, after: CaptureTables, threshold: float) -> Diff:
    changes, compared = [], 0
    for kind in _PER:
        old, new = _measure(before, kind), _measure(after, kind)
        # Ranks and links work side by side, so each is weighed against one of them.
        whole = sum(total for total, _ in old.values()) / (len(old) or 1 if kind in ("rank", "link") else 1)
        for name in sorted(old.keys() | new.keys()):
            was, now = (found[name][0] / found[name][1] if name in found else None for found in (old, new))
            if not was or now is None:
                changes += [] if was == now else [Change(kind, name, _PER[kind], was, now, None, False)]
                continue
            compared += 1
            change, matters = now / was - 1, abs(now - was) * old[name][1] >= LEAST_SHARE * whole
            if abs(change) > threshold and matters:
                changes.append(Change(kind, name, _PER[kind], was, now, change, change > 0))
    changes.sort(key=lambda found: (not found.regression, -abs(found.change or 0)))
    return Diff(
        before.capture, after.capture, threshold, any(c.regression for c in changes), compared, changes
    )


def _measure(merged: CaptureTables, kind: str) -> dict[str, tuple[float, float]]:
    """For each name, a total time and what it is divided by."""
    if kind != "rank":
        return {
            name: (float(total), float(n)) for name, total, n in merged.execute(_MEASURES[kind]).fetchall()
        }
    own, found = own_gaps(merged), dict[str, Any]()
    for member in merged.topology.members:
        rows, name = merged.spans[member.id], f"{member.worker.rank} own time"
        total, number = found.get(name, (0.0, -1.0))
        found[name] = (
            total + float(own[rows].sum()),
            number + float((merged.ops["start"][rows] != NONE).sum()),
        )
    return {name: sums for name, sums in found.items() if sums[1] > 0}
