"""Tells a slow device from one that is given more work, by which of its kernels take longer.

A slow device lengthens all its kernels, or if throttled all those that compute. Popular experts lengthen only
their own. Longer sequences lengthen attention more than the rest, and leave the optimizer alone.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.cohorts import Cohort, KernelGrid, lower_median
from msprof_agent.analysis.outliers import Outlier
from msprof_agent.arrays import Array, groups_of

_PART = 1 / 3
"""A kernel is spared if it shows less than this part of a slowdown, and alike if it is within this part."""
_SIGMAS = 2.0
"""A difference is clear if it is this many of its standard errors."""
_VARYING_SIGMAS = 3.5
"""Kernels whose work varies all follow the same few batches, so it takes more to call them spared."""


@dataclass
class Lengthening:
    """One member's kernels against those of its peers, in the steps in which it is an outlier."""

    grid: KernelGrid
    member: int
    peers: list[int]
    """The places of some healthy members in the grid."""
    outlier: Outlier

    def is_the_device(self) -> bool:
        """Return whether the device is slow, rather than given more work."""
        work_is_steady = len(self.outlier.steps) >= thresholds.FEW_STEPS and not self.grid.work_varies
        if work_is_steady and (self._model_is_alike() or self._attention_and_products_are_alike()):
            return True
        if self.grid.shares[self._spared].sum() >= thresholds.SPARED_SHARE:
            return False
        steady = self.grid.jitter < _PART * (self.grid.shares @ self.grid.jitter)
        if self._spares(self.grid.in_optimizer) or self._spares(steady):
            return False
        return bool(self.grid.shares @ self._ratios > _PART * self._size)

    def is_the_node(self) -> bool:
        """Return whether a whole stage is slow, rather than given more layers. Members are stages."""
        alike = np.abs(self._ratios - self._size) < _PART * self._size
        if self.grid.shares[~alike].sum() >= thresholds.SPARED_SHARE:
            return False
        # Layers are not moved in mid-run, and more of them do not slow each call of the optimizer alike.
        if self.outlier.lasting and not self.outlier.steps[0] and not self.grid.work_varies:
            return True
        optimizer_shares = self.grid.shares * self.grid.in_optimizer
        return bool(2 * optimizer_shares[alike].sum() > optimizer_shares.sum())

    @cached_property
    def _size(self) -> float:
        """The logarithm of the member's whole time over its peers'."""
        return math.log1p(self.outlier.size)

    @cached_property
    def _ratios(self) -> Array:
        """For each slot, the logarithm of the member's time over its peers'."""
        deviation = self.grid.deviation
        usual = np.median(deviation[self.peers][:, self.outlier.steps], axis=0)
        return np.asarray((deviation[self.member, self.outlier.steps] - usual).mean(axis=0))

    @cached_property
    def _doubt(self) -> Array:
        """The standard error of each of those."""
        return self.grid.jitter * math.sqrt((1 + 1 / len(self.peers)) / self.outlier.steps.sum())

    @cached_property
    def _spared(self) -> Array:
        """Whether each slot is clearly not slower, by itself or with all calls of its operator."""
        varies = self.grid.jitter > thresholds.WIDEST_JITTER
        clearly = self._size - self._ratios > np.where(varies, _VARYING_SIGMAS, _SIGMAS) * self._doubt
        spared = (self._ratios < _PART * self._size) & clearly
        for _, slots in groups_of(self.grid.operators):
            steady_calls = np.zeros_like(spared)
            steady_calls[slots] = ~varies[slots]
            spared |= steady_calls & self._spares(steady_calls)
        return np.asarray(spared)

    def _mean(self, slots: Array) -> float:
        """Return the mean ratio of these slots, each by its time. It is 0 if there are none."""
        weights = self.grid.shares * slots
        return float(weights @ self._ratios / (weights.sum() or 1))

    def _near(self, ratio: float) -> Array:
        """Return whether each slot is slower by about this ratio, as far as its error lets one tell."""
        return np.asarray(np.abs(self._ratios - ratio) < _PART * ratio + _SIGMAS * self._doubt)

    def _spares(self, slots: Array) -> bool:
        """Return whether these slots, taken together, are clearly not slower."""
        weights = self.grid.shares * slots
        if not weights.any():
            return False
        doubt = float(np.linalg.norm(weights * self._doubt) / weights.sum())
        return self._mean(slots) < min(_PART * self._size, self._size - _SIGMAS * doubt)

    def _model_is_alike(self) -> bool:
        """Return whether all kernels but the optimizer's, which memory bounds, are slower by one factor."""
        model = ~self.grid.in_optimizer
        unlike_share = self.grid.shares[model & (self._spared | ~self._near(self._mean(model)))].sum()
        return bool(unlike_share < _PART * thresholds.SPARED_SHARE * self.grid.shares[model].sum())

    def _attention_and_products_are_alike(self) -> bool:
        """Return whether attention and much else are slower by one factor, as under a lower frequency."""
        in_attention = np.isin(self.grid.operators, self.grid.roles.attention)
        ratio = self._mean(in_attention)
        others = ~in_attention & self._near(ratio) & (self._ratios > ratio / 2)
        are_most = 2 * self.grid.shares[others].sum() > self.grid.shares[~in_attention].sum()
        are_alike = abs(self._mean(others) - ratio) < _PART * ratio
        return bool(are_most and are_alike and ratio >= self._size / 2)


def grid_of_stages(cohorts: list[Cohort]) -> KernelGrid:
    """Return a grid with a usual rank of each stage as a member, and a slot for each operator of them all."""
    operators = reduce(np.intersect1d, (cohort.grid.operators for cohort in cohorts))
    times = []
    calls = []
    for cohort in cohorts:
        shared = np.isin(cohort.grid.operators, operators)
        firsts = np.searchsorted(cohort.grid.operators[shared], operators)
        times.append(lower_median(np.add.reduceat(cohort.grid.times[:, :, shared], firsts, axis=2)))
        calls.append(lower_median(np.add.reduceat(cohort.grid.calls[:, :, shared], firsts, axis=2)))
    return KernelGrid(np.array(times), np.array(calls), operators, cohorts[0].grid.roles)
