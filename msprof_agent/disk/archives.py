"""Packing folders, and unpacking archives that someone else made."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from msprof_agent.errors import Error
from msprof_agent.protocol.names import is_source_name
from msprof_agent.text import printable, show_size

MAX_UNPACKED_BYTES = 256 * 10**9
MAX_RATIO = 200
"""Of unpacked to packed size, once past `_SMALL_BYTES`. Real records shrink about 5 to 40 times."""
MAX_MEMBERS = 1_000_000
_SMALL_BYTES = 256 * 10**6
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def pack(root: Path, paths: Iterable[str], target: IO[bytes]) -> None:
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for path in paths:
            archive.write(root / path, path)


def unpack(archive: Path, folder: Path, shown_as: str) -> None:
    """Regular files only: links and devices are left out, as they are in a watched folder."""
    limit = min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_RATIO * archive.stat().st_size))
    total = 0
    try:
        for number, (name, size, content) in enumerate(_members(archive), 1):
            total += size
            if total > limit or number > MAX_MEMBERS:
                raise Error(
                    f"{shown_as} unpacks past its limit of {show_size(limit)} or {MAX_MEMBERS:,} files; "
                    "unpack it yourself and import the folder"
                )
            if content is None:
                continue
            path = "/".join(part for part in name.replace("\\", "/").split("/") if part != ".")
            if not is_source_name(path):
                raise Error(f"{shown_as} holds {printable(name[:200])}, which escapes its folder; repack it")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with content, (folder / path).open("wb") as file:
                shutil.copyfileobj(content, file, 1024 * 1024)
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise Error(f"{shown_as} is not a whole .tar.gz or .zip ({cause}); copy or pack it again") from None


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                yield info.filename, info.file_size, None if info.is_dir() else zipped.open(info)
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                yield member.name, member.size, tarred.extractfile(member) if member.isfile() else None
