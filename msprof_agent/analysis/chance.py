"""The statistics by which a detector tells a fault from chance."""

import math
from statistics import NormalDist

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.arrays import Array

SIGMA_PER_MEAN_DEVIATION = 1.25
SIGMA_PER_MEDIAN_DEVIATION = 1.48
"""These two turn the mean and the median of absolute deviations into the normal distribution's sigma."""
QUARTILE_SIGMAS = 0.674
"""A normal distribution's quartiles lie this many standard deviations from its median."""
_SMALL_SAMPLE_MARGIN = 1.5
"""A noise that is estimated from n changes is raised by this over the root of n, about two of its errors."""


def noise_of(values: Array) -> float:
    """Return the standard deviation of each row from step to step. Rare large changes count too."""
    changes = np.abs(np.diff(values))
    if not changes.size:
        return 0.0
    # Each row's largest change may be the onset of a fault, so it counts as the second largest.
    if changes.shape[1] >= thresholds.FEW_STEPS:
        changes = np.minimum(changes, np.sort(changes)[:, -2:-1])
    # A change holds the noise of two steps.
    sigma = float(changes.mean()) * SIGMA_PER_MEAN_DEVIATION / math.sqrt(2)
    return sigma * (1 + _SMALL_SAMPLE_MARGIN / math.sqrt(changes.size))


def robust_noise_of(values: Array) -> float:
    """Return the standard deviation from step to step, leaving out what is lasting and what is rare."""
    changes = np.abs(np.diff(values))
    if not changes.size:
        return 0.0
    return float(np.median(changes)) * SIGMA_PER_MEDIAN_DEVIATION / math.sqrt(2)


def sigmas_for(tests: int) -> float:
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


def chance_of_stalls(stalls: Array, suspect: int, neighbours: Array) -> float:
    """Return the probability that some rank stalls as often and as regularly as the suspect, by chance.

    `stalls` says by rank and step whether the rank stalled. `neighbours` says which ranks are on the
    suspect's node. Those that mostly stall with it share its cause, so they do not speak for chance.
    """
    counts = stalls.sum(axis=1)
    own = int(counts[suspect])
    together = neighbours & (2 * (stalls & stalls[suspect]).sum(axis=1) > own)
    other_counts = counts[~together]
    others = len(other_counts)
    other_stalls = float(other_counts.sum())
    touched = np.count_nonzero(other_counts)
    if touched < others / 2:
        # By Poisson's law, the share that stall at all gives a rate which a few culprits do not inflate.
        other_stalls = min(other_stalls, -others * math.log(1 - touched / others))
    chance = binomial_tail(own, own + round(other_stalls), 1 / (others + 1))

    intervals = np.diff(np.flatnonzero(stalls[suspect]))
    if intervals.min() == intervals.max() and other_stalls < others / 2:
        # Two stalls set a period, and each further one had to fall on about the right step.
        chance *= (2 / stalls.shape[1]) ** (own - 2)
    return chance * (others + 1)
