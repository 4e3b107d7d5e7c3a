"""One claimed run: which of its files to take, and when it has drained after a stop."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from msprof_agent.agent.context import CaptureContext
from msprof_agent.agent.follow import Follower, holds_records
from msprof_agent.agent.reading import Glance
from msprof_agent.agent.state import Claim, Cursor, key_of
from msprof_agent.agent.stock import signature
from msprof_agent.disk.listing import files_below
from msprof_agent.disk.runs import RunFiles
from msprof_agent.protocol import completeness
from msprof_agent.protocol.names import is_source_name
from msprof_agent.protocol.problems import problem_with, unreadable
from msprof_agent.protocol.selection import selects
from msprof_agent.records.sidecars import has_ended, is_written_once
from msprof_agent.records.streams import (
    DONE,
    HOST_DEVICE,
    Slice,
    base_name,
    slice_of,
    with_generation,
)

LAST_FILES_SECONDS = 0.5
"""Sidecar files can follow `end_info` by a moment."""
READ_AHEAD_BYTES = 2 * 1024 * 1024
"""About this many new bytes are read in the call that looks at a run's files."""
YOUNG_SECONDS = 3.0
"""A new run's streams appear one by one, so it is listed at every turn for this long."""


class Tail:
    """It takes one run's files in turn, and closes the claim when all have been read."""

    def __init__(self, context: CaptureContext, claim: Claim, now: float) -> None:
        self.follower = Follower(context, claim)
        self._context = context
        self._entries = context.entries
        self._saved = context.saved
        self._claim = claim
        self._key = key_of(claim.root, claim.run)
        self._live = {path for path, cursor in claim.files.items() if not cursor.settled}
        """The files that are looked at in every turn. The others are only rechecked now and then."""
        self._passed_over: set[str] = set()
        """The files that the capture does not take."""
        self._devices = {self.follower.device(path) for path in claim.files} - {HOST_DEVICE}
        self._listed: RunFiles | None = None
        """The run's files when it was last listed, or None until a listing has ended."""
        self._unreadable: list[OSError] = []
        self._began = now
        self._grown_at: dict[int, float] = {}
        """When each part's files were last seen to grow."""
        self.behind = False
        """Whether bytes are known to be waiting."""

    def is_young(self, now: float) -> bool:
        return now - self._began < YOUNG_SECONDS

    @property
    def is_missing(self) -> bool:
        """Whether a listing has ended and found nothing, as after a rename."""
        if self._listed is None or self._claim.dump:
            return False
        return not (self._listed.raw or self._listed.parsed)

    async def list_files(self) -> None:
        """List the run, and begin to follow those of its new files that the capture wants."""
        claim = self._claim
        self._unreadable = []
        try:
            self._listed = await self.follower.call(self._listing)
            new = self._new_among(self._listed)
            if new and claim.files:
                await self.follower.check_identity(self._listed)
        except FileNotFoundError:
            return
        except OSError as error:
            self._unreadable = [error]
            return
        self._devices |= {self.follower.device(path) for path in new} - {HOST_DEVICE}
        had_files = bool(claim.files)
        for path in new:
            self._consider(path)
        if not had_files:
            self._entries.describe(claim)
        if new and claim.files and claim.began_before and not claim.is_parsed:
            self._entries.note(f"{self._key} began before the capture, and is taken from its first byte")

    async def recheck_resting(self) -> None:
        """Look at the files that are not live, and make those live again that have changed."""
        resting = (path for path in self._claim.files if path not in self._live)
        still_read = [path for path in resting if self.follower.device(path) not in self._claim.left]
        for path, seen in (await self.follower.glance(still_read)).items():
            if isinstance(seen, Glance) and self.follower.has_changed(path, seen):
                self._live.add(path)

    async def read(self, now: float) -> None:
        """Give each stream one turn. Where a slice ends, the next is begun at once."""
        self.behind = False
        following = await self._read_files(self._live, now)
        if following and await self._read_files(following, now):
            self.behind = True

    async def _read_files(self, paths: Iterable[str], now: float) -> list[str]:
        """Read these files, and return the new ones that were found to follow those that ended.

        A slice waits until the one before it has been read.
        """
        in_order = sorted((slice_of(path) or Slice(path, 0), path) for path in paths)
        read_ahead = 0 if self._entries.exhausted else READ_AHEAD_BYTES
        glances = await self.follower.glance((path for _, path in in_order), read_ahead)
        waiting_streams: set[str] = set()
        following: list[str] = []
        for numbered, path in in_order:
            if numbered.stream in waiting_streams or (self._entries.exhausted and holds_records(path)):
                continue
            if self._entries.must_wait():
                self.behind = True
                return []
            offset = self._claim.files[path].offset
            await self.follower.read(path, glances[path])
            cursor = self._claim.files[path]
            if cursor.offset != offset:
                self._grown_at[self.follower.device(path)] = now
            if cursor.settled:
                self._live.discard(path)
                following += await self._look_ahead(path)
            elif path in self.follower.errors:
                continue
            elif cursor.offset < cursor.size:
                waiting_streams.add(numbered.stream)
                self.behind = True
            elif cursor.offset == offset and is_written_once(path):
                self._live.discard(path)  # Half of a run's files are of this kind.
        return following

    @property
    def draining(self) -> dict[int, float]:
        """The stop time of each stopped part that is still read.

        A part is a device, or the host. The host's part stops with its last device.
        """
        stopped = self._saved.stopped
        taken = self._taken()
        owners = {device: {device} for device in taken}
        owners[HOST_DEVICE] = taken or self._claim.eligible
        return {
            part: max(stopped[device] for device in devices)
            for part, devices in owners.items()
            if part not in self._claim.left and devices <= stopped.keys()
        }

    async def drain(self, now: float) -> None:
        """Leave each stopped part whose files have ended or gone quiet, and close after the last."""
        if self._listed is None and not self._unreadable:
            return  # Nothing can be said of a run that has not been looked at.
        for part, stopped_at in self.draining.items():
            paths = [path for path in self._claim.files if self.follower.device(path) == part]
            if not self._has_drained(part, paths, stopped_at, now):
                continue
            if not await self._confirm(paths) and not self._is_overdue(stopped_at, now):
                continue
            self._claim.left.add(part)
            self._live -= set(paths)
            for path in paths:
                self.follower.finish(path)
        if self._claim.left >= {*self._taken(), HOST_DEVICE}:
            self._close()

    def _listing(self, root: Path) -> RunFiles:
        """List the run, or the new files of a dump. This runs on the file worker."""
        if not self._claim.dump:
            return self._context.lister.files_of(root, self._claim.place[1], self._unreadable.append)
        new = RunFiles()
        for path in files_below(root, self._unreadable.append):
            before = self._saved.before.get(key_of(root.name, path))
            if before is None or before.signature != signature(root, [path]):
                new.raw.append(path)
        return new

    def _new_among(self, listed: RunFiles) -> list[str]:
        claim = self._claim
        present = [*listed.raw, *listed.worker]
        if claim.is_parsed:
            present += listed.parsed
        paths = map(claim.name_of, present)
        return [path for path in paths if path not in claim.files and path not in self._passed_over]

    def _taken(self) -> set[int]:
        """Return the run's devices that belong to the capture."""
        return self._devices & self._claim.eligible

    def _consider(self, path: str) -> None:
        """Begin to follow a new file, or pass it over."""
        claim = self._claim
        device = self.follower.device(path)
        if device == HOST_DEVICE and not self._wants_host_files():
            return
        if not self._is_wanted(path, device):
            self._passed_over.add(path)
        elif is_source_name(with_generation(f"{claim.root}/{path}", 1)):  # It may yet be replaced.
            claim.files[path] = Cursor()
            self._live.add(path)
        else:
            self._passed_over.add(path)
            self._entries.gap(
                problem_with(f"{claim.root}/{path}", "its name is too long or not UTF-8", "rename it")
            )

    def _wants_host_files(self) -> bool:
        """Say whether to take the host's files. They go with the run's devices, which may appear later."""
        if self._claim.dump or self._claim.is_parsed or self._taken():
            return True
        return not self._devices and HOST_DEVICE in self._claim.eligible

    def _is_wanted(self, path: str, device: int) -> bool:
        claim = self._claim
        command = self._saved.command
        if device in claim.left or device not in (HOST_DEVICE, *claim.eligible):
            return False
        if self._entries.exhausted and holds_records(path.removesuffix(DONE)):
            return False
        if not (claim.dump or selects(path, command.switches or set(), command.profiling)):
            return False
        # Two runs of one worker share its files, and a source has one reader.
        return not any(
            other.root == claim.root and path in other.files for other in self._saved.claims.values()
        )

    async def _look_ahead(self, path: str) -> list[str]:
        """Find a sealed slice's `.done` and its successor by their names, so that listings can be rare."""
        numbered = slice_of(path)
        if numbered is None:
            return []
        names = (path + DONE, str(Slice(numbered.stream, numbered.number + 1)))
        places = {name: self._claim.locate(name) for name in names if name not in self._claim.files}
        if not places:
            return []

        def those_there(root: Path) -> list[str]:
            return [name for name, place in places.items() if os.path.lexists(f"{root}/{place}")]

        try:
            found = await self.follower.call(those_there)
        except OSError:
            return []
        for name in found:
            self._consider(name)
        return [name for name in found if name in self._live]

    async def _confirm(self, paths: list[str]) -> bool:
        """Say whether all these files still hold what was spooled. Any that does not is read again."""
        all_hold = True
        for path, seen in (await self.follower.glance(paths)).items():
            if not await self.follower.confirm(path, seen):
                self._live.add(path)
                all_hold = False
        return all_hold

    def _has_drained(self, device: int, paths: list[str], stopped_at: float, now: float) -> bool:
        """Say whether a stopped part has ended, has gone quiet, or has had all the time that it may."""
        if self.behind and not self._entries.exhausted:
            return False
        if self._claim.is_repeat or not (self._claim.files or self._unreadable):
            return True
        grown_at = self._grown_at.get(device, self._began)
        are_sealed = all(self._claim.files[path].settled for path in paths if slice_of(path))
        if are_sealed and self._has_ended() and now - grown_at >= LAST_FILES_SECONDS:
            return True
        is_quiet = now - max(grown_at, stopped_at) >= self._context.settings.drain
        return is_quiet or self._is_overdue(stopped_at, now)

    def _is_overdue(self, stopped_at: float, now: float) -> bool:
        return now - max(stopped_at, self._began) >= self._context.settings.drain_limit

    def _has_ended(self) -> bool:
        """Say whether the run's last files have been written."""
        if self._claim.dump or self._claim.is_parsed:
            return True
        # torch_npu writes the rank file last of all.
        if os.path.dirname(self._claim.run).endswith("_ascend_pt"):
            names = map(base_name, (*self._claim.files, *self._passed_over))
            if not any(name.startswith("profiler_info") for name in names):
                return False
        return has_ended(self._claim.files)

    def _close(self) -> None:
        claim = self._claim
        claim.closed = True
        root = self._context.root_of(claim)
        for error in self._unreadable:
            self._entries.gap(unreadable(key_of(root.name, os.path.relpath(error.filename, root)), error))
        if claim.dump:
            return
        was_seen = self._unreadable or self._passed_over or self._devices
        if claim.files:
            self._report_what_is_left_out(self._listed or RunFiles())
        elif self.is_missing and not (was_seen or claim.is_repeat):
            self._entries.gap(problem_with(self._key, "it was deleted before it was read"))

    def _report_what_is_left_out(self, listed: RunFiles) -> None:
        claim = self._claim
        for link in listed.links:
            self._entries.gap(completeness.unfollowed_link(key_of(claim.root, claim.name_of(link))))
        left = list(listed.left)
        if not claim.is_parsed:
            left += listed.parsed
        if text := completeness.left_on_purpose(left):
            self._entries.note(text)
        if claim.is_parsed:
            return
        seen = {*claim.files, *self._passed_over}
        claim.is_launcher = completeness.is_launcher([path.removeprefix(f"{claim.run}/") for path in seen])
        if not has_ended(claim.files):
            self._saved.unfinished.append(self._key)
        if completeness.has_no_data(seen) and not claim.is_launcher:
            self._entries.gap(completeness.no_data(self._key))
        for problem in completeness.lost_slices(claim.files, claim.first_slices):
            if problem.source not in self._passed_over:
                self._entries.gap(replace(problem, source=f"{claim.root}/{problem.source}"))
