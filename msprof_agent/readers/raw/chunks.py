"""Cuts a stream's bytes into arrays of records, one for each kind."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msprof_agent.arrays import Array, dtype_of
from msprof_agent.disk.slices import Slices
from msprof_agent.records.framing import Grammar, Scan, Span
from msprof_agent.records.kinds_2021 import TAG_OFFSET
from msprof_agent.records.layout import Entries, Kind


@dataclass
class Records:
    """Records of one kind. Where a kind's records hold entries, these are the entries."""

    kind: Kind
    values: Array
    offsets: Array
    """Where each record lies in its stream."""

    def arm(self, name: str) -> Array:
        """Return the same records, with the fields of one arm of their union."""
        return self.values.view(dtype_of(self.kind.fields + self.kind.arms[name], self.kind.size))


@dataclass
class Chunk:
    """What some bytes of a stream hold. Every position counts from the start of the stream."""

    end: int
    """Where the next chunk must begin."""
    lost: bool
    """Whether `end` lies in garbage."""
    bad: list[Span]
    """The bytes that are no records."""
    records: list[Records] = field(default_factory=list)
    foreign: list[Span] = field(default_factory=list)
    """The whole records whose kind is not known."""


def read_chunk(slices: Slices, span: Span, platform: int | None, *, lost: bool, final: bool) -> Chunk:
    """Frame some bytes of a stream, and sort the records by their kinds.

    `lost` says that the span begins in garbage, and `final` that no bytes will follow it.
    """
    origin, _ = span
    data = slices.content(*span)
    scan = slices.grammar.scan(data, lost=lost, final=final)
    chunk = Chunk(origin + scan.end, scan.lost, [(origin + start, origin + end) for start, end in scan.bad])
    if not scan.records:
        return chunk
    octets = np.frombuffer(data, np.uint8)
    offsets, sizes = _offsets_and_sizes(slices.grammar, data, scan)
    # Each kind in turn takes those of the remaining records that fit it.
    for kind in slices.type.kinds:
        if platform is not None and kind.platforms and platform not in kind.platforms:
            continue
        fits = _fit(kind, octets, offsets, sizes)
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
    """Find each record. Most streams hold records of one size, and then none of them has to be visited."""
    first_start, first_end = next(grammar.walk(data, scan.good[0]))
    size = first_end - first_start
    if grammar.size or _all_alike(data, scan, size):
        offsets = np.concatenate([np.arange(start, end, size) for start, end in scan.good])
        return offsets, np.full(len(offsets), size)
    spans = chain.from_iterable(grammar.walk(data, good) for good in scan.good)
    starts, ends = np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2).T
    return starts, ends - starts


def _all_alike(data: bytes, scan: Scan, size: int) -> bool:
    """Say whether the records lie end to end at this size, with the same byte where a tag would be."""
    start, end = scan.good[0]
    if len(scan.good) > 1 or end - start != scan.records * size:
        return False
    tags = data[start + TAG_OFFSET : end : size]
    return tags == tags[:1] * len(tags)


def _fit(kind: Kind, octets: Array, offsets: Array, sizes: Array) -> Array:
    """Say for each record whether it has this kind's size and sign."""
    fits: Array = sizes == kind.size
    if kind.least_size:
        fits = sizes >= kind.least_size
    if kind.sign and fits.any():
        signs = octets[offsets + kind.sign.offset] & kind.sign.mask
        fits &= signs == kind.sign.value
    return fits


def _gather(kind: Kind, octets: Array, offsets: Array, origin: int) -> Records:
    """Return the records at these offsets as one array."""
    if kind.least_size:
        # A short record is read at the full size, so the last one must have bytes after it.
        octets = np.append(octets, np.zeros(kind.size, np.uint8))
    if kind.entries:
        offsets = _entry_offsets(kind, kind.entries, octets, offsets)
    size = kind.row_size
    lie_end_to_end = len(offsets) > 0 and offsets[-1] - offsets[0] == (len(offsets) - 1) * size
    if lie_end_to_end and not kind.least_size:
        rows = octets[offsets[0] : offsets[-1] + size]
    else:
        rows = sliding_window_view(octets, size)[offsets].reshape(-1)
    return Records(kind, rows.view(dtype_of(kind.fields, size)), origin + offsets)


def _entry_offsets(kind: Kind, entries: Entries, octets: Array, record_offsets: Array) -> Array:
    """Return where each entry that is in use begins."""
    places = np.arange(entries.room)
    starts: Array = record_offsets[:, None] + entries.offset + places * entries.size
    if entries.counted_at is not None:
        counts = octets[record_offsets + entries.counted_at]
        starts = starts[places < counts[:, None]]
    starts = starts.reshape(-1)
    if entries.empty_without:
        [key] = (one for one in kind.fields if one.name == entries.empty_without)
        # This reads the key's type at every byte, so that one look-up gives each entry's key.
        keys = np.ndarray(len(octets) - key.size + 1, f"<u{key.size}", octets, strides=(1,))
        starts = starts[keys[starts + key.offset] != 0]
    return starts
