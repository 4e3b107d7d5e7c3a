"""What the agent costs a node."""

import os
import socket
import threading
import time
import zlib
from itertools import cycle
from statistics import median
from typing import NamedTuple

import zstandard

from benchmarks.a3_streams import a3_job, streams_by_rank
from benchmarks.measure import POLL, cluster, cpu_seconds, decoding_held, peak_bytes, row, scratch
from msprof_agent.simulate.outputs import RunFolder
from tests.support.cluster import plant
from tests.support.stores import finished_run, steps

BYTES_PER_SECOND = 16 * 10**6
SECONDS = 15
REPEATS = 3
SLOW_POLL = 1.0
JOB = a3_job(steps=4)
FILES_OF_AN_OLD_RUN = 20


class Footprint(NamedTuple):
    share: float
    """The agent's share of a core."""
    memory: int
    """The most that it held at once."""


def write_load(root, seconds):
    """Have eight ranks append to all their streams about ten times a second, and return the bytes written."""
    ranks = streams_by_rank(JOB)
    outputs = [RunFolder(root, JOB, rank, time.time_ns()) for rank in range(JOB.ranks)]
    began = time.monotonic()
    written = 0
    while time.monotonic() - began < seconds:
        for output, streams in zip(outputs, ranks, strict=True):
            for stream, data in streams.items():
                output.write(stream, data)
                written += len(data)
        time.sleep(max(began + written / BYTES_PER_SECOND - time.monotonic(), 0))
    return written


def plant_old_files(folder, files):
    slices = {f"Framework.step_info.0.slice_{number}": steps(1) for number in range(9)}
    for number in range(files // FILES_OF_AN_OLD_RUN):
        plant(finished_run(slices, f"job{number}/PROF_1"), folder)


def under_load(old_files=0, seconds=SECONDS, poll=POLL):
    with cluster() as rig:
        plant_old_files(rig.watched("n0"), old_files)
        rig.up("n0", poll=poll).start("c")
        with decoding_held(rig, "c", "n0"):
            cpu_before = cpu_seconds(rig, "n0")
            began = time.monotonic()
            rig.await_bytes("c", write_load(rig.watched("n0"), seconds))
            share = (cpu_seconds(rig, "n0") - cpu_before) / (time.monotonic() - began)
            rig.end("aggregator")
        return Footprint(share, peak_bytes(rig.processes["n0"].pid))


def discard(receiver):
    with receiver:
        while receiver.recv(2**20):
            pass


def bare_share(seconds=SECONDS):
    """Return the share of a core for reading, checksumming, compressing, syncing and sending the load."""
    with scratch() as folder:
        write_load(folder / "prof", 3)
        slices = cycle([path for path in folder.rglob("*slice_*") if path.suffix != ".done"])
        sender, receiver = socket.socketpair()
        threading.Thread(target=discard, args=(receiver,), daemon=True).start()
        compressor = zstandard.ZstdCompressor(level=1)
        read = 0
        unsynced = 0
        began = time.thread_time()
        with sender, (folder / "spool").open("wb", buffering=0) as spool:
            while read < BYTES_PER_SECOND * seconds:
                data = next(slices).read_bytes()
                zlib.crc32(data)
                packed = compressor.compress(data)
                spool.write(packed)
                unsynced += len(data)
                if unsynced >= BYTES_PER_SECOND * POLL:
                    os.fsync(spool.fileno())
                    unsynced = 0
                sender.sendall(packed)
                read += len(data)
        return (time.thread_time() - began) / seconds


def idle_share():
    with cluster() as rig:
        rig.up("n0", poll=POLL)
        cpu_before = cpu_seconds(rig, "n0")
        time.sleep(SECONDS)
        return (cpu_seconds(rig, "n0") - cpu_before) / SECONDS


def run(_options):
    rounds = [(*under_load(), bare_share()) for _ in range(REPEATS)]
    share, memory, bare = map(median, zip(*rounds, strict=True))
    row(
        "agent at 16 MB/s, against a bare loop",
        f"{share:.1%} of a core",
        f"{bare:.1%}",
        f"{share / bare:.1f}x",
        "1.5x at most",
        share <= 1.5 * bare,
    )
    row("agent, 8 devices writing 16 MB/s", f"{share:.1%} of a core", target="8%", met=share <= 0.08)
    row("the same, peak memory", f"{memory / 1e6:.0f} MB", target="60 MB", met=memory <= 60e6)
    row(f"the same, with poll at {SLOW_POLL:g} s", f"{under_load(poll=SLOW_POLL).share:.1%} of a core")
    crowded = under_load(old_files=10_000).share
    row(
        "the same, beside 10,000 old files",
        f"{crowded:.1%}",
        f"without: {share:.1%}",
        f"{crowded - share:+.1%}",
        "under +1%",
        crowded - share < 0.01,
    )
    longer = under_load(seconds=10 * SECONDS).memory
    row(
        "ten times the records, peak memory",
        f"{longer / 1e6:.0f} MB",
        f"{memory / 1e6:.0f} MB",
        f"{longer / memory:.2f}x",
        "no growth",
        longer <= memory,
    )
    idle = idle_share()
    row("agent, no capture", f"{idle:.2%} of a core", target="0.5%", met=idle <= 0.005)
