"""Ranks that should do equal work, with their kernels laid side by side.

A slot is one kernel's place in a step: the n-th call of an operator. Names alone would mix the experts'
matrix products with all others. An operator whose calls differ in number has one slot for all of them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.chance import SIGMA_PER_MEAN_DEVIATION, SIGMA_PER_MEDIAN_DEVIATION
from msprof_agent.arrays import Array, ordinals, starts_of
from msprof_agent.rank.traces import OperatorRoles
from msprof_agent.rank.work import Basis, KernelTimes, RankWork

_MOST_SAMPLED = 64
"""This many ranks are enough to say what is usual."""


@dataclass
class KernelGrid:
    """Kernel times by member, step and slot."""

    times: Array
    calls: Array
    """How many calls each time is the sum of."""
    operators: Array
    """The operator of each slot."""
    roles: OperatorRoles

    @cached_property
    def in_optimizer(self) -> Array:
        """Whether each slot is the optimizer's, whose work is the same whatever the batch holds."""
        return np.isin(self.operators, self.roles.optimizer)

    @cached_property
    def shares(self) -> Array:
        """The share of a usual step's compute that each slot takes."""
        usual = np.median(sample(self.times), axis=(0, 1))
        return np.asarray(usual / max(usual.sum(), 1))

    @cached_property
    def deviation(self) -> Array:
        """The logarithm of each call's time over what is usual in its slot."""
        logs = np.log(np.maximum(self.times / np.maximum(self.calls, 1), 1), dtype=np.float32)
        logs -= np.median(sample(logs), axis=(0, 1))
        logs[self.calls == 0] = 0
        return np.asarray(logs)

    @cached_property
    def jitter(self) -> Array:
        """How much each slot varies from step to step, as a standard deviation."""
        changes = np.abs(np.diff(sample(self.deviation), axis=1))
        if not changes.size:
            return np.zeros(len(self.operators))
        return np.asarray(changes.mean(axis=(0, 1)) * SIGMA_PER_MEAN_DEVIATION / np.sqrt(2))

    @property
    def work_varies(self) -> bool:
        """Whether a good part of the kernels vary from step to step by more than jitter does."""
        return bool(self.shares[self.jitter > thresholds.WIDEST_JITTER].sum() >= thresholds.SPARED_SHARE)

    @cached_property
    def slowness(self) -> Array:
        """For each member and step, how long its device takes for a usual device's unit of work.

        Kernels whose work varies say little about the device, so each slot counts by how steady it is.
        """
        levels = sample(self.deviation).mean(axis=1)
        lasting = SIGMA_PER_MEDIAN_DEVIATION * lower_median(np.abs(levels - lower_median(levels)))
        # Where no work varies, a high floor lets all slots count about alike, by their time.
        floor = thresholds.HEALTHY_SPREAD if self.work_varies else thresholds.UNEVEN_SPREAD
        weights = self.shares / (self.jitter**2 + lasting**2 + floor**2)
        weights /= weights.sum() or 1
        return np.asarray(np.exp(self.deviation @ weights.astype(np.float32)), float)


@dataclass
class Cohort:
    """The ranks of one pipeline stage."""

    stage: int
    rows: Array
    """The members' places among the job's compared ranks."""
    basis: Basis
    """The weakest basis of any member."""
    grid: KernelGrid
    slots: list[Array]
    """For each member, the slot of each of its kernels."""

    @classmethod
    def of(cls, stage: int, rows: list[int], members: list[RankWork], roles: OperatorRoles) -> "Cohort":
        """Return the cohort of these ranks. If one has no kernels, all have one slot for a whole step."""
        basis = next((work.basis for work in members if work.basis is not Basis.KERNELS), Basis.KERNELS)
        if basis is Basis.KERNELS:
            return cls(stage, np.array(rows), basis, *_by_slot(members, roles))
        times = np.array([work.compute for work in members], np.float32)[:, :, None]
        grid = KernelGrid(times, np.ones_like(times), np.zeros(1, np.int64), roles)
        slots = [np.zeros(len(work.kernels.step), np.int32) for work in members]
        return cls(stage, np.array(rows), basis, grid, slots)


def lower_median(by_member: Array) -> Array:
    """Return the median that is still a healthy member's when half of them are slow."""
    return np.asarray(np.quantile(by_member, 0.5, axis=0, method="lower"))


def sample(by_member: Array) -> Array:
    """Return the rows of at most a few dozen members. The stride is odd, so it meets every device number."""
    return by_member[:: len(by_member) // _MOST_SAMPLED | 1]


def _distinct(values: Array) -> Array:
    """Return the distinct values in order. For 64-bit hashes this is several times as fast as `np.unique`."""
    values = np.sort(values)
    return np.asarray(values[starts_of(values)])


def _by_slot(members: list[RankWork], roles: OperatorRoles) -> tuple[KernelGrid, list[Array]]:
    """Return the members' grid, and the slot of each of their kernels."""
    steps = len(members[0].compute)
    programs, program_of = _programs(members)
    operators = _distinct(np.concatenate([_distinct(kernels.operator) for kernels in programs]))
    codes = [np.searchsorted(operators, kernels.operator).astype(np.int32) for kernels in programs]
    most_calls = np.zeros(len(operators), np.int64)
    fewest_calls = np.full(len(operators), np.iinfo(np.int64).max)
    for kernels, code in zip(programs, codes, strict=True):
        counts = _sum_by_cell(kernels.step, code, (steps, len(operators)))
        np.maximum(most_calls, counts.max(axis=0), out=most_calls)
        np.minimum(fewest_calls, counts.min(axis=0), out=fewest_calls)
    # An operator has a slot for each of its calls only if every step of every member has equally many.
    widths = np.where(most_calls == fewest_calls, most_calls, 1)
    first_slots = np.cumsum(widths) - widths
    program_slots = [(first_slots[code] + ordinals(code) % widths[code]).astype(np.int32) for code in codes]
    slots = [program_slots[program] for program in program_of]

    shape = (steps, int(widths.sum()))
    times = np.empty((len(members), *shape), np.float32)
    calls = np.empty_like(times)
    for member, work in enumerate(members):
        times[member] = _sum_by_cell(work.kernels.step, slots[member], shape, work.kernels.duration)
        calls[member] = _sum_by_cell(work.kernels.step, slots[member], shape)
    return KernelGrid(times, calls, np.repeat(operators, widths), roles), slots


def _programs(members: list[RankWork]) -> tuple[list[KernelTimes], list[int]]:
    """Return one member's kernels for each run of members that do the same, and each member's place there."""
    programs = [members[0].kernels]
    program_of = []
    for work in members:
        same_steps = np.array_equal(work.kernels.step, programs[-1].step)
        if not (same_steps and np.array_equal(work.kernels.operator, programs[-1].operator)):
            programs.append(work.kernels)
        program_of.append(len(programs) - 1)
    return programs, program_of


def _sum_by_cell(rows: Array, columns: Array, shape: tuple[int, int], values: Array | None = None) -> Array:
    """Return a matrix with the sum, or else the number, of the values in each cell."""
    return np.bincount(rows.astype(np.int64) * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)
