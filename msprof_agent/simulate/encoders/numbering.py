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
        """For each row the first of `counts` ids on its stream; one id each by default."""
        if counts is None:
            counts = np.ones_like(streams)
        counters = streams * self._by_stream
        ids = np.zeros_like(streams)
        for counter in np.unique(counters).tolist():
            rows = np.flatnonzero(counters == counter)
            ends = self._next.get(counter, self._first) + np.cumsum(counts[rows])
            ids[rows] = ends - counts[rows]
            self._next[counter] = int(ends[-1])
        return ids


def places_within(owners: Array) -> Array:
    """For a sorted column, how many equal values come before each."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)
