"""One run as a reader sees it: its files, what its sidecar files say, and its clocks."""

from collections.abc import Iterable
from pathlib import Path

from msprof_agent.disk.runs import run_files
from msprof_agent.model.runs import RunInfo
from msprof_agent.readers.listed_files import FullSlices, ListedFiles
from msprof_agent.readers.run_clocks import RunClocks
from msprof_agent.readers.sidecars import Sidecars
from msprof_agent.records.sidecars import name_hash


def run_id_of(node: str, run: str) -> int:
    """Return the id of the run that is stored under this node and path."""
    return name_hash(f"{node}/{run}")


class Folder(ListedFiles):
    """One run below `root`, during one pass. If its files are not given, they are listed."""

    def __init__(
        self, root: Path, run: str, paths: Iterable[str] | None = None, full: FullSlices | None = None
    ) -> None:
        if paths is None:
            paths = run_files(root, run)
        super().__init__(root, run, paths, full or FullSlices())
        self.sidecars = Sidecars(self)
        self.clocks = RunClocks(self, self.sidecars)

    def describe(self, node: str) -> RunInfo:
        """Return what the sidecar files say of the run."""
        sidecars = self.sidecars
        return RunInfo(
            id=run_id_of(node, self.run),
            name=self.name,
            size=self.size,
            devices=self._devices(),
            host=sidecars.host_name,
            pid=sidecars.pid,
            rank=sidecars.rank,
            rank_variable=sidecars.rank_variable,
            world_size=sidecars.world_size,
            groups=sidecars.groups,
            group_roles=sidecars.group_roles,
            started_ns=sidecars.started_ns,
            ended_ns=sidecars.ended_ns,
        )

    def _devices(self) -> list[int]:
        first_slices = [path for (path, _), *_ in self.streams.values()]
        devices = map(self.device_of, (*self.sidecars.paths, *first_slices))
        return sorted({device for device in devices if device is not None})
