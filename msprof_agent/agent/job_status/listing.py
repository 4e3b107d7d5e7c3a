"""Finding the status files and dump pipes below a folder."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from msprof_agent.watch.status_file import NAME_PREFIX

MAX_DEPTH = 16
MAX_ENTRIES = 200_000
PIPE_SUFFIX = ".pipe"


@dataclass
class StatusListing:
    """What lies below one folder, by relative path. No link is followed."""

    status_files: list[str] = field(default_factory=list)
    pipes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def list_status_folder(root: Path) -> StatusListing:
    """Look at the shallow folders first, so that a large tree cannot hide the files beside it."""
    listing = StatusListing()
    folders = deque([""])
    entries_seen = 0
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(root / folder) as entries:
                for entry in entries:
                    entries_seen += 1
                    if entries_seen > MAX_ENTRIES:
                        listing.problems.append(
                            f"{root} has over {MAX_ENTRIES} entries; give a smaller folder"
                        )
                        return listing
                    if entry.is_dir(follow_symlinks=False):
                        if folder.count("/") < MAX_DEPTH:
                            folders.append(f"{folder}{entry.name}/")
                    elif entry.name.startswith(NAME_PREFIX) and entry.name.endswith(".log"):
                        listing.status_files.append(folder + entry.name)
                    elif entry.name.endswith(PIPE_SUFFIX):
                        listing.pipes.append(folder + entry.name)
        except FileNotFoundError:
            continue  # A job makes its folder when it starts.
        except OSError as error:
            listing.problems.append(
                f"cannot look in {root / folder}: {error.strerror}; let the agent read it"
            )
    return listing
