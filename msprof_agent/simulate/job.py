"""What to simulate."""

from typing import Literal

import msgspec

from msprof_agent.errors import UsageError

MAX_RANKS = 16_384


class SlowRank(msgspec.Struct, frozen=True):
    rank: int
    factor: float = 1.5
    """On its own time."""
    every: int = 1
    """Slow in one step of this many."""
    host: bool = False
    """The device sits idle, rather than running its operators slowly."""


class SlowLink(msgspec.Struct, frozen=True):
    ends: tuple[int, int]
    factor: float = 0.5
    """On its bandwidth."""


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """Ranks are laid out as stages, then replicas, then members of a tensor-parallel group."""

    nodes: int = 2
    devices: int = 8
    tensor_parallel: int = 0
    """The size of the groups inside a node; 0 for the whole node."""
    stages: int = 1
    steps: int = 20
    layers: int = 4
    kernels: int = 4
    """In each layer."""
    layer_ns: int = 4_000_000
    noise: float = 0.02
    """The spread of a layer's time and of a transfer's. Ranks and links differ for good by a third of it."""
    hiccups: float = 0.0
    """The chance that a layer takes twice as long, on any rank."""
    seed: int = 0
    format: Literal["today", "2021"] = "today"
    slow_ranks: tuple[SlowRank, ...] = ()
    slow_links: tuple[SlowLink, ...] = ()
    hung_rank: int | None = None
    """It never enters the first collective of the last step."""
    missing_ranks: frozenset[int] = frozenset()
    ends_early: bool = False
    """The data ends inside a collective."""
    clock_skew_ns: int = 0
    """Between one node's wall clock and the next's."""
    late_steps: int = 0
    """Every second node starts profiling this many steps late."""

    def __post_init__(self) -> None:
        if self.devices % self.group_size or self.nodes % self.stages:
            raise UsageError("tensor-parallel groups must divide a node's devices, and stages the nodes")
        if self.ranks > MAX_RANKS or self.late_steps >= self.steps:
            raise UsageError(f"simulate at most {MAX_RANKS} ranks, and start late by fewer than all steps")
        named = {*(slow.rank for slow in self.slow_ranks), *self.missing_ranks, self.hung_rank or 0}
        if max(named.union(*(link.ends for link in self.slow_links))) >= self.ranks:
            raise UsageError(f"a fault names a rank that does not exist; they run from 0 to {self.ranks - 1}")
        for link in self.slow_links:
            if sorted(link.ends) not in self.linked():
                raise UsageError(
                    f"ranks {link.ends[0]} and {link.ends[1]} exchange no data; try two of one node"
                )

    @property
    def ranks(self) -> int:
        return self.nodes * self.devices

    @property
    def group_size(self) -> int:
        return self.tensor_parallel or self.devices

    @property
    def stage_size(self) -> int:
        return self.ranks // self.stages

    def node_of(self, rank: int) -> str:
        return f"node{rank // self.devices}"

    def linked(self) -> list[list[int]]:
        """The pairs of ranks that collectives move data between."""
        size, stage = self.group_size, self.stage_size
        pairs = {(r, r // size * size + place) for r in range(self.ranks) for place in range(size)}
        pairs |= {(r, r // stage * stage + (r + size) % stage) for r in range(self.ranks)}
        return sorted(map(list, {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}))
