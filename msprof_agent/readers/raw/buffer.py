"""The facts that one stream holds for the join, until the cut has passed them.

Facts are not saved between passes. What is saved is the *stretches* of bytes that they came from, which the
next pass reads again.
"""

from dataclasses import dataclass

from msprof_agent.readers.raw.facts import Facts
from msprof_agent.readers.raw.progress import Cut, Stretch

SMALL_STRETCH_BYTES = 64 * 1024
"""A stretch smaller than this takes in the next, so that a slow stream does not leave thousands."""


@dataclass
class _Held:
    """A stretch with its facts."""

    stretch: Stretch
    facts: Facts


class FactBuffer:
    """Facts by the stretches that they came from, in the order of the stream."""

    def __init__(self) -> None:
        self._held: list[_Held] = []

    @property
    def stretches(self) -> list[Stretch]:
        return [held.stretch for held in self._held]

    @property
    def facts(self) -> Facts:
        return [fact for held in self._held for fact in held.facts]

    def add(self, stretch: Stretch, facts: Facts) -> None:
        if self._held and _can_take_in(self._held[-1].stretch, stretch):
            last = self._held[-1]
            last.stretch = _joined(last.stretch, stretch)
            last.facts = last.facts + facts
        else:
            self._held.append(_Held(stretch, facts))

    def let_go(self, cut: Cut) -> None:
        """Drop the facts that no row after the cut can need."""
        self._held = [
            held for held in self._held if held.stretch.latest >= cut.keep_from or _lasts(held.stretch, cut)
        ]

    def passing_rows(self, cut: Cut) -> int:
        """Count the facts that a later cut could let go."""
        passing = (held for held in self._held if not _lasts(held.stretch, cut))
        return sum(rows.size for held in passing for _, rows in held.facts)


def _can_take_in(earlier: Stretch, later: Stretch) -> bool:
    return earlier.end == later.start and earlier.end - earlier.start < SMALL_STRETCH_BYTES


def _joined(earlier: Stretch, later: Stretch) -> Stretch:
    return Stretch(
        start=earlier.start,
        end=later.end,
        lost=earlier.lost,
        earliest=min(earlier.earliest, later.earliest),
        latest=max(earlier.latest, later.latest),
        describes=earlier.describes or later.describes,
    )


def _lasts(stretch: Stretch, cut: Cut) -> bool:
    """Say whether a stretch is needed for as long as the run goes on. Replays need their graph's capture."""
    if stretch.describes:
        return True
    return any(stretch.earliest <= until and since <= stretch.latest for since, until in cut.captures)
