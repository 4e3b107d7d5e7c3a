"""The clock of torch_npu's stamps, and the part of its records that belongs to one run."""

import os

import msgspec

from msprof_agent.arrays import NEVER
from msprof_agent.disk.runs import Tree
from msprof_agent.readers.clocks import Clock, megahertz
from msprof_agent.readers.folder import Folder
from msprof_agent.records.sidecars import as_text
from msprof_agent.records.streams import base_name


class _StartInfo(msgspec.Struct):
    """What `profiler_info.json` says of the framework's clock, under torch_npu's names."""

    syscnt_enable: bool | None = None
    freq: float = 0
    start_cnt: int = 0
    start_monotonic: int = 0


class _ProfilerInfo(msgspec.Struct):
    start_info: _StartInfo = msgspec.field(default_factory=_StartInfo)


def framework_clock(folder: Folder) -> Clock:
    """Return the clock that turns the framework's stamps into the run's times.

    Both the framework and CANN stamp with the host's counter where it has a known frequency, so the raw
    run's own clock serves, and a launch then lies inside the dequeue that made it. `profiler_info.json`
    is written last. It decides only where the two disagree.
    """
    host = folder.clocks.of_host(f"{folder.run}/host/data")
    monotonic = Clock(ns=folder.clocks.epoch_offset(None))
    stated = _start_info(folder)
    if stated.syscnt_enable is False:
        return monotonic
    rate = megahertz(stated.freq)
    if stated.syscnt_enable and rate and (host == monotonic or not host.anchored):
        return Clock(stated.start_cnt, stated.start_monotonic + monotonic.ns, rate.as_integer_ratio())
    return host


def _start_info(folder: Folder) -> _StartInfo:
    for path in folder.current:
        if base_name(path).startswith("profiler_info"):
            try:
                text = as_text(folder.read(path))
                return msgspec.json.decode(text, type=_ProfilerInfo, strict=False).start_info
            except (ValueError, RecursionError):
                continue
    return _StartInfo()


def own_period(folder: Folder) -> tuple[int, int]:
    """Return the times between which the worker's records are this run's.

    Runs of one worker share its `FRAMEWORK/`. Each takes the records from its own start to the next run's.
    """
    worker = os.path.dirname(folder.run)
    runs = [run for run in Tree(folder.root).runs(worker) if os.path.dirname(run) == worker]
    if len(runs) < 2 or folder.run not in runs:
        return 0, NEVER
    starts = sorted((Folder(folder.root, run).sidecars.started_ns or 0, run) for run in runs)
    place = [run for _, run in starts].index(folder.run)
    edges = [0, *(start for start, _ in starts[1:]), NEVER]
    return edges[place], edges[place + 1]
