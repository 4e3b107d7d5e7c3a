"""Keeps a repeated chore to a share of one core, however many files there are."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msprof_agent import clock

LONGEST_PAUSE_SECONDS = 2.0
"""A costly chore takes more than its share, rather than be done less often than this."""
_LARGEST_SHARE = 0.2
"""No chore takes more of a core than this, however seldom it is then done."""


def pause_after(cost: float, share: float) -> float:
    """Return the seconds to wait after a chore that took `cost` seconds of CPU."""
    return max(min(cost / share, LONGEST_PAUSE_SECONDS), cost / _LARGEST_SHARE)


class Throttle:
    """It says when a chore is due again."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._due_at = 0.0

    @property
    def due(self) -> bool:
        return clock.now() >= self._due_at

    def charge(self, cost: float) -> None:
        """Put the chore off, since it has just taken `cost` seconds of CPU."""
        self._due_at = clock.now() + pause_after(cost, self._share)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Charge the chore with the CPU time of this block."""
        began = time.process_time()
        yield
        self.charge(time.process_time() - began)
