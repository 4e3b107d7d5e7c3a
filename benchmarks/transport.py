"""From a file, or the record socket, to stored: against syslog-ng and a plain TCP copy."""

import os
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks.measure import POLL, absent, cluster, cpu_seconds, decoding_held, row, scratch
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.rig import wait_for
from msprof_agent.simulate.run import simulate
from tests.support.cluster import plant
from tests.support.needs import find_program
from tests.support.stores import finished_run

SLICE_BYTES = 2 * 1024 * 1024
SYNC_BYTES = 8 * 1024 * 1024
TOTAL_BYTES = 400 * 10**6
REPEATS = 3


def samples():
    """A simulated rank's HCCL records of 104 bytes; and the same with its task records mixed in."""
    with scratch() as folder:
        simulate(Job(nodes=1, steps=150, format="2021"), folder)
        [run] = folder.glob("node0/*_1000_*")
        hccl, tasks = (
            b"".join(p.read_bytes() for p in sorted(run.rglob(f"{stem}*[0-9]")))
            for stem in ("HCCL", "Framework.task")
        )
    pairs = zip(range(0, len(hccl), 104 * 8), range(0, len(tasks), 256), strict=False)
    return hccl, b"".join(hccl[a : a + 104 * 8] + tasks[b : b + 256] for a, b in pairs)


def shipped(data, *, over_socket=False):
    """Records, seconds, and CPU-seconds of agent and aggregator together."""
    with cluster() as rig:
        slices = {
            f"HCCL.hcom_a.0.slice_{n}": data[at : at + SLICE_BYTES]
            for n, at in enumerate(range(0, len(data), SLICE_BYTES))
        }
        plant(files := {} if over_socket else finished_run(slices), rig.folder / "staged")
        os.sync()
        rig.up("n0", poll=POLL).start("c")
        wait_for(
            lambda: (
                rig.remote.status("c").queryable and rig.remote.status("c").nodes[0].state == "collecting"
            ),
            "the node",
        )
        with decoding_held(rig, "c", "n0"):
            cpu, began = cpu_seconds(rig, "n0", "aggregator"), time.perf_counter()
            if over_socket:
                with socket.socket(socket.AF_UNIX) as producer:
                    producer.connect(str(rig.socket("n0")))
                    producer.sendall(data)
            else:
                (rig.folder / "staged/PROF_1").rename(rig.watched("n0") / "PROF_1")
            rig.await_bytes("c", max(sum(map(len, files.values())), len(data)))
            seconds, cpu = time.perf_counter() - began, cpu_seconds(rig, "n0", "aggregator") - cpu
            status = rig.remote.status("c")
            assert not status.problems
            rig.end("aggregator")
            return status.records, seconds, cpu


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
        port, folder = rig.free_port(), rig.folder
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


def run(_options):
    hccl, mixed = (sample * (TOTAL_BYTES // len(sample)) for sample in samples())
    rounds = [(*shipped(hccl), plain_copy_seconds(hccl)) for _ in range(REPEATS)]
    records, seconds, cpu, plain = map(median, zip(*rounds, strict=True))
    work, rate = "file to stored, records per CPU-second", records / cpu
    if program := find_program("syslog-ng"):
        theirs = syslog_lines_per_cpu_second(program)
        row(
            work,
            f"{rate / 1e6:.2f} M",
            f"syslog-ng {theirs / 1e6:.3f} M",
            f"{rate / theirs:.0f}x",
            "15x",
            rate >= 15 * theirs,
        )
    else:
        absent(f"{work}, {rate / 1e6:.2f} M", "syslog-ng is not installed")
    speeds = [f"{len(hccl) / took / 1e6:.0f} MB/s" for took in (seconds, plain)]
    row(
        "file to stored",
        speeds[0],
        f"TCP copy {speeds[1]}",
        f"{plain / seconds:.0%}",
        "60%",
        plain / seconds >= 0.6,
    )
    tenth = median(shipped(hccl[: len(hccl) // 1040 * 104])[2] for _ in range(REPEATS))
    row(
        "ten times the records, CPU time",
        f"{cpu:.2f} s",
        f"a tenth: {tenth:.2f} s",
        f"{cpu / tenth:.1f}x",
        "10x at most",
        cpu <= 10 * tenth,
    )
    by_socket, by_file = (
        median(r[0] / r[2] for r in (shipped(mixed, over_socket=way) for _ in range(REPEATS)))
        for way in (True, False)
    )
    row(
        "record socket, mixed kinds, per CPU-second",
        f"{by_socket / 1e6:.2f} M",
        f"files {by_file / 1e6:.2f} M",
        f"{by_socket / by_file:.0%}",
        "50%",
        2 * by_socket >= by_file,
    )
