"""All the status files of a node, made into one report at each look."""

import os
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from msprof_agent.agent.job_status.files import Moment, StatusFile
from msprof_agent.agent.job_status.listing import list_status_folder
from msprof_agent.agent.job_status.processes import find_processes
from msprof_agent.agent.job_status.stacks import StackFetch
from msprof_agent.protocol.job_status import FORGET_SECONDS, MAX_RANKS_PER_NODE, NodeReport
from msprof_agent.watch.ranks import SLOWEST_HEARTBEAT_SECONDS
from msprof_agent.watch.status_file import parse_name

log = structlog.get_logger()

LISTING_SHARE = 0.002
"""The share of a core that looking for new files may take. A large folder is listed less often."""

MAX_LISTING_PAUSE_SECONDS = 60.0
MAX_NOTES = 100


class _JobPlace(NamedTuple):
    """What the status files of one job have in common on one node."""

    folder: str
    master_addr: str
    world_size: int

    @classmethod
    def of(cls, file: StatusFile) -> "_JobPlace":
        return cls(file.folder, file.name.master_addr, file.name.world_size)


class Scanner:
    """It follows a bounded number of files, and keeps nothing of those that it has dropped."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._files: dict[str, StatusFile] = {}
        self._pipes: dict[Path, list[str]] = {}
        self._fetches: dict[str, StackFetch] = {}
        self._list_at = float("-inf")
        self._listing_problems: list[str] = []
        self._noted: set[str] = set()

    def scan(self, now: Moment, wanted_stacks: Collection[str] = ()) -> NodeReport:
        """Return the report. `wanted_stacks` holds the ids of the processes whose stacks are asked for."""
        if now.steady >= self._list_at:
            self._list(now)
        for location, file in list(self._files.items()):
            try:
                file.refresh(now)
            except OSError:
                del self._files[location]
        self._note_problems()
        self._fetch_stacks(wanted_stacks)
        reports = [file.report(now) for file in self._without_impostors(now)]
        for report in reports:
            if fetch := self._fetches.get(report.id):
                report.stack = fetch.stack
        return NodeReport(reports)

    def _list(self, now: Moment) -> None:
        began = time.thread_time()
        self._listing_problems = []
        found: dict[str, tuple[StatusFile, float]] = {}
        for root in self._roots:
            listing = list_status_folder(root)
            self._pipes[root] = listing.pipes
            self._listing_problems += listing.problems
            for file in self._files_at(root, listing.status_files):
                with suppress(OSError):
                    found.setdefault(file.location, (file, self._quiet_seconds(file, now)))
        pause = min((time.thread_time() - began) / LISTING_SHARE, MAX_LISTING_PAUSE_SECONDS)
        self._list_at = now.steady + pause
        self._follow(sorted(found.values(), key=lambda pair: pair[1]))

    def _files_at(self, root: Path, paths: Iterable[str]) -> Iterable[StatusFile]:
        for path in paths:
            folder, _, file_name = path.rpartition("/")
            if known := self._files.get(f"{root}/{path}"):
                yield known
            elif name := parse_name(file_name):
                if len(self._roots) > 1:
                    folder = f"{root.name}/{folder}".rstrip("/")
                yield StatusFile(root, path, folder, name)
            else:
                self._listing_problems.append(f"{root}/{path} is skipped: its name gives no rank of a job")

    def _quiet_seconds(self, file: StatusFile, now: Moment) -> float:
        if file.location in self._files:
            return now.steady - file.written_at
        return now.of_day - os.lstat(file.location).st_mtime

    def _follow(self, newest_first: list[tuple[StatusFile, float]]) -> None:
        """Follow the files of every job that has lately written one. An old file may be its silent rank's."""
        active = {_JobPlace.of(file) for file, quiet in newest_first if quiet < FORGET_SECONDS}
        ranks_seen = set()
        chosen = []
        for file, quiet in newest_first:
            place = _JobPlace.of(file)
            if quiet < FORGET_SECONDS or (place in active and (place, file.name.rank) not in ranks_seen):
                chosen.append(file)
            ranks_seen.add((place, file.name.rank))
        if len(chosen) > MAX_RANKS_PER_NODE:
            self._listing_problems.append(f"only the newest {MAX_RANKS_PER_NODE} status files are followed")
        del chosen[MAX_RANKS_PER_NODE:]
        if new := [file for file in chosen if file.location not in self._files]:
            processes = find_processes([file.name for file in new])
            for file in new:
                file.process = processes.get(file.name)
        self._files = {file.location: file for file in chosen}

    def _without_impostors(self, now: Moment) -> list[StatusFile]:
        """Leave out a file that was never readable, if a good one is being written for the same rank."""
        files = self._files.values()
        served = {
            (_JobPlace.of(file), file.name.rank)
            for file in files
            if file.status and now.steady - file.written_at < SLOWEST_HEARTBEAT_SECONDS
        }
        return [file for file in files if file.status or (_JobPlace.of(file), file.name.rank) not in served]

    def _fetch_stacks(self, wanted: Collection[str]) -> None:
        fetches = {}
        for file in self._files.values():
            if file.id in wanted:
                fetch = self._fetches.get(file.id) or StackFetch(file, self._pipes[file.root])
                fetch.look()
                fetches[file.id] = fetch
        self._fetches = fetches

    def _note_problems(self) -> None:
        """Log each problem once for as long as it lasts."""
        problems = {problem: problem for problem in self._listing_problems[:MAX_NOTES]}
        for file in self._files.values():
            if file.problem:
                problems[file.location] = f"{file.location} is skipped: {file.problem}"
        for key in problems.keys() - self._noted:
            log.warning("job status", note=problems[key])
        self._noted = set(problems)
