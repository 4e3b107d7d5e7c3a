"""Takes runs into the mirror, as an agent would have sent them, and each of them once."""

import os
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msprof_agent.disk.identity import Origin, content_marks, contents_agree, origin_of
from msprof_agent.disk.inputs import FoundRun
from msprof_agent.disk.runs import Tree, is_cluster_database, is_rank_file
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol import completeness
from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.entries import Close, Gap, Open, digest_of
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.protocol.names import as_node_name
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.problems import MAX_LISTED, Problem
from msprof_agent.protocol.requests import Imported
from msprof_agent.records.sidecars import has_ended
from msprof_agent.records.streams import DONE, first_slices
from msprof_agent.store.allocator import keep_freed_memory
from msprof_agent.store.copying import RunCopy, begins_with_stored
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Mirror
from msprof_agent.store.undo import all_or_nothing
from msprof_agent.store.unpacking import Unpacker

ROOT = "import"
Progress = Callable[[str], None]


def import_runs(store: Store, capture: str, paths: Sequence[Path], progress: Progress) -> Imported:
    plan = store.plan(capture)
    is_collected = not plan.imported if plan else bool(store.own_nodes(capture))
    if is_collected:
        raise UsageError(f"{capture} was collected by agents; import under another name")
    keep_freed_memory()
    store.clear_scratch()
    with store.scratch() as scratch:
        found = Unpacker(scratch, progress)
        found.search(paths)
        refused = [f"{problem.source}: {problem.cause}; {problem.fix}" for problem in found.left_out]
        if not found.runs:
            advice = "give the profiler's output folders, any folder above them, or archives of them"
            raise Error("; ".join(refused[:3]) or f"no run in {', '.join(found.given)}; {advice}")
        with all_or_nothing(store, capture):
            importer = _Importer(store, capture)
            importer.result.skipped = [*refused, *found.skipped]
            # Raw runs go first, since parsed output may be that of one of them.
            for number, run in enumerate(sorted(found.runs, key=lambda run: run.files.is_parsed), 1):
                progress(f"copying run {number} of {len(found.runs)}")
                importer.take(run)
            importer.close(found.given, found.left_out)
    return importer.result


@dataclass
class _StoredRun:
    """A run that the capture holds."""

    node: str
    path: str
    """Its path below the node's `raw/`."""
    origin: Origin
    is_launcher: bool


