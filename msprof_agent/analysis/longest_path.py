"""The earliest moment of every event in a graph of delays.

An event comes its own delay after the last of those that have an edge to it. The events are put in order
once, and each later pass follows that order. A job of many ranks gives a wide graph, which is quickest to
pass through level by level with arrays. A long job of few ranks gives a narrow one, with so many small levels
that a plain loop over its edges is quicker.
"""

from array import array
from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np

from msprof_agent.arrays import Array

_ONE = np.int32(1)
"""A large job has tens of millions of edges, so all counts have 32 bits."""
_MOST_CHAINS_OF_NARROW = 32
"""A chain is one rank's events. With about this many chains, both kinds of graph take the same time."""


class CycleError(ValueError):
    """Some events wait for each other, so no order exists."""


class EventGraph(Protocol):
    """Events, numbered from 0, and the edges between them."""

    def earliest(self, delays: Array) -> Array:
        """Return the moment of each event. One that follows no other comes its delay after 0."""


def event_graph(size: int, sources: Array, targets: Array, chains: int) -> EventGraph:
    """Return the graph of `size` events in this many side-by-side chains, or raise CycleError."""
    if chains <= _MOST_CHAINS_OF_NARROW:
        return NarrowGraph(size, sources, targets)
    return WideGraph(size, sources, targets)


class NarrowGraph:
    """A graph that is passed through edge by edge. Each edge comes after all those that lead to its source.

    Its loops read arrays through memoryviews, which give plain numbers without a list of them all.
    """

    def __init__(self, size: int, sources: Array, targets: Array) -> None:
        places = np.empty(size, np.int32)
        places[_in_order(size, sources, targets)] = np.arange(size)
        edge_order = np.argsort(places[sources])
        self._sources = sources[edge_order]
        self._targets = targets[edge_order]
        self._has_predecessor = _occurrences(targets, size) > 0

    def earliest(self, delays: Array) -> Array:
        released = np.where(self._has_predecessor, -np.inf, 0)
        released_at = released.data
        edges = zip(self._sources.data, delays[self._sources].data, self._targets.data, strict=True)
        for source, delay, target in edges:
            moment = released_at[source] + delay
            if moment > released_at[target]:
                released_at[target] = moment
        return np.asarray(released + delays)


def _in_order(size: int, sources: Array, targets: Array) -> Array:
    """Return the events so that each comes after its predecessors. This is Kahn's algorithm."""
    followers = _targets_by_source(sources, targets).data
    first_follower = np.append(0, np.cumsum(_occurrences(sources, size))).data
    predecessors = _occurrences(targets, size)
    order = array("i", np.flatnonzero(predecessors == 0).tolist())
    waiting_for = predecessors.tolist()
    for event in order:  # The order grows as it is walked.
        for follower in followers[first_follower[event] : first_follower[event + 1]]:
            waiting_for[follower] -= 1
            if not waiting_for[follower]:
                order.append(follower)
    if len(order) < size:
        raise CycleError
    return np.asarray(order)


class WideGraph:
    """A graph whose events are in levels, so that each depends only on lower levels."""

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
