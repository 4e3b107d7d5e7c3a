"""The files of one run during one pass, with their sizes.

A long run has thousands of slices, of which only each stream's last still grows. So the others are
remembered as `FullSlices` from pass to pass, and nothing is asked of the disk about them again.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import msgspec

from msprof_agent.disk.slices import Piece
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import (
    DONE,
    base_name,
    device_of,
    dictionary_of,
    latest_first,
    slice_of,
    split_generation,
)

MAX_SIDECAR_BYTES = 16 * 1024 * 1024


class FullSlices(msgspec.Struct):
    """The slices of a run that will not grow: each has the size that its `.done` states, and a successor."""

    sizes: dict[str, dict[int, int]] = {}
    """For each stream, the size of each full slice by the slice's number."""
    total_bytes: int = 0
    """The bytes of these slices and of their `.done` files."""

    def names_by_folder(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the folder of each stream, with the names of its full slices and of their `.done` files."""
        for stream, sizes in self.sizes.items():
            folder, stem = os.path.split(stream)
            slices = [f"{stem}.slice_{number}" for number in sizes]
            yield folder, slices + [name + DONE for name in slices]


class ListedFiles:
    """The files of one run. Every path is relative to `root`."""

    def __init__(self, root: Path, run: str, paths: Iterable[str], full: FullSlices) -> None:
        """`paths` names every file but the full slices and their `.done` files."""
        self.root = root
        self.run = run
        self.name = base_name(run) or root.name
        self._full = full
        self.sizes = {path: os.path.getsize(f"{root}/{path}") for path in paths}
        self.size = sum(self.sizes.values()) + full.total_bytes
        self.current = latest_first(self.sizes)
        """Where the latest generation of each file is stored, by the file's plain name."""

    @cached_property
    def streams(self) -> dict[str, list[Piece]]:
        """Each stream's slices in order, the full ones too. Every generation of a replaced slice is read."""
        found = defaultdict(list)
        for stream, sizes in self._full.sizes.items():
            found[stream] = [(number, 0, f"{stream}.slice_{number}", size) for number, size in sizes.items()]
        for path, size in self.sizes.items():
            plain_path, generation = split_generation(path)
            if not path.endswith(DONE) and (numbered := slice_of(plain_path)):
                found[numbered.stream].append((numbered.number, generation, path, size))
        return {
            stream: [(path, size) for _, _, path, size in sorted(slices)]
            for stream, slices in sorted(found.items())
        }

    def full_slices(self) -> FullSlices:
        """Return the slices that were known to be full, and those that have become so since."""
        sizes = {stream: dict(known) for stream, known in self._full.sizes.items()}
        total_bytes = self._full.total_bytes
        for path, size in self.sizes.items():
            numbered = slice_of(path)
            # A number that is written with leading zeros would not give the file's name back.
            if numbered and str(numbered) == path and self._is_full(path, numbered.stream):
                sizes.setdefault(numbered.stream, {})[numbered.number] = size
                total_bytes += size + self.sizes[path + DONE]
        return FullSlices(sizes, total_bytes)

    def device_of(self, path: str) -> int | None:
        """Return the device that a file belongs to, or None for the host's files."""
        return device_of(path.removeprefix(f"{self.run}/"))

    def read(self, plain_path: str) -> bytes:
        """Return the latest generation of a small file."""
        path = self.current[plain_path]
        with open(f"{self.root}/{path}", "rb", buffering=0) as file:
            return file.read(min(self.sizes[path], MAX_SIDECAR_BYTES))

    def _is_full(self, path: str, stream: str) -> bool:
        last_path, _ = self.streams[stream][-1]
        # The profiler appends to a dictionary after it has written the `.done`.
        if path == last_path or dictionary_of(path) or path + DONE not in self.sizes:
            return False
        return done_size(self.read(path + DONE)) == self.sizes[path]
