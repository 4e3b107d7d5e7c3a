"""Searching the watched folders for runs, again and again, in the background.

A folder's listing is kept while the folder's change time stays the same. So a search costs a `stat` for
each folder, however many checkpoint files lie in it.
"""

import os
import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msprof_agent.agent.file_worker import HUNG_SECONDS, FileWorker, HangTimer, hung
from msprof_agent.agent.reading import lasting
from msprof_agent.agent.run_lister import RunLister
from msprof_agent.agent.state import key_of
from msprof_agent.agent.throttle import Throttle, pause_after
from msprof_agent.disk.identity import Origin, identity_files, is_whole, origin_of
from msprof_agent.disk.listing import Listing, read_folder
from msprof_agent.disk.runs import Tree, landmarks

_SHARE_OF_A_CORE = 0.002
_SHARE_AFTER_A_CHANGE = 0.03
"""Most runs appear right in a watched folder. So a change to that folder itself brings a search forward."""
_USUAL_SECONDS = 0.05
"""A search that ends this soon is waited for, so that its runs are read in the same turn."""
_COARSEST_STAMP_SECONDS = 1.0
"""Some file systems count change times in seconds, so a listing is trusted only once it is this old."""


class FileState(NamedTuple):
    """The state of a file or folder, by which a change to it is noticed."""

    inode: int
    size: int
    changed_ns: int


@dataclass(frozen=True)
class Sighting:
    """A run as a search found it."""

    root: Path
    """The watched folder."""
    run: str
    """The run's path in it."""
    origin: Origin
    inode: int
    is_parsed: bool = False
    is_whole: bool = True
    """Whether each file of parsed output ends as a finished one does."""
    stamps: dict[str, FileState] = field(default_factory=dict)
    """The state of the files from which all this was read."""

    @property
    def key(self) -> str:
        return key_of(self.root.name, self.run)


@dataclass
class SearchResult:
    """The result of one search of all watched folders."""

    began_at: float
    runs: dict[str, Sighting] = field(default_factory=dict)
    unreadable: dict[str, OSError] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    """The workers that hold `FRAMEWORK/` and no run."""
    linked_folders: list[str] = field(default_factory=list)
    cpu_seconds: float = 0.0
    delay_seconds: float = 0.0
    """The longest that a new run can stay unseen, with searches as slow as this one."""


@dataclass
class _KeptListing:
    """A listing, with the state of its folder and since when that has been so."""

    stamp: FileState
    since: float
    listing: Listing
    is_trusted: bool = False
    """Whether it was made late enough that any later change is sure to alter the stamp."""


@dataclass
class _Memory:
    """What one search leaves for the next."""

    listings: dict[str, _KeptListing] = field(default_factory=dict)
    runs: dict[str, Sighting] = field(default_factory=dict)


class Survey:
    """It starts a search whenever one is due, and goes round the folders in which one has hung."""

    def __init__(self, roots: Iterable[Path], worker: FileWorker, lister: RunLister) -> None:
        self._roots = list(roots)
        self._worker = worker
        self._lister = lister
        self._throttle = Throttle(_SHARE_OF_A_CORE)
        self._early_throttle = Throttle(_SHARE_AFTER_A_CHANGE)
        self._memory = _Memory()
        self._running: tuple[_Search, Future[SearchResult]] | None = None
        self._stuck: dict[str, Future[SearchResult]] = {}

    def rest_after(self, cpu_seconds: float) -> None:
        """Put off the next search according to what the last one cost, with all that was done about it."""
        self._throttle.charge(cpu_seconds)
        self._early_throttle.charge(cpu_seconds)

    async def poll(self, now: float, *, urgent: bool) -> SearchResult | None:
        """Return the result of a search, if one has ended since the last call."""
        if not self._roots:
            return SearchResult(now)
        if self._running is None:
            if not (urgent or await self._is_due()):
                return None
            self._stuck = {folder: future for folder, future in self._stuck.items() if not future.done()}
            search = _Search(self._memory, set(self._stuck), self._lister)
            future = self._worker.submit(partial(search.run, self._roots, now))
            self._running = (search, future)
            await self._worker.wait(future, _USUAL_SECONDS)
        search, future = self._running
        if future.done():
            self._running = None
            self._memory = search.learnt
            return future.result()
        folder, timer = search.at
        if timer.seconds() > HUNG_SECONDS:
            search.is_abandoned = True
            self._stuck[folder] = future
            self._running = None
        return None

    async def _is_due(self) -> bool:
        if self._throttle.due:
            return True
        if self._early_throttle.due:
            for root in self._roots:
                if await self._has_changed(root):
                    return True
        return False

    async def _has_changed(self, root: Path) -> bool:
        """Say whether a watched folder has gained or lost a name since the last search."""
        folder = os.path.join(root, "")
        kept = self._memory.listings.get(folder)
        try:
            return kept is not None and kept.stamp != await self._worker.call(root, partial(_stamp, folder))
        except OSError:
            return False  # The next search will report it.


