"""What the paths given to `import` hold: runs, archives, and whatever cannot be taken.

A link that the user's own folders hold is followed if it leads to a folder, an archive or a database.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from msprof_agent.disk.archives import is_archive_name, is_unreadable_archive_name
from msprof_agent.disk.runs import (
    CLUSTER_OUTPUT,
    MSPROF_OUTPUT,
    TORCH_OUTPUT,
    RunFiles,
    Tree,
    is_cluster_database,
    is_database,
    is_rank_file,
    may_mark_a_run,
)
from msprof_agent.errors import Error
from msprof_agent.protocol.completeness import no_run, unfollowed_link
from msprof_agent.protocol.problems import Problem, problem_with, unreadable
from msprof_agent.text import printable


@dataclass
class FoundRun:
    """A run below some root."""

    root: Path
    run: str
    files: RunFiles
    shelf: str
    """The folder that stands in the store for the one above the run."""

    @property
    def name(self) -> str:
        return printable(os.path.basename(self.run))

    def name_of(self, path: str) -> str:
        """Return the name of one of its files below the shelf."""
        return printable(path.removeprefix(f"{os.path.dirname(self.run)}/"))


@dataclass
class Inputs:
    """All that has been found so far."""

    runs: list[FoundRun] = field(default_factory=list)
    archives: list[Path] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)
    """What may hold data and cannot be taken. It reaches the verdict."""
    skipped: list[str] = field(default_factory=list)
    """What is left on purpose, or holds no run."""
    _searched: set[Path] = field(default_factory=set)

    def add_all(self, paths: Iterable[Path]) -> None:
        given = list(paths)
        for path in given:
            if not path.exists():
                raise Error(f"{path} does not exist; give a run folder, a folder above it, or an archive")
        for path in given:
            self.add(path.resolve())
        self._leave_summaries()

    def add(self, path: Path) -> None:
        """Take in one path, which has been resolved."""
        if path in self._searched:
            return
        self._searched.add(path)
        if path.is_dir() and path.name in (TORCH_OUTPUT, MSPROF_OUTPUT):
            self._add_folder(path.parent)
        elif path.is_dir():
            self._add_folder(path)
        elif path.suffix == ".db":
            self._add_database(path)
        elif may_mark_a_run(path.name) or is_rank_file(path.name):
            self.add(path.parent)
        elif is_unreadable_archive_name(path.name):
            self._cannot_unpack(path)
        elif path.suffix.lower() in (".csv", ".json"):
            cause = "a file of an export is not read by itself"
            fix = f"give its folder, which must be {TORCH_OUTPUT}/ or hold kernel_details.csv"
            self.left_out.append(problem_with(str(path), cause, fix))
        else:
            self.archives.append(path)

    def _add_folder(self, folder: Path) -> None:
        errors: list[OSError] = []
        tree = Tree(folder, errors.append)
        runs = tree.runs()
        for run in runs:
            if run:
                self._add_run(tree, run)
            else:
                # A run that is given by itself is seen from the folder above, where its worker's files lie.
                self._add_run(Tree(folder.parent, errors.append), folder.name)
        unreadables = {os.path.normpath(error.filename): error for error in errors}
        self.left_out += (unreadable(path, error) for path, error in unreadables.items())
        self.left_out += (no_run(str(folder / worker)) for worker in tree.orphans)
        self.skipped += (_summary_note(folder / path) for path in tree.summaries)
        for searched in tree.searched:
            for name in sorted(tree.listing(searched).files):
                if is_archive_name(name):
                    self.add(folder / searched / name)
                elif is_unreadable_archive_name(name):
                    self._cannot_unpack(folder / searched / name)
        for link in tree.links:
            self._follow(folder / link, folder)

    def _add_run(self, tree: Tree, run: str) -> None:
        files = tree.files_of(run)
        shelf = os.path.dirname(run)
        # The worker's files speak for the runs beside them, so the worker's folder is always kept.
        if not shelf and any(not f"{path}/".startswith(f"{run}/") for path in files.kept):
            shelf = tree.root.name
        self.runs.append(FoundRun(tree.root, run, files, printable(shelf)))
        self.left_out += (unfollowed_link(str(tree.root / link)) for link in files.links)

    def _add_database(self, path: Path) -> None:
        """Take a database that is given by name. One with an unusual name is stored as parsed output is."""
        shelf = ""
        if not is_database(path.name):
            worker = path.stem.strip(".") or "database"
            shelf = f"{worker}/{TORCH_OUTPUT}"
        self.runs.append(FoundRun(path.parent, path.name, RunFiles(parsed=[path.name]), printable(shelf)))

    def _follow(self, link: Path, searched: Path) -> None:
        """Take what a link leads to, unless that lies inside or above the folder that was searched."""
        target = Path(os.path.realpath(link))
        try:
            is_folder = target.is_dir()
            target.stat()
        except OSError as error:
            self.left_out.append(unreadable(str(link), error))
            return
        if is_folder:
            if not (target.is_relative_to(searched) or searched.is_relative_to(target)):
                self.add(target)
        elif is_archive_name(link.name) or is_database(link.name):
            self.add(target)
        elif may_mark_a_run(link.name) or is_rank_file(link.name):
            self.left_out.append(unfollowed_link(str(link)))

    def _cannot_unpack(self, path: Path) -> None:
        cause = "it is an archive of a kind that is not read"
        self.left_out.append(
            problem_with(str(path), cause, "unpack it yourself, in its place, and import again")
        )

    def _leave_summaries(self) -> None:
        """Leave out a cluster's database that was given beside its runs, as by a shell's `*`."""
        others = [found.root / found.run for found in self.runs if not is_cluster_database(found.name)]
        for found in [found for found in self.runs if is_cluster_database(found.name)]:
            folder = (found.root / found.run).parent
            if folder.name == CLUSTER_OUTPUT:
                folder = folder.parent
            if any(other.is_relative_to(folder) for other in others):
                self.runs.remove(found)
                self.skipped.append(_summary_note(found.root / found.run))


def _summary_note(path: Path) -> str:
    return f"{path}: it only sums up the runs beside it"
