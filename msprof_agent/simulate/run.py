"""Runs a simulated job, as fast as it can be written or in real time."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from msprof_agent.records.sidecars import name_hash
from msprof_agent.simulate.encode import TYPE_NAMES, Batch, Encoder
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.outputs import Output, RunFolder, SocketRun
from msprof_agent.simulate.timeline import FOR_EVER, Launch, Timeline

HANG_NS = 12 * 10**9
_LIVE_BATCH_NS = 250_000_000
_BATCH_LAUNCHES = 2000
_DICTIONARIES = {"today": "unaging.additional.hash_dic", "2021": "Framework.hash_dic"}


def simulate(
    job: Job,
    out: Path | Sequence[Path],
    *,
    live: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> int:
    """Write below `out/<node>`, or to one socket for each node. The answer is the bytes written."""
    began, timeline = time.time_ns() // 1000 * 1000, Timeline(job)
    ranks = [_Rank(job, rank, out, began) for rank in range(job.ranks) if rank not in job.missing_ranks]
    waiting: list[list[Launch]] = [[] for _ in range(job.stages)]
    horizon, written_to = FOR_EVER / 2, 0.0

    def pace(until_ns: float) -> None:
        time.sleep(max(began + until_ns - time.time_ns(), 0) / 1e9 if live else 0)

    for step in range(job.steps):
        stages = timeline.step(step)
        starts = np.concatenate([launch.start for launches in stages for launch in launches])
        ends = np.concatenate([launch.end for launches in stages for launch in launches])
        now = float(ends.max(initial=starts.min(), where=ends < horizon))
        if step == job.steps - 1 and job.ends_early:
            last = next(launch for launch in reversed(stages[0]) if launch.tasks)
            now = horizon = float(np.median(last.start)) + 50_000
        for launches, more in zip(waiting, stages, strict=True):
            launches += more
        due = now - written_to >= _LIVE_BATCH_NS if live else len(waiting[0]) >= _BATCH_LAUNCHES
        if due or step + 1 in (job.steps, job.late_steps):
            progress(f"step {step + 1} of {job.steps}")
            pace(now)
            batches = [Batch(launches) for launches in waiting]
            waiting = [[] for _ in waiting]
            written_to = now
            for rank in ranks:
                rank.write(batches, step, horizon)
    pace(ended := written_to + (1e6 if job.hung_rank is None else HANG_NS))
    for rank in ranks:
        rank.output.close(int(ended) // 1000 * 1000)
    return sum(rank.written for rank in ranks)


def _lines(names: dict[str, str]) -> bytes:
    return "".join(f"{key}:{name}\n" for key, name in names.items()).encode()


class _Rank:
    def __init__(self, job: Job, rank: int, out: Path | Sequence[Path], began: int) -> None:
        self._job, self._rank, self._node = job, rank, rank // job.devices
        wall_ns = began + self._node * job.clock_skew_ns // 1000 * 1000
        self.output: Output = (
            RunFolder(out / job.node_of(rank), job, rank, wall_ns)
            if isinstance(out, Path)
            else SocketRun(out[self._node], job, rank, wall_ns)
        )
        self._encoder = Encoder(rank, rank % job.devices)
        self._listed: set[str] = set()
        self.written = 0

    def write(self, batches: list[Batch], last_step: int, horizon: float) -> None:
        job = self._job
        if self._node % 2 and last_step < job.late_steps:
            return
        stage, index = divmod(self._rank, job.stage_size)
        encode = self._encoder.today if job.format == "today" else self._encoder.in_2021
        streams = list(encode(*batches[stage].share(index, horizon), horizon))
        names = sorted((batches[stage].names | self._encoder.names) - self._listed)
        streams.append((_DICTIONARIES[job.format], _lines({str(name_hash(n) % 2**64): n for n in names})))
        if job.format == "today" and not self._listed:
            streams.append(("unaging.additional.type_info_dic", _lines(TYPE_NAMES)))
        self._listed.update(names)
        for stream, data in streams:
            self.output.write(stream, data)
            self.written += len(data)
