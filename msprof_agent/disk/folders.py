"""Taking a folder into use: its format version, and its lock."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from msprof_agent.disk.files import Disk
from msprof_agent.errors import Error

FORMAT_FILE = "format.json"
VERSIONS = {"state": 1, "spool": 1, "store": 1, "journal": 1, "shared": 1}


class Format(msgspec.Struct):
    """The content of a folder's `format.json`."""

    kind: str
    version: int


def check_format(disk: Disk, folder: Path, kind: str) -> bool:
    """Say whether a folder is marked as `kind`. One of another kind or a later version is refused."""
    found = disk.load(folder / FORMAT_FILE, Format)
    if found and found.kind != kind:
        raise Error(f"{folder} holds a {found.kind}, not a {kind}; choose another folder")
    if found and found.version > VERSIONS[kind]:
        raise Error(
            f"{folder} has {kind} format {found.version}, and this release reads up to {VERSIONS[kind]}; "
            "upgrade msprof-agent"
        )
    return found is not None


def claim_formats(disk: Disk, folders: dict[str, Path]) -> None:
    """Check every folder, and only then mark the new ones."""
    unmarked = [kind for kind, folder in folders.items() if not check_format(disk, folder, kind)]
    for kind in unmarked:
        disk.save(folders[kind] / FORMAT_FILE, Format(kind, VERSIONS[kind]))


@contextmanager
def locked(folder: Path, busy: str | None = None, name: str = "lock") -> Iterator[None]:
    """Hold a folder's lock. If it is taken, fail with `busy`, or wait when there is no such message."""
    operation = fcntl.LOCK_EX
    if busy:
        operation |= fcntl.LOCK_NB
    with (folder / name).open("a") as file:
        try:
            fcntl.flock(file, operation)
        except BlockingIOError:
            raise Error(f"{folder} is in use by {busy}") from None
        yield


def is_locked(folder: Path) -> bool:
    """Say whether some process holds a folder's lock at this moment."""
    try:
        with (folder / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
