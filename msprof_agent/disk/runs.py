"""What a run is, and which files belong to it. The agent, `import` and the store all ask here.

A folder is a run because of what it holds, whatever it is called.

- A raw run holds `host/` or `device_N/`, or a `data/` with records, or record files of its own.
- The folder above a raw run is its worker. The worker's rank files, `FRAMEWORK/` and parsed output
  belong to the run.
- Where there is no raw run, the output of Huawei's parser is the run. That run is the worker's folder,
  or else the one folder or database that was kept of it.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from msprof_agent.disk.listing import MAX_DEPTH, Listing, OnError, or_empty, read_folder
from msprof_agent.records.streams import PRODUCER_FILE, is_record_file, split_generation

FRAMEWORK = "FRAMEWORK"
TORCH_OUTPUT = "ASCEND_PROFILER_OUTPUT"
MSPROF_OUTPUT = "mindstudio_profiler_output"
CLUSTER_OUTPUT = "cluster_analysis_output"

_PART = re.compile(r"host|device_\d+")
"""The folders of a raw run."""
_SIDECAR = re.compile(r"(start_info|end_info|host_start\.log|dev_start\.log)(\.\d+)?|info\.json\.\d+")
_SIDECARS_OF_A_PART = {"info.json", "sample.json"}
"""These names are too common to mark a run, except inside `host/` or `device_N/`."""
_RANK_FILE = re.compile(r"profiler_(info(_\d+)?|metadata)\.json")
_RANK_DATABASE = re.compile(r"[^.]*(ascend_pytorch_profiler|msprof_).*\.db")
_CLUSTER_DATABASE = re.compile(r"[^.]*cluster_analysis.*\.db")
_TEXT_EXPORT = re.compile(r"kernel_details\.csv|communication\.json|op_summary_[\d_]+\.csv")
_TIMELINE = re.compile(r"trace_view\.json|msprof_\w+\.json")
_PARSED_FOLDERS = (TORCH_OUTPUT, MSPROF_OUTPUT, "analyze", "summary")
_PARSER_SCRATCH = re.compile(r"sqlite|timeline|logs?|mindstudio_profiler_log|.*\.complete")
"""What Huawei's parser leaves in a run, and can make again."""
_LITTER = re.compile(r"__MACOSX|\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|lost\+found")
_LIKELY_LANDMARK = re.compile(r"\.(slice_|d[bu]|json|csv|log)|_info")
"""It is found in every name that can mark a run, and rules out most others in one quick search."""
_MARKER = re.compile(
    "|".join(
        [
            *(kind.pattern for kind in (_SIDECAR, _RANK_DATABASE, _CLUSTER_DATABASE, _TEXT_EXPORT)),
            *map(re.escape, (*_SIDECARS_OF_A_PART, PRODUCER_FILE)),
        ]
    )
)


@dataclass
class RunFiles:
    """The files of one run. Each path is relative to the root below which the run was found."""

    raw: list[str] = field(default_factory=list)
    """What the profiler wrote in the run's own folder: records and their sidecar files."""
    worker: list[str] = field(default_factory=list)
    """The worker's rank files and `FRAMEWORK/`. Two runs of one worker share them."""
    parsed: list[str] = field(default_factory=list)
    """The databases and text exports that Huawei's parser made."""
    left: list[str] = field(default_factory=list)
    """Files and folders that are left on purpose, since the parser can make them again."""
    links: list[str] = field(default_factory=list)

    @property
    def kept(self) -> list[str]:
        return [*self.raw, *self.worker, *self.parsed]

    @property
    def has_records(self) -> bool:
        return any(is_record_file(os.path.basename(path)) for path in self.raw)

    @property
    def is_parsed(self) -> bool:
        """Whether parsed output is all that there is to read."""
        return bool(self.parsed) and not self.has_records


def is_rank_file(name: str) -> bool:
    """Say whether this is one of the files in which torch_npu describes a worker."""
    return bool(_RANK_FILE.fullmatch(name))


def is_database(name: str) -> bool:
    """Say whether this names a database of Huawei's parser, for one rank or for a cluster."""
    return bool(_RANK_DATABASE.fullmatch(name) or _CLUSTER_DATABASE.fullmatch(name))


def is_cluster_database(name: str) -> bool:
    return bool(_CLUSTER_DATABASE.fullmatch(name))


def is_litter(name: str) -> bool:
    """Say whether a system added this to a folder, as a Mac does to every zip file that it makes."""
    return bool(_LITTER.fullmatch(name))


def may_mark_a_run(name: str) -> bool:
    """Say whether a file of this name can make any difference to where runs are found."""
    return is_record_file(name) or bool(_MARKER.fullmatch(name))


