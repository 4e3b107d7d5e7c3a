"""Clocks, meters, and the rows that are printed."""

import fcntl
import os
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from msprof_agent.settings import AgentSettings
from tests.support.cluster import Cluster

POLL = AgentSettings().poll
"""Tests poll faster than the default; benchmarks must not."""


def row(work, ours, peer="", ratio="", target="", met=None):
    verdict = {None: "", True: "met", False: "**missed**"}[met]
    print(f"| {work} | {ours} | {peer} | {ratio} | {target} | {verdict} |", flush=True)


def absent(work, peer):
    print(f"{work}: not compared, since {peer}", flush=True)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="msprof-") as folder:
        yield Path(folder)


@contextmanager
def cluster():
    with scratch() as folder, Cluster(folder) as rig:
        yield rig


@contextmanager
def decoding_held(rig, capture, node):
    """The decoder waits for a node's lock, which keeps it off the cores that are being measured."""
    folder = rig.folder / "store/captures" / capture / "nodes" / node
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cpu_seconds(rig, *names):
    return sum(sum(psutil.Process(rig.processes[name].pid).cpu_times()[:2]) for name in names)


def peak_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    memory: int
    """The most that it and its children held at once."""


def cost_of(*command, **options):
    began, most = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    cpu, ended = {}, threading.Event()

    def watch():
        nonlocal most
        while not ended.wait(0.05):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                most = max(most, sum(member.memory_info().rss for member in family))
                cpu.update({member.pid: sum(member.cpu_times()[:2]) for member in family})

    threading.Thread(target=watch, daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    ended.set()
    assert status == 0, command
    # Workers of a fork server are not this process's to wait for, so they are only in the samples.
    return Cost(seconds, max(usage.ru_utime + usage.ru_stime, sum(cpu.values())), most)
