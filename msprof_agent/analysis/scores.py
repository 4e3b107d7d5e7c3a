"""How each member's own time compares with its peers', and whether chance can explain it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msprof_agent.analysis.own_time import Cohort
from msprof_agent.arrays import Array
from msprof_agent.job.ranks import Member

SLOWER = 0.10
"""The least excess of own time that counts."""
_NATURAL = 0.04
"""Healthy devices differ by up to this much for good."""
_SIGMAS = 4.0
_CHANCE = 0.001
"""That a job's random stalls fall on one rank as they did."""


@dataclass(eq=False)
class Score:
    """One member against its cohort."""

    cohort: Cohort
    index: int
    excess: Array
    """In each interval, over a healthy member's own time."""
    healthy_ns: float
    steady: bool
    stalls: Array
    recurring: bool = False

    @property
    def member(self) -> Member:
        return self.cohort.members[self.index]

    @cached_property
    def slowdown(self) -> float:
        return float(self.excess.sum() / self.healthy_ns)

    @property
    def cost_ns(self) -> int:
        return int(self.excess.sum() if self.steady else self.excess[self.stalls].sum())

    @cached_property
    def episodes(self) -> Array:
        """Where each row of stalled intervals begins."""
        return np.flatnonzero(np.diff(self.stalls.astype(np.int8), prepend=0) == 1)

    @cached_property
    def weight(self) -> int:
        """Its stalls as a count of independent events: a long one is worth no more than two."""
        return min(int(self.stalls.sum()), 2 * len(self.episodes))


def compare(cohorts: list[Cohort]) -> Iterator[Score]:
    """Cohorts of one size share an estimate of the noise, and of how often a healthy rank stalls."""
    families: dict[tuple[int, int], list[Cohort]] = defaultdict(list)
    for cohort in cohorts:
        families[len(cohort.members), round(math.log(max(cohort.own.mean(), 1), 3))].append(cohort)
    for family in families.values():
        noise = _noise(family)
        scores = [found for cohort in family for found in _against_peers(cohort, noise)]
        for found in scores:
            found.recurring = not found.steady and _recurs(found, scores)
        yield from scores


def _scale(own: Array) -> Array:
    """What an excess in each interval is measured against. A very short one would magnify a trifle."""
    usual = np.sort(own, axis=0)[(len(own) - 1) // 2]
    return np.asarray(np.maximum(usual, max(usual.mean(), 1)))


def _noise(family: list[Cohort]) -> float:
    """The spread of one interval. Differences between members and then between intervals leave out
    both what all members share and what is steady."""
    changes = [np.diff(np.diff(c.own / _scale(c.own), axis=0), axis=1).ravel() for c in family]
    return 1.48 * float(np.median(np.abs(np.concatenate(changes)))) / 2


def _against_peers(cohort: Cohort, noise: float) -> Iterator[Score]:
    own, scale, (members, intervals) = cohort.own, _scale(cohort.own), cohort.own.shape
    # Healthy members are those near the lower quartile, so three quarters of a group can be slow at once.
    levels = np.median((own - own.min(axis=0)) / scale, axis=1)
    healthy = levels <= np.sort(levels)[(members - 1) // 4] + SLOWER
    peers = own[healthy]
    usual = np.median(peers, axis=0) if len(peers) > 2 else _lesser_unless_close(peers, noise * scale)
    excess, healthy_ns = own - usual, max(float(usual.sum()), 1)
    doubt = math.sqrt(1 + 1 / max(len(peers) - 1, 1))  # Few peers make an uncertain standard.
    spread = noise * doubt
    least = max(SLOWER, _NATURAL * doubt + _SIGMAS * spread / math.sqrt(intervals))
    # A steady fault still shows without its worst intervals; a few stalls do not.
    trimmed = np.sort(excess, axis=1)[:, : intervals - (intervals + 1) // 3].mean(axis=1) * intervals
    steady = (excess.sum(axis=1) >= least * healthy_ns) & (trimmed >= (least - spread / 2) * 0.8 * healthy_ns)
    stalls = excess / scale > max(SLOWER, _NATURAL + 3 * spread)
    for n in range(members):
        yield Score(cohort, n, excess[n], healthy_ns, bool(steady[n]), stalls[n])


def _lesser_unless_close(pair: Array, noise: Array) -> Array:
    """Two peers have no median that a stall leaves alone."""
    return np.asarray(np.minimum(pair.mean(axis=0), pair.min(axis=0) + noise))


def _recurs(score: Score, family: list[Score]) -> bool:
    """Whether this member stalls too often, or too regularly, for the rate at which the others do."""
    if len(score.episodes) < 2:
        return False
    others = (o for o in family if not (o is score or o.steady or _in_step(score, o)))
    counts = np.array([other.weight for other in others] or [0])
    # The share that stall at all gives a rate which a few other culprits do not inflate.
    touched = float((counts > 0).mean())
    rate = min(counts.mean(), -math.log(1 - touched)) if touched < 0.8 else counts.mean()
    chance = _binomial_tail(score.weight, score.weight + round(rate * len(counts)), 1 / (len(counts) + 1))
    if len(set(np.diff(score.episodes).tolist())) == 1:
        chance *= min(2 / len(score.stalls), 1) ** (len(score.episodes) - 2)
    return chance * len(family) < _CHANCE


def _in_step(score: Score, other: Score) -> bool:
    """Ranks of one node that stall together share a cause, so they do not speak for chance."""
    if other.member.worker.node != score.member.worker.node or len(other.stalls) != len(score.stalls):
        return False
    return bool(2 * (other.stalls & score.stalls).sum() > score.stalls.sum())


def _binomial_tail(least: int, trials: int, p: float) -> float:
    if least <= trials * p:
        return 1.0

    def log_term(k: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)
        return ways + k * math.log(p) + (trials - k) * math.log(1 - p)

    return sum(math.exp(log_term(k)) for k in range(least, min(trials, least + 200) + 1))
