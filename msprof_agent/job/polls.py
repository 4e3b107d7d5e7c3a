"""What the ends of sends and receives show where no peer is recorded, as at Level0.

Nothing says which of two members' operations are partners. But partners end together, so among the gaps
between every end of the one and every end of the other, the offset of their clocks is the most common.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from msprof_agent.job.bonds import Trial, mutual_choices
from msprof_agent.job.fitting import JITTER_NS, LEAST_SHARED, Fit
from msprof_agent.job.pairing import Exchange, directions
from msprof_agent.job.tracks import Track
from msprof_agent.job.workers import Operations

_VOTERS = 32
_CANDIDATES = 256
"""The first few ends of one member vote, each for its gaps to the first many of the other."""
_LEAST_SHARE = 0.25
"""So many of the voters must agree on an offset. A middle stage has half its ends with each neighbour."""
_BONDING_SHARE = 0.45
"""So many must agree before two workers are taken to be of one job, which chance must not achieve."""
_NEARLY_AS_MANY = 0.8
"""Clocks are taken to agree if that gets this share of the votes of the best offset."""
_NEIGHBOURS = 3
"""A member is polled with this many that follow it, as other jobs' members may stand in between."""


@dataclass(frozen=True)
class Poll:
    """The most common gap between the ends of two members."""

    offset_ns: int
    """How far the first member's clock is ahead of the second's."""
    votes: int
    """How many gaps lie within the jitter of that offset."""
    share: float
    """Those votes as a share of the most that an offset could get."""


def poll(exchange: Exchange, operations: Operations) -> Poll | None:
    """Return the offset on which enough ends agree, if there is one."""
    ballots = [
        np.subtract.outer(operations.end[own[:_VOTERS]], operations.end[theirs[:_CANDIDATES]])
        for own, theirs in directions(exchange, operations)
    ]
    if not ballots:
        return None
    gaps = np.sort(np.concatenate(ballots, axis=None))
    # Each gap gets the votes of all that lie within the jitter above it.
    votes = np.searchsorted(gaps, gaps + JITTER_NS) - np.arange(len(gaps))
    most = int(votes.max())
    share = min(most / sum(min(ballot.shape) for ballot in ballots), 1)
    if most < LEAST_SHARED or share < _LEAST_SHARE:
        return None
    if (votes[np.abs(gaps) < JITTER_NS] >= _NEARLY_AS_MANY * most).any():
        return Poll(0, most, share)
    return Poll(round(gaps[votes.argmax() + most // 2]), most, share)


def bonds_by_polls(family: list[Track], operations: Operations) -> Iterator[Trial]:
    """Yield the bonds between the stages of pipelines whose groups bear one name."""
    by_role: dict[Hashable, list[Track]] = defaultdict(list)
    for track in sorted(family, key=lambda track: track.member.worker.stated_rank or 0):
        by_role[track.role].append(track)
    if len(by_role) == len(family) and all(track.is_numbered for track in family):
        # Each rank is there once, so nothing suggests a second job.
        return
    roles = list(by_role.values())
    for number, anchors in enumerate(roles):
        trials = (
            _trial(track, anchor, operations)
            for tracks in roles[number + 1 : number + 1 + _NEIGHBOURS]
            for track in tracks
            for anchor in anchors
        )
        yield from mutual_choices([trial for trial in trials if trial])


def _trial(track: Track, anchor: Track, operations: Operations) -> Trial | None:
    """Return a poll as a trial, so that it can be ranked against its rivals, if enough ends agree in it."""
    result = poll(Exchange(track.member, track.op_ids, anchor.member, anchor.op_ids), operations)
    if result is None or result.share < _BONDING_SHARE:
        return None
    fit = Fit(
        offset_ns=result.offset_ns,
        scatter_ns=JITTER_NS,
        shared=result.votes,
        coverage=result.share,
        measured=True,
    )
    return Trial(track, anchor, fit)
