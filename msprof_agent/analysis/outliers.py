"""Which ranks take longer than their peers, in which steps, and whether chance can explain it.

Steps are the samples. The intervals within one are not: a rank that leads in one leads in the next.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.chance import (
    QUARTILE_SIGMAS,
    SIGMA_PER_MEAN_DEVIATION,
    binomial_tail,
    chance_of_stalls,
    noise_of,
    robust_noise_of,
    sigmas_for,
)
from msprof_agent.arrays import Array

_SMALL_REFERENCE = 8
"""Among this few healthy peers a rank would sway the median, so each is compared with the others only."""
_HEALTHY_SPREADS = 3
_HEALTHY_NOISES = 2
"""A rank sets the baseline if it is within so many deviations of the lasting kind, and of the noise."""
_STALL_SPREADS = 2
"""A stall must also be past this many of the deviations by which healthy ranks differ for good."""
_SHORTEST_FAULT = 2
"""A fault is lasting only if it shows in at least this many of the last steps."""
_SHORT_FAULT_SLOWDOWN = thresholds.BLATANT_SLOWDOWN * 3 / 4
"""A fault of only so few steps must be this large, which a blatant one reaches in spite of the noise."""
_PRIOR_RANKS = 24
"""What is known of healthy ranks in general weighs as much as this many ranks of the job."""
_LONG_TAIL = 6.5
"""In a real job with uneven sequences, a healthy rank was five deviations slower for four steps."""
_RARE = 0.1
"""A lasting outlier has passed the test for normal noise. This looser one is for noise with a long tail."""
_RARE_AT_THE_END = 2 * thresholds.FALSE_ALARMS
"""The last few steps of some rank are far more easily all bad than the whole capture."""
_ABOUT_AS_SLOW = 3 / 4
"""A step is about as slow as an outlier if it has this part of the outlier's excess."""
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
    place = (members - 1) // 4
    if members > 2:
        # One member that is faster than the rest must not make all the others slow.
        place = max(place, 1)
    return np.asarray(np.partition(values, place, axis=0)[place])


