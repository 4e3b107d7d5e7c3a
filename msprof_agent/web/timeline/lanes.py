"""Cuts a window from one lane of spans, in a time that hardly depends on how many spans it holds.

A lane is sorted by start. Beside each span stand the `latest_end` so far, and `busy_ns`, the time
that the spans so far cover together. Two binary searches then find the spans of any window, and one search
for each column of pixels finds how busy it is. So no summary has to be stored for each level of zoom.
"""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from msprof_agent.arrays import NONE, Array

SpanKind = Literal["kernel", "collective", "transit", "wait", "host", "other"]

FULLY_BUSY = 255
WIDE_COLUMNS = 6
"""In a lane too dense to list, a span of this many columns is listed all the same."""


class Span(msgspec.Struct, gc=False):
    """One kernel, collective, task or host operator."""

    start_ns: int
    end_ns: int
    label: int
    """Its index among the picture's labels."""
    seq: int | None
    """Its number in its group, if it is a collective or a part of one."""


class Lane(msgspec.Struct):
    """One lane inside a window."""

    name: str
    kind: SpanKind
    """What most of its spans are, and so the colour of its coverage."""
    spans: list[Span]
    coverage: bytes | None = None
    """If not all spans are listed: for each column, how busy it is, from 0 to 255."""


@dataclass(frozen=True)
class SortedSpans:
    """The spans of one lane, as parallel arrays in the order of their starts."""

    start: Array
    end: Array
    label: Array
    seq: Array
    latest_end: Array
    busy_ns: Array

    def cut(self, edges: Array, most_spans: int) -> tuple[list[Span], bytes | None]:
        """Return the spans between the first and last of these column edges.

        Where there are more than `most_spans`, return only the wide ones, and the coverage of all.
        """
        first = int(self.latest_end.searchsorted(edges[0]))
        stop = max(int(self.start.searchsorted(edges[-1], "right")), first)
        ends = self.end[first:stop]
        inside = ends >= edges[0]
        if np.count_nonzero(inside) <= most_spans:
            return self._listed(first + np.flatnonzero(inside)), None
        column_ns = (edges[-1] - edges[0]) // (len(edges) - 1)
        wide = np.flatnonzero(inside & (ends - self.start[first:stop] >= WIDE_COLUMNS * column_ns))
        if len(wide) > most_spans:
            wide = wide[:0]
        return self._listed(first + wide), self._coverage(edges)

    def _coverage(self, edges: Array) -> bytes:
        """Return how busy each column is. Any work at all gives at least 1."""
        latest = self.start.searchsorted(edges, "right") - 1
        # The running total counts up to the latest end, so the part after the edge is taken off.
        busy_before = self.busy_ns[latest] - np.maximum(self.latest_end[latest] - edges, 0)
        busy_before[latest < 0] = 0
        shares = (busy_before[1:] - busy_before[:-1]) / np.maximum(edges[1:] - edges[:-1], 1)
        return bytes(np.ceil(FULLY_BUSY * shares).astype(np.uint8))

    def _listed(self, rows: Array) -> list[Span]:
        seqs = [None if seq == NONE else seq for seq in self.seq[rows].tolist()]
        return list(
            map(Span, self.start[rows].tolist(), self.end[rows].tolist(), self.label[rows].tolist(), seqs)
        )


def running_totals(start: Array, end: Array) -> tuple[Array, Array]:
    """For each span of a sorted lane, return the latest end so far, and the time covered so far."""
    latest_end = np.maximum.accumulate(end)
    end_before = np.concatenate([start[:1], latest_end[:-1]])
    return latest_end, np.cumsum(latest_end - np.maximum(start, end_before))
