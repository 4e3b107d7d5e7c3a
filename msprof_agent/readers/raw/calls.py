"""Host calls. A record belongs to the innermost call that its thread was in when it was written."""

import numpy as np

from msprof_agent.arrays import NONE, Array, Rows, at, groups_of


class Calls:
    """Calls of one sort, such as launches, in order of their starts."""

    def __init__(self, calls: Rows) -> None:
        self.rows = calls.take(np.argsort(calls["time"], kind="stable"))
        self._by_thread = dict(groups_of(self.rows["thread"]))
        self.parent = np.full(calls.size, NONE)
        """For each call, the one that it was made in, or NONE."""
        for own in self._by_thread.values():
            self.parent[own] = at(own, _enclosing(self.rows["end"][own]))

    def around(self, records: Rows) -> Array:
        """Return for each record the innermost call that holds it, ends included, or NONE."""
        call = self._last_begun(records)
        # Where that call had returned before the record was written, the call around it is tried next.
        late = np.flatnonzero((call != NONE) & (records["time"] > at(self.rows["end"], call)))
        while len(late):
            call[late] = self.parent[call[late]]
            late = late[call[late] != NONE]
            late = late[records["time"][late] > self.rows["end"][call[late]]]
        return call

    def _last_begun(self, records: Rows) -> Array:
        """Return for each record the last call that its thread had begun by then, or NONE."""
        call = np.full(records.size, NONE)
        for thread, rows in groups_of(records["thread"]):
            own = self._by_thread.get(thread)
            if own is not None:
                begun = np.searchsorted(self.rows["time"][own], records["time"][rows], "right")
                call[rows] = at(own, begun - 1)
        return call


def _enclosing(ends: Array) -> Array:
    """Return for each call of one thread the latest earlier one that ends no sooner, or NONE."""
    parent = np.full(len(ends), NONE)
    latest_end_before = np.maximum.accumulate(ends)[:-1]
    nested = np.flatnonzero(ends[1:] <= latest_end_before) + 1
    # The first guess is the call before. While a guess ends too soon, its own parent is the next guess.
    parent[nested] = nested - 1
    while len(nested):
        nested = nested[ends[parent[nested]] < ends[nested]]
        parent[nested] = parent[parent[nested]]
    return parent
