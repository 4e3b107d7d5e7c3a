"""Following one status file as its process rewrites it."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from msprof_agent.agent.job_status.processes import LocalProcess
from msprof_agent.disk.listing import open_below
from msprof_agent.protocol.job_status import RankReport, position_of
from msprof_agent.text import printable
from msprof_agent.watch.status_file import MAX_FILE_BYTES, FileName, MalformedStatus, Status, parse_status

MAX_TORN_WRITES = 5
"""Up to release 26.0.0 the file is rewritten in place, so a read may be torn. So many in a row are not."""


class Moment(NamedTuple):
    """One instant by the steady clock, and by the time of day that files are stamped with."""

    steady: float
    of_day: float


class StatusFile:
    """The last good content of one file, and when it was written. Times are by the steady clock."""

    def __init__(self, root: Path, path: str, folder: str, name: FileName) -> None:
        self.root = root
        self.path = path
        self.name = name
        self.folder = printable(folder)
        self.location = f"{root}/{path}"
        self.id = hashlib.blake2b(os.fsencode(f"{folder}/{Path(path).name}"), digest_size=8).hexdigest()
        self.process: LocalProcess | None = None
        self.status: Status | None = None
        self.written_at = 0.0
        self._version: tuple[int, int] | None = None
        self._looked_at: float | None = None
        self._heartbeat: float | None = None
        self._moved_at = 0.0
        self._confirmed_at = 0.0
        self._failures = 0
        self._failure = ""

    @property
    def problem(self) -> str:
        """Why the file is skipped, if it is."""
        if self.status is None or self._failures >= MAX_TORN_WRITES:
            return self._failure
        return ""

    def refresh(self, now: Moment) -> None:
        """Read the file if it has been written since the last look. Raise OSError if it is gone."""
        stat = os.lstat(self.location)
        version = (stat.st_mtime_ns, stat.st_size)
        if version != self._version:
            self._version = version
            self._note_write(stat.st_mtime, now)
            self._read(stat.st_size)
        self._looked_at = now.steady

    def report(self, now: Moment) -> RankReport:
        name = self.name
        report = RankReport(
            id=self.id,
            folder=self.folder,
            master_addr=printable(name.master_addr),
            world_size=name.world_size,
            rank=name.rank,
            device=name.device,
            pid=name.pid,
            age_seconds=round(max(now.of_day - name.first_write_ms / 1000, 0), 2),
            quiet_seconds=round(now.steady - self.written_at, 2),
            still_seconds=round(self._confirmed_at - self._moved_at, 2),
            heartbeat_seconds=self._heartbeat,
            problem=self.problem,
        )
        if self.status:
            report.operations = self.status.operations
            report.ended = self.status.ended
            report.error = self.status.error
        if self.process:
            report.host_pid = self.process.pid
            report.scheduler_ids = self.process.scheduler_ids
        return report

    def _note_write(self, modified_at: float, now: Moment) -> None:
        written_at = now.steady - max(now.of_day - modified_at, 0)
        if self._looked_at is not None:
            # A file server's clock may be wrong, but the write certainly came after the last look.
            written_at = max(written_at, self._looked_at)
            self._heartbeat = round(written_at - self.written_at, 2)
        self.written_at = written_at

    def _read(self, size: int) -> None:
        try:
            with open_below(self.root, self.path) as descriptor:
                status = parse_status(self.name, os.read(descriptor, min(size, MAX_FILE_BYTES) + 1))
        except MalformedStatus as error:
            self._fail(f"it is no status file: {error}")
        except OSError as error:
            self._fail(f"{error.strerror}; the agent's user must be in the job's group, as the mode is 0640")
        else:
            if self.status is None or position_of(status.operations) != position_of(self.status.operations):
                self._moved_at = self.written_at
            self._confirmed_at = self.written_at
            self.status = status
            self._failures = 0

    def _fail(self, reason: str) -> None:
        self._failures += 1
        self._failure = reason
