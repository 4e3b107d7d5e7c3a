"""Packing folders, and unpacking archives that someone else made.

An archive is known by its first bytes and is read to its very end, where its checksums are. One that is
cut or damaged anywhere is refused whole, since a flipped bit cannot be traced to one file.
"""

import bz2
import errno
import gzip
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard

from msprof_agent.errors import Error
from msprof_agent.protocol.names import is_source_name
from msprof_agent.text import printable, show_size

MAX_UNPACKED_BYTES = 256 * 10**9
MAX_RATIO = 200
"""The most that an archive may grow, once past `_SMALL_BYTES`. Real records shrink about 5 to 40 times."""
MAX_MEMBERS = 1_000_000
_SMALL_BYTES = 256 * 10**6
_CHUNK_BYTES = 1024 * 1024
_MAX_LINK_BYTES = 4096

_READABLE = re.compile(r".*\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zst))", re.IGNORECASE)
_UNREADABLE = re.compile(
    r".*\.(7z|rar|z\d\d|tar\.(lz4?|lzma|z)|(zip|tgz|tar|tar\.\w+)\.(\d+|a[a-z]))", re.IGNORECASE
)
_CHECKPOINT = re.compile(r".*\.(pth?|ckpt)\.tar")
"""PyTorch's checkpoints are often named so, and are no archives."""
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}
"""The function that opens each kind of compressed stream, by the stream's first bytes."""
_ZIP_STARTS = (b"PK\3\4", b"PK\5\6")
"""A zip file begins with a member or, if it has none, with its end."""
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)
"""The libraries raise all of these for an archive that is cut, damaged or encrypted."""
_NOT_THE_ARCHIVES_FAULT = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EIO, errno.EROFS, errno.EFBIG)


class BadArchive(Error):
    """An archive cannot be unpacked."""

    def __init__(self, shown_as: str, cause: str, fix: str) -> None:
        super().__init__(shown_as, cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return "{}: {}; {}".format(*self.args)


@dataclass
class Budget:
    """What an archive, with all the archives inside it, may unpack to."""

    limit: int
    used: int = 0
    members: int = 0

    @classmethod
    def of(cls, archive: Path) -> "Budget":
        return cls(min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_RATIO * archive.stat().st_size)))

    def spend(self, size: int, shown_as: str) -> None:
        """Count one member, or refuse the archive if that passes a limit."""
        if self.used + size > self.limit or self.members >= MAX_MEMBERS:
            cause = f"it unpacks past its limit of {show_size(self.limit)} or {MAX_MEMBERS:,} files"
            raise BadArchive(shown_as, cause, "unpack it yourself and import the folder")
        self.used += size
        self.members += 1


class _Member(NamedTuple):
    """One entry of an archive: a file with content, a link, a hard link, or else a folder or device."""

    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link_to: str | None = None
    copy_of: str | None = None


def is_archive_name(name: str) -> bool:
    return bool(_READABLE.fullmatch(name)) and not _CHECKPOINT.fullmatch(name)


def is_unreadable_archive_name(name: str) -> bool:
    """Say whether this names an archive of a kind that is not read, or one piece of a split archive."""
    return bool(_UNREADABLE.fullmatch(name))


def stem_of(name: str) -> str:
    """Return an archive's name without its endings, for the folder that stands for it."""
    return re.sub(r"(\.tar)?\.\w+$", "", name).strip(".") or "archive"


def pack(root: Path, paths: Iterable[str], target: IO[bytes]) -> None:
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for path in paths:
            archive.write(root / path, path)


def unpack(archive: Path, folder: Path, shown_as: str, budget: Budget | None = None) -> dict[str, str]:
    """Unpack the regular files. Links are not made: they are returned, each with its target."""
    budget = budget or Budget.of(archive)
    links = {}
    try:
        for member in _members(archive):
            path = _path_of(member.name, shown_as)
            if member.copy_of:
                original = folder / _path_of(member.copy_of, shown_as)
                budget.spend(original.stat().st_size, shown_as)
                with original.open("rb") as content:
                    _write(content, folder / path)
                continue
            budget.spend(member.size, shown_as)
            if member.content:
                _write(member.content, folder / path)
            elif member.link_to:
                links[path] = member.link_to
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in _NOT_THE_ARCHIVES_FAULT:
            raise
        detail = (getattr(error, "strerror", None) or str(error)).partition("\n")[0].rstrip(":")
        raise BadArchive(
            shown_as, f"it is not a whole zip or tar archive ({detail})", "copy or pack it again"
        ) from None
    return links


def _path_of(name: str, shown_as: str) -> str:
    """Return a member's name as a relative path. Windows writes it with backslashes."""
    parts = (part for part in name.replace("\\", "/").rstrip("/").split("/") if part != ".")
    path = printable("/".join(parts))
    if path and not is_source_name(path):
        raise BadArchive(
            shown_as, f"it holds {path[:200]}, which escapes its folder", "pack it with relative paths"
        )
    return path


def _write(content: IO[bytes], path: Path) -> None:
    if os.fspath(path) == getattr(content, "name", None):
        return  # A file that was packed twice is a hard link to itself.
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file, _CHUNK_BYTES)


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        magic = file.read(8)
        file.seek(0)
        if magic.startswith(_ZIP_STARTS):
            yield from _zip_members(file)
        else:
            yield from _tar_members(_decompressed(file, magic))


def _decompressed(file: IO[bytes], magic: bytes) -> IO[bytes]:
    for start, open_stream in _DECOMPRESSORS.items():
        if magic.startswith(start):
            stream: IO[bytes] = open_stream(file)
            return stream
    return file


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.filename.endswith(("/", "\\")):
                yield _Member(info.filename)
            elif stat.S_ISLNK(info.external_attr >> 16):  # The upper half holds the Unix mode.
                with archive.open(info) as target:
                    yield _Member(info.filename, link_to=os.fsdecode(target.read(_MAX_LINK_BYTES)))
            else:
                yield _Member(info.filename, info.file_size, archive.open(info))


class _Watched:
    """A stream that remembers its last read. `tarfile` ends in silence at a header that is cut or damaged."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.tell = stream.tell
        self.last = b""

    def read(self, size: int) -> bytes:
        if size > 4 * _CHUNK_BYTES:
            raise tarfile.ReadError("a header is too long")
        self.last = self._stream.read(size)
        return self.last


def _tar_members(stream: IO[bytes]) -> Iterator[_Member]:
    watched: Any = _Watched(stream)
    with tarfile.open(fileobj=watched, mode="r:") as archive:
        for member in archive:
            if member.isfile():
                yield _Member(member.name, member.size, archive.extractfile(member))
            elif member.islnk():
                yield _Member(member.name, copy_of=member.linkname)
            elif member.issym():
                yield _Member(member.name, member.size, link_to=member.linkname)
            else:
                yield _Member(member.name, member.size)
    if watched.last != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it is cut short, or a header is damaged")
    padding = stream.read(_CHUNK_BYTES)
    if padding.strip(b"\0") or stream.read(1):
        raise tarfile.ReadError("something follows its end")
