"""Takes runs into the mirror, as an agent would have sent them, and each of them once."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msprof_agent.disk.identity import origin_of
from msprof_agent.disk.inputs import FoundRun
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
from msprof_agent.store.copying import RunCopy
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Mirror
from msprof_agent.store.placing import Places
from msprof_agent.store.processes import loading_the_decoder
from msprof_agent.store.undo import all_or_nothing
from msprof_agent.store.unpacking import Unpacker

Progress = Callable[[str], None]

_MAX_LEFT_OUT = 10 * MAX_LISTED
"""A capture's plan keeps at most this many of the things that its imports could not take."""
_MAX_REFUSALS_IN_ERROR = 3


def import_runs(store: Store, capture: str, paths: Sequence[Path], progress: Progress) -> Imported:
    """Add the runs at and below these paths to a capture. If that fails, the capture stays as it was."""
    if _was_collected(store, capture):
        raise UsageError(f"{capture} was collected by agents; import under another name")
    keep_freed_memory()
    store.clear_scratch()
    with store.scratch() as scratch:
        found = Unpacker(scratch, progress)
        found.search(paths)
        refusals = [f"{problem.source}: {problem.cause}; {problem.fix}" for problem in found.left_out]
        if not found.runs:
            raise _nothing_found(found.given, refusals)
        # Raw runs go first, since parsed output may be that of one of them.
        runs = sorted(found.runs, key=lambda run: run.files.is_parsed)
        with all_or_nothing(store, capture):
            importer = _Importer(store, capture)
            for number, run in enumerate(runs, 1):
                progress(f"copying run {number} of {len(runs)}")
                importer.take(run)
            with loading_the_decoder():  # Closing mostly waits for the disk, and decoding comes next.
                importer.close(found.given, found.left_out)
    importer.result.skipped = refusals + found.skipped
    return importer.result


def _was_collected(store: Store, capture: str) -> bool:
    if plan := store.plan(capture):
        return not plan.imported
    return bool(store.own_nodes(capture))


def _nothing_found(given: list[str], refusals: list[str]) -> Error:
    if refusals:
        return Error("; ".join(refusals[:_MAX_REFUSALS_IN_ERROR]))
    advice = "give the profiler's output folders, any folder above them, or archives of them"
    return Error(f"no run in {', '.join(given)}; {advice}")


class _Importer:
    """One import into one capture, which may already hold runs."""

    def __init__(self, store: Store, capture: str) -> None:
        self._store = store
        self._capture = capture
        self._mirror = Mirror(store, time.time)
        self._plan = store.own_plan(capture) or Plan(time.time(), imported=True, stopped_at=time.time())
        store.save_plan(capture, self._plan)
        self._places = Places(store, capture)
        self._unfinished: dict[str, set[str]] = {}
        """For each node that this import has touched, the runs that were not seen to end."""
        self.result = Imported()

    def take(self, run: FoundRun) -> None:
        origin = origin_of(run.root, run.run, run.files)
        twin = self._places.twin_of(run, origin)
        if twin is None:
            ledger = self._open(as_node_name(origin.host))
            path = self._places.free_path(run, origin, ledger)
        elif run.files.is_parsed and os.path.basename(twin.path) != run.name:
            # This is only the parsed output of a stored run, and has nothing to add to it.
            self.result.known_runs += 1
            return
        else:
            ledger = self._open(twin.node)
            path = twin.path

        if path in self._places.of_node(ledger.node):
            self.result.known_runs += 1
        else:
            self.result.runs += 1
            self._places.add(ledger.node, path, run, origin)
        RunCopy(self._mirror, ledger, run, path).copy()
        if note := completeness.left_on_purpose(run.files.left):
            ledger.note(note)
        if not run.files.is_parsed:
            self._record_what_lacks(ledger, path)

    def close(self, given: list[str], left_out: list[Problem]) -> None:
        """Close each node as its agent would, and make it all durable."""
        for node, unfinished in self._unfinished.items():
            ledger = self._mirror.ledger(self._capture, node)
            self._report_lone_launchers(ledger)
            close = Close(
                self._capture,
                node,
                sources=len(ledger.sources),
                digest=digest_of(ledger.sources),
                gaps=len(ledger.gaps),
                unfinished=sorted(unfinished),
            )
            self._mirror.apply(close)
        self._mirror.checkpoint()
        # What an earlier import left out of these same places has just been looked at again.
        places = tuple(f"{path}/" for path in given)
        earlier = [problem for problem in self._plan.left_out if not f"{problem.source}/".startswith(places)]
        self._plan.left_out = (earlier + left_out)[:_MAX_LEFT_OUT]
        self._plan.nodes = self._store.own_nodes(self._capture)
        self._store.save_plan(self._capture, self._plan)

    def _open(self, node: str) -> Ledger:
        ledger = self._mirror.ledger(self._capture, node)
        if node not in self._unfinished:
            self._unfinished[node] = set()
            if ledger.close:
                self._unfinished[node].update(ledger.close.unfinished)
            self._mirror.apply(Open(self._capture, node, Command(Type.START, capture=self._capture)))
        return ledger

    def _record_what_lacks(self, ledger: Ledger, path: str) -> None:
        """Record what a raw run lacks, now that this copy has been added to any earlier ones."""
        names = [name for name in ledger.sources if name.startswith(f"{path}/")]
        # Slices age out with their `.done`, so a stream may begin at any number.
        firsts = first_slices(name.removesuffix(DONE) for name in names)
        if any(firsts.values()):
            ledger.note(f"{path} does not begin at slice 0, as when the profiler has aged out its first")
        problems = list(completeness.lost_slices(names, firsts))
        if completeness.has_no_data(names) and not self._places.of_node(ledger.node)[path].is_launcher:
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
        """A launcher is a problem only while its node has none of the workers that it started."""
        runs = self._places.of_node(ledger.node).values()
        gaps = {Gap.of(self._capture, ledger.node, completeness.no_device(run.path)) for run in runs}
        if all(run.is_launcher for run in runs):
            ledger.gaps |= gaps
        else:
            ledger.gaps -= gaps
