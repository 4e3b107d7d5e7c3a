"""Where a simulated rank's records go: a run folder, or an agent's socket."""

import socket
import time
from pathlib import Path
from typing import Protocol

import msgspec

from msprof_agent.errors import Error
from msprof_agent.protocol.producer import Producer
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.simulate.encode import BOOT_NS, FIRST_TICK, TICK_NS
from msprof_agent.simulate.job import Job

SLICE_BYTES = 2 * 1024 * 1024
# Huawei's parser refuses a run whose sidecar files lack these keys.
_INFO = {"version": "1.0", "drvVersion": 467731, "hostUid": "1", "memoryTotal": 0, "netCard": []}
_SAMPLE = {
    "profLevel": "l1",
    "llc_profiling": "",
    "aicore_sampling_interval": 10,
    "aiv_sampling_interval": 10,
} | {
    f"{core}_{key}": value
    for core in ("ai_core", "aiv")
    for key, value in (
        ("profiling", "off"),
        ("profiling_mode", "task-based"),
        ("metrics", ""),
        ("profiling_events", ""),
    )
}
_DEVICE_STREAMS = ("stars_soc", "hwts", "HCCL", "Framework")


class Output(Protocol):
    def write(self, stream: str, data: bytes) -> None: ...

    def close(self, elapsed_ns: int) -> None: ...


class RunFolder:
    """As torch_npu lays a worker's run out, and as the profiler writes its slices."""

    def __init__(self, root: Path, job: Job, rank: int, wall_ns: int) -> None:
        self._device, self._wall_ns = rank % job.devices, wall_ns
        stamp = time.strftime("%Y%m%d%H%M%S", time.gmtime(wall_ns // 10**9)) + f"{wall_ns // 10**6 % 1000:03}"
        worker = root / f"{job.node_of(rank)}_{1000 + rank}_{stamp}_ascend_pt"
        letters = "".join(chr(ord("A") + int(digit)) for digit in f"{rank:016}")
        run = worker / f"PROF_000001_{stamp}_{letters}"
        self._host, self._own = run / "host", run / f"device_{self._device}"
        self._slices: dict[str, tuple[int, int]] = {}
        for folder in (self._own, self._host):
            (folder / "data").mkdir(parents=True)
        (worker / f"profiler_info_{rank}.json").write_bytes(msgspec.json.encode({"rank_id": rank}))
        chip = {"id": self._device, "hwts_frequency": str(1000 // TICK_NS[job.format]), "ai_core_num": 20}
        chip |= {"aiv_num": 40, "aic_frequency": "1650", "aiv_frequency": "1650"}
        info = {
            "hostname": job.node_of(rank),
            "pid": str(1000 + rank),
            "platform_version": "5",
            "rank_id": -1,
        }
        common = {**_INFO, **info, "CPU": [{"Frequency": ""}]}
        self._sidecar(
            "info.json",
            {**common, "devices": "", "DeviceInfo": []},
            {**common, "devices": str(self._device), "DeviceInfo": [chip]},
        )
        clocks = f"clock_monotonic_raw: {BOOT_NS}\ncntvct: {FIRST_TICK}\n"
        (self._host / "host_start.log").write_text(f"[Host]\n{clocks}cntvct_diff: 0\n")
        (self._own / f"host_start.log.{self._device}").write_text(
            f"[Device{self._device}]\n{clocks}cntvct_diff: 0\n"
        )
        (self._own / f"dev_start.log.{self._device}").write_text(clocks)
        for folder, device in ((self._host, HOST_DEVICE), (self._own, self._device)):
            (folder / "sample.json").write_bytes(
                msgspec.json.encode(_SAMPLE | {"devices": str(device), "job_id": str(device)})
            )
        self._moment("start_info", "Begin", 0)

    def write(self, stream: str, data: bytes) -> None:
        for offset in range(0, len(data), SLICE_BYTES):
            number, size = self._slices.get(stream, (0, 0))
            with self._path(stream, number).open("ab") as file:
                size += file.write(data[offset : offset + SLICE_BYTES])
            self._slices[stream] = number, size
            if size >= SLICE_BYTES:
                self._finish(stream)

    def close(self, elapsed_ns: int) -> None:
        for stream, (_, size) in self._slices.items():
            if size:
                self._finish(stream)
        self._moment("end_info", "End", elapsed_ns)

    def _path(self, stream: str, number: int) -> Path:
        if stream.startswith(_DEVICE_STREAMS):
            return self._own / "data" / f"{stream}.{self._device}.slice_{number}"
        return self._host / "data" / f"{stream}.slice_{number}"

    def _finish(self, stream: str) -> None:
        number, size = self._slices[stream]
        Path(f"{self._path(stream, number)}.done").write_text(f"filesize:{size}\n")
        self._slices[stream] = number + 1, 0

    def _moment(self, name: str, word: str, elapsed_ns: int) -> None:
        moment = {
            f"collectionDate{word}": "",
            f"collectionTime{word}": str((self._wall_ns + elapsed_ns) // 1000),
            "clockMonotonicRaw": str(BOOT_NS + elapsed_ns),
        }
        self._sidecar(name, moment, moment)

    def _sidecar(self, name: str, for_host: object, for_device: object) -> None:
        (self._own / f"{name}.{self._device}").write_bytes(msgspec.json.encode(for_device))
        (self._host / name).write_bytes(msgspec.json.encode(for_host))


class SocketRun:
    """A connection for each stream."""

    def __init__(self, path: Path, job: Job, rank: int, wall_ns: int) -> None:
        self._path, self._connections = path, dict[str, socket.socket]()
        self._producer = Producer(rank % job.devices, rank, epoch_offset_ns=wall_ns - BOOT_NS)

    def write(self, stream: str, data: bytes) -> None:
        try:
            if stream not in self._connections:
                self._connections[stream] = socket.socket(socket.AF_UNIX)
                self._connections[stream].connect(str(self._path))
                data = (
                    msgspec.json.encode(msgspec.structs.replace(self._producer, stream=stream)) + b"\n" + data
                )
            self._connections[stream].sendall(data)
        except OSError as error:
            raise Error(f"cannot write to {self._path}: {error}; give an agent's record socket") from None

    def close(self, elapsed_ns: int) -> None:
        for connection in self._connections.values():
            connection.close()
