"""Finds all runs of an import, unpacking archives into a scratch folder. A bad archive harms only itself."""

import os
import shutil
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from msprof_agent.disk.archives import BadArchive, Budget, is_archive_name, stem_of, unpack
from msprof_agent.disk.inputs import FoundRun, Inputs
from msprof_agent.disk.runs import may_mark_a_run
from msprof_agent.disk.uploads import UploadHeader, read_manifest
from msprof_agent.protocol.completeness import unfollowed_link
from msprof_agent.protocol.problems import Problem, problem_with, unreadable
from msprof_agent.text import printable

MAX_NESTING = 4
"""The most archives that may lie one inside another."""


class Unpacker:
    """Gathers the runs, and names all that it leaves.

    An unpacked file lies in the scratch folder, which means nothing to the user. So it is *shown* under the
    path of its archive.
    """

    def __init__(self, scratch: Path, progress: Callable[[str], None]) -> None:
        self._scratch = scratch
        self._progress = progress
        self._numbers = count()
        self._upload: Path | None = None
        """The one path that was given, which may be an upload."""
        self.given: list[str] = []
        """The paths that the user gave."""
        self.runs: list[FoundRun] = []
        self.left_out: list[Problem] = []
        """What may hold data and cannot be taken. It reaches the verdict."""
        self.skipped: list[str] = []
        """What is left on purpose, or holds no run."""

    def search(self, paths: Sequence[Path]) -> None:
        self.given = [printable(str(path.resolve())) for path in paths]
        if len(paths) == 1:
            self._upload = paths[0].resolve()
        inputs = Inputs()
        inputs.add_all(paths)
        self._take(inputs, printable, budget=None, depth=0)

    def _take(self, inputs: Inputs, show: Callable[[str], str], budget: Budget | None, depth: int) -> None:
        """Take what was found inside `depth` archives, all of which draw on the outermost one's budget."""
        self.runs += inputs.runs
        self.left_out += (replace(problem, source=show(problem.source or "")) for problem in inputs.left_out)
        self.skipped += map(show, inputs.skipped)
        for archive in inputs.archives:
            self._open(archive, show(str(archive)), budget, depth + 1)

    def _open(self, archive: Path, shown: str, budget: Budget | None, depth: int) -> None:
        self._progress(f"unpacking {shown}")
        folder = self._scratch / str(next(self._numbers)) / stem_of(os.path.basename(shown))
        folder.mkdir(parents=True)
        try:
            if depth > MAX_NESTING:
                cause = f"it lies inside {MAX_NESTING} other archives, which is the limit"
                raise BadArchive(shown, cause, "unpack the outer ones yourself")
            budget = budget or Budget.of(archive)
            links = unpack(archive, folder, shown, budget)
        except BadArchive as bad:
            shutil.rmtree(folder)
            self._refuse(shown, bad)
            return
        except PermissionError as error:
            self.left_out.append(unreadable(shown, error))
            return
        if archive == self._upload and (manifest := read_manifest(folder)):
            self._take_upload(folder, manifest)
            return
        found_before = len(self.runs) + len(self.left_out)
        self._take_folder(folder, shown, budget, depth)
        self._report_links(links, folder, shown)
        if len(self.runs) + len(self.left_out) == found_before:
            self.skipped.append(f"{shown}: it holds no run")

    def _take_folder(self, folder: Path, shown: str, budget: Budget | None, depth: int) -> None:
        inputs = Inputs()
        inputs.add_all([folder])
        self._take(inputs, lambda text: text.replace(str(folder.resolve()), shown), budget, depth)

    def _take_upload(self, folder: Path, manifest: UploadHeader) -> None:
        """An upload is an archive that a client made of its user's paths, with what the client left out."""
        self.given = manifest.given
        self.left_out += manifest.left_out
        self.skipped += manifest.skipped
        for number, shown in enumerate(manifest.parts):
            part = folder / str(number)
            if not part.exists():
                continue
            if number in manifest.archives:
                # Each archive has its own limits, as it would have with no aggregator between.
                self._open(part / "archive", shown, budget=None, depth=1)
            else:
                self._take_folder(part, shown, budget=None, depth=0)

    def _refuse(self, shown: str, bad: BadArchive) -> None:
        """Name a bad archive. One of several given files may be no archive at all, as after a shell's `*`."""
        name = os.path.basename(shown)
        if is_archive_name(name) or len(self.given) == 1:
            self.left_out.append(problem_with(shown, bad.cause, f"{bad.fix}, and import it again"))
        else:
            self.skipped.append(f"{shown}: {bad.cause}")

    def _report_links(self, links: dict[str, str], folder: Path, shown: str) -> None:
        """A link is harmless only if it is no part of a run, and what it leads to was packed too."""
        for path, target in links.items():
            place = Path(os.path.normpath(folder / os.path.dirname(path) / target))
            is_packed = place.is_relative_to(folder) and os.path.exists(place)
            if not is_packed or may_mark_a_run(os.path.basename(path)):
                self.left_out.append(unfollowed_link(f"{shown}/{path}"))
