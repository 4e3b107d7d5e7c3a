"""Listing and opening files that someone else made. No link is followed, and only regular files count."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

MAX_DEPTH = 32
"""Folders that lie deeper than this below a root are not searched."""
_MAX_OPEN_FOLDERS = 64
"""A dump can have thousands of folders, and a process may have only so many descriptors."""
_AS_FOLDER = os.O_PATH | os.O_DIRECTORY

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
    """Return a listing, which is empty if the folder has gone. Other failures go to `on_error`, if given."""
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
    """Yield the relative path of every regular file below a folder."""
    listing = or_empty(lambda: read_folder(folder), on_error)
    yield from listing.files
    if depth:
        for name in listing.folders:
            for path in files_below(os.path.join(folder, name), on_error, depth - 1):
                yield f"{name}/{path}"


class Folders:
    """It opens the folders below a root through no link, each of them once, and closes them at its exit."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._descriptors: dict[str, int] = {}

    def __enter__(self) -> "Folders":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_all()

    def locate(self, path: str) -> tuple[int, str]:
        """Return a descriptor for the folder that holds a path, and the path's name in it."""
        folder, _, name = path.rpartition("/")
        if folder not in self._descriptors:
            if len(self._descriptors) >= _MAX_OPEN_FOLDERS:
                self._close_all()
            self._descriptors[folder] = self._open(folder)
        return self._descriptors[folder], name

    def _open(self, folder: str) -> int:
        if not folder:
            return os.open(self._root, _AS_FOLDER)
        above, name = self.locate(folder)
        return os.open(name, _AS_FOLDER | os.O_NOFOLLOW, dir_fd=above)

    def _close_all(self) -> None:
        while self._descriptors:
            _, descriptor = self._descriptors.popitem()
            os.close(descriptor)


def open_regular(folder: int, name: str) -> tuple[int, os.stat_result]:
    """Open a regular file in a folder, and return its descriptor and its status. The caller closes it."""
    # Without `O_NONBLOCK`, opening a pipe would wait for its writer.
    descriptor = os.open(name, os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "not a regular file")
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, status


@contextmanager
def open_below(root: Path, path: str) -> Iterator[int]:
    """Give a regular file's descriptor, reached through no link, whatever was swapped in since a listing."""
    with Folders(root) as folders:
        descriptor, _ = open_regular(*folders.locate(path))
    try:
        yield descriptor
    finally:
        os.close(descriptor)
