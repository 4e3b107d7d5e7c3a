"""Where a simulated rank's records go: a run folder, or an agent's socket."""

import socket
import time
from pathlib import Path
from typing import Protocol

import msgspec

from msprof_agent.errors import Error
from msprof_agent.protocol.producer import Producer
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.simulate.encoders.layouts import BOOT_NS, FIRST_TICK, TICK_NS, TICK_NS_2021
from msprof_agent.simulate.events import hashed
from msprof_agent.simulate.job import Job

SLICE_BYTES = 2 * 1024 * 1024
DEVICE_LOGS = ("stars_soc", "hwts", "aicpu", "ts_track")
"""The streams that come from the device itself start with these names."""

_IN_DEVICE_FOLDER = (*DEVICE_LOGS, "HCCL", "Framework")
_PLATFORM_A2_AND_A3 = "5"
_PLATFORM_950 = "15"
# Huawei's parser refuses a run whose sidecar files lack these keys.
_INFO = {"version": "1.0", "drvVersion": 467731, "hostUid": "1", "memoryTotal": 0, "netCard": []}
_CHIP = {"ai_core_num": 20, "aiv_num": 40, "aic_frequency": "1650", "aiv_frequency": "1650"}
_SAMPLE = {
    "llc_profiling": "",
    "aicore_sampling_interval": 10,
    "ai_core_profiling": "off",
    "ai_core_profiling_mode": "task-based",
    "ai_core_metrics": "",
    "ai_core_profiling_events": "",
    "aiv_sampling_interval": 10,
    "aiv_profiling": "off",
    "aiv_profiling_mode": "task-based",
    "aiv_metrics": "",
    "aiv_profiling_events": "",
}


class Output(Protocol):
    """One rank's run. Times count from the job's start."""

    def write(self, stream: str, data: bytes) -> None:
        """Append to a stream."""

    def write_beside(self, path: str, data: bytes) -> None:
        """Append to one of the worker's own files, which lie outside the run."""

    def close(self, time_ns: int) -> None:
        """End the run in good order."""

    def abandon(self) -> None:
        """End as a killed process does."""


