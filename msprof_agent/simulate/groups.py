"""Which ranks communicate with which."""

from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import Array
from msprof_agent.simulate.events import hashed
from msprof_agent.simulate.job import Job


class Groups:
    """Groups of one role and size, which divide the ranks of a stage among them.

    `members` has the global ranks by group, row and column. The ranks of a row share a node and form a mesh,
    and those of a column form a ring. Every other array has a value for each rank of the stage.
    """

    def __init__(self, role: str, members: Array, names: list[str]) -> None:
        self.role = role
        self.members = members
        self.names = names
        _, self.rows, self.columns = members.shape
        self.size = self.rows * self.columns
        self.ranks = np.sort(members, axis=None)
        self.index, self.row, self.column = np.unravel_index(np.argsort(members, axis=None), members.shape)
        self.place = self.row * self.columns + self.column
        self.hashes = np.array([hashed(name) for name in names])[self.index]

    def neighbour(self, rows: int = 0, columns: int = 0) -> Array:
        """For each rank, return the index in the stage of the member so many rows and columns further on."""
        row = (self.row + rows) % self.rows
        column = (self.column + columns) % self.columns
        return np.asarray(self.members[self.index, row, column] - self.ranks[0])

    def latest_in_row(self, times: Array) -> Array:
        """For each rank, return the latest of these times among the members on its node."""
        return np.asarray(self._by_member(times).max(axis=2)[self.index, self.row])

    def latest(self, times: Array) -> Array:
        """For each rank, return the latest of these times in its group."""
        return np.asarray(self._by_member(times).max(axis=(1, 2))[self.index])

    def mean(self, values: Array) -> Array:
        """For each rank, return the mean of these values in its group."""
        return np.asarray(self._by_member(values).mean(axis=(1, 2))[self.index])

    def _by_member(self, values: Array) -> Array:
        return np.asarray(values[self.members - self.ranks[0]])


@dataclass(frozen=True)
class StageGroups:
    """The groups of one stage."""

    inner: Groups
    """The tensor-parallel or expert-parallel groups, each inside a node."""
    data: Groups
    """The groups that reduce gradients."""


class Topology:
    """All groups of a job, and their names by hash."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.names: dict[int, str] = {}
        self.stages = [self._stage(ranks) for ranks in np.arange(job.ranks).reshape(job.stages, -1)]
        self._pipelines = self._name("pp", 0, job.stage_size) if job.stages > 1 else []
        self.pipeline_hashes = np.array([hashed(name) for name in self._pipelines], np.int64)

    def described_for(self, rank: int) -> dict[str, object]:
        """Return a rank's groups, as `parallel_group_info` lists them."""
        stage, index = divmod(rank, self._job.stage_size)
        described: dict[str, object] = {}
        used = [self.stages[stage].data]
        if self._job.shape not in ("ddp", "fsdp"):
            used.append(self.stages[stage].inner)
        for groups in used:
            ranks = groups.members[groups.index[index]].ravel().tolist()
            described[groups.names[groups.index[index]]] = _description(groups.role, ranks, rank)
        if self._pipelines:
            ranks = list(range(index, self._job.ranks, self._job.stage_size))
            described[self._pipelines[index]] = _description("pp", ranks, rank)
        return described

    def _stage(self, ranks: Array) -> StageGroups:
        job = self._job
        inner = ranks.reshape(-1, 1, job.group_size)
        if job.has_tensor_groups:
            role = "tp"
            data = inner.transpose(2, 0, 1)
        else:
            role = "ep"
            data = ranks.reshape(1, job.nodes, job.devices)
        return StageGroups(
            inner=Groups(role, inner, self._name(role, ranks[0] // job.group_size, len(inner))),
            data=Groups("dp", data, self._name("dp", ranks[0], len(data))),
        )

    def _name(self, role: str, first: int, count: int) -> list[str]:
        """Name groups by role from `first` on, or else by the order of their creation."""
        prefix = f"{role}_"
        if self._job.group_prefix:
            prefix = self._job.group_prefix
            first = len(self.names)
        names = [f"{prefix}{first + number}" for number in range(count)]
        self.names.update({hashed(name): name for name in names})
        return names


def _description(role: str, ranks: list[int], rank: int) -> dict[str, object]:
    return {"group_name": role, "group_rank": ranks.index(rank), "global_ranks": ranks}
