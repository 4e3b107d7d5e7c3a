"""A thread that writes torch_npu's status file for any `torch.distributed` job, and serves a dump pipe."""

import atexit
import json
import logging
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from msprof_agent.reporter.recorder import FlightRecorder, Item

_FOLDER_VARIABLE = "TORCH_HCCL_STATUS_SAVE_PATH"
_DEFAULT_FOLDER = "/tmp"
_MIN_INTERVAL_SECONDS = 0.05
_FILE_MODE = 0o640
_PIPE_MODE = 0o660
"""An agent that may read the file, by being in the job's group, may also ask for the stacks."""

_log = logging.getLogger(__name__)
"""This runs inside a job, which may have only the standard library, so it does not use structlog."""
_writers: dict[int, "_StatusWriter"] = {}
"""The writer of each process by its pid, so that a forked child leaves its parent's alone."""


def report_status(folder: str | os.PathLike[str] | None = None, *, interval: float = 1.0) -> bool:
    """Keep a status file of this process in `folder`, for an agent with `--job-status` to read.

    Call it in every rank, after `init_process_group`. The folder is `$TORCH_HCCL_STATUS_SAVE_PATH` or `/tmp`
    by default, as in torch_npu. The answer says whether the file is kept; if not, the reason is logged.
    """
    writer = _writers.get(os.getpid())
    if writer and writer.thread.is_alive():
        return True
    try:
        torch = sys.modules.get("torch")
        if torch is None or not torch.distributed.is_initialized():
            raise RuntimeError("call report_status after torch.distributed.init_process_group")
        path = Path(folder or os.environ.get(_FOLDER_VARIABLE, _DEFAULT_FOLDER)).absolute()
        _writers[os.getpid()] = _StatusWriter(torch, path, max(interval, _MIN_INTERVAL_SECONDS))
    except Exception as error:
        _log.warning("this job is not watched: %s", error)
        return False
    return True


class _StatusWriter:
    """It writes until the default group is destroyed or the process exits, and then marks the end."""

    def __init__(self, torch: Any, folder: Path, interval: float) -> None:
        self._distributed = torch.distributed
        self._recorder = FlightRecorder(torch)
        self._interval = interval
        self._rank: int = torch.distributed.get_rank()
        self._first_write_ms = time.time_ns() // 10**6
        self._items: list[Item] = []
        self._error = ""
        self._exiting = threading.Event()

        master = os.environ.get("MASTER_ADDR", "127.0.0.1").replace("/", "-")
        device = int(os.environ.get("LOCAL_RANK", "-1"))
        world_size = torch.distributed.get_world_size()
        process = f"{os.getpid()}_{self._first_write_ms}"
        self._file = folder / f"torch_hccl_status-{self._rank}_{master}_{device}_{world_size}_{process}.log"
        self._pipe_file = folder / f"dump_{self._rank}.pipe"
        self._stacks_file = folder / f"dump_{self._rank}_py_traceback"
        folder.mkdir(parents=True, exist_ok=True)
        self._write_status(self._first_write_ms)
        self._pipe = self._open_pipe()

        self.thread = threading.Thread(target=self._run, name="msprof-status", daemon=True)
        self.thread.start()

    def finish(self) -> None:
        """Mark the end, with the exception that ends the process, if there is one."""
        if (error := getattr(sys, "last_value", None)) is not None:
            self._error = f"{type(error).__name__}: {error}"
        self._exiting.set()
        self.thread.join(1.0)

    def _run(self) -> None:
        world = self._distributed.group.WORLD
        has_complained = False
        while not self._exiting.wait(self._interval) and self._distributed.group.WORLD is world:
            try:
                self._items = self._recorder.items()
                self._write_status(self._first_write_ms)
                self._answer_pipe()
            except Exception as error:
                if not has_complained and self._distributed.is_initialized():
                    _log.warning("cannot write the status file %s: %s", self._file, error)
                    has_complained = True
        with suppress(OSError):
            self._write_status(max(time.time_ns() // 10**6, self._first_write_ms + 1))
        if self._pipe is not None:
            os.close(self._pipe)

    def _write_status(self, end_ms: int) -> None:
        content = {
            "last_comm_op": self._items,
            "is_master": self._rank == 0,
            "exception_message": self._error,
            "global_pg_end_time": end_ms,
        }
        _replace(self._file, json.dumps(content))

    def _open_pipe(self) -> int | None:
        """Return the dump pipe, or None on a file system that has no pipes."""
        try:
            self._pipe_file.unlink(missing_ok=True)
            os.mkfifo(self._pipe_file)
            pipe = os.open(self._pipe_file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            os.fchmod(pipe, _PIPE_MODE)
        except OSError:
            return None
        return pipe

    def _answer_pipe(self) -> None:
        with suppress(BlockingIOError):
            if self._pipe is not None and os.read(self._pipe, 4096):
                _replace(self._stacks_file, _stacks())


def _stacks() -> str:
    """Return the stacks of all threads, in the form of torch_npu's dump."""
    threads = {thread.ident: thread for thread in threading.enumerate()}
    parts = [f"pid: {os.getpid()}\n"]
    for ident, frame in sys._current_frames().items():
        parts.append(f"thread {threads.get(ident, ident)}:\n")
        parts += traceback.format_stack(frame)
    return "".join(parts)


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.tmp")
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _FILE_MODE), "wb") as file:
        file.write(text.encode(errors="replace"))
    draft.replace(path)


@atexit.register
def _finish() -> None:
    if writer := _writers.get(os.getpid()):
        writer.finish()
