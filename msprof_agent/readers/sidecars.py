"""What a run's sidecar files say: who wrote the run, when, and on which chips.

A sidecar is a small file that describes the run and holds no records. The host and each device have their
own. Any of them may be absent or damaged, and a value that cannot be read is None.
"""

import re
from collections import defaultdict
from functools import cached_property
from typing import Any

import msgspec

from msprof_agent.protocol.producer import MAX_RANK
from msprof_agent.readers.listed_files import ListedFiles
from msprof_agent.records.sidecars import as_text, name_hash, numbers_in
from msprof_agent.records.streams import DONE, PRODUCER_FILE, base_name, split_generation

Document = dict[str, Any]

NUMBER_LIMIT = 2**61
"""Numbers from files are taken modulo this, so that sums of them cannot overflow."""

_SIDECAR = re.compile(
    r"(info\.json|start_info|end_info|(host|dev)_start\.log)(\.\d+)?"
    r"|(sample|incompatible|producer|profiler_info(_\d+)?|profiler_metadata)\.json|.*\.done"
)
_DEVICE_SUFFIX = re.compile(r"\.\d+$")
_RANK_FILE = re.compile(r"profiler_info_(\d+)\.json$")
_INTEGER = re.compile(r"[0-9]{1,20}")


def is_sidecar(path: str) -> bool:
    """Say whether a file only describes the run or another file, and holds no records."""
    plain_path, _ = split_generation(path)
    return bool(_SIDECAR.fullmatch(base_name(plain_path)))


class Sidecars:
    """The sidecar files of one run. Each is read when it is first needed, and only once.

    A file is asked for by its *stem*, which is its name less the number of a device, and by its device.
    The device None stands for the host.
    """

    def __init__(self, files: ListedFiles) -> None:
        self._files = files
        self._documents: dict[str, Document] = {}
        self._logs: dict[str, dict[str, int]] = {}
        self.paths = sorted(
            path for path in files.current if ".slice_" not in path and not path.endswith(DONE)
        )
        self.doubts: set[str] = set()
        """What had to be assumed because a file is absent or damaged."""

    def document_at(self, path: str) -> Document:
        """Return a JSON file's object. It is empty if the file is absent or damaged."""
        if path not in self._files.current:
            return {}
        if path not in self._documents:
            try:
                self._documents[path] = msgspec.json.decode(as_text(self._files.read(path)), type=Document)
            except (ValueError, RecursionError) as error:
                self.doubts.add(f"{base_name(path)} is not a JSON object: {error}")
                self._documents[path] = {}
        return self._documents[path]

    def own_document(self, stem: str, device: int | None) -> Document:
        """Return the JSON file of exactly this device."""
        path = self._paths_by_stem[stem].get(device)
        if path is None:
            return {}
        return self.document_at(path)

    def document(self, stem: str, device: int | None = None) -> Document:
        """Return the JSON file of this device or, if it has none, that of any other part of the run."""
        paths = self._paths_by_stem[stem]
        if not paths:
            return {}
        return self.document_at(paths.get(device) or min(paths.values()))

    def log(self, stem: str, device: int | None) -> dict[str, int]:
        """Return the readings of clocks that a start log of exactly this device holds."""
        path = self._paths_by_stem[stem].get(device)
        if path is None:
            return {}
        if path not in self._logs:
            readings = numbers_in(self._files.read(path))
            self._logs[path] = {key: value % NUMBER_LIMIT for key, value in readings.items()}
        return self._logs[path]

    def sample(self, device: int) -> Document:
        """Return the settings with which a device was profiled."""
        return self.document("sample.json", device)

    def chip(self, device: int | None) -> Document:
        """Return what `info.json` says of a device: its cores and their frequencies."""
        chip = value_at(self.own_document("info.json", device), "DeviceInfo", 0)
        if isinstance(chip, dict):
            return chip
        return {}

    @property
    def host_name(self) -> str | None:
        name = self.document("info.json").get("hostname")
        if name and isinstance(name, str):
            return name
        return None

    @property
    def pid(self) -> int | None:
        return as_integer(self.document("info.json").get("pid"))

    @property
    def platform(self) -> int | None:
        return as_integer(self.document("info.json").get("platform_version"))

    @property
    def started_ns(self) -> int | None:
        return as_wall_ns(self.document("start_info").get("collectionTimeBegin"))

    @property
    def ended_ns(self) -> int | None:
        return as_wall_ns(self.document("end_info").get("collectionTimeEnd"))

    @property
    def rank(self) -> int | None:
        """The rank that torch_npu or a socket's producer stated. If they state several, there is none."""
        ranks = set()
        for path in self.paths:
            if match := _RANK_FILE.search(path):
                ranks.add(int(match[1]))
            elif base_name(path) == PRODUCER_FILE:
                stated = as_integer(self.document_at(path).get("rank"))
                if stated is not None:
                    ranks.add(stated)
        if len(ranks) == 1 and max(ranks) < MAX_RANK:
            return max(ranks)
        return None

    @property
    def rank_variable(self) -> int | None:
        """The value that `RANK_ID` had in the job's environment."""
        rank: int | None = self.document("info.json").get("rank_id")
        if _is_rank(rank):
            return rank
        return None

    @property
    def world_size(self) -> int | None:
        return as_integer(value_at(self._metadata, "distributed_args", "world_size"))

    @property
    def groups(self) -> dict[int, list[int]]:
        """Each group's global ranks, by the group's hash, where torch_npu listed them."""
        return {
            group: ranks
            for group, ranks in self._of_each_group("global_ranks").items()
            if isinstance(ranks, list) and all(map(_is_rank, ranks))
        }

    @property
    def group_roles(self) -> dict[int, str]:
        """Each group's role, such as `tp`, by the group's hash."""
        roles = self._of_each_group("group_name")
        return {group: role for group, role in roles.items() if isinstance(role, str)}

    def _of_each_group(self, key: str) -> dict[int, Any]:
        listed = self._metadata.get("parallel_group_info")
        if not isinstance(listed, dict):
            return {}
        return {name_hash(name): value_at(group, key) for name, group in listed.items()}

    @property
    def _metadata(self) -> Document:
        return self.document("profiler_metadata.json")

    @cached_property
    def _paths_by_stem(self) -> dict[str, dict[int | None, str]]:
        """The first file of each stem and device."""
        found: dict[str, dict[int | None, str]] = defaultdict(dict)
        for path in self.paths:
            stem = _DEVICE_SUFFIX.sub("", base_name(path))
            found[stem].setdefault(self._files.device_of(path), path)
        return found


def value_at(document: Any, *keys: str | int) -> Any:
    """Return what lies at these keys, one inside another, or None if the document has another shape."""
    try:
        for key in keys:
            document = document[key]
    except (LookupError, TypeError):
        return None
    return document


def as_integer(value: object) -> int | None:
    """Read a whole number that is not negative. The profiler writes numbers as strings."""
    text = str(value).strip()
    if not _INTEGER.fullmatch(text):
        return None
    return int(text) % NUMBER_LIMIT


def as_wall_ns(microseconds: object) -> int | None:
    number = as_integer(microseconds)
    if number is None:
        return None
    return number * 1000 % NUMBER_LIMIT


def _is_rank(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < MAX_RANK
