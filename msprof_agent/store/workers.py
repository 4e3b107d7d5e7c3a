"""Other processes: a pool for decoding, and one of its own for each piece of work that needs limits."""

import multiprocessing
import os
import resource
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from msprof_agent.errors import Error
from msprof_agent.text import show_size

T = TypeVar("T")

# A fork server holds no threads, locks or sockets of its parent, and has the heavy imports ready.
_PROCESSES = multiprocessing.get_context("forkserver")
_ALWAYS_PRELOADED = "msprof_agent.store.preload"
_PROCESSES.set_forkserver_preload([_ALWAYS_PRELOADED])
_STACKS_BYTES = 512 * 1024 * 1024


def preload(module: str) -> None:
    """Have every later process start with this module imported too. Call it before the first one starts."""
    _PROCESSES.set_forkserver_preload([_ALWAYS_PRELOADED, module])


def pool(workers: int, dask_scheduler: str | None = None) -> Executor:
    if dask_scheduler is None:
        return ProcessPoolExecutor(workers, _PROCESSES, _end_with_parent)
    import distributed

    try:
        client = distributed.Client(dask_scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"no Dask scheduler at {dask_scheduler}: {error}; check dask_scheduler") from None
    executor: Executor = client.get_executor(pure=False)
    return executor


def isolated(work: Callable[[], T], seconds: float | None = None, memory: int | None = None) -> T:
    """Do `work` in a process that is killed after `seconds`, and can take little more than `memory`."""
    ours, theirs = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_serve, args=(work, memory, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise Error(f"it ran past the limit of {seconds:g} s; narrow it, or raise query_time")
        outcome: T | Exception = ours.recv()
    except EOFError:
        raise out_of_memory(memory) from None
    finally:
        process.kill()
        process.join()
        ours.close()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def out_of_memory(limit: int | None) -> Error:
    if limit is None:
        return Error("its process was killed; check the machine's memory")
    return Error(f"it needs more than the limit of {show_size(limit)}; narrow it, or raise query_memory")


def _serve(work: Callable[[], Any], memory: int | None, pipe: Connection) -> None:
    _end_with_parent()
    if memory:
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        with suppress(ValueError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_DATA, (in_use + memory + _STACKS_BYTES,) * 2)
    try:
        pipe.send(work())
    except MemoryError:
        pipe.send(out_of_memory(memory))
    except Exception as error:
        pipe.send(error)


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            wait([parent.sentinel])
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
