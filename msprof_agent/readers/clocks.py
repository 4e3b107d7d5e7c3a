"""Stamps to nanoseconds since the epoch, in integers: a float has steps of 256 ns at that scale."""

from fractions import Fraction

import msgspec
import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array

NANOSECONDS = Fraction(1000)
"""The rate, in MHz, of a clock that counts nanoseconds."""
_LATEST_NS = NEVER // 2
"""A wild stamp is held to this time, so that two times can still be added."""
_HZ_PER_MHZ = 10**6
_SLOWEST_MHZ = 0.001
_FASTEST_MHZ = 9000
"""Up to this rate, the arithmetic of `to_ns` fits 64 bits."""


class Clock(msgspec.Struct, frozen=True):
    """A counter with a known rate, and one of its stamps whose time is known."""

    stamp: int = 0
    ns: int = 0
    """The time of `stamp`."""
    mhz: tuple[int, int] = (1000, 1)
    """The rate, as a numerator and a denominator."""
    anchored: bool = True
    """Whether its times lie on the host's timeline."""
    known: bool = True
    """Whether even its rate is known. If not, its times only give an order."""

    def to_ns(self, stamps: Array) -> Array:
        """Return the time of each stamp. It is NONE for a stamp of 0 or of all ones, which mean "not set"."""
        times = stamps.astype(np.int64)
        is_unset = times <= 0
        times -= self.stamp
        per_tick = NANOSECONDS / Fraction(*self.mhz)
        if per_tick.denominator != 1:
            # Dividing first keeps the product within 64 bits.
            whole, rest = np.divmod(times, per_tick.denominator)
            times = whole * per_tick.numerator + rest * per_tick.numerator // per_tick.denominator
        elif per_tick != 1:
            times *= per_tick.numerator
        times += self.ns
        if times.min(initial=0) < 0 or times.max(initial=0) > _LATEST_NS:
            times.clip(0, _LATEST_NS, out=times)
        if is_unset.any():
            times[is_unset] = NONE
        return times


def megahertz(text: object) -> Fraction | None:
    """Read a rate to the hertz. Return None if it is none that a clock could have."""
    try:
        rate = Fraction(round(float(str(text)) * _HZ_PER_MHZ), _HZ_PER_MHZ)
    except (ValueError, OverflowError):
        return None
    if _SLOWEST_MHZ <= rate <= _FASTEST_MHZ:
        return rate
    return None
