"""Finds the runs in a node's mirror for one pass, with no look at the slices that are known to be full."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from msprof_agent.disk.listing import Listing, read_folder
from msprof_agent.disk.runs import Tree
from msprof_agent.protocol.ledger import Summary
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.listed_files import FullSlices
from msprof_agent.store.node_folder import NodeFolder


def stored_runs(node: NodeFolder, summary: Summary, full: Mapping[str, FullSlices]) -> list[Folder]:
    """Return the runs that are to be decoded. `full` holds the full slices of each run by its path."""
    raw = node.raw
    lister = _Lister(raw, full)
    # Each folder in `raw/` mirrors one of the places that the agent watches, and is searched as that was.
    paths = [
        f"{place}/{run}".rstrip("/")
        for place in node.disk.folders(raw)
        for run in Tree(raw / place, lister=lister.list).runs()
    ]
    repeats = {run.path for run in summary.runs if run.is_repeat}
    superseded = set(summary.superseded)
    tree = Tree(raw, lister=lister.list)
    runs = []
    for path in paths:
        if path not in repeats:
            files = [file for file in tree.files_of(path).kept if file not in superseded]
            runs.append(Folder(raw, path, files, full.get(path)))
    return runs


class _Lister:
    """Reads each folder once, and leaves the full slices out of its listing."""

    def __init__(self, raw: Path, full: Mapping[str, FullSlices]) -> None:
        self._listings: dict[str, Listing] = {}
        self._left_out: dict[str, set[str]] = defaultdict(set)
        for slices in full.values():
            for folder, names in slices.names_by_folder():
                self._left_out[os.path.normpath(raw / folder)].update(names)

    def list(self, path: str) -> Listing:
        path = os.path.normpath(path)
        if path not in self._listings:
            listing = read_folder(path)
            left_out = self._left_out[path]
            files = [name for name in listing.files if name not in left_out]
            self._listings[path] = Listing(listing.folders, files, listing.links)
        return self._listings[path]
