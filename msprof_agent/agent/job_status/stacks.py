"""Asking a worker for its Python stacks through torch_npu's dump pipe.

A write to `<pipe prefix><rank>.pipe` makes the worker write the text `<dump prefix><rank>_py_traceback`. It
also writes a pickle, which is never opened: the text says where the rank stands, and a pickle can run code.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msprof_agent.agent.job_status.files import StatusFile
from msprof_agent.agent.job_status.listing import PIPE_SUFFIX
from msprof_agent.agent.job_status.processes import PROC
from msprof_agent.disk.listing import open_below

DEFAULT_DUMP_PREFIX = "/tmp/hccl_trace_rank_"
STACKS_SUFFIX = "_py_traceback"
MAX_DUMP_BYTES = 1024 * 1024
MAX_STACK_CHARACTERS = 4000

_THREAD = re.compile(r"^thread (.*):\n", re.MULTILINE)
_PID = re.compile(r"pid: (\d+)\n")


class StackFetch:
    """One request for one worker's stacks."""

    def __init__(self, file: StatusFile, listed_pipes: Iterable[str]) -> None:
        self._file = file
        self._pipe = _pipe_of(file, listed_pipes)
        self._earlier_dumps = self._dumps()
        self.stack = ""
        if self._pipe:
            _knock(self._pipe)

    def look(self) -> None:
        """Take the stack of the main thread from a dump that has been written since the request."""
        for path, _ in self._dumps() - self._earlier_dumps:
            with suppress(OSError), open_below(path.parent, path.name) as descriptor:
                text = os.read(descriptor, MAX_DUMP_BYTES).decode(errors="replace")
                writer = _PID.match(text)
                if writer is None or writer[1] == str(self._file.name.pid):
                    self.stack = main_stack(text)

    def _dumps(self) -> set[tuple[Path, int]]:
        """Return the files that may hold this worker's stacks, each with the time of its last write."""
        if self._pipe is None:
            return set()
        file = self._file
        ending = f"{file.name.rank}{STACKS_SUFFIX}"
        if file.process and file.process.dump_prefix:
            paths = [_as_seen_by(file, file.process.dump_prefix + ending)]
        else:
            paths = [_as_seen_by(file, DEFAULT_DUMP_PREFIX + ending)]
            for folder in {self._pipe.parent, Path(file.location).parent}:
                paths += (path for path in folder.glob(f"*{ending}") if _ends_in(path.name, ending))
        dumps = set()
        for path in paths:
            with suppress(OSError):
                found = path.lstat()
                if found.st_uid == os.lstat(file.location).st_uid:
                    dumps.add((path, found.st_mtime_ns))
        return dumps


def main_stack(dump: str) -> str:
    """Return the innermost calls of the main thread in a dump of all threads."""
    _, *parts = _THREAD.split(dump)
    stacks = dict(zip(parts[::2], parts[1::2], strict=True))
    stack = next((stack for thread, stack in stacks.items() if "MainThread" in thread), dump)
    if len(stack) > MAX_STACK_CHARACTERS:
        stack = stack[-MAX_STACK_CHARACTERS:].partition("\n")[2]
    return stack.rstrip()


def _pipe_of(file: StatusFile, listed_pipes: Iterable[str]) -> Path | None:
    """Return the pipe that the worker's environment names, or else the one in or below its status folder."""
    ending = f"{file.name.rank}{PIPE_SUFFIX}"
    if file.process and file.process.pipe_prefix:
        return _as_seen_by(file, file.process.pipe_prefix + ending)
    folder = Path(file.path).parent
    nearby = [Path(pipe) for pipe in listed_pipes if _ends_in(pipe, ending) and folder in Path(pipe).parents]
    if not nearby:
        return None
    return file.root / min(nearby, key=lambda pipe: len(pipe.parts))


def _as_seen_by(file: StatusFile, path: str) -> Path:
    """Return the agent's way to a path of the worker, which may lie in a container."""
    if file.process is None:
        return Path(path)
    if path.startswith("/"):
        return Path(f"{PROC}/{file.process.pid}/root{path}")
    return Path(f"{PROC}/{file.process.pid}/cwd/{path}")


def _ends_in(name: str, ending: str) -> bool:
    """Return whether a name ends in this rank's ending, and not in that of rank 12 for rank 2."""
    return name.endswith(ending) and not name.removesuffix(ending)[-1:].isdigit()


def _knock(pipe: Path) -> None:
    """Write to the pipe, if it is one and its worker still holds it open."""
    with suppress(OSError):
        if not stat.S_ISFIFO(pipe.lstat().st_mode):
            return
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.write(descriptor, b"1\n")
        finally:
            os.close(descriptor)
