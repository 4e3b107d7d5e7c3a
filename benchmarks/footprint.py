"""What the agent costs a node."""

import os
import socket
import threading
import time
import zlib
from itertools import cycle

import zstandard

from benchmarks.measure import POLL, cluster, cpu_seconds, decoding_held, peak_bytes, row, scratch
from msprof_agent.simulate.encoders.today import Encoder
from msprof_agent.simulate.events import StageEvents
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.outputs import RunFolder
from msprof_agent.simulate.player import Player
from tests.support.cluster import plant
from tests.support.stores import finished_run, steps

BYTES_PER_SECOND = 16 * 10**6
SECONDS = 15
JOB = Job(nodes=1, steps=4)


def write_load(root, seconds):
    """Eight ranks append to all their streams about ten times a second."""
    player = Player(JOB)
    events = StageEvents([each for _, stages in player.steps() for each in stages[0]], player.topology.names)
    shares = [Encoder(JOB.modes, rank, "").encode(events.of_rank(rank)).items() for rank in range(JOB.ranks)]
    outputs = [RunFolder(root, JOB, rank, time.time_ns()) for rank in range(JOB.ranks)]
    began, written = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        for output, streams in zip(outputs, shares, strict=True):
            for stream, data in streams:
                output.write(stream, data)
                written += len(data)
        time.sleep(max(began + written / BYTES_PER_SECOND - time.monotonic(), 0))
    return written


def under_load(old_files=0, seconds=SECONDS):
    """The agent's share of a core, and its peak memory."""
    with cluster() as rig:
        for number in range(old_files // 20):
            plant(
                finished_run(
                    {f"Framework.step_info.0.slice_{n}": steps(1) for n in range(9)}, f"job{number}/PROF_1"
                ),
                rig.watched("n0"),
            )
        rig.up("n0", poll=POLL).start("c")
        with decoding_held(rig, "c", "n0"):
            cpu, began = cpu_seconds(rig, "n0"), time.monotonic()
            rig.await_bytes("c", write_load(rig.watched("n0"), seconds))
            share = (cpu_seconds(rig, "n0") - cpu) / (time.monotonic() - began)
            rig.end("aggregator")
        return share, peak_bytes(rig.processes["n0"].pid)


def bare_share(seconds=SECONDS):
    """The share of a core for only reading, checksumming, compressing, syncing and sending the load."""
    with scratch() as folder:
        write_load(folder / "prof", 3)
        slices = [path for path in folder.rglob("*slice_*") if path.suffix != ".done"]
        sender, receiver = socket.socketpair()
        threading.Thread(target=lambda: all(iter(lambda: receiver.recv(2**20), b"")), daemon=True).start()
        compressor = zstandard.ZstdCompressor(level=1)
        read = 0
        unsynced = 0
        began = time.thread_time()
        with sender, (folder / "spool").open("wb", buffering=0) as spool:
            files = cycle(slices)
            while read < BYTES_PER_SECOND * seconds:
                data = next(files).read_bytes()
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


def run(_options):
    share, memory = under_load()
    bare = bare_share()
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
    crowded, _ = under_load(old_files=10_000)
    row(
        "the same, beside 10,000 old files",
        f"{crowded:.1%}",
        f"without: {share:.1%}",
        f"{crowded - share:+.1%}",
        "under +1%",
        crowded - share < 0.01,
    )
    _, longer = under_load(seconds=10 * SECONDS)
    row(
        "ten times the records, peak memory",
        f"{longer / 1e6:.0f} MB",
        f"{memory / 1e6:.0f} MB",
        f"{longer / memory:.2f}x",
        "no growth",
        longer <= memory,
    )
    with cluster() as rig:
        rig.up("n0", poll=POLL)
        cpu = cpu_seconds(rig, "n0")
        time.sleep(SECONDS)
        idle = (cpu_seconds(rig, "n0") - cpu) / SECONDS
    row("agent, no capture", f"{idle:.2%} of a core", target="0.5%", met=idle <= 0.005)
