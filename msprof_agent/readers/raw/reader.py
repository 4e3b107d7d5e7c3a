"""A stream's bytes cut into arrays of records, by kind."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from msprof_agent.arrays import Array, dtype_of
from msprof_agent.disk.slices import Slices
from msprof_agent.records.framing import Scan, Span
from msprof_agent.records.kinds import BY_TAG
from msprof_agent.records.layout import Kind


@dataclass
class Records:
    kind: Kind
    values: Array
    offsets: Array
    """Where each record lies in its stream."""

    def arm(self, name: str) -> Array:
        """The same records, with the fields of one arm of their union."""
        return self.values.view(dtype_of(self.kind.fields + self.kind.arms[name], self.kind.size))


@dataclass
class Chunk:
    end: int
    lost: bool
    records: list[Records] = field(default_factory=list)
    bad: list[Span] = field(default_factory=list)
    foreign: list[Span] = field(default_factory=list)
    """Whole records of a kind that we do not know."""


class Reader(Slices):
    def read(self, start: int, end: int, *, lost: bool, final: bool) -> Chunk:
        data = self.content(start, end)
        scan = self.grammar.scan(data, lost=lost, final=final)
        chunk = Chunk(start + scan.end, scan.lost, bad=[(start + a, start + b) for a, b in scan.bad])
        octets = np.frombuffer(data, np.uint8)
        for kind, offsets in self._offsets(data, scan, chunk, start):
            if offsets[-1] - offsets[0] == (len(offsets) - 1) * kind.size:
                rows = octets[offsets[0] : offsets[-1] + kind.size]
            else:
                rows = np.lib.stride_tricks.sliding_window_view(octets, kind.size)[offsets].reshape(-1)
            chunk.records.append(Records(kind, rows.view(dtype_of(kind.fields, kind.size)), offsets + start))
        return chunk

    def _offsets(self, data: bytes, scan: Scan, chunk: Chunk, start: int) -> list[tuple[Kind, Array]]:
        if not scan.records:
            return []
        octets = np.frombuffer(data, np.uint8)
        if self.kind and self.kind.stream != "ts_track":
            return [(self.kind, np.concatenate([np.arange(*span, self.kind.size) for span in scan.good]))]
        spans = self._uniform_spans(data, scan)
        if spans is None:
            walked = chain.from_iterable(self.grammar.walk(data, span) for span in scan.good)
            spans = np.fromiter(chain.from_iterable(walked), np.int64).reshape(-1, 2)
        offsets, sizes = spans[:, 0], spans[:, 1] - spans[:, 0]
        if self.kind:
            known = (octets[offsets + 1] == self.kind.type) & (sizes == self.kind.size)
            chunk.foreign = [(start + a, start + b) for a, b in spans[~known].tolist()]
            return [(self.kind, offsets[known])] if known.any() else []
        shapes = sizes * 256 + octets[offsets + 2]
        return [
            (BY_TAG[shape % 256, shape // 256], offsets[shapes == shape])
            for shape in np.unique(shapes).tolist()
        ]

    def _uniform_spans(self, data: bytes, scan: Scan) -> Array | None:
        """Most files hold one kind, and then no record has to be visited."""
        start, end = scan.good[0]
        size = next(self.grammar.walk(data, (start, end)))[1] - start
        tags = data[start + 2 : end : size]
        if len(scan.good) > 1 or end - start != scan.records * size or tags.strip(tags[:1]):
            return None
        return np.asarray(np.arange(start, end, size)[:, None] + np.array([0, size]))
