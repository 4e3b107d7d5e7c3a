"""What lay in the watched folders when a capture started. It stays out unless it grows."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msprof_agent.agent.run_lister import RunLister
from msprof_agent.agent.state import Before, key_of
from msprof_agent.agent.survey import Sighting
from msprof_agent.disk.listing import files_below
from msprof_agent.disk.runs import RunFiles, is_rank_file
from msprof_agent.protocol.entries import MAX_SOURCE_BYTES
from msprof_agent.records.sidecars import has_ended
from msprof_agent.records.streams import Slice, base_name, first_slices, is_record_file, slice_of
from msprof_agent.text import printable

NOTHING_YET = -1
"""The signature and progress of a run that `existing` asks for. Whatever it holds then counts as growth."""


@dataclass
class RunState:
    """How far a run had come at one moment."""

    files: RunFiles
    signature: int
    progress: int
    """A number that rises when the run is written to, but not when it is copied or its slices age out."""

    @classmethod
    def read(cls, lister: RunLister, root: Path, run: str) -> "RunState":
        files = lister.files_of(root, run)
        rank_files = [path for path in files.worker if is_rank_file(base_name(path))]
        return cls(files, signature(root, [*files.raw, *rank_files]), _progress(root, files.raw))

    def has_grown_since(self, before: Before) -> bool:
        if before.progress is None:  # Release 1.0 took the stock.
            return self.signature != before.signature
        return self.progress > before.progress


def as_before(sighting: Sighting, state: RunState, *, existing: bool) -> Before:
    """Return what to remember of a run that is there at the start.

    With `existing` nothing counts as old, but slices that had aged out still are no loss.
    """
    before = Before(signature=state.signature, marks=sighting.origin.marks)
    has_finished = sighting.is_whole if sighting.is_parsed else has_ended(state.files.raw)
    if has_finished and not existing:
        before.ended = True
        return before
    before.first_slices = first_slices(map(printable, state.files.raw))
    before.progress = state.progress
    if existing or sighting.is_parsed:
        before.signature = NOTHING_YET
        before.progress = NOTHING_YET
    return before


def stock_of_dumps(root: Path) -> dict[str, Before]:
    """Return the state of each file in a dump folder."""
    paths = files_below(root, lambda _: None)
    return {key_of(root.name, path): Before(signature=signature(root, [path])) for path in paths}


def signature(root: Path, paths: Iterable[str]) -> int:
    """Return a number that changes when any of these files is written, and stays when they are moved."""
    total = 0
    for path in paths:
        with suppress(OSError):
            status = os.lstat(f"{root}/{path}")
            total += status.st_size + status.st_mtime_ns
    return total % 2**63


def _progress(root: Path, paths: list[str]) -> int:
    """Add up how far each stream has come. A later slice outweighs any size of an earlier one."""
    last_slices: dict[str, tuple[int, str]] = {}
    for path in paths:
        if is_record_file(base_name(path)):
            stream, number = slice_of(path) or Slice(path, 0)
            last_slices[stream] = max(last_slices.get(stream, (number, path)), (number, path))
    total = int(has_ended(paths))
    for number, path in last_slices.values():
        with suppress(OSError):
            total += number * MAX_SOURCE_BYTES + os.lstat(f"{root}/{path}").st_size
    return min(total, 2**63 - 1)
