"""What a run's sidecar files say: its clocks, who it is, and whether it ended."""

import os
import re
from collections import defaultdict
from collections.abc import Container
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.disk.runs import run_files
from msprof_agent.disk.slices import Piece
from msprof_agent.model.runs import RunInfo
from msprof_agent.protocol.producer import MAX_RANK
from msprof_agent.readers.clocks import NANOSECONDS, Clock, megahertz
from msprof_agent.records.sidecars import as_text, name_hash, numbers_in
from msprof_agent.records.streams import (
    DONE,
    PRODUCER_FILE,
    base_name,
    device_of,
    latest_first,
    slice_of,
    split_generation,
)

MAX_SIDECAR_BYTES = 16 * 1024 * 1024
_LIMIT = 2**61
"""Numbers from files are taken modulo this, so that sums of them cannot overflow."""
_HWTS_MHZ = "100"
"""The rate of a 910's ticks, which runs of 2021 may leave out."""
_SIDECAR = re.compile(
    r"(info\.json|start_info|end_info|(host|dev)_start\.log)(\.\d+)?"
    r"|(sample|incompatible|producer|profiler_info(_\d+)?|profiler_metadata)\.json|.*\.done"
)


def run_id_of(node: str, run: str) -> int:
    """Return the id of the run that is stored under this node and path."""
    return name_hash(f"{node}/{run}")


