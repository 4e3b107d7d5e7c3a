"""The few file operations that durability rests on, behind one class so that tests can fail each."""

import errno
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from msprof_agent.errors import Error

T = TypeVar("T")
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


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
    """Files below one root folder."""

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
        """Not durable until `sync`."""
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
        for path in (*map(str, files), *self._folders_above(files if names else ())):
            _fsync(path)

    def replace(self, path: Path, data: bytes, *, durable: bool = True) -> None:
        """A reader sees the old content or the new. If `durable`, so does one after a power cut."""
        if durable:
            self.replace_all({path: data})
        else:
            _write_draft(path, data).replace(path)

    def replace_all(self, contents: Mapping[Path, bytes]) -> None:
        """Replace several files durably, in order. All are written first, so that their syncs cost little."""
        drafts = {path: _write_draft(path, data) for path, data in contents.items()}
        for draft in drafts.values():
            _fsync(draft)
        for path, draft in drafts.items():
            draft.replace(path)
        for folder in self._folders_above(drafts):
            _fsync(folder)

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
        """None if there is no such file, or if a `disposable` one, which can be done without, is damaged."""
        try:
            content = self.content(path)
            return None if content is None else msgspec.json.decode(content, type=model)
        except (ValueError, RecursionError, IsADirectoryError) as error:
            if disposable:
                return None
            raise Damaged(path, str(error)) from None

    def _folders_above(self, paths: Iterable[Path]) -> set[str]:
        """Every folder from these files' own up to the root."""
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
        while data := file.read(1024 * 1024):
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


def _fsync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        raise SyncFailed(f"cannot sync {path}: {error.strerror}; check the disk, then start again") from None
    finally:
        os.close(descriptor)
