"""What a start turns on: switches in both bit layouts, AI Core metrics and the two coarse masks."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from typing import Literal

from msprof_agent.protocol.codes import Code, Refusal

Layout = Literal["2020", "2021"]
"""The year of the header whose bits a numeric switch uses."""
Given = int | str | list[str]
"""A mask as a command gives it: a number, a hex string, names joined by commas, or a list of names."""

ALL = "all"
ALWAYS = frozenset({"model-load", "op-detail"})
"""The real API adds these to every start."""

_BITS = {
    # name: (2020, 2021)
    "acl-api": (0x1, 0x1),
    "task-time": (0x2, 0x2),
    "aicore-metrics": (0x4, 0x4),
    "aicpu": (0x8, 0x8),
    "l2cache": (0, 0x10),
    "model-execute": (0x10, 0x1000000),
    "runtime-api": (0x20, 0x100),
    "runtime-trace": (0x40, 0x4000000),
    "schedule-timeline": (0x80, 0x8000000),
    "schedule-trace": (0x100, 0x10000000),
    "aivector-metrics": (0x200, 0x20000000),
    "subtask-time": (0x400, 0x40000000),
    "training-trace": (0x800, 0x40),
    "hccl": (0x1000, 0x20),
    "data-process": (0x2000, 0),
    "msproftx": (0, 0x80),
    "op-detail": (0, 0x80000000),
    "model-load": (1 << 63, 1 << 63),
}
BITS: dict[Layout, dict[str, int]] = {
    "2020": {name: bit for name, (bit, _) in _BITS.items()},
    "2021": {name: bit for name, (_, bit) in _BITS.items()},
}
"""Each switch's bit in each layout. It is 0 where the layout lacks the switch."""
_TASK_TIME_TODAY = 0x800
"""Today's header builds on the layout of 2021, and has a second bit for task times."""
_UNNAMED_TODAY = sum(1 << bit for bit in (*range(9, 24), 32, 33, 35, 62))
"""The other bits that today's header adds. They are accepted, and select nothing."""
_TASK_TRACE = ("task-time", "runtime-trace", "training-trace", "hccl", "data-process")
"""The switches for which the name `task-trace` stands."""

PROFILING = ("cann-host", "device", "ge-host")
DUMP = ("data", "exception")
"""The members of the two coarse masks, in the order of their bits."""

METRICS = {
    0: "ArithmeticUtilization",
    1: "PipeUtilization",
    2: "Synchronization",
    3: "Memory",
    4: "MemoryL0",
    5: "ResourceConflictRatio",
    255: "Event",
}
_METRIC_NAMES = {name: name for name in (*METRICS.values(), "MemoryUB", "MemoryAccess", "L2Cache")} | {
    "arithmetic-throughput": METRICS[0],
    "arithmatic-throughput": METRICS[0],
    "pipeline": METRICS[1],
    "internal-memory": METRICS[4],
    "stall": METRICS[5],
}


def parse_switches(given: Given, layout: Layout) -> frozenset[str]:
    """Return the switches that a number, a hex string or a list of names stands for."""
    number = _as_number(given)
    if number is None:
        groups = {name: (name,) for name in _BITS} | {"task-trace": _TASK_TRACE, ALL: (ALL,)}
        names = _pick(given, groups, "switch")
    elif layout == "2020":
        names = _named_bits(number, BITS[layout], 0, "switch")
    else:
        names = _named_bits(number, BITS[layout], _UNNAMED_TODAY, "switch")
        if number & _TASK_TIME_TODAY:
            names |= {"task-time"}
    if not names and not number:
        raise Refusal(Code.PARAM_INVALID, "profSwitch turns nothing on; name a switch, such as hccl")
    if ALL in names:
        return frozenset({ALL})
    return names | ALWAYS


def switch_bits(names: Iterable[str], layout: Layout) -> int:
    """Return the number that stands for these switches."""
    names = set(names)
    return reduce(or_, (bit for name, bit in BITS[layout].items() if names & {name, ALL}), 0)


def parse_mask(given: Given, members: tuple[str, ...], what: str) -> frozenset[str]:
    """Return the members of a coarse mask. `what` names the mask in a refusal."""
    number = _as_number(given)
    if number is None:
        return _pick(given, {name: (name,) for name in members} | {ALL: members}, what)
    return _named_bits(number, {name: 1 << n for n, name in enumerate(members)}, 0, what)


def parse_metrics(given: int | str) -> str:
    """Return the vendor's name for a set of AI Core metrics, given its number or any of its names."""
    number = _as_number(given)
    if number is None:
        by_alias = {_plain(alias): name for alias, name in _METRIC_NAMES.items()}
        name = by_alias.get(_plain(str(given)))
    else:
        name = METRICS.get(number)
    if name:
        return name
    raise Refusal(
        Code.UNSUPPORTED,
        f"unknown aicoreMetrics {str(given)[:40]!r}; use one of {', '.join(METRICS.values())}",
    )


def _as_number(given: Given) -> int | None:
    text = str(given).strip().lower()
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text):
        return int(text, 16)
    if re.fullmatch(r"\d{1,20}", text):
        return int(text)
    if isinstance(given, int):
        raise Refusal(Code.PARAM_INVALID, "a mask must be an unsigned 64-bit number")
    return None


def _plain(name: str) -> str:
    """Return a name without what people vary in it: case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]", "", name).lower()


def _pick(given: Given, groups: Mapping[str, tuple[str, ...]], what: str) -> frozenset[str]:
    """Return the members of the groups that are named."""
    known = {_plain(name): members for name, members in groups.items()}
    listed = given if isinstance(given, list) else str(given).split(",")
    words = [word for word in listed if word.strip()]
    for word in words:
        if _plain(word) not in known:
            raise Refusal(Code.UNSUPPORTED, f"unknown {what} {word[:40]!r}; use any of {', '.join(groups)}")
    return frozenset(member for word in words for member in known[_plain(word)])


def _named_bits(number: int, bits: Mapping[str, int], tolerated: int, what: str) -> frozenset[str]:
    """Return the names of the bits that are set. Any other bit must be among the `tolerated`."""
    if unknown := number & ~reduce(or_, bits.values(), tolerated):
        raise Refusal(Code.UNSUPPORTED, f"unknown {what} bits {unknown:#x}; check the layout, or use names")
    return frozenset(name for name, bit in bits.items() if number & bit)