class _Importer:
    """One import into one capture, which may already hold runs."""

    def __init__(self, store: Store, capture: str) -> None:
        self._store = store
        self._capture = capture
        self._mirror = Mirror(store, time.time)
        self._plan = store.own_plan(capture) or Plan(time.time(), imported=True, stopped_at=time.time())
        self._stored: dict[str, dict[str, _StoredRun]] = defaultdict(dict)
        self._by_mark: dict[str, list[_StoredRun]] = defaultdict(list)
        self._unfinished: dict[str, set[str]] = {}
        """For each node that this import has touched, the runs that were not seen to end."""
        self.result = Imported()
        store.save_plan(capture, self._plan)
        for node in store.own_nodes(capture):
            tree = Tree(store.node(capture, node).raw)
            for path in tree.runs():
                self._remember(node, path, FoundRun(tree.root, path, tree.files_of(path), ""))

    def take(self, run: FoundRun) -> None:
        origin = origin_of(run.root, run.run, run.files)
        twin = self._twin_of(run, origin)
        if twin and run.files.is_parsed and os.path.basename(twin.path) != run.name:
            self.result.known_runs += 1
            return
        ledger = self._open(twin.node if twin else as_node_name(origin.host))
        path = twin.path if twin else self._free_path(run, origin, ledger)
        if path in self._stored[ledger.node]:
            self.result.known_runs += 1
        else:
            self.result.runs += 1
            self._remember(ledger.node, path, run, origin)
        RunCopy(self._mirror, ledger, run, path).copy()
        if note := completeness.left_on_purpose(run.files.left):
            ledger.note(note)
        if not run.files.is_parsed:
            self._judge(ledger, path)

    def close(self, given: list[str], left_out: list[Problem]) -> None:
        for node, unfinished in self._unfinished.items():
            ledger = self._mirror.ledger(self._capture, node)
            self._report_lone_launchers(ledger)
            counts = len(ledger.sources), digest_of(ledger.sources), len(ledger.gaps)
            self._mirror.apply(Close(self._capture, node, *counts, sorted(unfinished)))
        self._mirror.checkpoint()
        # What an earlier import left out of these same places has just been looked at again.
        places = tuple(f"{path}/" for path in given)
        earlier = [problem for problem in self._plan.left_out if not f"{problem.source}/".startswith(places)]
        self._plan.left_out = [*earlier, *left_out][: 10 * MAX_LISTED]
        self._plan.nodes = self._store.own_nodes(self._capture)
        self._store.save_plan(self._capture, self._plan)

    def _open(self, node: str) -> Ledger:
        ledger = self._mirror.ledger(self._capture, node)
        if node not in self._unfinished:
            self._unfinished[node] = set(ledger.close.unfinished if ledger.close else ())
            self._mirror.apply(Open(self._capture, node, Command(Type.START, capture=self._capture)))
        return ledger

    def _remember(self, node: str, path: str, run: FoundRun, origin: Origin | None = None) -> None:
        origin = origin or origin_of(run.root, run.run, run.files)
        is_launcher = completeness.is_launcher([name.removeprefix(f"{run.run}/") for name in run.files.raw])
        stored = _StoredRun(node, path, origin, is_launcher and not run.files.is_parsed)
        self._stored[node][path] = stored
        for mark in {*origin.marks, *content_marks(run.root, run.files)}:
            self._by_mark[mark].append(stored)

    def _twin_of(self, run: FoundRun, origin: Origin) -> _StoredRun | None:
        """The stored run of which this is a copy, or an earlier or later state."""
        for mark in origin.marks:
            for stored in self._by_mark[mark]:
                raw = self._store.node(self._capture, stored.node).raw
                if run.files.is_parsed or contents_agree(run.root, run.run, raw, stored.path, run.files):
                    return stored
        return None

    def _free_path(self, run: FoundRun, origin: Origin, ledger: Ledger) -> str:
        """Where a run with no twin goes: the first place in which nothing stored contradicts it."""
        raw = self._store.node(self._capture, ledger.node).raw
        names = {path: run.name_of(path) for path in run.files.kept}
        rank_files = set(filter(is_rank_file, names.values()))

        def fits(shelf: str) -> bool:
            if origin.marks and f"{shelf}/{run.name}" in self._stored[ledger.node]:
                return False
            others = set(filter(is_rank_file, self._store.disk.names(raw / shelf)))
            if rank_files and not others <= rank_files:
                return False
            return all(
                begins_with_stored(run.root, path, ledger.sources.get(f"{shelf}/{name}"))
                for path, name in names.items()
            )

        return f"{next(filter(fits, self._shelves(run, origin, ledger.node)))}/{run.name}"

    def _shelves(self, run: FoundRun, origin: Origin, node: str) -> Iterator[str]:
        if not origin.marks:
            # A run that states nothing is known again only by its name and its bytes.
            yield from (
                os.path.dirname(path) for path in self._stored[node] if os.path.basename(path) == run.name
            )
        shelf = run.shelf
        if is_cluster_database(run.name):
            # Beside other runs it would be taken for their summary.
            shelf = f"cluster-{zlib.crc32(''.join(origin.marks).encode()):08x}"
        yield f"{ROOT}/{shelf}".rstrip("/")
        yield from (f"{ROOT}/copy-{number}/{shelf}".rstrip("/") for number in count(2))

    def _judge(self, ledger: Ledger, path: str) -> None:
        """Record what the run lacks, now that this copy has been added to any earlier ones."""
        names = [name for name in ledger.sources if name.startswith(f"{path}/")]
        # Slices age out with their `.done`, so a stream may begin at any number.
        firsts = first_slices(name.removesuffix(DONE) for name in names)
        if any(firsts.values()):
            ledger.note(f"{path} does not begin at slice 0, as when the profiler has aged out its first")
        problems = list(completeness.lost_slices(names, firsts))
        if completeness.has_no_data(names) and not self._stored[ledger.node][path].is_launcher:
            problems.append(completeness.no_data(path))
        explained = {gap.source for gap in ledger.gaps}
        for problem in problems:
            if problem.source not in explained:
                self._mirror.apply(Gap.of(self._capture, ledger.node, problem))
        # Release 1.0 listed an unfinished run by its bare name.
        self._unfinished[ledger.node] -= {path, os.path.basename(path)}
        if not has_ended(names):
            self._unfinished[ledger.node].add(path)

    def _report_lone_launchers(self, ledger: Ledger) -> None:
        runs = self._stored[ledger.node].values()
        gaps = {Gap.of(self._capture, ledger.node, completeness.no_device(run.path)) for run in runs}
        if all(run.is_launcher for run in runs):
            ledger.gaps |= gaps
        else:
            ledger.gaps -= gaps
