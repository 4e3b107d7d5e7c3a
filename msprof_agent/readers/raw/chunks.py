"""A stream's bytes cut into arrays of records, by kind."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from msprof_agent.arrays import Array, dtype_of
from msprof_agent.disk.slices import Slices
from msprof_agent.records.framing import Grammar, Scan, Span
from msprof_agent.records.kinds_2021 import TAG_OFFSET
from msprof_agent.records.layout import Kind


@dataclass
class Records:
    """Records of one kind."""

    kind: Kind
    values: Array
    offsets: Array
    """Where each record lies in its stream."""

    def arm(self, name: str) -> Array:
        """Return the same records, with the fields of one arm of their union."""
        return self.values.view(dtype_of(self.kind.fields + self.kind.arms[name], self.kind.size))


@dataclass
class Chunk:
    """What a stretch of a stream holds."""

    end: int
    lost: bool
    """Whether `end` lies in garbage."""
    records: list[Records] = field(default_factory=list)
    bad: list[Span] = field(default_factory=list)
    foreign: list[Span] = field(default_factory=list)
    """Whole records of a kind that we do not know."""


def read_chunk(slices: Slices, span: Span, platform: int | None, *, lost: bool, final: bool) -> Chunk:
    """Frame some bytes of a stream, and sort the records by their kinds."""
    origin = span[0]
    data = slices.content(*span)
    scan = slices.grammar.scan(data, lost=lost, final=final)
    chunk = Chunk(origin + scan.end, scan.lost, bad=[(origin + a, origin + b) for a, b in scan.bad])
    if not scan.records:
        return chunk
    octets = np.frombuffer(data, np.uint8)
    offsets, sizes = _offsets_and_sizes(slices.grammar, data, scan)
    for kind in slices.type.kinds:
        if platform is not None and kind.platforms and platform not in kind.platforms:
            continue
        fits = sizes >= kind.least_size if kind.least_size else sizes == kind.size
        if kind.sign and fits.any():
            fits &= octets[offsets + kind.sign.offset] & kind.sign.mask == kind.sign.value
        if fits.all():
            chunk.records.append(_gather(kind, octets, offsets, origin))
            return chunk
        if fits.any():
            chunk.records.append(_gather(kind, octets, offsets[fits], origin))
            offsets = offsets[~fits]
            sizes = sizes[~fits]
    starts = origin + offsets
    chunk.foreign = list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
    return chunk


def _offsets_and_sizes(grammar: Grammar, data: bytes, scan: Scan) -> tuple[Array, Array]:
    """Most streams hold records of one size, and then none of them has to be visited."""
    start, end = scan.good[0]
    size = next(grammar.walk(data, (start, end)))[1] - start
    if grammar.size or _all_alike(data, scan, size):
        offsets = np.concatenate([np.arange(*span, size) for span in scan.good])
        return offsets, np.full(len(offsets), size)
    walked = chain.from_iterable(grammar.walk(data, span) for span in scan.good)
    spans = np.fromiter(chain.from_iterable(walked), np.int64).reshape(-1, 2)
    return spans[:, 0], spans[:, 1] - spans[:, 0]


def _all_alike(data: bytes, scan: Scan, size: int) -> bool:
    """Say whether the records fill one stretch at this size, with the same byte where a tag would be."""
    start, end = scan.good[0]
    tags = data[start + TAG_OFFSET : end : size]
    return len(scan.good) == 1 and end - start == scan.records * size and not tags.strip(tags[:1])


def _gather(kind: Kind, octets: Array, offsets: Array, origin: int) -> Records:
    if kind.least_size:
        octets = np.append(octets, np.zeros(kind.size, np.uint8))
    starts = _entry_offsets(kind, octets, offsets) if kind.entries else offsets
    size = kind.row_size
    if len(starts) and not kind.least_size and starts[-1] - starts[0] == (len(starts) - 1) * size:
        rows = octets[starts[0] : starts[-1] + size]
    else:
        rows = np.lib.stride_tricks.sliding_window_view(octets, size)[starts].reshape(-1)
    return Records(kind, rows.view(dtype_of(kind.fields, size)), starts + origin)


def _entry_offsets(kind: Kind, octets: Array, offsets: Array) -> Array:
    """Return where each entry that is in use begins."""
    entries = kind.entries
    assert entries
    places = np.arange(entries.room)
    starts: Array = offsets[:, None] + entries.offset + places * entries.size
    if entries.counted_at is not None:
        starts = starts[places < octets[offsets + entries.counted_at][:, None]]
    starts = starts.reshape(-1)
    for key in (one for one in kind.fields if one.name == entries.empty_without):
        starts = starts[
            np.lib.stride_tricks.sliding_window_view(octets, key.size)[starts + key.offset].any(1)
        ]
    return starts
