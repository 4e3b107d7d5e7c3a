"""Finds the steps of a run that has no marks, from the period of its operations.

Layers and micro-batches repeat too, but only a step holds everything: the optimizer, or the reduction of the
gradients, comes once. So each kind of operation proposes the places where it falls silent for longest. A
proposal holds if it cuts the run into parts that hold the same operations, and the longest period wins.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

from msprof_agent.arrays import Array, groups_of

_LONG_SILENCE = 0.7
"""A silence ends a burst if it is at least this share of the longest silence of the same kind."""
_CLEAR_SILENCE = 4
"""Silences that are this many times as long as any within a burst are no accident."""
_MANY_BURSTS = 3
"""Neither are shorter ones, if they part this many bursts of the same size."""
_UNLIKENESS = 0.1
"""The share of its operations in which a step may differ from a usual one, as when it also writes a log."""
_ALIKE_STEPS = 0.75
"""The share of the steps that must be usual ones."""
_TRIFLE = 0.001
"""A kind that takes less than this share of the time may be a log every tenth step, and is tried last."""
_WHOLE_STEP = 0.95
"""The share of a step's operations that the first part of a run must have to count as a step."""


class PeriodFinder:
    """Finds the steps of a job's ranks. Many run the same program, which is then searched only once."""

    def __init__(self, optimizer: Array) -> None:
        """`optimizer` has the kinds of operation that are known to be the optimizer's."""
        self._optimizer = set(optimizer.tolist())
        self._known: dict[bytes, Array | None] = {}

    def find_steps(self, kinds: Array, durations: Array) -> Array | None:
        """Return the index of each step's first operation and the one past the last step's, or None.

        The arrays describe a rank's operations in the order of their starts. An unfinished step at either
        end is left out. There is no answer for fewer than two steps.
        """
        distinct, firsts, codes = np.unique(kinds, return_index=True, return_inverse=True)
        in_optimizer = np.array([kind in self._optimizer for kind in distinct.tolist()])[codes]
        # Kinds differ between ranks with their groups, but where each first occurs does not.
        program = hashlib.sha256((firsts[codes] * 2 + in_optimizer).tobytes()).digest()
        if program not in self._known:
            self._known[program] = _search(codes, durations, in_optimizer)
        return self._known[program]


def _search(codes: Array, durations: Array, in_optimizer: Array) -> Array | None:
    """Return the edges that the first sound proposal gives. A code is a kind's number, counted from 0."""
    for anchors in _proposals(codes, durations, in_optimizer):
        if _cuts_alike(codes, anchors):
            return _edges(anchors, len(codes))
    return None


def _proposals(codes: Array, durations: Array, in_optimizer: Array) -> Iterator[Array]:
    """Yield each kind's anchors, which are the places where its bursts end. The likeliest come first."""
    if in_optimizer.any():
        yield _burst_ends(np.flatnonzero(in_optimizer))
        if _runs_once(in_optimizer):
            return
    proposals = []
    least_time = _TRIFLE * durations.sum()
    for _, places in groups_of(codes):
        anchors = _burst_ends(places)
        # A collective lasts longer when it waits, so only its shortest time is its own.
        trifling = len(places) * durations[places].min() < least_time
        if _bursts_are_real(places, anchors):
            proposals.append((trifling, len(anchors), -anchors[0], anchors))
    # The fewest anchors make the longest period, and the latest kind is the nearest to a step's end.
    proposals.sort(key=lambda proposal: proposal[:3])
    for *_, anchors in proposals:
        yield anchors


def _runs_once(in_optimizer: Array) -> bool:
    """Return whether all of the optimizer's kernels lie in the last half of the run, as in a single step."""
    return not in_optimizer[: len(in_optimizer) // 2 - 1].any()


def _burst_ends(places: Array) -> Array:
    """Return those of these places that a long silence follows, and the last."""
    silences = np.diff(places)
    ends_burst = silences >= _LONG_SILENCE * silences.max(initial=0)
    return np.append(places[:-1][ends_burst], places[-1])


def _bursts_are_real(places: Array, anchors: Array) -> bool:
    """Return whether the bursts are more than the jitter in the order of operations on different streams."""
    silences = np.diff(places)
    ends_burst = np.isin(places[:-1], anchors)
    if ends_burst.all() or silences[ends_burst].min() >= _CLEAR_SILENCE * silences[~ends_burst].max():
        return True
    sizes = np.diff(np.searchsorted(places, anchors))
    return len(sizes) >= _MANY_BURSTS and _share_within(sizes - np.median(sizes), 0) >= _ALIKE_STEPS


def _cuts_alike(codes: Array, anchors: Array) -> bool:
    """Return whether the parts between the anchors hold the same operations, and the two ends no more."""
    if len(anchors) < 2:
        return False
    lengths = np.diff(anchors, prepend=-1, append=len(codes) - 1)
    period = np.median(lengths[1:-1])
    tolerance = _UNLIKENESS * period
    if max(lengths[0], lengths[-1]) > 2 * period:
        return False
    # Most proposals fail by their lengths alone, which saves counting their operations.
    if _share_within(lengths[1:-1] - period, tolerance) < 1 / 2:
        return False
    counts = _counts_by_part(codes, lengths)
    surplus = counts - np.median(counts[1:-1], axis=0)
    # The first step may also do what is done once, such as a broadcast of the weights.
    recurring = counts[1:-1].any(axis=0)
    at_ends = np.maximum(surplus[[0, -1]][:, recurring], 0).sum(axis=1)
    between = np.abs(surplus[1:-1]).sum(axis=1)
    return bool(at_ends.max() <= tolerance and _share_within(between, tolerance) >= _ALIKE_STEPS)


def _counts_by_part(codes: Array, lengths: Array) -> Array:
    """Return how often each kind occurs in each part, with a row for each part."""
    width = codes.max() + 1
    parts = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(parts * width + codes, minlength=len(lengths) * width).reshape(-1, width)


def _share_within(differences: Array, tolerance: float) -> float:
    """Return the share of these differences that are no larger than the tolerance."""
    return float((np.abs(differences) <= tolerance).mean())


def _edges(anchors: Array, total: int) -> Array:
    """Return the steps' edges. A run of whole steps begins with one; any other is cut after each anchor."""
    periods = np.diff(anchors)
    head = anchors[0] + 1
    tail = total - 1 - anchors[-1]
    if periods.min() <= head + tail <= periods.max():
        return np.append(0, anchors + 1 + tail)
    if head >= _WHOLE_STEP * periods.min():
        return np.append(0, anchors + 1)
    return np.asarray(anchors + 1)
