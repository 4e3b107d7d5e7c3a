"""One rank's profiler: it encodes events, and writes each file when the real profiler would."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from msprof_agent.simulate.encoders.format_2021 import Encoder2021
from msprof_agent.simulate.encoders.framework import FrameworkEncoder
from msprof_agent.simulate.encoders.today import Encoder
from msprof_agent.simulate.encoders.writers import Streams
from msprof_agent.simulate.events import HORIZON, RankEvents
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.outputs import DEVICE_LOGS, Output, RunFolder, SocketRun

Destination = Path | Sequence[Path]
"""A folder, or an agent's socket for each node."""

SMALLEST_BATCH = 0.75
"""Each rank's batches are between this share of `Job.device_batch_bytes` and all of it."""
_BATCH_UNIT = 1280
"""A batch is a multiple of this, which holds whole records of every device stream."""
_START_NS = 5_000
"""A profile starts at least this long before its first step."""


class Recorder:
    """Records one rank. Its run appears with the first step that it profiles."""

    def __init__(self, job: Job, rank: int, out: Destination, began_ns: int, *, live: bool = False) -> None:
        self._job = job
        self._rank = rank
        self._out = out
        self._node = rank // job.devices
        self._wall_ns = whole_microseconds(began_ns + self._node * job.clock_skew_ns)
        self._encoder: Encoder | Encoder2021
        if job.format == "2021":
            self._encoder = Encoder2021(rank, job.device_of(rank))
        else:
            self._encoder = Encoder(job.modes, job.device_of(rank), f"{job.group_prefix}solo_{rank}")
        self._framework: FrameworkEncoder | None = None
        if job.framework:
            self._framework = FrameworkEncoder(
                job.first_pid + rank, job.device_of(rank), graph=job.modes.graph
            )
        self._output: Output | None = None
        self._unwritten: dict[str, bytearray] = defaultdict(bytearray)
        # Batches leave no trace in a finished run, so they need not be held in memory for one.
        self._batch_bytes = 0
        if isinstance(out, Path) and (live or job.killed):
            share = np.random.default_rng([job.seed, rank]).uniform(SMALLEST_BATCH, 1)
            self._batch_bytes = int(job.device_batch_bytes * share) // _BATCH_UNIT * _BATCH_UNIT
        self.written = 0
        """How many bytes of records have been written."""

    def record(self, events: RankEvents, horizon: float = HORIZON) -> None:
        """Record whole steps, up to the horizon. Warm-up steps must come with the first real one."""
        if self._node % 2 and self._job.late_steps:
            events = events.select(events.operations["step"] >= self._job.late_steps)
        if not events.operations.size:
            return
        if self._output is None:
            self._start(events)
        self._write(self._encoder.encode(events, horizon))
        if self._framework:
            self._write_beside(self._framework.encode(events, horizon))

    def stop(self, time_ns: float, groups: dict[str, object] | None = None) -> None:
        """End the run. The files that state a worker's rank and groups come after everything else."""
        if self._output is None:
            return
        if self._job.killed:
            self._output.abandon()
            return
        self._batch_bytes = 0
        self._write(dict.fromkeys(self._unwritten, b"") | self._encoder.stop())
        self._output.close(whole_microseconds(time_ns))
        if self._framework:
            self._write_beside(self._framework.stop())
        if self._job.rank_files != "none":
            info = {"rank_id": self._rank, "start_info": {"syscnt_enable": False}}
            self._write_beside({f"profiler_info_{self._rank}.json": msgspec.json.encode(info)})
        if groups:
            self._write_beside(
                {"profiler_metadata.json": msgspec.json.encode({"parallel_group_info": groups})}
            )

    def _start(self, events: RankEvents) -> None:
        operations = events.operations
        first_launch = operations["launch"][operations["step"] >= 0].min()
        started_ns = whole_microseconds(first_launch - _START_NS)
        if isinstance(self._out, Path):
            root = self._out / self._job.node_of(self._rank)
            self._output = RunFolder(root, self._job, self._rank, self._wall_ns, started_ns)
        else:
            self._output = SocketRun(self._out[self._node], self._job, self._rank, self._wall_ns)
        self._write(self._encoder.start(started_ns))

    def _write(self, streams: Streams) -> None:
        assert self._output is not None
        for stream, data in streams.items():
            due = self._due(stream, data) if stream.startswith(DEVICE_LOGS) else data
            if due:
                self._output.write(stream, due)
                self.written += len(due)

    def _write_beside(self, files: Streams) -> None:
        assert self._output is not None
        for path, data in files.items():
            if data:
                self._output.write_beside(path, data)

    def _due(self, stream: str, data: bytes) -> bytes:
        """Add to what a device holds in memory, and take out the whole batches."""
        unwritten = self._unwritten[stream]
        unwritten += data
        size = len(unwritten)
        if self._batch_bytes:
            size -= size % self._batch_bytes
        due = bytes(unwritten[:size])
        del unwritten[:size]
        return due


def whole_microseconds(ns: float) -> int:
    """Round down to what a run's files can state exactly."""
    return int(ns) // 1000 * 1000
