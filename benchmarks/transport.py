"""From a file, or the record socket, to stored: against syslog-ng and a plain TCP copy."""

import os
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.a3_streams import a3_job, streams_by_rank
from benchmarks.measure import POLL, absent, cluster, cpu_seconds, decoding_held, row, scratch
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.rig import wait_for
from msprof_agent.simulate.run import simulate
from tests.support.cluster import plant
from tests.support.needs import find_program
from tests.support.stores import finished_run, steps

SLICE_BYTES = 2 * 1024 * 1024
SYNC_BYTES = 8 * 1024 * 1024
TOTAL_BYTES = 400 * 10**6
REPEATS = 3
HCCL_STREAM = "HCCL.hcom_a"
HCCL_RECORD_BYTES = 104
TASK_RECORD_BYTES = 256


class Shipment(NamedTuple):
    records: int
    seconds: float
    cpu_seconds: float
    """The CPU time of agent and aggregator together."""


def a3_streams():
    """Return the streams of a simulated A3 node, repeated until together they have about `TOTAL_BYTES`."""
    ranks = streams_by_rank(a3_job(steps=150))
    streams = {name: b"".join(rank[name] for rank in ranks) for name in ranks[0]}
    repeats = TOTAL_BYTES // sum(map(len, streams.values()))
    return {name: data * repeats for name, data in streams.items()}


def samples_of_2021():
    """Return a rank's HCCL records; and the same with a task record after every eight."""
    with scratch() as folder:
        simulate(Job(nodes=1, steps=150, format="2021"), folder)
        [run] = folder.glob("node0/*_1000_*")
        hccl = b"".join(path.read_bytes() for path in sorted(run.rglob("HCCL*[0-9]")))
        tasks = b"".join(path.read_bytes() for path in sorted(run.rglob("Framework.task*[0-9]")))
    pairs = zip(cut(hccl, 8 * HCCL_RECORD_BYTES), cut(tasks, TASK_RECORD_BYTES), strict=False)
    return hccl, b"".join(eight + task for eight, task in pairs)


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@contextmanager
def capturing():
    """Give a cluster with a capture that has taken one small run, so that no process is still starting."""
    with cluster() as rig:
        rig.up("n0", poll=POLL).start("c")
        plant(finished_run({"Framework.step_info.0.slice_0": steps(1)}, "PROF_first"), rig.watched("n0"))
        wait_for(lambda: (status := rig.remote.status("c")).records and status.queryable, "the first run")
        yield rig


def timed(rig, send, size):
    """Call `send`, and measure until the mirror has grown by `size` bytes."""
    os.sync()
    before = rig.remote.status("c")
    with decoding_held(rig, "c", "n0"):
        cpu_before = cpu_seconds(rig, "n0", "aggregator")
        began = time.perf_counter()
        send()
        rig.await_bytes("c", before.bytes + size)
        seconds = time.perf_counter() - began
        cpu = cpu_seconds(rig, "n0", "aggregator") - cpu_before
        after = rig.remote.status("c")
        assert not (after.problems or after.bad_bytes)
        rig.end("aggregator")
    return Shipment(after.records - before.records, seconds, cpu)


def shipped_as_files(streams):
    slices = {
        f"{name}.0.slice_{number}": piece
        for name, data in streams.items()
        for number, piece in enumerate(cut(data, SLICE_BYTES))
    }
    files = finished_run(slices)
    with capturing() as rig:
        plant(files, rig.folder / "staged")
        appear = partial(os.rename, rig.folder / "staged/PROF_1", rig.watched("n0") / "PROF_1")
        return timed(rig, appear, sum(map(len, files.values())))


def shipped_over_socket(data):
    with capturing() as rig:

        def send():
            with socket.socket(socket.AF_UNIX) as producer:
                producer.connect(str(rig.socket("n0")))
                producer.sendall(data)

        return timed(rig, send, len(data))


def typical(ship, what):
    """Return the median of each figure over `REPEATS` shipments."""
    shipments = [ship(what) for _ in range(REPEATS)]
    return Shipment(*map(median, zip(*shipments, strict=True)))


def copy_synced(read, path, forward=None):
    with open(path, "wb") as file:
        while chunk := read(SYNC_BYTES):
            file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
            if forward:
                forward(chunk)


def send_copy(source, spool, port):
    with open(source, "rb") as file, socket.create_connection(("127.0.0.1", port)) as connection:
        copy_synced(file.read, spool, connection.sendall)


