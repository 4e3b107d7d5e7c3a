"""What to simulate: a job's layout, its work, its faults and how it is recorded."""

from typing import Literal, get_args

import msgspec

from msprof_agent.errors import UsageError
from msprof_agent.simulate.modes import Mode, parse_mode

MAX_RANKS = 16_384
MAX_DEVICES = 64
SHORTEST_LAUNCH_NS = 10_000
"""The records of one launch are spread over this long."""

Shape = Literal["tensor", "ddp", "fsdp", "pipeline", "moe"]
SHAPES = get_args(Shape)


class SlowRank(msgspec.Struct, frozen=True):
    """A rank whose layers take `factor` times as long."""

    rank: int
    factor: float = 1.5
    every: int = 1
    """It is slow in one step of this many."""
    host: bool = False
    """The device waits for its host before each layer, rather than running its operators slowly."""
    since: int = 0
    """The step in which the fault begins."""

    def is_slow_in(self, step: int) -> bool:
        return step >= self.since and step % self.every == self.every // 2


class SlowLink(msgspec.Struct, frozen=True):
    """A link that has `factor` times its bandwidth, from step `since`."""

    ends: tuple[int, int]
    factor: float = 0.5
    since: int = 0


class SlowLoader(msgspec.Struct, frozen=True):
    """A rank that waits `ns` longer for each step's data, from step `since`."""

    rank: int
    ns: int = 5_000_000
    since: int = 0


class Pauses(msgspec.Struct, frozen=True):
    """Garbage collection: in each step, each host stands still for about `ns` with this `chance`."""

    chance: float = 0.05
    ns: int = 20_000_000


class HeavyStage(msgspec.Struct, frozen=True):
    """A pipeline stage with `factor` times the work of each other one. The job's total work stays."""

    stage: int
    factor: float = 1.3