class PeerComparison:
    """Each rank's value in each step, against the healthy ranks of its cohort."""

    def __init__(self, values: Array, scale: Array, cohorts: Sequence[Array], spread: float) -> None:
        """Compare `values`, by row and step, within each cohort of rows.

        An excess is a share of the cohort's usual `scale`. Healthy ranks differ for good by about `spread`.
        """
        self._known_spread = spread
        self._steps = int(values.shape[1])
        self.baseline = values.copy()
        """The value of a healthy peer, by row and step. A rank with no peers is its own."""
        self.excess = np.zeros_like(values)
        """By what share of the scale each value is over its baseline."""
        self.healthy = np.ones(len(values), bool)
        """Whether each row is one of those that set the baseline."""
        self._peers = np.ones(len(values))
        self._rows = np.zeros(0, np.int64)
        """The rows that have a peer."""
        for rows in cohorts:
            if len(rows) > 1:
                self._rows = np.append(self._rows, rows)
                self._compare(rows, values[rows], usual_by_step(scale[rows]))

    def _compare(self, rows: Array, values: Array, scale: Array) -> None:
        """Set the baseline and the excess of one cohort's rows, given their values and a scale by step."""
        # A very short step would magnify a trifle.
        scale = np.maximum(scale, max(scale.mean() / 2, np.finfo(float).eps))
        healthy = _find_healthy((values - usual_by_step(values)) / scale, self._known_spread)
        baseline = _baseline(values, healthy)
        self.baseline[rows] = baseline
        self.excess[rows] = (values - baseline) / scale
        self.healthy[rows] = healthy
        self._peers[rows] = np.maximum(healthy.sum() - healthy, 1)

    @cached_property
    def noise(self) -> float:
        """The standard deviation of a rank's excess from step to step."""
        return noise_of(self.excess[self._rows])

    @cached_property
    def spread(self) -> float:
        """By how much this job's healthy ranks differ for good, as a standard deviation."""
        levels = self.excess[self._rows].mean(axis=1)
        if self._steps < thresholds.FEW_STEPS:
            # The noise is unknown, and with it who is healthy. The faster half is trusted to show both.
            middle, quartile = np.quantile(levels, [0.5, 0.25], method="lower")
            seen = float(middle - quartile) / QUARTILE_SIGMAS
        else:
            levels = levels[self.healthy[self._rows]]
            seen = SIGMA_PER_MEAN_DEVIATION * float(np.abs(levels - np.median(levels)).mean())
        lasting_variance = max(seen**2 - self.noise**2 / self._steps, 0)
        weights = [_PRIOR_RANKS, len(levels)]
        return math.sqrt(np.average([self._known_spread**2, lasting_variance], weights=weights))

    def could_be_luck(self, outlier: Outlier) -> bool:
        """Return whether the values vary as work does, with a long tail, and a few bad steps explain this."""
        if outlier.steps.sum() >= thresholds.ADVISED_STEPS:
            return False
        varies = max(robust_noise_of(self.excess[self._rows]), self.spread) > thresholds.UNEVEN_SPREAD
        return varies and outlier.size < _LONG_TAIL * max(self.noise, self.spread)

    def steps_needed(self, slowdown: float) -> int | None:
        """Return how many steps would show this slowdown through the noise, if there are fewer."""
        if not len(self._rows):
            return None
        needed = math.ceil((sigmas_for(len(self._rows)) * self.noise / slowdown) ** 2)
        if needed <= self._steps:
            return None
        return needed

    def outliers(self, least: float, nodes: Sequence[str]) -> list[Outlier]:
        """Return the ranks whose excess is at least this share and no accident, given each row's node."""
        if self._steps < thresholds.FEW_STEPS:
            least = max(least, thresholds.BLATANT_SLOWDOWN)
        worth_a_look = self._rows[_suffix_means(self.excess[self._rows]).max(axis=1) >= least]
        lasting = [outlier for row in worth_a_look.tolist() if (outlier := self._lasting(row, least))]
        others = np.setdiff1d(self._rows, [outlier.row for outlier in lasting])
        others_excess = np.sort(self.excess[others], axis=None)
        found = [outlier for outlier in lasting if self._is_rare(outlier, others_excess)]
        found += self._recurring(others, max(least, thresholds.STALL), np.asarray(nodes)[others])
        return found + rest_of_nodes(found, self.excess, nodes)

    def _lasting(self, row: int, least: float) -> Outlier | None:
        """Return the rank as an outlier if it is slow from some step to the last."""
        onset = find_onset(self.excess[row])
        window = self.excess[row, onset:]
        size = float(window.mean())
        in_most_steps = np.quantile(window, 0.25, method="lower") > size / 4
        if not in_most_steps:
            return None
        tests = len(self._rows)
        lasting_doubt = sigmas_for(tests) * self.spread * math.sqrt(1 + 1 / self._peers[row])
        if onset:
            # Any step could have been the onset, and each was a test.
            tests *= self._steps
            if len(window) < thresholds.FEW_STEPS:
                least = max(least, _SHORT_FAULT_SLOWDOWN)
        chance_doubt = sigmas_for(tests) * self.noise / math.sqrt(len(window))
        if size < max(least, math.hypot(lasting_doubt, chance_doubt)):
            return None
        return Outlier(row, np.arange(self._steps) >= onset, size, lasting=True)

    def _is_rare(self, outlier: Outlier, others_excess: Array) -> bool:
        """Return whether the other ranks are too seldom that slow for this to be a run of bad luck.

        `others_excess` has the excess of each of their steps, in rising order.
        """
        if self._steps < thresholds.FEW_STEPS or not len(others_excess):
            return True
        level = _ABOUT_AS_SLOW * outlier.size
        rate = 1 - np.searchsorted(others_excess, level) / len(others_excess)
        window = self.excess[outlier.row, outlier.steps]
        chance = binomial_tail(int((window >= level).sum()), len(window), float(rate)) * len(self._rows)
        if outlier.steps.all():
            return chance < _RARE
        return chance < _RARE_AT_THE_END

    def _recurring(self, rows: Array, least: float, nodes: Array) -> list[Outlier]:
        """Return those of these rows that stall too often, or too regularly, given the node of each."""
        if not len(rows):
            return []
        excess = self.excess[rows]
        # A healthy rank that is a little slower for good must not count as stalling in every step.
        own_level = np.quantile(excess, 0.25, axis=1, method="lower", keepdims=True)
        widest_healthy = sigmas_for(len(self._rows)) * self._known_spread
        allowance = np.clip(own_level, _STALL_SPREADS * self._known_spread, widest_healthy)
        stalls = excess > np.maximum(least, allowance + thresholds.STALL_SIGMAS * robust_noise_of(excess))
        found = []
        for place in np.flatnonzero(stalls.sum(axis=1) >= thresholds.FEW_STEPS).tolist():
            if chance_of_stalls(stalls, place, nodes == nodes[place]) < thresholds.FALSE_ALARMS:
                size = float(excess[place, stalls[place]].mean())
                found.append(Outlier(int(rows[place]), stalls[place], size, lasting=False))
        return found


