"""Listing and opening files that someone else made. No link is followed, and only regular files count."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

MAX_DEPTH = 32
OnError = Callable[[OSError], object]


class Listing(NamedTuple):
    """The names in one folder, by what they are."""

    folders: list[str]
    files: list[str]
    links: list[str]


def read_folder(folder: str | Path) -> Listing:
    found = Listing([], [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                found.files.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                found.folders.append(entry.name)
            elif entry.is_symlink():
                found.links.append(entry.name)
    found.folders.sort()
    return found


def or_empty(read: Callable[[], Listing], on_error: OnError | None) -> Listing:
    """A folder that has gone is empty. Any other failure goes to `on_error`, or else is raised."""
    try:
        return read()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)
    return Listing([], [], [])


def files_below(folder: str | Path, on_error: OnError | None = None, depth: int = MAX_DEPTH) -> Iterator[str]:
    """The relative path of every regular file below a folder."""
    listing = or_empty(lambda: read_folder(folder), on_error)
    yield from listing.files
    if depth:
        for name in listing.folders:
            for path in files_below(os.path.join(folder, name), on_error, depth - 1):
                yield f"{name}/{path}"


@contextmanager
def open_below(root: Path, path: str) -> Iterator[int]:
    """A descriptor for a regular file, reached through no link, whatever was swapped in since a listing."""
    *folders, name = path.split("/")
    steps = [(folder, os.O_PATH | os.O_DIRECTORY) for folder in folders] + [(name, os.O_NONBLOCK)]
    descriptor = os.open(root, os.O_PATH | os.O_DIRECTORY)
    try:
        for part, flags in steps:
            inner = os.open(part, flags | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(0, "not a regular file")
        yield descriptor
    finally:
        os.close(descriptor)
