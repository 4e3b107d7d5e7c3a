"""The few file operations that durability rests on, behind one class so that tests can fail each."""

import errno
import os
import zlib
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from msprof_agent.errors import Error

T = TypeVar("T")
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
"""The errors of a full disk. They make a daemon wait, where any other ends it."""
_SYNC_THREADS = 32
_FILES_WORTH_THREADS = 32
"""This many files are synced side by side, so that the file system can commit them together."""
_CHECKSUM_BLOCK_BYTES = 1024 * 1024


class SyncFailed(Error):
    """The kernel may have dropped written pages, so the only safe thing left is to exit and recover."""


class Damaged(Error):
    """A file of ours cannot be read as what it should be."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.cause}); restore it from a backup or move it away"


class Disk:
    """The files below one root folder. Looking at one that is absent gives None or nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: Path) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def folders(self, parent: Path) -> list[str]:
        try:
            with os.scandir(parent) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size(self, path: Path) -> int | None:
        try:
            return path.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def modified(self, path: Path) -> int:
        return path.stat().st_mtime_ns

    def read(self, path: Path, offset: int, size: int) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def write(self, path: Path, offset: int, data: bytes) -> None:
        """Write into a file, which is made if need be. The bytes are not durable until `sync`."""
        descriptor = _open_to_write(path)
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], offset + written)
        finally:
            os.close(descriptor)

    def sync(self, paths: Iterable[Path], *, names: bool = True) -> None:
        """Make these files durable, and their names too unless those are already."""
        files = set(paths)
        _fsync_all(files)
        if names:
            _fsync_all(self._folders_above(files))

    def replace(self, path: Path, data: bytes, *, durable: bool = True) -> None:
        """Replace a file, so that a reader sees all of one content; if `durable`, also after a power cut."""
        if durable:
            self.replace_all({path: data})
        else:
            _write_draft(path, data).replace(path)

    def replace_all(self, contents: Mapping[Path, bytes]) -> None:
        """Replace several files durably, in order. All are written first, so that their syncs cost little."""
        drafts = {path: _write_draft(path, data) for path, data in contents.items()}
        _fsync_all(drafts.values())
        for path, draft in drafts.items():
            draft.replace(path)
        _fsync_all(self._folders_above(drafts))

    def remove(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.unlink()

    def save(self, path: Path, value: object, *, durable: bool = True) -> None:
        self.replace(path, msgspec.json.encode(value), durable=durable)

    def content(self, path: Path) -> bytes | None:
        try:
            return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def load(self, path: Path, model: type[T], *, disposable: bool = False) -> T | None:
        """Read a JSON file, or return None if there is none.

        A damaged file raises `Damaged`, unless it is `disposable`. Then it counts as absent.
        """
        try:
            content = self.content(path)
            if content is None:
                return None
            return msgspec.json.decode(content, type=model)
        except (ValueError, RecursionError, IsADirectoryError) as error:
            if disposable:
                return None
            raise Damaged(path, str(error)) from None

    def _folders_above(self, paths: Iterable[Path]) -> set[str]:
        """Return every folder from these files' own up to the root."""
        folders = set[str]()
        for path in paths:
            folder = os.path.dirname(path)
            while len(folder) >= len(str(self.root)) and folder not in folders:
                folders.add(folder)
                folder = os.path.dirname(folder)
        return folders


def checksum_of(path: Path) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while data := file.read(_CHECKSUM_BLOCK_BYTES):
            crc = zlib.crc32(data, crc)
    return crc


def _write_draft(path: Path, data: bytes) -> Path:
    draft = path.with_name(f".{path.name}.new")
    with open(_open_to_write(draft, os.O_TRUNC), "wb") as file:
        file.write(data)
    return draft


def _open_to_write(path: Path, flags: int = 0) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666)


def _fsync_all(paths: Collection[str | Path]) -> None:
    if len(paths) < _FILES_WORTH_THREADS:
        _fsync_each(paths)
        return
    listed = list(paths)
    shares = [listed[first::_SYNC_THREADS] for first in range(_SYNC_THREADS)]
    with ThreadPoolExecutor(_SYNC_THREADS, "sync") as threads:
        list(threads.map(_fsync_each, shares))


def _fsync_each(paths: Iterable[str | Path]) -> None:
    for path in paths:
        _fsync(path)


def _fsync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        raise SyncFailed(f"cannot sync {path}: {error.strerror}; check the disk, then start again") from None
    finally:
        os.close(descriptor)
