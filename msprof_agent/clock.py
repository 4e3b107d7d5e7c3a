"""The time by which durations are measured. It reads like the time of day, but it never steps."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class SteadyClock:
    """The machine's monotonic clock, set once to the time of day. A copy in another process agrees."""

    offset: float

    def __call__(self) -> float:
        return self.offset + time.monotonic()


now = SteadyClock(time.time() - time.monotonic())
