"""Which ranks take longer than their peers, in which steps, and whether chance can explain it.

Steps are the samples. The intervals within one are not: a rank that leads in one leads in the next.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.cohorts import SIGMA_PER_MEAN_DEVIATION, SIGMA_PER_MEDIAN_DEVIATION
from msprof_agent.arrays import Array

_SMALL_REFERENCE = 8
"""Among this few healthy peers a rank would sway the median, so each is compared with the others only."""
_PRIOR_RANKS = 24
"""What is known of healthy ranks in general weighs as much as this many ranks of the job."""
_QUARTILE_SIGMAS = 0.674
_LONG_TAIL = 6.5
"""In a real job with uneven sequences, a healthy rank was five deviations slower for four steps."""
_RARE = 0.1
"""A lasting outlier has passed the test for normal noise. This looser one is for noise with a long tail."""
_NODE_SHARE = 0.4
"""A node is slow as a whole if each of its ranks shows this part of the slowdown of a middling one."""


@dataclass(frozen=True)
class Outlier:
    """A rank that takes longer than its peers."""

    row: int
    steps: Array
    """Whether it does so in each step."""
    size: float
    """By what share it does, in those steps."""
    lasting: bool
    """Whether it does so from some step to the last, rather than now and then."""


def usual_by_step(values: Array) -> Array:
    """Return for each step a healthy member's value: the lower quartile, since most members may be slow."""
    members = len(values)
    place = max((members - 1) // 4, int(members > 2))
    return np.asarray(np.partition(values, place, axis=0)[place])


class Comparison:
    """Each rank's value in each step, against the healthy ranks of its cohort."""

    def __init__(self, values: Array, scale: Array, cohorts: Sequence[Array], spread: float) -> None:
        """Compare `values`, by row and step, within each cohort of rows.

        An excess is a share of the cohort's usual `scale`. Healthy ranks differ for good by about `spread`.
        """
        self._known_spread = spread
        self._rows = np.concatenate([np.zeros(0, np.int64), *(rows for rows in cohorts if len(rows) > 1)])
        self.baseline = values.copy()
        """The value of a healthy peer, by row and step. A rank with no peers is its own."""
        self.excess = np.zeros_like(values)
        self.healthy = np.ones(len(values), bool)
        """Whether each row is one of those that set the baseline."""
        self._peers = np.ones(len(values))
        for rows in cohorts:
            if len(rows) > 1:
                self._compare(rows, values[rows], usual_by_step(scale[rows]))

    def _compare(self, rows: Array, values: Array, scale: Array) -> None:
        # A very short step would magnify a trifle.
        scale = np.maximum(scale, max(scale.mean() / 2, np.finfo(float).eps))
        rough = (values - usual_by_step(values)) / scale
        shortest = _shortest_window(rough.shape[1])
        levels = _suffix_means(rough)[:, : rough.shape[1] - shortest + 1].max(axis=1)
        allowance = 3 * self._known_spread + 2 * _robust_noise(rough) / math.sqrt(shortest)
        healthy = levels <= usual_by_step(levels) + allowance
        baseline = np.tile(np.median(values[healthy], axis=0), (len(rows), 1))
        if 1 < healthy.sum() <= _SMALL_REFERENCE:
            for member in np.flatnonzero(healthy):
                baseline[member] = np.median(values[healthy & (np.arange(len(rows)) != member)], axis=0)
        if healthy.sum() == 1:
            baseline[healthy] = values.min(axis=0)  # Its own stalls must show, to speak for chance.
        self.baseline[rows] = baseline
        self.excess[rows] = (values - baseline) / scale
        self.healthy[rows] = healthy
        self._peers[rows] = np.maximum(healthy.sum() - healthy, 1)

    @property
    def _steps(self) -> int:
        return int(self.excess.shape[1])

    @cached_property
    def noise(self) -> float:
        """The standard deviation of a rank's excess from step to step. Rare large ones count too."""
        changes = np.abs(np.diff(self.excess[self._rows], axis=1))
        if not changes.size:
            return 0.0
        # Each rank's largest change may be the onset of a fault.
        if changes.shape[1] >= thresholds.FEW_STEPS:
            changes = np.minimum(changes, np.sort(changes, axis=1)[:, -2:-1])
        sigma = float(changes.mean()) * SIGMA_PER_MEAN_DEVIATION / math.sqrt(2)
        return sigma * (1 + 1.5 / math.sqrt(changes.size))

    @cached_property
    def _spread(self) -> float:
        """By how much this job's healthy ranks differ for good, as a standard deviation."""
        levels = self.excess[self._rows].mean(axis=1)
        if self._steps < thresholds.FEW_STEPS:
            # The noise is unknown, and with it who is healthy. The faster half is trusted to show both.
            middle, quartile = np.quantile(levels, [0.5, 0.25], method="lower")
            seen = float(middle - quartile) / _QUARTILE_SIGMAS
        else:
            levels = levels[self.healthy[self._rows]]
            seen = SIGMA_PER_MEAN_DEVIATION * float(np.abs(levels - np.median(levels)).mean())
        lasting = max(seen**2 - self.noise**2 / self._steps, 0)
        weights = [_PRIOR_RANKS, len(levels)]
        return math.sqrt(np.average([self._known_spread**2, lasting], weights=weights))

    def could_be_luck(self, outlier: Outlier) -> bool:
        """Return whether the values vary as work does, with a long tail, and a few bad steps explain this."""
        varies = max(_robust_noise(self.excess[self._rows]), self._spread) > thresholds.UNEVEN_SPREAD
        few_steps = outlier.steps.sum() < thresholds.ADVISED_STEPS
        return bool(few_steps and varies and outlier.size < _LONG_TAIL * max(self.noise, self._spread))

    def steps_needed(self, slowdown: float) -> int | None:
        """Return how many steps would show this slowdown through the noise, if there are fewer."""
        if not len(self._rows):
            return None
        needed = math.ceil((_sigmas(len(self._rows)) * self.noise / slowdown) ** 2)
        return needed if needed > self._steps else None

    def outliers(self, least: float, nodes: Sequence[str]) -> list[Outlier]:
        """Return the ranks whose excess is at least this share and no accident, given each row's node."""
        if self._steps < thresholds.FEW_STEPS:
            least = max(least, thresholds.BLATANT_SLOWDOWN)
        worth_a_look = self._rows[_suffix_means(self.excess[self._rows]).max(axis=1) >= least]
        lasting = [outlier for row in worth_a_look.tolist() if (outlier := self._lasting(row, least))]
        others = np.setdiff1d(self._rows, [found.row for found in lasting])
        usual = np.sort(self.excess[others], axis=None)
        lasting = [found for found in lasting if self._is_rare(found, usual)]
        found = lasting + self._recurring(others, max(least, thresholds.STALL), np.asarray(nodes))
        return found + self._rest_of_nodes(found, nodes)

    def _rest_of_nodes(self, found: list[Outlier], nodes: Sequence[str]) -> list[Outlier]:
        """Return the other ranks of each node that is slow as a whole. Noise can hold some under the bar."""
        rows_on: dict[str, list[int]] = defaultdict(list)
        for row, node in enumerate(nodes):
            rows_on[node].append(row)
        by_row = {outlier.row: outlier for outlier in found}
        rest = []
        for node in dict.fromkeys(nodes[outlier.row] for outlier in found):
            named = sorted((by_row[row] for row in rows_on[node] if row in by_row), key=lambda own: own.size)
            lead = named[len(named) // 2]
            sizes = self.excess[rows_on[node]][:, lead.steps].mean(axis=1)
            if len(named) > 1 and sizes.min() >= _NODE_SHARE * np.median(sizes) >= _NODE_SHARE**2 * lead.size:
                unnamed = (
                    (row, size) for row, size in zip(rows_on[node], sizes, strict=True) if row not in by_row
                )
                rest += [Outlier(row, lead.steps, float(size), lead.lasting) for row, size in unnamed]
        return rest

    def _lasting(self, row: int, least: float) -> Outlier | None:
        """Return the rank as an outlier if it is slow from some step to the last."""
        excess = self.excess[row]
        onset = _onset(excess)
        window = excess[onset:]
        size = float(window.mean())
        tests = len(self._rows) * (self._steps if onset else 1)
        lasting_doubt = _sigmas(len(self._rows)) * self._spread * math.sqrt(1 + 1 / self._peers[row])
        chance_doubt = _sigmas(tests) * self.noise / math.sqrt(len(window))
        in_most_steps = np.quantile(window, 0.25, method="lower") > size / 4
        if onset and len(window) < thresholds.FEW_STEPS:
            least = max(least, thresholds.BLATANT_SLOWDOWN * 3 / 4)
        if size < max(least, math.hypot(lasting_doubt, chance_doubt)) or not in_most_steps:
            return None
        return Outlier(row, np.arange(self._steps) >= onset, size, lasting=True)

    def _is_rare(self, found: Outlier, usual: Array) -> bool:
        """Return whether the other ranks are too seldom that slow for this to be a run of bad luck."""
        if self._steps < thresholds.FEW_STEPS or not len(usual):
            return True
        level = found.size * 3 / 4
        rate = 1 - np.searchsorted(usual, level) / len(usual)
        window = self.excess[found.row, found.steps]
        chance = binomial_tail(int((window >= level).sum()), len(window), float(rate))
        # The last few steps of some rank are far more easily all bad than the whole capture.
        limit = _RARE if found.steps.all() else 2 * thresholds.FALSE_ALARMS
        return chance * len(self._rows) < limit

    def _recurring(self, rows: Array, least: float, nodes: Array) -> list[Outlier]:
        """Return those that stall too often, or too regularly, for the rate at which the others do."""
        excess = self.excess[rows]
        stalls = excess > max(least, thresholds.STALL_SIGMAS * _robust_noise(excess) + 2 * self._known_spread)
        counts = stalls.sum(axis=1)
        # The share that stall at all gives a rate which a few other culprits do not inflate.
        touched = (counts > 0).sum()
        found = []
        for place in np.flatnonzero(counts >= thresholds.FEW_STEPS).tolist():
            # Ranks of one node that stall together share a cause, so they do not speak for chance.
            neighbours = np.flatnonzero(nodes[rows] == nodes[rows[place]])
            together = neighbours[2 * (stalls[neighbours] & stalls[place]).sum(axis=1) > counts[place]]
            others = len(rows) - len(together)
            events = float(counts.sum() - counts[together].sum())
            if touched - len(together) < others / 2:
                events = min(events, -others * math.log(1 - (touched - len(together)) / others))
            chance = binomial_tail(counts[place], counts[place] + round(events), 1 / (others + 1))
            if len(set(np.diff(np.flatnonzero(stalls[place])).tolist())) == 1 and events < others / 2:
                chance *= min(2 / self._steps, 1) ** (counts[place] - 2)
            if chance * (others + 1) < thresholds.FALSE_ALARMS:
                size = float(excess[place, stalls[place]].mean())
                found.append(Outlier(int(rows[place]), stalls[place], size, lasting=False))
        return found


def _shortest_window(steps: int) -> int:
    """Return the fewest steps that make a lasting fault."""
    return min(steps, 2)


def _suffix_means(values: Array) -> Array:
    """Return for each step the mean from there to the last."""
    sums = np.cumsum(values[..., ::-1], axis=-1)
    return np.asarray((sums / np.arange(1, values.shape[-1] + 1))[..., ::-1])


def _onset(excess: Array) -> int:
    """Return the step from which a constant excess fits best, or 0 if it was there before too."""
    steps = len(excess)
    means = _suffix_means(excess)
    fit = means * np.sqrt(np.arange(steps, 0, -1))
    onset = int(fit[: steps - _shortest_window(steps) + 1].argmax())
    if onset and excess[:onset].mean() > means[onset] / 2:
        return 0
    return onset


def _robust_noise(excess: Array) -> float:
    """Return the standard deviation from step to step, leaving out what is lasting and what is rare."""
    changes = np.abs(np.diff(excess, axis=1))
    if not changes.size:
        return 0.0
    return float(np.median(changes)) * SIGMA_PER_MEDIAN_DEVIATION / math.sqrt(2)


def _sigmas(tests: int) -> float:
    """Return how many standard deviations none of this many tests is likely to exceed."""
    return -NormalDist().inv_cdf(thresholds.FALSE_ALARMS / tests)


def binomial_tail(least: int, trials: int, chance: float) -> float:
    """Return the probability of at least so many successes. Up to the expected number it is taken for 1."""
    if least <= trials * chance:
        return 1.0
    if chance <= 0:
        return 0.0

    def log_probability(successes: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(successes + 1) - math.lgamma(trials - successes + 1)
        return ways + successes * math.log(chance) + (trials - successes) * math.log(1 - chance)

    return sum(math.exp(log_probability(successes)) for successes in range(least, trials + 1))