class HotExperts(msgspec.Struct, frozen=True):
    """Ranks whose experts get `factor` times the tokens of the others in their group."""

    ranks: tuple[int, ...]
    factor: float = 2.0


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """A made-up job. Its ranks are laid out as stages, then replicas, then members of a group in a node."""

    # The layout.
    shape: Shape = "tensor"
    """`shapes.py` says what each shape does in a step."""
    nodes: int = 2
    devices: int = 8
    tensor_parallel: int = 0
    """The size of the tensor or expert groups inside a node; 0 for the whole node."""
    stages: int = 1
    micro_batches: int = 4
    """How many pass through the `pipeline` shape in a step."""

    # The work.
    steps: int = 20
    layers: int = 4
    """How many layers each stage has."""
    kernels: int = 4
    """How many kernels a layer has, and again in its backward pass."""
    layer_ns: int = 4_000_000
    """A layer's time for one micro-batch, forward and backward together."""
    message_bytes: int = 4 << 20
    """What a tensor-parallel all-reduce moves over each link. Other transfers are multiples of it."""
    launch_ns: int = 15_000
    """The host's time for one launch. More than a kernel's time makes the job host-bound."""
    loader_ns: int = 0
    """How long every rank waits for each step's data."""
    ai_cpu_ns: int = 0
    """The time of an operator in each layer that runs on the AI CPU."""
    noise: float = 0.02
    """The spread of a layer's time and a transfer's. Devices' own paces spread by half of it, up to 1%."""
    hiccups: float = 0.0
    """The chance that a layer takes twice as long, on any rank."""
    seed: int = 0

    # The faults.
    slow_ranks: tuple[SlowRank, ...] = ()
    slow_links: tuple[SlowLink, ...] = ()
    slow_loaders: tuple[SlowLoader, ...] = ()
    pauses: Pauses | None = None
    heavy_stage: HeavyStage | None = None
    hot_experts: HotExperts | None = None
    sequence_spread: float = 0.0
    """The spread of sequence lengths between micro-batches, as the deviation of their logarithm."""
    packed: bool = True
    """Sequences are packed to a fixed number of tokens, so that only attention varies with their length."""
    hung_rank: int | None = None
    """It never enters the first collective of the last step."""
    hangs_on_device: bool = False
    """The hung rank's device is stuck while its host launches on. Otherwise its host is stuck."""
    missing_ranks: frozenset[int] = frozenset()

    # The recording.
    format: Literal["today", "2021"] = "today"
    mode: str = "host"
    """Names of `modes.MODES`, joined by `+`."""
    ends_early: bool = False
    """The data ends inside a collective."""
    killed: bool = False
    """The profile is never stopped, so whatever the profiler holds back is lost."""
    device_batch_bytes: int = 2 << 20
    """A device's records wait in memory until there are about this many."""
    warmup_steps: int = 0
    """This many slow steps are recorded before the profile's start. Their numbers are negative."""
    late_steps: int = 0
    """Every second node starts profiling this many steps late."""
    clock_skew_ns: int = 0
    """The difference between one node's wall clock and the next's."""
    rank_files: Literal["rank", "groups", "none"] = "rank"
    """What a worker's files state at the end: its rank, also its groups, or nothing."""
    framework: bool = False
    """torch_npu's own `FRAMEWORK/` is written too: steps, host operators, memory and garbage collection."""

    # What tells two jobs on one cluster apart.
    host_prefix: str = "node"
    first_node: int = 0
    first_device: int = 0
    first_pid: int = 1000
    group_prefix: str = ""
    """Groups are numbered after it, as torch_npu does after `group_name_`. Empty names them by role."""
    start_ns: int | None = None
    """The wall time at which the job begins; None for now."""

    def __post_init__(self) -> None:
        self._check_layout()
        self._check_recording()
        self._check_faults()

    @property
    def ranks(self) -> int:
        return self.nodes * self.devices

    @property
    def group_size(self) -> int:
        return self.tensor_parallel or self.devices

    @property
    def stage_size(self) -> int:
        return self.ranks // self.stages

    @property
    def modes(self) -> Mode:
        return parse_mode(self.mode)

    @property
    def has_tensor_groups(self) -> bool:
        """Whether layers are split inside a node. The other shapes give each rank data of its own."""
        return self.shape in ("tensor", "pipeline")

    def node_of(self, rank: int) -> str:
        return f"{self.host_prefix}{self.first_node + rank // self.devices}"

    def device_of(self, rank: int) -> int:
        return self.first_device + rank % self.devices

    def peers_of(self, rank: int) -> set[int]:
        """Return the ranks that this one exchanges data with."""
        width = self.group_size if self.has_tensor_groups else self.devices
        stage_start = rank - rank % self.stage_size
        mesh_start = rank - rank % width
        mesh = range(mesh_start, mesh_start + width)
        ring = [stage_start + (rank + hop) % self.stage_size for hop in (-width, width)]
        pipeline = [rank - self.stage_size, rank + self.stage_size]
        return {peer for peer in (*mesh, *ring, *pipeline) if peer != rank and 0 <= peer < self.ranks}

    def linked(self) -> list[list[int]]:
        """Return the pairs of ranks that exchange data."""
        pairs = ([rank, peer] for rank in range(self.ranks) for peer in self.peers_of(rank) if rank < peer)
        return sorted(pairs)

    def _check_layout(self) -> None:
        if self.shape not in SHAPES:
            raise UsageError(f"there is no shape {self.shape!r}; choose one of {', '.join(SHAPES)}")
        if self.devices % self.group_size or self.ranks % (self.stages * self.group_size):
            raise UsageError("tensor-parallel groups must divide a node's devices, and stages those groups")
        if self.stages > 1 and not self.has_tensor_groups:
            raise UsageError(f"the shape {self.shape} has one stage; for more, choose the shape pipeline")
        if self.ranks > MAX_RANKS or self.first_device + self.devices > MAX_DEVICES:
            raise UsageError(f"simulate at most {MAX_RANKS} ranks, on devices 0 to {MAX_DEVICES - 1}")
        if self.launch_ns < SHORTEST_LAUNCH_NS:
            raise UsageError(f"a launch takes at least {SHORTEST_LAUNCH_NS // 1000} microseconds")

    def _check_recording(self) -> None:
        if self.modes != parse_mode("host") and self.format == "2021":
            raise UsageError("the 2021 format has only the mode host")
        if self.late_steps >= self.steps:
            raise UsageError("start late by fewer than all steps")
        if "/" in self.host_prefix + self.group_prefix:
            raise UsageError("the names of hosts and groups become file names; leave out the /")

    def _check_faults(self) -> None:
        named = [fault.rank for fault in self.slow_ranks]
        named += [fault.rank for fault in self.slow_loaders]
        named += [end for link in self.slow_links for end in link.ends]
        named += [*self.missing_ranks, self.hung_rank or 0]
        if self.hot_experts:
            named += self.hot_experts.ranks
        if not all(0 <= rank < self.ranks for rank in named):
            raise UsageError(f"a fault names a rank that does not exist; they run from 0 to {self.ranks - 1}")
        for link in self.slow_links:
            one, other = link.ends
            if other not in self.peers_of(one):
                raise UsageError(f"ranks {one} and {other} exchange no data; try two of one node")
        if self.heavy_stage and not 0 <= self.heavy_stage.stage < self.stages:
            raise UsageError(f"the heavy stage does not exist; they run from 0 to {self.stages - 1}")
        if self.hot_experts and self.shape != "moe":
            raise UsageError("only the shape moe has experts")
