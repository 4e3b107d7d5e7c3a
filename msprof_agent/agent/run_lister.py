"""Lists a run's files for an agent, which does so every second or two."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from msprof_agent.agent.reading import lasting
from msprof_agent.disk.listing import Listing, OnError, read_folder
from msprof_agent.disk.runs import RunFiles, Tree, landmarks

CROWD = 1000
"""A folder with more files than this is too costly to list each time."""
_STALE_SECONDS = 2.0
"""A crowded folder that keeps changing is listed only this often."""


class _Crowded(NamedTuple):
    """The names in a crowded folder that matter to a run, with the folder's change time then."""

    listing: Listing
    stamp: int
    listed_at: float


class RunLister:
    """The folder above a run is listed for its rank files, and may hold any number of checkpoints too.

    The listing of such a folder is kept while the folder is unchanged, and for two seconds in any case.
    """

    def __init__(self) -> None:
        self._crowded: dict[str, _Crowded] = {}

    def files_of(self, root: Path, run: str, on_error: OnError = lambda _: None) -> RunFiles:
        above = os.path.join(root, os.path.dirname(run))

        def lister(folder: str) -> Listing:
            if run and folder == above:
                return self._listing_above(folder)
            return read_folder(folder)

        files = Tree(root, on_error, lister).files_of(run)
        if not files.kept and above in self._crowded:
            self._crowded.pop(above, None)
            # The run may be a database that is newer than the listing.
            return Tree(root, on_error, lister).files_of(run)
        return files

    def _listing_above(self, folder: str) -> Listing:
        stamp = os.stat(folder).st_ctime_ns
        kept = self._crowded.get(folder)
        if kept and (kept.stamp == stamp or time.monotonic() - kept.listed_at < _STALE_SECONDS):
            return kept.listing
        stamp = lasting(stamp)
        listing = read_folder(folder)
        if len(listing.files) > CROWD:
            listing = landmarks(listing)
            self._crowded[folder] = _Crowded(listing, stamp, time.monotonic())
        return listing
