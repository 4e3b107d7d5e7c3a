"""Checks of the folders that a daemon reads and writes."""

import os
import shutil
from pathlib import Path

from msprof_agent.cli.checks.results import Unadvisable
from msprof_agent.disk.files import Disk
from msprof_agent.disk.folders import check_format
from msprof_agent.disk.runs import find_runs, run_files
from msprof_agent.errors import Error
from msprof_agent.text import count, show_size


def is_writable(folder: Path) -> str:
    """Check that this user can write in the folder, or create it if it is not there yet."""
    existing = _nearest_existing(folder)
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise Error(f"this user cannot write in {existing}; change its owner, or choose another folder")
    return f"{folder} is writable"


def is_ours(folder: Path, kind: str) -> str:
    """Check that a `state` or `store` folder is writable, and in a format that this release reads."""
    seen = is_writable(folder)
    check_format(Disk(folder), folder, kind)
    return seen


def has_room(folder: Path, wanted_bytes: int, setting: str) -> str:
    free = shutil.disk_usage(_nearest_existing(folder)).free
    if free < wanted_bytes:
        raise Unadvisable(
            f"{show_size(free)} is free, of {show_size(wanted_bytes)} wanted; make room, or lower {setting}"
        )
    return f"{show_size(free)} free"


def has_readable_runs(root: Path) -> str:
    """Check that this user can open every file of every run below a watched folder."""
    if not root.is_dir():
        raise Error("there is no such folder; create it, or correct the setting")
    failures: list[OSError] = []
    runs = list(find_runs(root, failures.append))
    for run in runs:
        for path in run_files(root, run, failures.append):
            # The file is really opened, since `os.access` ignores a capability to read.
            try:
                (root / path).open("rb").close()
            except PermissionError as error:
                failures.append(error)
    if failures:
        path = failures[0].filename
        raise Error(f"this user cannot read {path}; add it to the job's group (docs/operations.md)")
    return f"readable, with {count(len(runs), 'run')}"


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))
