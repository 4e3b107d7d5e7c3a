"""Where an imported run goes: onto its twin if the capture holds one, and else to a free place.

A run's *twin* is a stored run of which it is a copy, or an earlier or later state. A *shelf* is the folder
below a node's `raw/` in which a run lies, beside the files of its worker.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from msprof_agent.disk.identity import Origin, content_marks, contents_agree, origin_of
from msprof_agent.disk.inputs import FoundRun
from msprof_agent.disk.runs import Tree, is_cluster_database, is_rank_file
from msprof_agent.protocol import completeness
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.store.copying import begins_with_stored
from msprof_agent.store.layout import Store

ROOT = "import"
"""Imported runs lie in this folder of a node's `raw/`."""


@dataclass(frozen=True)
class PlacedRun:
    """A run that the capture holds."""

    node: str
    path: str
    """Its path below the node's `raw/`."""
    is_launcher: bool
    """Whether its process used no device, as one that only starts the workers."""


class Places:
    """Knows every run of one capture, and finds the place for another."""

    def __init__(self, store: Store, capture: str) -> None:
        self._store = store
        self._capture = capture
        self._by_node: dict[str, dict[str, PlacedRun]] = defaultdict(dict)
        self._by_mark: dict[str, list[PlacedRun]] = defaultdict(list)
        for node in store.own_nodes(capture):
            tree = Tree(store.node(capture, node).raw)
            for path in tree.runs():
                run = FoundRun(tree.root, path, tree.files_of(path), shelf="")
                self.add(node, path, run, origin_of(run.root, path, run.files))

    def of_node(self, node: str) -> dict[str, PlacedRun]:
        """Return a node's runs by their paths."""
        return self._by_node[node]

    def add(self, node: str, path: str, run: FoundRun, origin: Origin) -> None:
        own_names = [name.removeprefix(f"{run.run}/") for name in run.files.raw]
        placed = PlacedRun(node, path, completeness.is_launcher(own_names) and not run.files.is_parsed)
        self._by_node[node][path] = placed
        for mark in {*origin.marks, *content_marks(run.root, run.files)}:
            self._by_mark[mark].append(placed)

    def twin_of(self, run: FoundRun, origin: Origin) -> PlacedRun | None:
        for mark in origin.marks:
            for placed in self._by_mark[mark]:
                raw = self._store.node(self._capture, placed.node).raw
                if run.files.is_parsed or contents_agree(run.root, run.run, raw, placed.path, run.files):
                    return placed
        return None

    def free_path(self, run: FoundRun, origin: Origin, ledger: Ledger) -> str:
        """Return where a run with no twin goes: on the first shelf on which nothing contradicts it."""
        shelves = self._shelves_to_try(run, origin, ledger.node)
        shelf = next(shelf for shelf in shelves if self._fits(run, origin, shelf, ledger))
        return f"{shelf}/{run.name}"

    def _shelves_to_try(self, run: FoundRun, origin: Origin, node: str) -> Iterator[str]:
        if not origin.marks:
            # A run that states nothing is known again only by its name and its bytes.
            for path in self._by_node[node]:
                if os.path.basename(path) == run.name:
                    yield os.path.dirname(path)
        shelf = run.shelf
        if is_cluster_database(run.name):
            # Beside other runs it would be taken for their summary.
            shelf = f"cluster-{zlib.crc32(''.join(origin.marks).encode()):08x}"
        yield f"{ROOT}/{shelf}".rstrip("/")
        for number in count(2):
            yield f"{ROOT}/copy-{number}/{shelf}".rstrip("/")

    def _fits(self, run: FoundRun, origin: Origin, shelf: str, ledger: Ledger) -> bool:
        # A run with marks and no twin is another than the one of its name.
        if origin.marks and f"{shelf}/{run.name}" in self._by_node[ledger.node]:
            return False
        names = {path: run.name_of(path) for path in run.files.kept}
        # Rank files speak for every run on their shelf, so two workers must not share one.
        own_rank_files = set(filter(is_rank_file, names.values()))
        on_shelf = self._store.disk.names(self._store.node(self._capture, ledger.node).raw / shelf)
        other_rank_files = {name for name in on_shelf if is_rank_file(name)} - own_rank_files
        if own_rank_files and other_rank_files:
            return False
        return all(
            begins_with_stored(run.root, path, ledger.sources.get(f"{shelf}/{name}"))
            for path, name in names.items()
        )