def landmarks(listing: Listing) -> Listing:
    """Return a listing with only the files that can mark a run or its rank."""
    likely = filter(_LIKELY_LANDMARK.search, listing.files)
    files = [name for name in likely if may_mark_a_run(name) or is_rank_file(name)]
    return Listing(listing.folders, files, listing.links)


def _without_litter(listing: Listing) -> Listing:
    folders, files, links = (list(filterfalse(_LITTER.fullmatch, names)) for names in listing)
    return Listing(folders, files, links)


def find_runs(root: Path, on_error: OnError | None = None) -> Iterator[str]:
    """Yield the path of each run below `root`, which is the empty string if `root` is itself one."""
    return iter(Tree(root, on_error).runs())


def run_files(root: Path, run: str, on_error: OnError | None = None) -> list[str]:
    """Return every file that belongs to a run, relative to `root`."""
    return Tree(root, on_error).files_of(run).kept


class Tree:
    """One look at the folders below a root. Each folder is listed at most once.

    `lister` reads a folder. One that keeps listings may stand in for the usual one.
    """

    def __init__(
        self,
        root: Path,
        on_error: OnError | None = None,
        lister: Callable[[str], Listing] = read_folder,
    ) -> None:
        self.root = root
        self._on_error = on_error
        self._lister = lister
        self._listings: dict[str, Listing] = {}
        self.searched: list[str] = []
        """The folders that `runs` looked in, less the raw runs."""
        self.orphans: list[str] = []
        """The workers that `runs` found with a `FRAMEWORK/` and no run."""
        self.links: list[str] = []
        """The links that `runs` met outside raw runs."""
        self.summaries: list[str] = []
        """The cluster databases that `runs` left, since they only sum up the runs beside them."""

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            path = os.path.join(self.root, folder)
            self._listings[folder] = _without_litter(or_empty(lambda: self._lister(path), self._on_error))
        return self._listings[folder]

    def runs(self, folder: str = "") -> list[str]:
        """Return the runs at and below a folder."""
        if self._is_raw_run(folder):
            return [folder]
        listing = self.listing(folder)
        self.searched.append(folder)
        self.links += (os.path.join(folder, name) for name in listing.links)
        found = self._runs_below(folder)
        if any(map(is_record_file, listing.files)) and not _is_inside_a_run(folder):
            return [folder, *found]
        if self._is_parsed_run(folder):
            if any(self.files_of(run).has_records for run in found):
                return found  # The parsed output belongs to those raw runs.
            return [folder]
        found += self._matching(folder, _RANK_DATABASE)
        if found:
            self.summaries += self.cluster_databases(folder)
            return found
        if FRAMEWORK in listing.folders:
            self.orphans.append(folder)
        return self.cluster_databases(folder)

    def _runs_below(self, folder: str) -> list[str]:
        found = []
        for name in self.listing(folder).folders:
            path = os.path.join(folder, name)
            if folder.count("/") >= MAX_DEPTH:
                if self._on_error:
                    reason = f"it lies more than {MAX_DEPTH} folders deep"
                    self._on_error(OSError(errno.ELOOP, reason, os.path.join(self.root, path)))
            elif name not in (FRAMEWORK, TORCH_OUTPUT, MSPROF_OUTPUT, CLUSTER_OUTPUT):
                found += self.runs(path)
        return found

    def cluster_databases(self, folder: str) -> list[str]:
        """Return the databases in which msprof-analyze summed up the runs of this folder."""
        found = self._matching(folder, _CLUSTER_DATABASE)
        if CLUSTER_OUTPUT in self.listing(folder).folders:
            found += self._matching(os.path.join(folder, CLUSTER_OUTPUT), _CLUSTER_DATABASE)
        return found

    def files_of(self, run: str) -> RunFiles:
        """Return the files of a database, a raw run, a folder of slices, or parsed output."""
        files = RunFiles()
        above, name = os.path.split(run)
        if is_database(name) and name in self.listing(above).files:
            versions = (other for other in self.listing(above).files if split_generation(other)[0] == name)
            files.parsed += (os.path.join(above, version) for version in versions)
        elif self._is_raw_run(run):
            self._add_folder(run, files, files.raw)
            if run:
                self._add_worker(above, files)
        elif any(map(is_record_file, self.listing(run).files)):
            files.raw += (os.path.join(run, name) for name in self.listing(run).files)
            if run:
                self._add_worker(above, files)
        else:
            self._add_parsed_run(run, files)
        if files.has_records:
            # A timeline can take gigabytes, and says nothing that the other parsed files do not.
            timelines = {path for path in files.parsed if _TIMELINE.fullmatch(os.path.basename(path))}
            files.parsed = [path for path in files.parsed if path not in timelines]
            files.left += sorted(timelines)
        return files

    def _matching(self, folder: str, pattern: re.Pattern[str]) -> list[str]:
        names = filter(pattern.fullmatch, self.listing(folder).files)
        return [os.path.join(folder, name) for name in sorted(names)]

    def _is_raw_run(self, folder: str) -> bool:
        if _is_inside_a_run(folder):
            return False
        listing = self.listing(folder)
        for name in filter(_PART.fullmatch, listing.folders):
            part = os.path.join(folder, name)
            if self._has_sidecars(part) or self._has_data(part) or self._has_connections(part):
                return True
            if _SIDECARS_OF_A_PART.intersection(self.listing(part).files):
                return True
        if self._has_sidecars(folder):
            return True
        # Many things have a `data/`, so it marks a run only where no other folder is the user's own.
        others = [
            name
            for name in listing.folders
            if not (name in _PARSED_FOLDERS or _PARSER_SCRATCH.fullmatch(name))
        ]
        return others == ["data"] and self._has_data(folder)

    def _has_sidecars(self, folder: str) -> bool:
        return any(map(_SIDECAR.fullmatch, self.listing(folder).files))

    def _has_data(self, folder: str) -> bool:
        if "data" not in self.listing(folder).folders:
            return False
        return any(map(is_record_file, self.listing(os.path.join(folder, "data")).files))

    def _has_connections(self, part: str) -> bool:
        """Say whether a part holds socket connections, each of which the store keeps with its greeting."""
        folders = (os.path.join(part, name) for name in self.listing(part).folders)
        return any(PRODUCER_FILE in self.listing(folder).files for folder in folders)

    def _is_parsed_run(self, folder: str) -> bool:
        listing = self.listing(folder)
        if TORCH_OUTPUT in listing.folders or MSPROF_OUTPUT in listing.folders:
            return True
        return any(map(_TEXT_EXPORT.fullmatch, listing.files))

    def _add_folder(self, folder: str, files: RunFiles, into: list[str]) -> None:
        """Add all that lies below a folder. Parsed output goes to its own list, wherever it lies."""
        listing = self.listing(folder)
        files.links += (os.path.join(folder, name) for name in listing.links)
        for name in listing.files:
            path = os.path.join(folder, name)
            if name.endswith(".complete"):
                files.left.append(path)
            elif is_database(name):
                files.parsed.append(path)
            else:
                into.append(path)
        for name in listing.folders:
            path = os.path.join(folder, name)
            if _PARSER_SCRATCH.fullmatch(name) or path.count("/") > 2 * MAX_DEPTH:
                files.left.append(path)
            elif name in _PARSED_FOLDERS:
                self._add_folder(path, files, files.parsed)
            else:
                self._add_folder(path, files, into)

    def _add_worker(self, folder: str, files: RunFiles) -> None:
        listing = self.listing(folder)
        rank_files = (name for name in listing.files if is_rank_file(split_generation(name)[0]))
        files.worker += (os.path.join(folder, name) for name in sorted(rank_files))
        if FRAMEWORK in listing.folders:
            self._add_folder(os.path.join(folder, FRAMEWORK), files, files.worker)
        if TORCH_OUTPUT in listing.folders:
            self._add_folder(os.path.join(folder, TORCH_OUTPUT), files, files.parsed)

    def _add_parsed_run(self, folder: str, files: RunFiles) -> None:
        listing = self.listing(folder)
        self._add_worker(folder, files)
        is_export = any(map(_TEXT_EXPORT.fullmatch, listing.files))
        for name in listing.files:
            exported = is_export and name.endswith((".csv", ".json", ".db")) and not is_rank_file(name)
            if exported or _RANK_DATABASE.fullmatch(name):
                files.parsed.append(os.path.join(folder, name))
        for name in listing.folders:
            path = os.path.join(folder, name)
            if name in (MSPROF_OUTPUT, "analyze"):
                self._add_folder(path, files, files.parsed)
            elif name not in (FRAMEWORK, TORCH_OUTPUT) and (self._is_raw_run(path) or self.runs(path)):
                # This is what remains of the raw run once its records have been deleted.
                self._add_folder(path, files, files.raw)


def _is_inside_a_run(folder: str) -> bool:
    """Say whether this is a run's part or its `data/`. Those fill up during a search, but are no runs."""
    return bool(_PART.fullmatch(os.path.basename(folder.removesuffix("/data"))))
