"""The earliest moment of every event in a graph of delays.

The events are put into levels once, so that each depends only on lower levels. Every later pass then takes
a few array operations for each level, however many ranks run side by side.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from msprof_agent.arrays import Array

_ONE = np.int32(1)
"""A large job has tens of millions of edges, so all counts have 32 bits."""


class CycleError(ValueError):
    """Some events wait for each other, so no order exists."""


class EventGraph:
    """Events and edges. An event comes its own delay after the last of those that have an edge to it."""

    def __init__(self, size: int, sources: Array, targets: Array) -> None:
        self._order = np.empty(size, np.int32)
        """The events, level by level. Below, each is known by its place in this order."""
        self._fan_out = np.empty(size, np.int32)
        followers = np.empty(len(targets), np.int32)
        bounds = [(0, 0)]
        for events, fan_out, reached in _levels(size, sources, targets):
            first_event, first_edge = bounds[-1]
            bounds.append((first_event + len(events), first_edge + len(reached)))
            self._order[first_event : first_event + len(events)] = events
            self._fan_out[first_event : first_event + len(events)] = fan_out
            followers[first_edge : first_edge + len(reached)] = reached
        self._bounds = list(pairwise(bounds))
        self._first_level = slice(bounds[1][0])
        self._places = np.empty(size, np.int32)
        self._places[self._order] = np.arange(size, dtype=np.int32)
        self._followers = self._places[followers]
        """The target of each edge, with those of one event together."""

    def earliest(self, delays: Array) -> Array:
        """Return the moment of each event. One that follows no other comes its delay after 0."""
        delays = delays[self._order]
        moments = np.full(len(delays), -np.inf)
        moments[self._first_level] = 0
        for (first_event, first_edge), (last_event, last_edge) in self._bounds:
            level = moments[first_event:last_event]
            level += delays[first_event:last_event]
            passed_on = level.repeat(self._fan_out[first_event:last_event])
            np.maximum.at(moments, self._followers[first_edge:last_edge], passed_on)
        return moments[self._places]


def _levels(size: int, sources: Array, targets: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each level's events, how many edges leave each, and their targets. This is Kahn's algorithm."""
    followers = _targets_by_source(sources, targets)
    fan_out = _occurrences(sources, size)
    past_followers = np.cumsum(fan_out, dtype=np.int32)
    waiting_for = _occurrences(targets, size)
    last_seen_at = np.zeros(size, np.int32)
    ready = np.flatnonzero(waiting_for == 0)
    while len(ready):
        counts = fan_out[ready]
        edges = (past_followers[ready] - counts.cumsum()).repeat(counts)
        places = np.arange(len(edges))
        reached = followers[edges + places]
        yield ready, counts, reached
        np.subtract.at(waiting_for, reached, _ONE)
        # An event that several edges reach must enter the next level only once.
        last_seen_at[reached] = places
        ready = reached[(waiting_for[reached] == 0) & (last_seen_at[reached] == places)]
    if waiting_for.any():
        raise CycleError


def _targets_by_source(sources: Array, targets: Array) -> Array:
    """Return the targets in the order of their sources. Each edge is sorted as one number."""
    edges = sources.astype(np.int64)
    edges <<= 32
    edges |= targets
    edges.sort()
    return edges.astype(np.int32)


def _occurrences(events: Array, size: int) -> Array:
    counts = np.zeros(size, np.int32)
    np.add.at(counts, events, _ONE)
    return counts
