"""Which run this is and who wrote it, wherever it lies and whatever it is called.

A raw run states its host, its process and the microsecond of its start, once for the host and once for
each device. A *mark* is a hash of one such statement, and two runs that share a mark are the same run.
There are several marks because the parts of a run appear, and are copied, one by one. Parsed output has
one mark, made from its content. A run that states nothing has no mark, and cannot be told from its copy.
"""

import hashlib
import os
import re
import sqlite3
import struct
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.disk.listing import open_below
from msprof_agent.disk.runs import RunFiles
from msprof_agent.protocol.entries import MAX_MARKS
from msprof_agent.records.sidecars import as_text
from msprof_agent.records.streams import base_name, is_record_file

_MAX_SIDECAR_BYTES = 1024 * 1024
_SAMPLE_BYTES = 64 * 1024
"""Large files are marked and compared by samples of this size."""
_SQLITE_HEADER = struct.Struct(">16xH10xI68x")
"""The page size and the page count in the 100 bytes with which a database begins."""
_START_INFO = re.compile(r"start_info(\.\d+)?")
_INFO = re.compile(r"info\.json(\.\d+)?")
_WORKER_NAME = re.compile(r"(.+)_\d+_\d{14,17}_ascend_pt")
"""torch_npu names a worker's folder for its host, its process and the time, unless it is told a name."""
_RANK_IN_NAME = re.compile(r"profiler(?:_info)?_(\d+)")
_MAIN_TEXT = re.compile(r"kernel_details\.csv|op_summary.*\.csv|communication\.json")


class Origin(msgspec.Struct, frozen=True):
    """What a run states about where it comes from."""

    marks: tuple[str, ...] = ()
    host: str = ""
    booted_at: float | None = None
    """When the writer's kernel started. A container has its own host name, but its node's kernel."""
    has_started: bool = False
    """Whether a `start_info` is there to be read, so that waiting would tell no more."""

    def conflicts_with(self, marks: Iterable[str]) -> bool:
        """Say whether this is certainly another run than the one with these marks."""
        known = set(marks)
        return bool(known and self.marks) and known.isdisjoint(self.marks)


def identity_files(files: RunFiles) -> list[str]:
    """Return the sidecar files from which a raw run's marks are made."""
    return sorted(
        path
        for path in files.raw
        if _START_INFO.fullmatch(base_name(path)) or _INFO.fullmatch(base_name(path))
    )


def origin_of(root: Path, run: str, files: RunFiles) -> Origin:
    """Read a run's origin. Files that cannot be read count as absent."""
    origin = _stated_origin(root, identity_files(files))
    if not files.is_parsed:
        return origin
    marks = (*origin.marks[: MAX_MARKS - 1], *content_marks(root, files))
    host = origin.host or _host_in_database(root, files.parsed) or _host_in_name(root / run)
    return Origin(marks, host, origin.booted_at, has_started=True)


def contents_agree(root: Path, run: str, other_root: Path, other_run: str, files: RunFiles) -> bool:
    """Say whether a run's files could be an earlier or later state of another's.

    Marks can coincide in runs that were made from a template, and a run that is taken for a copy would be
    lost. So the two must be of one device and one rank, and hold the same records as far as both go.
    """
    for names_of in (_rank_files, _devices):
        own = names_of(root / run)
        others = names_of(other_root / other_run)
        if own and others and own.isdisjoint(others):
            return False
    for path in files.raw:
        if is_record_file(base_name(path)):
            other_path = os.path.normpath(os.path.join(other_run, os.path.relpath(path, run or ".")))
            if not _same_as_far_as_both_go(root, path, other_root, other_path):
                return False
    return True


def is_whole(root: Path, parsed: list[str]) -> bool:
    """Say whether each file of some parsed output ends as a finished one does."""
    for path in parsed:
        if path.endswith(".db-journal"):
            return False
        try:
            size, head, tail = _ends_of(root, path)
        except OSError:
            return False
        if path.endswith(".db") and size < _declared_size(head):
            return False
        if path.endswith(".json") and not tail.rstrip().endswith((b"}", b"]")):
            return False
        if path.endswith(".csv") and not tail.endswith(b"\n"):
            return False
    return True


