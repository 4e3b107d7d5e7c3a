"""The logs that torch_npu's dynamic profiler keeps, one for each worker, in `<PROF_CONFIG_PATH>/log`.

They are the only sign of which workers read a config folder, of how long their steps are, and of what they
made of a request.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msprof_agent.disk.listing import open_below
from msprof_agent.protocol.commands import JobProcess

MAX_LOG_BYTES = 256 * 1024
"""torch_npu begins a log anew at 200 KiB."""
LONGEST_POLL_SECONDS = 50
"""torch_npu reads its config once in each step's time, but at least this often."""

STARTED = re.compile(r"Start Dynamic Profiler at \d+ step\.")
_STOPPED = "Stop Dynamic Profiler at"
_POLL_INTERVAL = re.compile(r"poll interval time change to (\d+)s")
_NAME = re.compile(r"dp_(?P<host>.+)_(?P<pid>\d+)_rank_(?P<rank>-?\d+)\.log")


@dataclass(frozen=True)
class WorkerLog:
    """The log of one process, which may have ended long ago."""

    folder: Path
    """The config folder that the process reads."""
    name: str
    host: str
    pid: int
    rank: int

    @property
    def path(self) -> Path:
        return self.folder / "log" / self.name

    def is_of(self, workers: Collection[JobProcess]) -> bool:
        return any(worker.pid == self.pid and worker.rank == self.rank for worker in workers)

    def is_from(self, hosts: Collection[str]) -> bool:
        """Return whether it bears one of these host names, with or without a domain."""
        return _without_domain(self.host) in map(_without_domain, hosts)

    def text_from(self, offset: int = 0) -> str:
        """Return what was logged past an offset. A log that is shorter than that has been begun anew."""
        with suppress(FileNotFoundError), open_below(self.folder, f"log/{self.name}") as descriptor:
            if os.fstat(descriptor).st_size < offset:
                offset = 0
            return os.pread(descriptor, MAX_LOG_BYTES, offset).decode(errors="replace")
        return ""


def logs_in(folder: Path) -> Iterator[WorkerLog]:
    for path in folder.glob("log/dp_*.log"):
        if match := _NAME.fullmatch(path.name):
            yield WorkerLog(folder, path.name, match["host"], int(match["pid"]), int(match["rank"]))


def own_logs(logs: Collection[WorkerLog], names: Collection[str], others: Collection[str]) -> list[WorkerLog]:
    """Return the logs of this node's workers, which bear the first of its `names` that any log bears.

    A container has a host name of its own. So where no log bears one of the names, all count but those that
    bear the name of one of the `others`, which are the other nodes of the capture.
    """
    for name in names:
        if named := [log for log in logs if log.is_from([name])]:
            return named
    return [log for log in logs if not log.is_from(others)]


def step_seconds(text: str) -> int | None:
    """Return the time of a step as the log states it, up to the longest poll. It does so from step 11 on."""
    stated = _POLL_INTERVAL.findall(text)
    if not stated:
        return None
    return min(int(stated[-1]), LONGEST_POLL_SECONDS)


def is_profiling(text: str) -> bool:
    """Return whether the log's last profile has begun and not ended."""
    _, *after_each_start = STARTED.split(text)
    return bool(after_each_start) and _STOPPED not in after_each_start[-1]


def _without_domain(host: str) -> str:
    if host.replace(".", "").isdecimal():
        return host  # Kubernetes may name a node by its address.
    return host.partition(".")[0].lower()
