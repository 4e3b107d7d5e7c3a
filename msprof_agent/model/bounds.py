"""What bounds an operator, by the time in which each pipe of its cores was busy.

A core's pipes work side by side, so the busiest one sets the pace. Only the `aicoreMetrics` sets that time
the pipes can tell: `PipeUtilization`, which is the default, and its two variants.
"""

import re
from collections.abc import Mapping

import msgspec

BOUND_SHARE = 0.4
"""A pipe that is busy for less of the time than this does not set the pace: the cores mostly wait."""

PIPE_TIMES = "%time(us)"
"""An SQL pattern for the counters that `bound_of` reads."""

_PIPE_TIME = re.compile(r"(?:aic_|aiv_)?(mac|vec|scalar|mte1|mte2|mte3|fixpipe)(?:_exe)?_time\(us\)")
_PIPES = {
    "mac": ("compute", "matrix arithmetic"),
    "vec": ("compute", "vector arithmetic"),
    "scalar": ("scalar", "scalar instructions"),
    "mte1": ("memory", "moves inside the core"),
    "mte2": ("memory", "reads from memory"),
    "mte3": ("memory", "writes to memory"),
    "fixpipe": ("memory", "writes of matrix results"),
}


class Bound(msgspec.Struct, frozen=True):
    """What sets an operator's pace."""

    kind: str
    """One of `compute`, `memory` and `scalar`, or `latency` if no pipe is busy enough."""
    pipe: str
    """The busiest pipe, by Huawei's name for it."""
    busy_share: float
    summary: str
    """A few words for a table's cell, such as "reads from memory (91% busy)"."""


def bound_of(counters: Mapping[str, float], duration_ns: float) -> Bound | None:
    """Say what bounds an operator, or None if its counters do not tell.

    `counters` are named as in `task_counters`. They and the duration may be sums over many executions.
    """
    cores_us = max(counters.get("aicore_time(us)", 0), counters.get("aiv_time(us)", 0))
    # A real 910B has reported a count of cycles far beyond the kernel's length.
    elapsed_us = min(cores_us, duration_ns / 1000)
    matches = filter(None, map(_PIPE_TIME.fullmatch, counters))
    busy_times = [(counters[match[0]], match[1]) for match in matches]
    if not busy_times or not elapsed_us > 0:
        return None
    busy_us, pipe = max(busy_times)
    share = min(busy_us / elapsed_us, 1.0)
    kind, work = _PIPES[pipe]
    if share < BOUND_SHARE:
        return Bound("latency", pipe, share, f"latency (no pipe over {share:.0%} busy)")
    return Bound(kind, pipe, share, f"{work} ({share:.0%} busy)")
