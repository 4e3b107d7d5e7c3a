"""Finding runs and their files. No link is followed, and only regular files are listed or read."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msprof_agent.records.streams import is_parser_output, is_rank_file, is_record_file, is_run_name

MAX_DEPTH = 32
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")
OnError = Callable[[OSError], object]

_RUN_PART = re.compile(r"host|device_\d+")


def entries(folder: str | Path, on_error: OnError | None = None) -> tuple[list[str], list[str]]:
    """The names of a folder's folders, and of its regular files."""
    folders, files = [], []
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.name)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)
    return sorted(folders), files


def find_runs(root: Path, on_error: OnError | None = None) -> Iterator[str]:
    """The outermost run folders, relative to `root`; the empty string if `root` is itself one."""

    def search(relative: str, depth: int) -> Iterator[str]:
        folder = os.path.join(root, relative)
        folders, files = entries(folder, on_error)
        if not any(map(is_run_name, folders)) and _holds_a_run(folder, folders, files, on_error):
            yield relative
        elif depth < MAX_DEPTH:
            for name in folders:
                if is_run_name(name):
                    yield os.path.join(relative, name)
                elif not is_parser_output(name):
                    yield from search(os.path.join(relative, name), depth + 1)

    return search("", 0)


def runs_and_archives(path: Path, on_error: OnError | None) -> tuple[Path, list[str], list[Path]]:
    """What a path that someone gave to `import` holds: a root, the runs below it, and archives."""
    path = path.resolve()
    if not path.is_dir():
        return path.parent, [], [path]
    root, runs = (
        (path.parent, [path.name]) if is_run_name(path.name) else (path, list(find_runs(path, on_error)))
    )
    if runs == [""]:
        root, runs = path.parent, [path.name]
    inside = tuple(f"{root / run}/" for run in runs)
    named = (path / name for name in files_below(path, on_error) if name.endswith(ARCHIVE_SUFFIXES))
    return root, runs, [archive for archive in named if not str(archive).startswith(inside)]


def _holds_a_run(folder: str, folders: list[str], files: list[str], on_error: OnError | None) -> bool:
    if any(map(is_record_file, files)):
        return True
    if folders == ["data"]:
        return any(map(is_record_file, entries(os.path.join(folder, "data"), on_error)[1]))
    return any(
        os.path.isdir(os.path.join(folder, name, "data")) for name in filter(_RUN_PART.fullmatch, folders)
    )


def files_below(folder: str | Path, on_error: OnError | None = None, depth: int = MAX_DEPTH) -> Iterator[str]:
    """Relative paths of all that the profiler wrote here, leaving out what Huawei's parser added."""
    folders, files = entries(folder, on_error)
    yield from (name for name in files if not is_parser_output(name))
    for name in folders:
        if depth and not is_parser_output(name):
            inner = files_below(os.path.join(folder, name), on_error, depth - 1)
            yield from (f"{name}/{path}" for path in inner)


def run_files(root: Path, run: str, on_error: OnError | None = None) -> list[str]:
    """A run's files and the rank files beside it, relative to `root`."""
    inside = [f"{run}/{path}" if run else path for path in files_below(root / run, on_error)]
    above = os.path.dirname(run)
    beside = filter(is_rank_file, entries(root / above, on_error)[1]) if run else ()
    return inside + [os.path.join(above, name) for name in beside]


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
