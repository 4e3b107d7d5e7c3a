"""Reading record files with no store and no numpy."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.disk.listing import files_below
from msprof_agent.disk.slices import Slices, why_bad
from msprof_agent.errors import Error
from msprof_agent.records.catalog import OPAQUE
from msprof_agent.records.fields import read_record
from msprof_agent.records.framing import Framer, Scan
from msprof_agent.records.kernel_marks import kernel_marks
from msprof_agent.records.layout import Kind
from msprof_agent.records.sidecars import hash_entries, type_entries
from msprof_agent.records.streams import (
    KERNEL_LOG,
    Slice,
    dictionary_of,
    is_record_file,
    slice_of,
)

MAX_LISTED = 100
"""This many bad stretches of a stream are listed. All their bytes are counted."""
_CHUNK_BYTES = 1024 * 1024


class Bad(msgspec.Struct):
    """Bytes that are not records."""

    file: str
    offset: int
    size: int
    cause: str


class Inspection(msgspec.Struct):
    """What one stream holds."""

    files: list[str]
    bytes: int
    records: int = 0
    bad_bytes: int = 0
    kinds: dict[str, int] = {}
    """The number of records for each table."""
    bad: list[Bad] = []
    shown: list[dict[str, Any]] = []
    """The first records, field by field."""


def inspect_path(path: Path, limit: int) -> Iterator[Inspection]:
    """Yield what each stream holds, with `limit` records. A stream's slices are read as one."""
    files = [str(path)]
    if path.is_dir():
        files = [str(path / name) for name in files_below(path) if is_record_file(name)]
    if not files:
        raise Error(f"no record files below {path}; give a run folder, or files named *.slice_N")
    places = {file: slice_of(file) or Slice(file, 0) for file in files}
    in_order = sorted(files, key=lambda file: (places[file], file))
    for _, of_stream in groupby(in_order, lambda file: places[file].stream):
        slices = Slices(Path(), [(file, Path(file).stat().st_size) for file in of_stream])
        found = Inspection([file for file, _ in slices.pieces], slices.size)
        if slices.path.endswith(KERNEL_LOG) or dictionary_of(slices.path):
            entries = list(_text_entries(slices))
            found.records = len(entries)
            found.shown = entries[:limit]
        elif slices.grammar is OPAQUE:
            found.bad = [Bad(slices.path, 0, slices.size, "no known layout")]
            found.bad_bytes = slices.size
        else:
            _read_records(slices, found, limit)
        yield found


def _text_entries(slices: Slices) -> Iterator[dict[str, Any]]:
    if slices.path.endswith(KERNEL_LOG):
        with Path(slices.path).open("rb") as lines:
            yield from ({"name": mark.name, **vars(mark)} for mark in kernel_marks(lines))
        return
    text = slices.content(0, slices.size)
    yield from ({"hash": str(key % 2**64), "name": name} for key, name in hash_entries(text))
    yield from ({"level": level, "type": type, "name": name} for level, type, name in type_entries(text))


def _read_records(slices: Slices, found: Inspection, limit: int) -> None:
    beside = Path(slices.path).parent.glob("*hash_dic*slice_*[0-9]")
    names = {key: name for path in beside for key, name in hash_entries(path.read_bytes())}
    framer = Framer(slices.grammar)
    kinds = Counter[str]()
    origin = 0
    for start in range(0, slices.size, _CHUNK_BYTES):
        end = start + _CHUNK_BYTES
        data, scan = framer.feed(slices.content(start, end), final=end >= slices.size)
        kinds += _count_kinds(slices, data, scan)
        known = ((at, record, kind) for at, record, kind in _records(slices, data, scan) if kind)
        if slices.type.kinds:
            for at, record, kind in islice(known, limit - len(found.shown)):
                fields = read_record(kind, record, names)
                found.shown.append({"offset": origin + at, "table": kind.table, **fields})
        for first, last in scan.bad[: MAX_LISTED - len(found.bad)]:
            file, offset = slices.locate(origin + first)
            found.bad.append(Bad(file, offset, last - first, why_bad(slices, origin + first)))
        found.bad_bytes += scan.bad_bytes
        found.records += scan.records
        origin += len(data)
    found.kinds = dict(kinds)


def _records(slices: Slices, data: bytes, scan: Scan) -> Iterator[tuple[int, bytes, Kind | None]]:
    for good in scan.good:
        for first, last in slices.grammar.walk(data, good):
            record = data[first:last]
            yield first, record, slices.type.kind_of(record)


def _count_kinds(slices: Slices, data: bytes, scan: Scan) -> Counter[str]:
    """Count the records by their tables. Where a stream has one kind only, none has to be visited."""
    kinds = slices.type.kinds
    if len(kinds) == 1 and not kinds[0].sign:
        return Counter({kinds[0].table: scan.records})
    return Counter(kind.table if kind else "of no known layout" for *_, kind in _records(slices, data, scan))
