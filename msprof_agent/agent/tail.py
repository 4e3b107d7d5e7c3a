"""One claimed run: which of its files to take, and when it has drained after a stop."""

import os
from collections.abc import Iterator
from pathlib import Path

from msprof_agent.agent.entry_builder import Batch, EntryBuilder
from msprof_agent.agent.follow import Follower, holds_records
from msprof_agent.agent.run_finder import key_of, signature
from msprof_agent.agent.state import Claim, Cursor
from msprof_agent.disk.runs import Tree, files_below
from msprof_agent.protocol.names import is_source_name
from msprof_agent.protocol.selection import selects
from msprof_agent.records.sidecars import has_ended
from msprof_agent.records.streams import (
    DONE,
    HOST_DEVICE,
    Slice,
    base_name,
    missing_slices,
    slice_of,
    with_generation,
)
from msprof_agent.settings import AgentSettings

LAST_FILES_SECONDS = 0.5
"""Sidecar files can follow `end_info` by a moment."""

YOUNG_SECONDS = 3.0


class Tail:
    def __init__(
        self, root: Path, claim: Claim, entry_builder: EntryBuilder, settings: AgentSettings, now: float
    ) -> None:
        self.follower = Follower(root, claim, entry_builder)
        self._root, self._claim, self._entry_builder, self._settings = root, claim, entry_builder, settings
        self._saved, self._key = entry_builder.saved, key_of(root, claim.run)
        self._live = {path for path, cursor in claim.files.items() if not cursor.settled}
        self._passed_over: set[str] = set()
        self._devices = {self.follower.device(path) for path in claim.files} - {HOST_DEVICE}
        self._unreadable: list[OSError] = []
        self._began = now
        self._grown_at: dict[int, float] = {}
        self.behind = False

    def young(self, now: float) -> bool:
        """A new run's streams appear one by one, so it is listed at every turn for a while."""
        return now - self._began < YOUNG_SECONDS

    def list_files(self) -> Batch:
        self._unreadable.clear()
        new = [
            path
            for path in self._listing()
            if path not in self._claim.files and path not in self._passed_over
        ]
        self._devices |= {self.follower.device(path) for path in new} - {HOST_DEVICE}
        batch = [entry for path in new for entry in self._consider(path)]
        if new and self._claim.files and self._key in self._saved.before:
            batch += self._entry_builder.note(
                f"{self._key} began before the capture, and is taken from its first byte"
            )
        return batch

    def recheck_settled(self) -> None:
        for path, cursor in self._claim.files.items():
            changed = cursor.settled and self.follower.has_changed(path)
            if changed and self.follower.device(path) not in self._claim.left:
                self._live.add(path)

    def read(self, now: float) -> Iterator[Batch]:
        """One turn for each stream. A slice waits until the one before it has been read."""
        self.behind = False
        waiting: set[str] = set()
        for piece, path in sorted((slice_of(path) or Slice(path, 0), path) for path in self._live):
            if piece.stream in waiting or (self._entry_builder.exhausted and holds_records(path)):
                continue
            for batch in self.follower.read(path):
                self._grown_at[self.follower.device(path)] = now
                yield batch
            cursor = self._claim.files[path]
            if cursor.settled:
                self._live.discard(path)
                yield self._look_ahead(path, piece)
            elif cursor.offset < cursor.size and path not in self.follower.errors:
                waiting.add(piece.stream)
                self.behind = True

    @property
    def draining(self) -> dict[int, float]:
        """The stop time of each part that is still read. The host's part stops with its last device."""
        taken, stopped = self._taken(), self._saved.stopped
        owners = {device: {device} for device in taken} | {HOST_DEVICE: taken or self._claim.eligible}
        return {
            part: max(stopped[device] for device in devices)
            for part, devices in owners.items()
            if part not in self._claim.left and devices <= stopped.keys()
        }

    def drain(self, now: float) -> Batch:
        """Leave each stopped part whose files have ended or gone quiet, and close after the last."""
        batch: Batch = []
        for part, stopped_at in self.draining.items():
            paths = [path for path in self._claim.files if self.follower.device(path) == part]
            if self._has_drained(part, paths, stopped_at, now):
                self._claim.left.add(part)
                self._live -= set(paths)
                batch += (entry for path in paths for entry in self.follower.finish(path))
        return batch + self._close() if self._claim.left >= {*self._taken(), HOST_DEVICE} else batch

    def _listing(self) -> list[str]:
        if not self._claim.dump:
            files = Tree(self._root, self._unreadable.append).files_of(self._claim.run)
            return [*files.raw, *files.worker]
        return [
            path
            for path in files_below(self._root, self._unreadable.append)
            if not (before := self._saved.before.get(key_of(self._root, path)))
            or before.signature != signature(self._root, [path])
        ]

    def _taken(self) -> set[int]:
        return self._devices & self._claim.eligible

    def _consider(self, path: str) -> Batch:
        command, device = self._saved.command, self.follower.device(path)
        if device == HOST_DEVICE:
            deviceless = not self._devices and HOST_DEVICE in self._claim.eligible
            if not (self._claim.dump or self._taken() or deviceless):
                return []
        if (
            (device != HOST_DEVICE and device not in self._claim.eligible)
            or device in self._claim.left
            or not (self._claim.dump or selects(path, command.switches or set(), command.profiling))
            or (self._entry_builder.exhausted and holds_records(path.removesuffix(DONE)))
            or self._belongs_to_a_neighbour(path)
        ):
            self._passed_over.add(path)
        elif is_source_name(with_generation(f"{self._claim.root}/{path}", 1)):
            self._claim.files[path] = Cursor()
            self._live.add(path)
        else:
            self._passed_over.add(path)
            return self._entry_builder.gap(f"{self._claim.root}/{path}", "its name is too long or not UTF-8")
        return []

    def _belongs_to_a_neighbour(self, path: str) -> bool:
        """Two runs can lie beside one rank file, and a source has one reader."""
        if not self._claim.run or path.startswith(f"{self._claim.run}/"):
            return False
        return any(
            other.root == self._claim.root and path in other.files for other in self._saved.claims.values()
        )

    def _look_ahead(self, path: str, piece: Slice) -> Batch:
        """The next slice is found by its name, so listings can be rare."""
        batch: Batch = []
        for following in (path + DONE, str(Slice(piece.stream, piece.number + 1))):
            if following not in self._claim.files and os.path.lexists(f"{self._root}/{following}"):
                batch += self._consider(following)
                self.behind |= following in self._live
        return batch

    def _has_drained(self, device: int, paths: list[str], stopped_at: float, now: float) -> bool:
        if self.behind and not self._entry_builder.exhausted:
            return False
        grown_at = self._grown_at.get(device, self._began)
        whole = all(self._claim.files[path].settled for path in paths if slice_of(path))
        if not self._claim.files or (whole and self._has_ended() and now - grown_at >= LAST_FILES_SECONDS):
            return True
        quiet = now - max(grown_at, stopped_at) >= self._settings.drain
        return quiet or now - max(stopped_at, self._began) >= self._settings.drain_limit

    def _has_ended(self) -> bool:
        if self._claim.dump:
            return True
        awaits_rank = os.path.dirname(self._claim.run).endswith("_ascend_pt") and not any(
            base_name(path).startswith("profiler_info") for path in (*self._claim.files, *self._passed_over)
        )
        return has_ended(self._claim.files) and not awaits_rank

    def _close(self) -> Batch:
        self._claim.closed = True
        batch: Batch = []
        for error in self._unreadable:
            folder = key_of(self._root, os.path.relpath(error.filename, self._root))
            batch += self._entry_builder.gap(folder, f"it could not be listed: {error.strerror}")
        if self._claim.dump or not self._claim.files:
            return batch
        if not has_ended(self._claim.files):
            self._saved.unfinished.append(self._key)
        for first, length in missing_slices(self._claim.files, self._claim.first_slices):
            more = f", as were the {length - 1} after it" if length > 1 else ""
            batch += self._entry_builder.gap(
                f"{self._claim.root}/{first}", f"it was deleted before it was seen{more}"
            )
        return batch
