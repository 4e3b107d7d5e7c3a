"""Arithmetic on the time that a set of spans covers."""

from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import Array


@dataclass(frozen=True)
class Cover:
    """The union of some spans, as one span for each of them, in order and without overlap.

    A span keeps the part of its time that no earlier one covers, which may be none.
    """

    start: Array
    end: Array

    @classmethod
    def of(cls, start: Array, end: Array) -> "Cover":
        """Return the union of these spans. Spans given in order of their starts keep their places."""
        order = np.argsort(start, kind="stable")
        reached = np.maximum.accumulate(end[order])
        begins = start[order]
        begins[1:] = np.maximum(begins[1:], reached[:-1])
        return cls(begins, reached)

    def joined(self, start: Array, end: Array) -> "Cover":
        """Return the union of this cover and more spans."""
        return Cover.of(np.concatenate([self.start, start]), np.concatenate([self.end, end]))

    def between(self, edges: Array) -> Array:
        """Return the covered time between each of these rising moments and the next."""
        if not len(self.start):
            return np.zeros(len(edges) - 1, np.int64)
        through = np.cumsum(self.end - self.start)
        last_begun = np.maximum(np.searchsorted(self.start, edges, "right") - 1, 0)
        still_to_come = self.end[last_begun] - np.clip(edges, self.start[last_begun], self.end[last_begun])
        return np.asarray(np.diff(through[last_begun] - still_to_come))
