"""How long the work of one stage takes in one step, with its noise and its faults.

The random numbers drawn never depend on the faults. So a job played again without a fault differs in
nothing else, and the difference is that fault's true cost.
"""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from msprof_agent.arrays import Array
from msprof_agent.simulate.events import Activity
from msprof_agent.simulate.groups import StageGroups
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.program import DATA_LOADER, GARBAGE_COLLECTION, Compute, HostWork, Program

Kernels = Mapping[str, float]
"""The names of some kernels, and how they share their time."""

SHORTEST_KERNEL_NS = 20_000
LARGEST_LASTING_SPREAD = 0.01
MOST_DEVIATIONS = 2.5
"""No healthy device or host lies more deviations than this from the mean."""
ROUTING_SPREAD = 0.03
"""Even a balanced router gives an expert a few percent more or fewer tokens in each layer."""
WARMUP_LAYERS = 5
"""In a warm-up step each host compiles operators for up to this many times a layer's time."""
PAUSE_SPREAD = 0.2


class Draw(IntEnum):
    """What random numbers are drawn for. Each purpose has a generator of its own."""

    DEVICES = 0
    HOSTS = 1
    STEP = 2
    SEQUENCES = 3


def lasting_paces(job: Job, part: Draw) -> Array:
    """Return the time that each rank's healthy device or host takes, relative to the mean."""
    spread = min(job.noise / 2, LARGEST_LASTING_SPREAD)
    deviations = np.random.default_rng([job.seed, part]).normal(size=job.ranks)
    return np.asarray(1 + spread * deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS))


class Workload:
    """Makes the kernels and the host's work that a shape puts together."""

    def __init__(self, job: Job, stage: int, groups: StageGroups, step: int) -> None:
        self.job = job
        self.stage = stage
        self.groups = groups
        self._step = step
        self._ranks = groups.inner.ranks
        self._random = np.random.default_rng([job.seed, Draw.STEP, job.warmup_steps + step, stage])
        self._pace = lasting_paces(job, Draw.DEVICES)[self._ranks]
        self._kernel_factor = self._slowness(host=False)
        self._host_factor = self._slowness(host=True)
        self._lengths = self._sequence_lengths()

    def load_data(self) -> Program:
        """Return what the host does before it launches a step."""
        job = self.job
        ns = job.loader_ns * self._jitter(job.noise)
        for slow in job.slow_loaders:
            if self._step >= slow.since:
                ns[self._ranks == slow.rank] += slow.ns
        program: Program = [HostWork(DATA_LOADER, ns)]
        if self._step < 0:
            compiling = self._random.uniform(0, WARMUP_LAYERS * job.layer_ns, len(self._ranks))
            program.append(HostWork("aclopCompileAndExecute", compiling))
        return program

    def layer(self, weights: Kernels, share: float, micro_batch: int = 0) -> Program:
        """Return a pass through one layer, which takes this share of `layer_ns` in `job.kernels` kernels."""
        job = self.job
        names = [list(weights)[number % len(weights)] for number in range(job.kernels)]
        total = sum(weights[name] for name in names)
        hiccup = np.where(self._random.random(len(self._ranks)) < job.hiccups, 2, 1)
        ns = job.layer_ns * share * self._stage_weight() * self._jitter(job.noise) * hiccup
        program: Program = []
        if (self._host_factor > 1).any():
            program.append(HostWork("aten::nonzero", ns * (self._host_factor - 1).clip(0), after_device=True))
        for name in names:
            work = self._sequence_work(name, micro_batch)
            program.append(self.kernel(name, ns * weights[name] / total * work))
        if job.ai_cpu_ns:
            program.append(self.kernel("Unique", job.ai_cpu_ns * share, Activity.AI_CPU_KERNEL))
        return program

    def kernel(self, name: str, ns: Array | float, activity: Activity = Activity.KERNEL) -> Compute:
        """Return a kernel that takes `ns` on a healthy device."""
        healthy = np.maximum(ns, SHORTEST_KERNEL_NS) * self._pace * self._jitter(self.job.noise / 2)
        return Compute(name, healthy * self._kernel_factor, activity)

    def expert_load(self) -> Array:
        """Return each rank's tokens in one layer, relative to the mean of its expert group in the node."""
        load = self._jitter(ROUTING_SPREAD)
        if hot := self.job.hot_experts:
            load[np.isin(self._ranks, hot.ranks)] *= hot.factor
        return np.asarray(load / self.groups.inner.mean(load))

    def with_pauses(self, program: Program) -> Program:
        """Let garbage collection stop some hosts, each at a random point of the step."""
        if not (pauses := self.job.pauses):
            return program
        pausing = self._random.random(len(self._ranks)) < pauses.chance
        ns = pauses.ns * self._jitter(PAUSE_SPREAD) * pausing
        positions = self._random.integers(len(program), size=len(self._ranks))
        paused: Program = []
        for position, instruction in enumerate(program):
            if (here := ns * (positions == position)).any():
                paused.append(HostWork(GARBAGE_COLLECTION, here))
            paused.append(instruction)
        return paused

    def _slowness(self, *, host: bool) -> Array:
        """Return the factor by which each rank's host, or else its kernels, are slow in this step."""
        factor = np.ones(len(self._ranks))
        for slow in self.job.slow_ranks:
            if slow.host == host and slow.is_slow_in(self._step):
                factor[self._ranks == slow.rank] *= slow.factor
        return factor

    def _stage_weight(self) -> float:
        """Return this stage's work, relative to the mean of the stages."""
        if not (heavy := self.job.heavy_stage):
            return 1
        mean = 1 + (heavy.factor - 1) / self.job.stages
        if self.stage == heavy.stage:
            return heavy.factor / mean
        return 1 / mean

    def _sequence_lengths(self) -> Array:
        """Return the logarithm of each micro-batch's length on each rank. A replica's ranks see the same."""
        job = self.job
        replica_size = job.group_size if job.has_tensor_groups else 1
        random = np.random.default_rng([job.seed, Draw.SEQUENCES, job.warmup_steps + self._step])
        lengths = random.normal(size=(job.micro_batches, job.stage_size // replica_size))
        return np.repeat(lengths * job.sequence_spread, replica_size, axis=1)

    def _sequence_work(self, kernel: str, micro_batch: int) -> Array:
        """Return each rank's work in a kernel, relative to the mean over all lengths.

        Work grows with the length, and attention with its square. Packing takes one power off both.
        """
        power = 2 if "Attention" in kernel else 1
        if self.job.packed:
            power -= 1
        mean = np.exp((power * self.job.sequence_spread) ** 2 / 2)
        return np.asarray(np.exp(power * self._lengths[micro_batch]) / mean)

    def _jitter(self, spread: float) -> Array:
        return self._random.lognormal(0, spread, len(self._ranks))
