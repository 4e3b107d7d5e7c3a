"""Copies the files of one imported run into the mirror, counting their records on the way.

A file has two names here. Its `path` is where it lies below the root that was given to the import. Its
`source` is its name in the node's ledger and below the node's `raw/`.
"""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msprof_agent.disk.inputs import FoundRun
from msprof_agent.protocol.entries import MAX_DATA_BYTES, Gap, Seal
from msprof_agent.protocol.ledger import Ledger, Source
from msprof_agent.protocol.names import is_source_name
from msprof_agent.protocol.problems import CAPTURE_AGAIN, Problem, problem_with, unreadable
from msprof_agent.records.framing import HEADER_BYTES, Framer
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import DONE, Slice, dictionary_of, grammar_of, is_record_file, slice_of
from msprof_agent.store.mirror import Mirror

_MAX_DONE_BYTES = 4096
_FIND_THE_DAMAGED_COPY = "find which copy is damaged; if it is the first, delete the capture and import again"


class _Unreadable(Exception):
    """A file of the run cannot be read. This tells it from a failure of the store's own disk."""

    def __init__(self, error: OSError) -> None:
        self.error = error


@dataclass
class _Copied:
    """What was counted while a file was copied."""

    length: int = 0
    crc: int = 0
    records: int = 0
    bad_bytes: int = 0


class RunCopy:
    """Adds to the run that is stored at `stored_path` whatever this copy of it holds beyond that."""

    def __init__(self, mirror: Mirror, ledger: Ledger, run: FoundRun, stored_path: str) -> None:
        self._mirror = mirror
        self._ledger = ledger
        self._run = run
        self._run_name = run.name
        self._stored_path = stored_path
        self._raw_paths = set(run.files.raw)
        self._paths = sorted(run.files.kept, key=lambda path: slice_of(path) or Slice(path, 0))
        self._last_slices = {numbered.stream: path for path in self._paths if (numbered := slice_of(path))}
        self._framers: dict[str, Framer] = {}
        """Each stream has one framer, since a record may begin in one slice and end in the next."""

    def copy(self) -> None:
        for path in self._paths:
            source = self._source_of(path)
            try:
                self._take(path, source)
            except _Unreadable as failure:
                self._report(unreadable(source, failure.error))

    def _take(self, path: str, source: str) -> None:
        if not is_source_name(source):
            self._report(problem_with(source, "its name is too long", "rename it, and import again"))
        elif begins_with_stored(self._run.root, path, self._ledger.sources.get(source)):
            is_new = source not in self._ledger.sources
            copied = self._copy_bytes(path, source)
            self._seal(path, source, copied, is_new=is_new)
        elif is_record_file(path) and not self._is_part_of_stored(path, source):
            cause = "another copy of the run holds other bytes here"
            self._report(problem_with(source, cause, _FIND_THE_DAMAGED_COPY))

    def _source_of(self, path: str) -> str:
        """The run's own files go below its stored name, which may not be this copy's."""
        name = self._run.name_of(path)
        if f"{name}/".startswith(f"{self._run_name}/"):
            return self._stored_path + name.removeprefix(self._run_name)
        return f"{os.path.dirname(self._stored_path)}/{name}"

    def _copy_bytes(self, path: str, source: str) -> _Copied:
        copied = _Copied()
        numbered = slice_of(path)
        stream = None
        if numbered and not dictionary_of(path):
            stream = numbered.stream
        for data in _chunks(self._run.root, path):
            self._mirror.write(self._ledger, source, copied.length, data)
            copied.length += len(data)
            copied.crc = zlib.crc32(data, copied.crc)
            if stream:
                if stream not in self._framers:
                    self._framers[stream] = Framer(grammar_of(path, data[:HEADER_BYTES]))
                _count(self._framers[stream], data, copied, final=False)
        if stream in self._framers and self._last_slices[stream] == path:
            _count(self._framers[stream], b"", copied, final=True)
        return copied

    def _seal(self, path: str, source: str, copied: _Copied, *, is_new: bool) -> None:
        """Tell the ledger what the file holds, and whether that is all that its writer wrote."""
        ledger = self._ledger
        length = copied.length
        # What an earlier import lacked of this file has just been looked at again.
        ledger.gaps = {gap for gap in ledger.gaps if not f"{source}/".startswith(f"{gap.source}/")}
        stated = self._stated_length(path)
        if stated is not None and stated > length and not dictionary_of(path):
            cause = "it is shorter than its .done says"
            self._report(Problem("", cause, CAPTURE_AGAIN, source, length, stated))
        stored = ledger.source(source)
        was_finished = stored.finished and stored.length == length
        is_finished = stated == length or was_finished or not slice_of(path)
        seal = Seal(ledger.capture, ledger.node, source, length, copied.crc, is_finished)
        stored.seal(seal)
        stored.records = copied.records
        stored.bad_bytes = copied.bad_bytes
        # The mirror reads back a file whose soundness is open. One that was just written whole is spared.
        stored.intact = None
        if is_new and length:
            stored.intact = True
        self._mirror.apply(seal)

    def _stated_length(self, path: str) -> int | None:
        """Return the length that a slice's `.done` states, if it has one that can be read."""
        if not slice_of(path) or path + DONE not in self._raw_paths:
            return None
        try:
            with open(os.path.join(self._run.root, path + DONE), "rb", buffering=0) as file:
                return done_size(file.read(_MAX_DONE_BYTES))
        except OSError:
            return None

    def _is_part_of_stored(self, path: str, source: str) -> bool:
        """Say whether this is an earlier state of a file that is stored in full."""
        offset = 0
        for data in _chunks(self._run.root, path):
            if self._mirror.read(self._ledger, source, offset, len(data)) != data:
                return False
            offset += len(data)
        return True

    def _report(self, problem: Problem) -> None:
        self._mirror.apply(Gap.of(self._ledger.capture, self._ledger.node, problem))


def begins_with_stored(root: Path, path: str, stored: Source | None) -> bool:
    """Say whether a file begins with all that is stored of a source. An unreadable file passes."""
    if stored is None or not stored.length:
        return True
    unchecked = stored.length
    crc = 0
    try:
        for data in _chunks(root, path):
            crc = zlib.crc32(data[:unchecked], crc)
            unchecked -= len(data)
            if unchecked <= 0:
                return crc == stored.crc
    except _Unreadable:
        return True
    return False


def _count(framer: Framer, data: bytes, copied: _Copied, *, final: bool) -> None:
    scan = framer.scan(data, final=final)
    copied.records += scan.records
    copied.bad_bytes += scan.bad_bytes


def _chunks(root: Path, path: str) -> Iterator[bytes]:
    try:
        with open(os.path.join(root, path), "rb", buffering=0) as file:
            while data := file.read(MAX_DATA_BYTES):
                yield data
    except OSError as error:
        raise _Unreadable(error) from None