def rest_of_nodes(found: list[Outlier], excess: Array, nodes: Sequence[str]) -> list[Outlier]:
    """Return the other ranks of each node that is slow as a whole. Noise can hold some under the bar."""
    named_on: dict[str, list[Outlier]] = defaultdict(list)
    for outlier in found:
        named_on[nodes[outlier.row]].append(outlier)
    rows_on: dict[str, list[int]] = defaultdict(list)
    for row, node in enumerate(nodes):
        rows_on[node].append(row)

    rest = []
    for node, named in named_on.items():
        if len(named) < 2:
            continue
        named.sort(key=lambda outlier: (outlier.size, outlier.row))
        lead = named[len(named) // 2]
        sizes = {row: float(excess[row, lead.steps].mean()) for row in rows_on[node]}
        middling = np.median(list(sizes.values()))
        if middling >= _NODE_SHARE * lead.size and min(sizes.values()) >= _NODE_SHARE * middling:
            unnamed = sorted(sizes.keys() - {outlier.row for outlier in named})
            rest += [Outlier(row, lead.steps, sizes[row], lead.lasting) for row in unnamed]
    return rest


def find_onset(excess: Array) -> int:
    """Return the step from which a constant excess fits best. It is 0 if half of that was there before."""
    means = _lasting_means(excess)
    steps_left = len(excess) - np.arange(len(means))
    return int((means * np.sqrt(steps_left)).argmax())


def _find_healthy(excess: Array, spread: float) -> Array:
    """Return which of a cohort's members have no lasting excess, given a rough one by member and step."""
    levels = _lasting_means(excess).max(axis=1)
    noise = robust_noise_of(excess) / math.sqrt(_SHORTEST_FAULT)
    return np.asarray(levels <= usual_by_step(levels) + _HEALTHY_SPREADS * spread + _HEALTHY_NOISES * noise)


def _baseline(values: Array, healthy: Array) -> Array:
    """Return by member and step the median of the member's healthy peers."""
    baseline = np.tile(np.median(values[healthy], axis=0), (len(values), 1))
    members = np.flatnonzero(healthy)
    if len(members) == 1:
        # The only healthy member's own stalls must show, to speak for chance.
        baseline[members] = values.min(axis=0)
    elif len(members) <= _SMALL_REFERENCE:
        for member in members:
            baseline[member] = np.median(values[members[members != member]], axis=0)
    return baseline


def _lasting_means(values: Array) -> Array:
    """Return the mean from each step to the last, for the steps at which a lasting fault can begin."""
    onsets = max(values.shape[-1] - _SHORTEST_FAULT, 0) + 1
    return _suffix_means(values)[..., :onsets]


def _suffix_means(values: Array) -> Array:
    """Return for each step the mean from there to the last."""
    sums = np.cumsum(values[..., ::-1], axis=-1)
    return np.asarray((sums / np.arange(1, values.shape[-1] + 1))[..., ::-1])