class RunFolder:
    """A run as torch_npu lays it out, in slices as the profiler writes them."""

    def __init__(self, root: Path, job: Job, rank: int, wall_ns: int, started_ns: int = 0) -> None:
        """`wall_ns` is the node's wall clock at the job's start, and `started_ns` the profile's start."""
        self._device = job.device_of(rank)
        self._wall_ns = wall_ns
        self._slices: dict[str, tuple[int, int]] = {}
        """For each stream, the number of its open slice and the bytes in it."""
        seconds, nanoseconds = divmod(wall_ns + started_ns, 10**9)
        stamp = time.strftime("%Y%m%d%H%M%S", time.gmtime(seconds)) + f"{nanoseconds // 10**6:03}"
        self._worker = root / f"{job.node_of(rank)}_{job.first_pid + rank}_{stamp}_ascend_pt"
        run = self._worker / f"PROF_000001_{stamp}_{_run_letters(job, rank)}"
        self._host_folder = run / "host"
        self._device_folder = run / f"device_{self._device}"
        try:
            for folder in (self._device_folder, self._host_folder):
                (folder / "data").mkdir(parents=True)
        except FileExistsError:
            raise Error(f"{run} is there already; choose another folder, start time or first pid") from None
        tick_ns = TICK_NS_2021 if job.format == "2021" else TICK_NS
        self._write_info(job, rank, tick_ns)
        self._write_clocks(started_ns, tick_ns)
        self._write_moment("start_info", "Begin", started_ns)

    def write(self, stream: str, data: bytes) -> None:
        for offset in range(0, len(data), SLICE_BYTES):
            number, size = self._slices.get(stream, (0, 0))
            with self._path(stream, number).open("ab") as file:
                size += file.write(data[offset : offset + SLICE_BYTES])
            self._slices[stream] = (number, size)
            if size >= SLICE_BYTES:
                self._finish_slice(stream)

    def write_beside(self, path: str, data: bytes) -> None:
        (self._worker / path).parent.mkdir(exist_ok=True)
        with (self._worker / path).open("ab") as file:
            file.write(data)

    def close(self, time_ns: int) -> None:
        for stream, (_, size) in self._slices.items():
            if size:
                self._finish_slice(stream)
        self._write_moment("end_info", "End", time_ns)

    def abandon(self) -> None:
        """Do nothing, so that the last slices stay without a `.done`."""

    def _path(self, stream: str, number: int) -> Path:
        if stream.startswith(_IN_DEVICE_FOLDER):
            return self._device_folder / f"data/{stream}.{self._device}.slice_{number}"
        return self._host_folder / f"data/{stream}.slice_{number}"

    def _finish_slice(self, stream: str) -> None:
        number, size = self._slices[stream]
        Path(f"{self._path(stream, number)}.done").write_text(f"filesize:{size}\n")
        self._slices[stream] = (number + 1, 0)

    def _write_info(self, job: Job, rank: int, tick_ns: int) -> None:
        chip = {"id": self._device, "hwts_frequency": str(1000 // tick_ns), **_CHIP}
        info = {
            **_INFO,
            "hostname": job.node_of(rank),
            "pid": str(job.first_pid + rank),
            "platform_version": _PLATFORM_950 if job.modes.chip_950 else _PLATFORM_A2_AND_A3,
            "rank_id": -1,
            "CPU": [{"Frequency": ""}],
        }
        self._write_sidecar(
            "info.json",
            for_host={**info, "devices": "", "DeviceInfo": []},
            for_device={**info, "devices": str(self._device), "DeviceInfo": [chip]},
        )
        level = "l0" if job.modes.level0 else "l1"
        for folder, device in ((self._host_folder, HOST_DEVICE), (self._device_folder, self._device)):
            sample = {**_SAMPLE, "profLevel": level, "devices": str(device), "job_id": str(device)}
            (folder / "sample.json").write_bytes(msgspec.json.encode(sample))

    def _write_clocks(self, time_ns: int, tick_ns: int) -> None:
        device = self._device
        clocks = f"clock_monotonic_raw: {BOOT_NS + time_ns}\ncntvct: {FIRST_TICK + time_ns // tick_ns}\n"
        on_host = f"{clocks}cntvct_diff: 0\n"
        (self._host_folder / "host_start.log").write_text(f"[Host]\n{on_host}")
        (self._device_folder / f"host_start.log.{device}").write_text(f"[Device{device}]\n{on_host}")
        (self._device_folder / f"dev_start.log.{device}").write_text(clocks)

    def _write_moment(self, name: str, word: str, time_ns: int) -> None:
        """Write `start_info` or `end_info`, whose keys end in the word `Begin` or `End`."""
        moment = {
            f"collectionDate{word}": "",
            f"collectionTime{word}": str((self._wall_ns + time_ns) // 1000),
            "clockMonotonicRaw": str(BOOT_NS + time_ns),
        }
        self._write_sidecar(name, for_host=moment, for_device=moment)

    def _write_sidecar(self, name: str, for_host: object, for_device: object) -> None:
        (self._device_folder / f"{name}.{self._device}").write_bytes(msgspec.json.encode(for_device))
        (self._host_folder / name).write_bytes(msgspec.json.encode(for_host))


def _run_letters(job: Job, rank: int) -> str:
    """Return the 16 letters that keep apart the runs of one millisecond, also those of two jobs."""
    of_job = hashed(f"{job.node_of(0)} {job.first_pid} {job.first_device}") % 10**10
    return "".join(chr(ord("A") + int(digit)) for digit in f"{of_job:010}{rank:06}")


class SocketRun:
    """A run sent to an agent's record socket, with a connection for each stream."""

    def __init__(self, path: Path, job: Job, rank: int, wall_ns: int) -> None:
        self._path = path
        self._connections: dict[str, socket.socket] = {}
        self._producer = Producer(job.device_of(rank), rank, epoch_offset_ns=wall_ns - BOOT_NS)

    def write(self, stream: str, data: bytes) -> None:
        try:
            if stream not in self._connections:
                self._connect(stream)
            self._connections[stream].sendall(data)
        except OSError as error:
            self.abandon()
            raise Error(f"cannot write to {self._path}: {error}; give an agent's record socket") from None

    def write_beside(self, path: str, data: bytes) -> None:
        """Do nothing, since a socket carries only records. Each connection states its rank itself."""

    def close(self, time_ns: int) -> None:
        self.abandon()

    def abandon(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _connect(self, stream: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        self._connections[stream] = connection
        connection.connect(str(self._path))
        greeting = msgspec.structs.replace(self._producer, stream=stream)
        connection.sendall(msgspec.json.encode(greeting) + b"\n")
