"""Reads the flags of `simulate` that describe a fault, such as `--slow-rank 8-15:1.2@10`."""

import click

from msprof_agent.errors import UsageError
from msprof_agent.simulate.job import HeavyStage, HotExperts, Pauses, SlowLink, SlowLoader, SlowRank
from msprof_agent.text import parse_numbers

ZERO_OR_MORE = click.IntRange(0)
ONE_OR_MORE = click.IntRange(1)
SHARE = click.FloatRange(0, 1)
_FACTOR = click.FloatRange(0.01, 100)
_LONGEST_SECONDS = 3600
"""Longer waits could add up to `FOR_EVER`, which the simulator takes for a hang."""
_MILLISECONDS = click.FloatRange(0, _LONGEST_SECONDS * 1000)


def milliseconds_as_ns(text: str) -> int:
    return round(_MILLISECONDS(text) * 1e6)


def slow_ranks(text: str, *, host: bool = False) -> list[SlowRank]:
    """Read `RANKS[:FACTOR[:EVERY]][@STEP]`."""
    fault, first_step = _split_off_step(text)
    ranks, factor, every = _split_at_colons(fault, defaults=["1.5", "1"])
    return [
        SlowRank(rank, _FACTOR(factor), ONE_OR_MORE(every), host, first_step) for rank in parse_numbers(ranks)
    ]


def slow_hosts(text: str) -> list[SlowRank]:
    return slow_ranks(text, host=True)


def slow_loaders(text: str) -> list[SlowLoader]:
    """Read `RANKS[:MS][@STEP]`."""
    fault, first_step = _split_off_step(text)
    ranks, milliseconds = _split_at_colons(fault, defaults=["5"])
    return [SlowLoader(rank, milliseconds_as_ns(milliseconds), first_step) for rank in parse_numbers(ranks)]


def slow_link(text: str) -> SlowLink:
    """Read `A-B[:FACTOR][@STEP]`."""
    fault, first_step = _split_off_step(text)
    ends, factor = _split_at_colons(fault, defaults=["0.5"])
    ranks = parse_numbers(ends.replace("-", ","))
    if len(ranks) != 2:
        raise UsageError("name two ranks, such as 2-3")
    return SlowLink((ranks[0], ranks[1]), _FACTOR(factor), first_step)


def pauses(text: str) -> Pauses:
    """Read `CHANCE[:MS]`."""
    chance, milliseconds = _split_at_colons(text, defaults=["20"])
    return Pauses(SHARE(chance), milliseconds_as_ns(milliseconds))


def heavy_stage(text: str) -> HeavyStage:
    """Read `STAGE[:FACTOR]`."""
    stage, factor = _split_at_colons(text, defaults=["1.3"])
    return HeavyStage(ZERO_OR_MORE(stage), _FACTOR(factor))


def hot_experts(text: str) -> HotExperts:
    """Read `RANKS[:FACTOR]`."""
    ranks, factor = _split_at_colons(text, defaults=["2"])
    return HotExperts(tuple(parse_numbers(ranks)), _FACTOR(factor))


def _split_at_colons(text: str, defaults: list[str]) -> list[str]:
    """Return the first part, and then one for each default. A part that is empty or absent is its default."""
    first, *given = text.split(":")
    if len(given) > len(defaults):
        raise UsageError(f"{text!r} has too many colons")
    given += [""] * (len(defaults) - len(given))
    return [first, *(part or default for part, default in zip(given, defaults, strict=True))]


def _split_off_step(text: str) -> tuple[str, int]:
    """Return what stands before `@STEP`, and the step, which is 0 if none is given."""
    fault, _, step = text.partition("@")
    return fault, ZERO_OR_MORE(step or "0")
