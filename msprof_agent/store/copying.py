"""Copies the files of one imported run into the mirror, counting their records on the way."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from msprof_agent.disk.inputs import FoundRun
from msprof_agent.protocol.entries import MAX_DATA_BYTES, Gap, Seal
from msprof_agent.protocol.ledger import Ledger, Source
from msprof_agent.protocol.names import is_source_name
from msprof_agent.protocol.problems import CAPTURE_AGAIN, Problem, problem_with, unreadable
from msprof_agent.records.framing import Framer
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import DONE, Slice, dictionary_of, grammar_of, is_record_file, slice_of
from msprof_agent.store.mirror import Mirror

_MAX_DONE_BYTES = 4096


class _Unreadable(Exception):
    """A file of the run cannot be read. This tells it from a failure of the store's own disk."""

    def __init__(self, error: OSError) -> None:
        self.error = error


class RunCopy:
    """It adds to what is stored at `path` whatever this copy of the run holds beyond that."""

    def __init__(self, mirror: Mirror, ledger: Ledger, run: FoundRun, path: str) -> None:
        self._mirror = mirror
        self._ledger = ledger
        self._run = run
        self._path = path
        self._paths = sorted(run.files.kept, key=lambda path: slice_of(path) or Slice(path, 0))
        self._last_slices = {piece.stream: path for path in self._paths if (piece := slice_of(path))}
        self._framers: dict[str, Framer] = {}

    def copy(self) -> None:
        for path in self._paths:
            name = self._name_of(path)
            try:
                if not is_source_name(name):
                    self._gap(problem_with(name, "its name is too long", "rename it, and import again"))
                elif begins_with_stored(self._run.root / path, self._ledger.sources.get(name)):
                    self._copy_file(path, name)
                elif is_record_file(path) and not self._is_part_of_stored(path, name):
                    fix = (
                        "find which copy is damaged; if it is the first, delete the capture and import again"
                    )
                    self._gap(problem_with(name, "another copy of the run holds other bytes here", fix))
            except _Unreadable as failure:
                self._gap(unreadable(name, failure.error))

    def _name_of(self, path: str) -> str:
        """The run's own files go below its stored name, which may not be this copy's."""
        name = self._run.name_of(path)
        if f"{name}/".startswith(f"{self._run.name}/"):
            return self._path + name.removeprefix(self._run.name)
        return f"{os.path.dirname(self._path)}/{name}"

    def _copy_file(self, path: str, name: str) -> None:
        ledger = self._ledger
        is_new = name not in ledger.sources
        source = Source(0)
        length = 0
        for data in _chunks(self._run.root / path):
            self._mirror.write(ledger, name, length, data)
            length += len(data)
            source.crc = zlib.crc32(data, source.crc)
            self._count(path, data, source)
        self._count(path, b"", source)
        if ledger.gaps:
            ledger.gaps = {gap for gap in ledger.gaps if not f"{name}/".startswith(f"{gap.source}/")}
        vouched = self._vouched(path)
        if vouched is not None and vouched > length and not dictionary_of(path):
            self._gap(Problem("", "it is shorter than its .done says", CAPTURE_AGAIN, name, length, vouched))
        stored = ledger.source(name)
        is_finished = vouched == length or not slice_of(path) or (stored.finished and stored.length == length)
        seal = Seal(ledger.capture, ledger.node, name, length, source.crc, is_finished)
        stored.seal(seal)
        stored.records = source.records
        stored.bad_bytes = source.bad_bytes
        # What was just written whole is not read back.
        stored.intact = True if is_new and length else None
        self._mirror.apply(seal)

    def _count(self, path: str, data: bytes, counts: Source) -> None:
        """Count the records in a slice's next bytes. No bytes stand for the slice's end."""
        piece = slice_of(path)
        if piece is None or dictionary_of(path):
            return
        if data and piece.stream not in self._framers:
            self._framers[piece.stream] = Framer(grammar_of(path, data[:4]))
        if piece.stream in self._framers and (data or self._last_slices[piece.stream] == path):
            scan = self._framers[piece.stream].scan(data, final=not data)
            counts.records += scan.records
            counts.bad_bytes += scan.bad_bytes

    def _vouched(self, path: str) -> int | None:
        if not slice_of(path) or path + DONE not in self._run.files.raw:
            return None
        try:
            with (self._run.root / (path + DONE)).open("rb") as file:
                return done_size(file.read(_MAX_DONE_BYTES))
        except OSError:
            return None

    def _is_part_of_stored(self, path: str, name: str) -> bool:
        """Whether this is an earlier state of a file that is stored in full."""
        offset = 0
        for data in _chunks(self._run.root / path):
            if self._mirror.read(self._ledger, name, offset, len(data)) != data:
                return False
            offset += len(data)
        return True

    def _gap(self, problem: Problem) -> None:
        self._mirror.apply(Gap.of(self._ledger.capture, self._ledger.node, problem))


def begins_with_stored(file: Path, source: Source | None) -> bool:
    """Whether a file begins with all that is stored of a source. One that cannot be read does not object."""
    left = (source.length or 0) if source else 0
    if source is None or not left:
        return True
    crc = 0
    try:
        for data in _chunks(file):
            crc = zlib.crc32(data[:left], crc)
            left -= min(len(data), left)
            if not left:
                break
    except _Unreadable:
        return True
    return not left and crc == source.crc


def _chunks(file: Path) -> Iterator[bytes]:
    try:
        with file.open("rb", buffering=0) as content:
            while data := content.read(MAX_DATA_BYTES):
                yield data
    except OSError as error:
        raise _Unreadable(error) from None