class _Search:
    """One walk over the watched folders, on a thread of the worker."""

    def __init__(self, known: _Memory, stuck: set[str], lister: RunLister) -> None:
        self._lister = lister
        self._known = known
        self._stuck = stuck
        self.learnt = _Memory()
        self.at = ("", HangTimer())
        """The folder that is being read, and for how long."""
        self.is_abandoned = False

    def run(self, roots: list[Path], now: float) -> SearchResult:
        view = SearchResult(now)
        began = time.monotonic()
        cpu_before = time.thread_time()
        for root in roots:
            self._search(root, view)
        view.cpu_seconds = time.thread_time() - cpu_before
        view.delay_seconds = time.monotonic() - began + pause_after(view.cpu_seconds, _SHARE_OF_A_CORE)
        self.learnt.runs = view.runs
        return view

    def _search(self, root: Path, view: SearchResult) -> None:
        def on_error(error: OSError) -> None:
            path = os.path.relpath(error.filename, root).removesuffix(".")
            view.unreadable[key_of(root.name, path)] = error

        tree = Tree(root, on_error, self._listing)
        for run in tree.runs():
            try:
                view.runs[key_of(root.name, run)] = self._sighting(root, run)
            except FileNotFoundError:
                pass
            except OSError as error:
                on_error(error)
        view.orphans += (key_of(root.name, worker) for worker in tree.orphans)
        view.linked_folders += (key_of(root.name, link) for link in tree.links)

    def _enter(self, folder: str) -> None:
        if folder in self._stuck or self.is_abandoned:
            raise hung(folder)
        self.at = (folder, HangTimer())

    def _listing(self, folder: str) -> Listing:
        """Return a folder's names that can mark a run, and its links that lead to folders."""
        self._enter(folder)
        stamp = _stamp(folder)
        kept = self._known.listings.get(folder)
        if kept is None or kept.stamp != stamp:
            kept = self._list_anew(folder, stamp, since=time.monotonic())
        elif not kept.is_trusted:
            kept = self._list_anew(folder, stamp, kept.since)
        self.learnt.listings[folder] = kept
        return kept.listing

    def _list_anew(self, folder: str, stamp: FileState, since: float) -> _KeptListing:
        if self._known.listings:
            is_trusted = time.monotonic() - since > _COARSEST_STAMP_SECONDS
        else:
            # The first search goes by the time of day instead, or the second would cost as much again.
            is_trusted = bool(lasting(stamp.changed_ns))
        found = landmarks(read_folder(folder))
        links = [name for name in found.links if os.path.isdir(os.path.join(folder, name))]
        return _KeptListing(stamp, since, Listing(found.folders, found.files, links), is_trusted)

    def _sighting(self, root: Path, run: str) -> Sighting:
        """Read what a run states, unless the files that state it are as they were."""
        place = os.path.join(root, run)
        self._enter(place)
        known = self._known.runs.get(key_of(root.name, run))
        if known and known.stamps and known.stamps == _stamps(known.stamps):
            return known
        inode = _stamp(place).inode
        files = self._lister.files_of(root, run)
        if files.is_parsed:
            folders = {os.path.dirname(path) for path in files.parsed if path != run}
            stamps = _stamps(os.path.join(root, path) for path in (*folders, *files.parsed))
            origin = origin_of(root, run, files)
            whole = is_whole(root, files.parsed)
            return Sighting(root, run, origin, inode, is_parsed=True, is_whole=whole, stamps=stamps)
        stamps = _stamps(os.path.join(root, path) for path in (run, *identity_files(files)))
        origin = origin_of(root, run, files)
        if origin.has_started and files.has_records:
            return Sighting(root, run, origin, inode, stamps=stamps)
        return Sighting(root, run, origin, inode)  # It may state more yet, so it is read at every search.


def _stamp(path: str) -> FileState:
    status = os.stat(path)
    return FileState(status.st_ino, status.st_size, status.st_ctime_ns)


def _stamps(paths: Iterable[str]) -> dict[str, FileState]:
    """Return the stamps of some files, or none at all if one of them is gone."""
    try:
        return {path: _stamp(path) for path in paths}
    except OSError:
        return {}