class Folder:
    """One run below `root`. Its files are listed once."""

    def __init__(self, root: Path, run: str, superseded: Container[str] = ()) -> None:
        self.root = root
        self.run = run
        self.name = base_name(run) or root.name
        paths = (path for path in run_files(root, run) if path not in superseded)
        self.sizes = {path: os.path.getsize(f"{root}/{path}") for path in paths}
        self.size = sum(self.sizes.values())
        self.current = latest_first(self.sizes)
        """Where the latest generation of each file is stored, by the file's plain name."""
        self.doubts: set[str] = set()
        """What had to be assumed for want of a clock file."""
        self._documents: dict[str, dict[str, Any]] = {}
        self._sidecars = sorted(
            path for path in self.current if ".slice_" not in path and not path.endswith(DONE)
        )

    @cached_property
    def streams(self) -> dict[str, list[Piece]]:
        """Each stream's slices in order. Every generation of a replaced slice is read."""
        found = defaultdict(list)
        for name in self.sizes:
            if name.endswith(DONE):
                continue
            path, generation = split_generation(name)
            if piece := slice_of(path):
                found[piece.stream].append((piece.number, generation, name))
        return {
            stream: [(name, self.sizes[name]) for *_, name in sorted(slices)]
            for stream, slices in sorted(found.items())
        }

    @property
    def devices(self) -> list[int]:
        paths = (*self._sidecars, *(pieces[0][0] for pieces in self.streams.values()))
        return sorted({device for path in paths if (device := self.device_of(path)) is not None})

    def describe(self, node: str) -> RunInfo:
        """Return what the sidecar files say of the run."""
        variable = self.info("rank_id")
        host = self.info("hostname")
        return RunInfo(
            id=run_id_of(node, self.run),
            name=self.name,
            size=self.size,
            devices=self.devices,
            host=host if isinstance(host, str) and host else None,
            pid=_integer(self.info("pid")),
            rank=self.rank,
            rank_variable=variable if isinstance(variable, int) and 0 <= variable < MAX_RANK else None,
            world_size=_integer(_dig(self._metadata, "distributed_args", "world_size")),
            groups=self.groups,
            group_roles=self._group_roles,
            started_ns=self.started_ns,
            ended_ns=self.ended_ns,
        )

    def is_sidecar(self, path: str) -> bool:
        """Say whether a file only describes the run or another file, and holds no records."""
        return bool(_SIDECAR.fullmatch(base_name(split_generation(path)[0])))

    def device_of(self, path: str) -> int | None:
        return device_of(path.removeprefix(f"{self.run}/"))

    def read(self, path: str) -> bytes:
        with (self.root / self.current[path]).open("rb") as file:
            return file.read(MAX_SIDECAR_BYTES)

    def host_clock(self, path: str) -> Clock:
        """Return the clock of a file's host stamps. They are monotonic time, or ticks if a rate is stated."""
        if producer := self._document(f"{os.path.dirname(path)}/{PRODUCER_FILE}"):
            return Clock(ns=_integer(producer.get("epoch_offset_ns")) or 0)
        device = self.device_of(path)
        epoch = self.epoch_offset(device)
        rate = self._host_rate(device)
        if rate is None:
            return Clock(ns=epoch)
        log = self._log("host_start.log", None) or self._log("host_start.log", device)
        if not log:
            self.doubts.add("no host_start.log, so host times count from the host's boot")
            return Clock(mhz=rate.as_integer_ratio(), anchored=False)
        stamp = log.get("cntvct", 0) - log.get("cntvct_diff", 0)
        return Clock(stamp, log.get("clock_monotonic_raw", 0) + epoch, rate.as_integer_ratio())

    def device_clock(self, path: str) -> Clock:
        """Return the clock of a file's device ticks. Two logs of one moment tie it to the host's."""
        device = self.device_of(path)
        rate = megahertz(self.chip(device).get("hwts_frequency"))
        if rate is None and base_name(path).startswith(("hwts", "DATA_PREPROCESS")):
            self.doubts.add(f"no hwts_frequency in info.json, so the 910's {_HWTS_MHZ} MHz is assumed")
            rate = megahertz(_HWTS_MHZ)
        if rate is None:
            self.doubts.add("no hwts_frequency in info.json, so device times are left out")
            return Clock(anchored=False, known=False)
        host = self._log("host_start.log", device)
        own = self._log("dev_start.log", device)
        if "clock_monotonic_raw" not in host or "cntvct" not in own:
            self.doubts.add(
                "no host_start.log or dev_start.log, so device times count from the device's boot"
            )
            return Clock(mhz=rate.as_integer_ratio(), anchored=False)
        delay = int(host.get("cntvct_diff", 0) * NANOSECONDS / (self._host_rate(device) or NANOSECONDS))
        origin = host["clock_monotonic_raw"] + delay % _LIMIT + self.epoch_offset(device)
        return Clock(own["cntvct"], origin, rate.as_integer_ratio())

    def info(self, key: str) -> Any:
        """Return a value of `info.json`, or None."""
        return self._json("info.json", None, anywhere=True).get(key)

    def sample(self, device: int) -> dict[str, Any]:
        """Return the settings with which a device was profiled."""
        return self._json("sample.json", device, anywhere=True)

    def chip(self, device: int | None) -> dict[str, Any]:
        """Return what `info.json` says of a device: its cores and their frequencies."""
        chip = _dig(self._json("info.json", device), "DeviceInfo", 0)
        return chip if isinstance(chip, dict) else {}

    @property
    def started_ns(self) -> int | None:
        return _wall_ns(self._json("start_info", None, anywhere=True).get("collectionTimeBegin"))

    @property
    def work_starts_ns(self) -> int | None:
        """When the profile started, if the host's records can be set against that time."""
        is_anchored = self._host_rate(None) is None or bool(self._log("host_start.log", None))
        start = self._json("start_info", None)
        if is_anchored and _integer(start.get("clockMonotonicRaw")) is not None:
            return self.started_ns
        return None

    @property
    def platform(self) -> int | None:
        return _integer(self.info("platform_version"))

    @property
    def ended_ns(self) -> int | None:
        return _wall_ns(self._json("end_info", None, anywhere=True).get("collectionTimeEnd"))

    @property
    def rank(self) -> int | None:
        """The rank that torch_npu or a socket's producer stated."""
        ranks = {
            int(match[1])
            for path in self._sidecars
            if (match := re.search(r"profiler_info_(\d+)\.json$", path))
        }
        producers = (self._document(path) for path in self._sidecars if base_name(path) == PRODUCER_FILE)
        ranks |= {rank for producer in producers if (rank := _integer(producer.get("rank"))) is not None}
        return ranks.pop() if len(ranks) == 1 and max(ranks) < MAX_RANK else None

    @property
    def groups(self) -> dict[int, list[int]]:
        """Each group's global ranks, by the group's hash, where torch_npu listed them."""
        listed = self._metadata.get("parallel_group_info")
        return {
            name_hash(name): ranks
            for name in (listed if isinstance(listed, dict) else ())
            if isinstance(ranks := _dig(listed, name, "global_ranks"), list)
            and all(isinstance(rank, int) and 0 <= rank < MAX_RANK for rank in ranks)
        }

    @property
    def _group_roles(self) -> dict[int, str]:
        listed = self._metadata.get("parallel_group_info")
        names = listed if isinstance(listed, dict) else ()
        roles = {name_hash(name): _dig(listed, name, "group_name") for name in names}
        return {group: role for group, role in roles.items() if isinstance(role, str)}

    @property
    def _metadata(self) -> dict[str, Any]:
        return self._json("profiler_metadata.json", None, anywhere=True)

    def _host_rate(self, device: int | None) -> Fraction | None:
        return megahertz(_dig(self._json("info.json", device, anywhere=True), "CPU", 0, "Frequency"))

    def epoch_offset(self, device: int | None) -> int:
        """Return what must be added to a monotonic time to count it from the epoch."""
        start = self._json("start_info", device, anywhere=True)
        wall = _wall_ns(start.get("collectionTimeBegin"))
        monotonic = _integer(start.get("clockMonotonicRaw"))
        if wall is None or monotonic is None:
            self.doubts.add("no start_info, so times are not since the epoch")
            return 0
        return wall - monotonic

    @cached_property
    def _sidecars_by_stem(self) -> dict[str, list[str]]:
        """The sidecar files, by their names less the number of a device."""
        found = defaultdict(list)
        for path in self._sidecars:
            found[re.sub(r"\.\d+$", "", base_name(path))].append(path)
        return found

    def _find(self, stem: str, device: int | None, anywhere: bool) -> str:
        """Return the sidecar of a device or of the host. With `anywhere`, another's may stand in."""
        named = self._sidecars_by_stem.get(stem, [])
        own = [path for path in named if self.device_of(path) == device]
        return next(iter(own or (named if anywhere else ())), "")

    def _log(self, stem: str, device: int | None) -> dict[str, int]:
        path = self._find(stem, device, anywhere=False)
        return {key: value % _LIMIT for key, value in numbers_in(self.read(path)).items()} if path else {}

    def _json(self, stem: str, device: int | None, *, anywhere: bool = False) -> dict[str, Any]:
        return self._document(self._find(stem, device, anywhere))

    def _document(self, path: str) -> dict[str, Any]:
        if path not in self._documents and path in self.current:
            try:
                self._documents[path] = msgspec.json.decode(as_text(self.read(path)), type=dict[str, Any])
            except (ValueError, RecursionError) as error:
                self.doubts.add(f"{base_name(path)} is not a JSON object: {error}")
                self._documents[path] = {}
        return self._documents.get(path, {})


def _dig(document: Any, *keys: str | int) -> Any:
    try:
        for key in keys:
            document = document[key]
    except (LookupError, TypeError):
        return None
    return document


def _wall_ns(microseconds: object) -> int | None:
    number = _integer(microseconds)
    return None if number is None else number * 1000 % _LIMIT


def _integer(value: object) -> int | None:
    """The profiler writes numbers as strings."""
    return int(str(value)) % _LIMIT if re.fullmatch(r"[0-9]{1,20}", str(value).strip()) else None
