"""Other processes: a pool for decoding, and one of its own for each piece of work that needs limits."""

import multiprocessing
import os
import resource
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal, TypeVar

from msprof_agent.errors import Error
from msprof_agent.logs import configure_logs
from msprof_agent.settings import AggregatorSettings
from msprof_agent.text import show_size

T = TypeVar("T")

# A fork server holds no threads, locks or sockets of its parent, and has the heavy imports ready.
_PROCESSES = multiprocessing.get_context("forkserver")
_DECODER = "msprof_agent.rank.preload"
_PROCESSES.set_forkserver_preload([_DECODER])
_DASK_SECONDS = 10
"""A Dask scheduler has this long to answer."""
_STACKS_BYTES = 512 * 1024 * 1024
"""The stacks of a library's threads count as data, though little of them is ever used."""


@dataclass(frozen=True)
class Limits:
    """What one piece of work may take. The settings `<kind>_time` and `<kind>_memory` state it."""

    kind: Literal["query", "report"]
    seconds: float
    memory: int

    @classmethod
    def of_query(cls, settings: AggregatorSettings) -> "Limits":
        return cls("query", settings.query_time, settings.query_memory)

    @classmethod
    def of_report(cls, settings: AggregatorSettings) -> "Limits":
        return cls("report", settings.report_time, settings.report_memory)

    def out_of_time(self) -> Error:
        return Error(f"it ran past the limit of {self.seconds:g} s; narrow it, or raise {self.kind}_time")

    def out_of_memory(self) -> Error:
        limit = show_size(self.memory)
        return Error(f"it needs more than the limit of {limit}; narrow it, or raise {self.kind}_memory")


def preload(module: str) -> None:
    """Have every later process start with this module imported too. Call it before the first one starts."""
    _PROCESSES.set_forkserver_preload([_DECODER, module])


@contextmanager
def loading_the_decoder() -> Iterator[None]:
    """Load the decoder into this process while the block runs. If that fails, its first use will say why."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(import_module, _DECODER)
        yield


def pool(settings: AggregatorSettings) -> Executor:
    """Return the workers that decode: local processes, or Dask's if the settings name a scheduler."""
    dask_scheduler = settings.dask_scheduler
    if dask_scheduler is None:
        return ProcessPoolExecutor(settings.decode_workers, _PROCESSES, _begin_worker, (settings,))
    import distributed

    try:
        client = distributed.Client(dask_scheduler, timeout=_DASK_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"no Dask scheduler at {dask_scheduler}: {error}; check dask_scheduler") from None
    executor: Executor = client.get_executor(pure=False)
    return executor


def isolated(work: Callable[[], T], limits: Limits | None = None) -> T:
    """Do the work in a process of its own, which is killed if it goes past the limits."""
    ours, theirs = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_serve, args=(work, limits, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        if limits and not ours.poll(limits.seconds):
            raise limits.out_of_time()
        outcome: T | Exception = ours.recv()
    except EOFError:
        outcome = MemoryError()  # A library that cannot allocate may end the process without a word.
    finally:
        process.kill()
        process.join()
        ours.close()
    if isinstance(outcome, MemoryError):
        if limits:
            raise limits.out_of_memory()
        raise Error("its process was killed; check the machine's memory")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve(work: Callable[[], Any], limits: Limits | None, pipe: Connection) -> None:
    """Do the work in this process, and send back its result or its exception."""
    configure_logs()
    _end_with_parent()
    if limits:
        allowed = _data_bytes_in_use() + limits.memory + _STACKS_BYTES
        with suppress(ValueError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))
    try:
        pipe.send(work())
    except Exception as error:
        pipe.send(error)


def _data_bytes_in_use() -> int:
    """Return the size of this process's data, which proc(5) gives as the last field but one."""
    *_, data_pages, _ = Path("/proc/self/statm").read_text().split()
    return int(data_pages) * resource.getpagesize()


def _begin_worker(settings: AggregatorSettings) -> None:
    configure_logs(settings.log_level, settings.log_format)
    _end_with_parent()


def _end_with_parent() -> None:
    """Have this process end when its parent does, even if the parent is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            wait([parent.sentinel])
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
