"""Host calls. A record belongs to the innermost call that its thread was in when it was written."""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, at, groups_of


class Calls:
    """Calls of one sort, such as launches, in order of their starts."""

    def __init__(self, calls: Rows) -> None:
        self.rows = calls.take(np.argsort(calls["time"], kind="stable"))
        self._by_thread = dict(groups_of(self.rows["thread"]))
        self.parent = np.full(calls.size, NONE)
        """For each call, the one that it was made in."""
        for own in self._by_thread.values():
            self.parent[own] = at(own, _enclosing(self.rows["end"][own]))

    def around(self, records: Rows) -> Array:
        """Return for each record the call that holds it, ends included, or NONE."""
        call = np.full(records.size, NONE)
        for thread, rows in groups_of(records["thread"]):
            if (own := self._by_thread.get(thread)) is not None:
                latest = np.searchsorted(self.rows["time"][own], records["time"][rows], "right") - 1
                call[rows] = at(own, latest)
        unsure = np.flatnonzero((call != NONE) & (records["time"] > at(self.rows["end"], call)))
        while len(unsure):
            call[unsure] = self.parent[call[unsure]]
            unsure = unsure[call[unsure] != NONE]
            unsure = unsure[records["time"][unsure] > self.rows["end"][call[unsure]]]
        return call


def _enclosing(ends: Array) -> Array:
    """Return for each call of one thread the latest earlier one that ends no sooner, or NONE."""
    parent = np.full(len(ends), NONE)
    nested = np.flatnonzero(ends[1:] <= np.maximum.accumulate(ends)[:-1]) + 1
    parent[nested] = nested - 1
    while len(nested := nested[ends[parent[nested]] < ends[nested]]):
        parent[nested] = parent[parent[nested]]
    return parent
