"""Task ids, as a device hands them out."""

import numpy as np

from msprof_agent.arrays import Array


class TaskIds:
    """Counts the tasks of each stream, or on a 950 those of the whole device. Ids keep their full width."""

    def __init__(self, *, by_stream: bool, first: int = 0) -> None:
        self._by_stream = by_stream
        self._first = first
        self._next: dict[int, int] = {}

    def take(self, streams: Array, counts: Array | None = None) -> Array:
        """For each row, hand out `counts` ids on its stream, by default one, and return the first."""
        if counts is None:
            counts = np.ones_like(streams)
        counters = streams if self._by_stream else np.zeros_like(streams)
        ids = np.zeros_like(streams)
        for counter in np.unique(counters).tolist():
            rows = np.flatnonzero(counters == counter)
            ends = self._next.get(counter, self._first) + np.cumsum(counts[rows])
            ids[rows] = ends - counts[rows]
            self._next[counter] = int(ends[-1])
        return ids


def places_within(owners: Array) -> Array:
    """For each value of a sorted column, return how many equal values come before it."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)