def plain_copy_seconds(data):
    with (
        scratch() as folder,
        socket.create_server(("127.0.0.1", 0)) as server,
        ProcessPoolExecutor(1) as sender,
    ):
        (folder / "source").write_bytes(data)
        os.sync()
        sender.submit(send_copy, folder / "source", folder / "spool", server.getsockname()[1])
        connection, _ = server.accept()
        began = time.perf_counter()
        with connection, connection.makefile("rb") as stream:
            copy_synced(stream.read, folder / "stored")
        return time.perf_counter() - began


def syslog_lines_per_cpu_second(program, lines=400_000):
    with cluster() as rig:
        port = rig.free_port()
        folder = rig.folder
        (folder / "in").write_text("".join(f"{n:099}\n" for n in range(lines)))
        window = "log-fetch-limit(1000) log-iw-size(100000)"
        buffer = (
            f'disk-buffer(reliable(yes) disk-buf-size(1073741824) mem-buf-size(163840000) dir("{folder}"))'
        )
        lines_only = 'template("$MSG\\n") flush-lines(1000)'
        preamble = "@version: 3.38\noptions { use-dns(no); time-reopen(1); };"
        paths = {
            "receiver": f'source {{ network(ip("127.0.0.1") port({port}) flags(no-parse) {window}); }}; '
            f'destination {{ file("{folder}/out" {lines_only}); }};',
            "sender": f'source {{ file("{folder}/in" flags(no-parse) {window}); }}; '
            f'destination {{ network("127.0.0.1" port({port}) {lines_only} {buffer}); }};',
        }
        for name, path in paths.items():
            (folder / f"{name}.conf").write_text(f"{preamble}\nlog {{ {path} flags(flow-control); }};\n")
            own = [f"--{flag}={folder}/{name}.{flag}" for flag in ("persist-file", "pidfile", "control")]
            rig.launch(name, [program, "-F", "--no-caps", "-f", f"{folder}/{name}.conf", *own])
        wait_for(
            lambda: (folder / "out").exists() and (folder / "out").stat().st_size >= lines * 100,
            "syslog-ng",
            300,
        )
        return lines / cpu_seconds(rig, *paths)


def against_a_plain_copy():
    streams = a3_streams()
    data = b"".join(streams.values())
    rounds = [(shipped_as_files(streams).seconds, plain_copy_seconds(data)) for _ in range(REPEATS + 2)]
    ours, plain = map(median, zip(*rounds, strict=True))
    row(
        "file to stored",
        f"{len(data) / ours / 1e6:.0f} MB/s",
        f"TCP copy {len(data) / plain / 1e6:.0f} MB/s",
        f"{plain / ours:.0%}",
        "80%",
        plain / ours >= 0.8,
    )


def against_syslog(whole):
    work = "file to stored, records per CPU-second"
    rate = whole.records / whole.cpu_seconds
    program = find_program("syslog-ng")
    if program is None:
        absent(f"{work}, {rate / 1e6:.2f} M", "syslog-ng is not installed")
        return
    theirs = syslog_lines_per_cpu_second(program)
    row(
        work,
        f"{rate / 1e6:.2f} M",
        f"syslog-ng {theirs / 1e6:.3f} M",
        f"{rate / theirs:.0f}x",
        "15x",
        rate >= 15 * theirs,
    )


def against_a_tenth(whole, hccl):
    tenth_of_the_records = len(hccl) // HCCL_RECORD_BYTES // 10
    tenth = typical(shipped_as_files, {HCCL_STREAM: hccl[: tenth_of_the_records * HCCL_RECORD_BYTES]})
    row(
        "ten times the records, CPU time",
        f"{whole.cpu_seconds:.2f} s",
        f"a tenth: {tenth.cpu_seconds:.2f} s",
        f"{whole.cpu_seconds / tenth.cpu_seconds:.1f}x",
        "10x at most",
        whole.cpu_seconds <= 10 * tenth.cpu_seconds,
    )


def socket_against_files(mixed):
    over_socket = typical(shipped_over_socket, mixed)
    as_files = typical(shipped_as_files, {HCCL_STREAM: mixed})
    socket_rate = over_socket.records / over_socket.cpu_seconds
    file_rate = as_files.records / as_files.cpu_seconds
    row(
        "record socket, mixed kinds, per CPU-second",
        f"{socket_rate / 1e6:.2f} M",
        f"files {file_rate / 1e6:.2f} M",
        f"{socket_rate / file_rate:.0%}",
        "50%",
        2 * socket_rate >= file_rate,
    )


def run(_options):
    against_a_plain_copy()
    hccl, mixed = (sample * (TOTAL_BYTES // len(sample)) for sample in samples_of_2021())
    whole = typical(shipped_as_files, {HCCL_STREAM: hccl})
    against_syslog(whole)
    against_a_tenth(whole, hccl)
    socket_against_files(mixed)
