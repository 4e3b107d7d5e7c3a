"""The earliest moment of every event in a graph of delays.

The events are put into levels once, so that each depends only on lower levels. Every later pass then takes
one array operation for each level, however many ranks run side by side.
"""

from itertools import pairwise

import numpy as np

from msprof_agent.arrays import NONE, Array, starts_of


class CycleError(ValueError):
    """Some events wait for each other, so no order exists."""


class EventGraph:
    """Events and edges. An edge says that its target comes at least some delay after its source."""

    def __init__(self, size: int, sources: Array, targets: Array) -> None:
        level = _levels(size, sources, targets)
        by_level = np.argsort(level, kind="stable")
        self._places = np.empty(size, np.int32)
        self._places[by_level] = np.arange(size)
        self._edge_order = np.argsort(self._places[targets], kind="stable").astype(np.int32)
        self._sources = self._places[sources[self._edge_order]]

        event_bounds = np.cumsum(np.bincount(level))
        first_edges = np.flatnonzero(starts_of(targets[self._edge_order]))
        edge_bounds = np.append(first_edges, len(targets))[event_bounds - event_bounds[0]]
        self._bounds = list(pairwise(zip(event_bounds.tolist(), edge_bounds.tolist(), strict=True)))
        # Each event's first edge is counted from the first edge of its level.
        self._first_edges = np.zeros(size, np.int32)
        self._first_edges[event_bounds[0] :] = first_edges - np.repeat(
            edge_bounds[:-1], np.diff(event_bounds)
        )

    def earliest(self, delays: Array) -> Array:
        """Return the moment of each event under these delays of the edges, from 0 for the first ones."""
        delays = delays[self._edge_order]
        moments = np.zeros(len(self._places))
        for (first_event, first_edge), (last_event, last_edge) in self._bounds:
            events = slice(first_event, last_event)
            edges = slice(first_edge, last_edge)
            reached = moments.take(self._sources[edges]) + delays[edges]
            moments[events] = np.maximum.reduceat(reached, self._first_edges[events])
        return moments[self._places]


def _levels(size: int, sources: Array, targets: Array) -> Array:
    """Return for each event the most edges on a path to it, by Kahn's algorithm."""
    followers = targets[np.argsort(sources, kind="stable")]
    fan_out = np.bincount(sources, minlength=size)
    past_followers = np.cumsum(fan_out)
    waiting_for = np.bincount(targets, minlength=size)
    level = np.full(size, NONE, np.int32)
    last_seen_at = np.zeros(size, np.int32)
    ready = np.flatnonzero(waiting_for == 0)
    depth = 0
    while len(ready):
        level[ready] = depth
        depth += 1
        counts = fan_out[ready]
        edges = (past_followers[ready] - counts.cumsum()).repeat(counts)
        places = np.arange(len(edges))
        reached = followers[edges + places]
        np.subtract.at(waiting_for, reached, 1)
        last_seen_at[reached] = places
        ready = reached[(waiting_for[reached] == 0) & (last_seen_at[reached] == places)]
    if waiting_for.any():
        raise CycleError
    return level