def _stated_origin(root: Path, paths: list[str]) -> Origin:
    """Make a mark of each `start_info` together with the `info.json` in its folder."""
    documents = {path: _document(root, path) for path in paths}
    infos = {os.path.dirname(path): documents[path] for path in paths if _INFO.fullmatch(base_name(path))}
    hosts = [info["hostname"] for info in infos.values() if info and isinstance(info.get("hostname"), str)]
    marks = set()
    booted_at = None
    has_started = False
    for path, start in documents.items():
        if start is None or not _START_INFO.fullmatch(base_name(path)):
            continue
        info = infos.get(os.path.dirname(path))
        # An empty `start_info` will never give a mark, so its `info.json` need not be waited for.
        has_started |= info is not None or not start
        if info and start.get("collectionTimeBegin"):
            marks.add(_mark(msgspec.json.encode([info, start], order="sorted")))
            booted_at = _boot_time(start)
    return Origin(tuple(sorted(marks)[:MAX_MARKS]), next(iter(hosts), ""), booted_at, has_started)


def _document(root: Path, path: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError), open_below(root, path) as descriptor:
        return msgspec.json.decode(as_text(os.read(descriptor, _MAX_SIDECAR_BYTES)), type=dict[str, Any])
    return None


def _boot_time(start: dict[str, Any]) -> float | None:
    """Return the start's time of day less the time since the boot. The file has them in us and ns."""
    try:
        return int(start["collectionTimeBegin"]) / 1e6 - int(start["clockMonotonicRaw"]) / 1e9
    except (KeyError, ValueError, TypeError, OverflowError):
        return None


def _mark(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def content_marks(root: Path, files: RunFiles) -> list[str]:
    """Return the mark of a run's parsed output, if it has any.

    It is made from the main file alone, so that a database is known again when it is given without its
    folder, and from the rank that the names state.
    """
    databases = _databases(files.parsed)
    texts = sorted((path for path in files.parsed if _MAIN_TEXT.fullmatch(base_name(path))), reverse=True)
    for path in (*databases, *texts):
        # A database states its rank in its own name, and a text export in that of the worker's rank file.
        names = [path] if databases else sorted(files.worker)
        ranks = [match[1] for name in names if (match := _RANK_IN_NAME.search(base_name(name)))]
        with suppress(OSError):
            size, head, tail = _ends_of(root, path)
            middle = _read(root, path, size // 2, _SAMPLE_BYTES)
            return [_mark(f"{size} {ranks}".encode() + head + middle + tail)]
    return []


def _databases(parsed: list[str]) -> list[str]:
    """Return the databases that hold a profile. `analysis.db` holds only sums."""
    return sorted(path for path in parsed if path.endswith(".db") and base_name(path) != "analysis.db")


def _host_in_database(root: Path, parsed: list[str]) -> str:
    for path in _databases(parsed):
        uri = f"{(root / path).absolute().as_uri()}?mode=ro&immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
            rows = database.execute("SELECT hostName FROM HOST_INFO LIMIT 2").fetchall()
            if len(rows) == 1 and isinstance(rows[0][0], str):
                return rows[0][0]
    return ""


def _host_in_name(run: Path) -> str:
    for name in reversed(run.parts[-3:]):
        if match := _WORKER_NAME.fullmatch(name):
            return match[1]
    return ""


def _declared_size(head: bytes) -> int:
    """Return the size that an SQLite header promises."""
    if len(head) < _SQLITE_HEADER.size:
        return _SQLITE_HEADER.size
    page_size, pages = _SQLITE_HEADER.unpack_from(head)
    if page_size == 1:
        page_size = 65_536  # This does not fit in the field.
    return max(int(page_size * pages), _SQLITE_HEADER.size)


def _rank_files(run: Path) -> set[str]:
    return {path.name for path in run.parent.glob("profiler_info_*.json")}


def _devices(run: Path) -> set[str]:
    return {path.name for path in run.glob("device_*")}


def _same_as_far_as_both_go(root: Path, path: str, other_root: Path, other_path: str) -> bool:
    """Compare two files at the start and at the end of the shorter. One that is gone agrees."""
    try:
        length = min((root / path).lstat().st_size, (other_root / other_path).lstat().st_size)
        size = min(length, _SAMPLE_BYTES)
        return all(
            _read(root, path, offset, size) == _read(other_root, other_path, offset, size)
            for offset in {0, length - size}
        )
    except FileNotFoundError:
        return True
    except OSError:
        return False


def _ends_of(root: Path, path: str) -> tuple[int, bytes, bytes]:
    """Return a file's size, its first bytes and its last bytes."""
    with open_below(root, path) as descriptor:
        size = os.fstat(descriptor).st_size
        tail = os.pread(descriptor, _SAMPLE_BYTES, max(size - _SAMPLE_BYTES, 0))
        return size, os.pread(descriptor, _SAMPLE_BYTES, 0), tail


def _read(root: Path, path: str, offset: int, size: int) -> bytes:
    with open_below(root, path) as descriptor:
        return os.pread(descriptor, size, offset)
