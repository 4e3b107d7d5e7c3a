"""Pairs the ranks' collectives, and sets the nodes' clocks against each other.

Members leave a collective together. So the right pairing is the one under which the intervals between
ends agree, and what is then left between two nodes' ends is the offset of their clocks.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median_low

import numpy as np

from msprof_agent.arrays import NONE, Array
from msprof_agent.job.ranks import Group, Member

MAX_SHIFT = 4096
_PROBE = 64
_AGREED_NS = 1_000_000
"""Clocks this close are taken to be synchronised, which settles a tie between pairings."""
_JITTER_NS = 50_000
"""Members' ends differ by about this much, so a smaller offset cannot be told from none."""

Ends = Mapping[int, Array]
"""For each member, the end of each of its collectives, or NONE."""


def align(groups: Iterable[Group], ends: Ends) -> dict[str, int]:
    """Set each member's shift. The answer is how far each node's clock is ahead."""
    gaps: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        for p2p in (False, True):
            following = 0
            for members in _sessions([m for m in group.members if m.p2p == p2p], ends):
                paired = not p2p or (group.size == 2 and len(members) == 2)
                anchor = max(members, key=lambda member: len(ends[member.id]))
                for member in members if paired else ():
                    if member is not anchor:
                        member.shift, ahead = _pair(ends[member.id], ends[anchor.id])
                        if ahead is not None:
                            gaps[anchor.worker.node][member.worker.node].append(ahead)
                            gaps[member.worker.node][anchor.worker.node].append(-ahead)
                first = min(member.shift for member in members)
                for member in members:
                    member.shift += following - first
                following = max(member.shift + len(ends[member.id]) for member in members)
    return _offsets(gaps)


def _sessions(members: list[Member], ends: Ends) -> Iterable[list[Member]]:
    """A rank that was profiled twice has two runs. Each rank's first runs go together, and so on."""
    sessions: dict[int, list[Member]] = defaultdict(list)
    turns: dict[int, int] = defaultdict(int)
    for member in sorted(members, key=lambda m: (m.worker.rank, ends[m.id].max() < 0, ends[m.id].max())):
        sessions[turns[member.worker.rank]].append(member)
        turns[member.worker.rank] += 1
    return sessions.values()


def _pair(own: Array, anchor: Array) -> tuple[int, int | None]:
    """The shift from `own` to `anchor`, and how far the clock of `own` is ahead under it."""
    apart = _differences(own, anchor, 0)
    if len(apart) and np.abs(apart).max() < _JITTER_NS:
        return 0, 0
    costs = {-shift: cost for shift, cost in _costs(anchor, own).items()} | _costs(own, anchor)
    shift = 0
    if 0 in costs:
        good_enough = 2 * min(costs.values()) + 2000
        plausible = sorted((s for s in costs if costs[s] <= good_enough), key=lambda s: (s != 0, costs[s]))
        agreed = (s for s in plausible[:_PROBE] if abs(_ahead(own, anchor, s) or 0) < _AGREED_NS)
        shift = next(agreed, plausible[0])
    return shift, _ahead(own, anchor, shift)


def _costs(later: Array, earlier: Array) -> dict[int, float]:
    """For each start of `later` within `earlier`, how badly their intervals differ. Few count for less."""
    probe, steps = _intervals(later[: _PROBE + 1]), _intervals(earlier[: MAX_SHIFT + _PROBE])
    if min(len(probe), len(steps)) < 2:
        return {}
    padded = np.append(steps, np.full(len(probe) - 1, np.nan))
    errors = np.abs(np.lib.stride_tricks.sliding_window_view(padded, len(probe)) - probe)
    compared = np.isfinite(errors).sum(axis=1)
    shifts = np.flatnonzero(compared >= 2)
    costs = np.nansum(errors, axis=1)[shifts] / compared[shifts] * (1 + 16 / compared[shifts] ** 2)
    return dict(zip(shifts.tolist(), costs.tolist(), strict=True))


def _intervals(ends: Array) -> Array:
    return np.where((ends[1:] == NONE) | (ends[:-1] == NONE), np.nan, np.diff(ends))


def _differences(own: Array, anchor: Array, shift: int) -> Array:
    own, anchor = own[max(-shift, 0) :], anchor[max(shift, 0) :]
    own, anchor = own[: len(anchor)], anchor[: len(own)]
    return np.asarray((own - anchor)[(own != NONE) & (anchor != NONE)])


def _ahead(own: Array, anchor: Array, shift: int) -> int | None:
    apart = np.sort(_differences(own, anchor, shift))
    return int(apart[len(apart) // 2]) if len(apart) else None


def _offsets(gaps: Mapping[str, Mapping[str, list[int]]]) -> dict[str, int]:
    offsets: dict[str, int] = {}
    for root in sorted(gaps):
        if root in offsets:
            continue
        offsets[root], reached = 0, [root]
        for node in reached:
            for other in sorted(gaps[node].keys() - offsets.keys()):
                offsets[other] = offsets[node] + median_low(gaps[node][other])
                reached.append(other)
    return {node: offset if abs(offset) >= _JITTER_NS else 0 for node, offset in offsets.items()}
