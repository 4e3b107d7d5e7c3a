"""Numbers and lists as people read and type them."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from msprof_agent.errors import UsageError

MAX_LIST_ITEMS = 65_536
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_BYTES = {"": 1} | {
    unit + suffix: base**power
    for power, unit in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


def parse_duration(text: str) -> float:
    """Seconds in `30s`, `10m`, `2h` or `7d`; a bare number is seconds."""
    return _quantity(text, _SECONDS, "a duration such as 30s, 10m or 2h")


def parse_size(text: str) -> int:
    """Bytes in `500MB` or `2GiB`; a bare number is bytes."""
    return int(_quantity(text, _BYTES | {"b": 1}, "a size such as 500MB or 2GiB"))


def _quantity(text: str, units: dict[str, float], wanted: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*", text.lower())
    if not match or match[2] not in units:
        raise UsageError(f"{text!r} is not {wanted}")
    return float(match[1]) * units[match[2]]


def parse_numbers(text: str) -> list[int]:
    """The numbers in `0-3,6`, in the order given."""
    return [int(number) for number in _expand_ranges(text)]


def _expand_ranges(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{text!r} is not a list of numbers; write it like 0-3,6")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        _check_length(len(numbers) + len(span), text)
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def parse_hosts(text: str) -> list[str]:
    """The names in a host list such as `npu[01-16],spare`."""
    hosts: list[str] = []
    for pattern in filter(None, map(str.strip, re.split(r",(?![^\[]*\])", text))):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = [_expand_ranges(piece) if i % 2 else [piece] for i, piece in enumerate(pieces)]
        for choice in product(*choices):
            hosts.append("".join(choice))
            _check_length(len(hosts), text)
    return list(dict.fromkeys(hosts))


def _check_length(length: int, text: str) -> None:
    if length > MAX_LIST_ITEMS:
        raise UsageError(f"{text!r} lists more than {MAX_LIST_ITEMS} items; shorten it")


def fold_numbers(numbers: Iterable[int], width: int = 0) -> str:
    """`0-3,6` for 0, 1, 2, 3 and 6."""
    spans = []
    for _, group in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        first, *rest = (str(number).zfill(width) for _, number in group)
        spans.append(f"{first}-{rest[-1]}" if rest else first)
    return ",".join(spans)


def fold_hosts(hosts: Iterable[str]) -> str:
    """The inverse of `parse_hosts`."""
    families: dict[tuple[str, int], list[str]] = {}
    for host in sorted(hosts):
        stem = host.rstrip("0123456789")
        families.setdefault((stem, len(host) - len(stem)), []).append(host)
    return ",".join(
        f"{stem}[{fold_numbers((int(host[-width:]) for host in family), width)}]"
        if len(family) > 2
        else ",".join(family)
        for (stem, width), family in families.items()
    )


def show_size(size: float) -> str:
    return _scaled(size, ("B", "kB", "MB", "GB", "TB"))


def show_time(nanoseconds: float) -> str:
    return _scaled(nanoseconds, ("ns", "us", "ms", "s"))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = sum(abs(value) >= 1000**n for n in range(1, len(units)))
    return f"{value / 1000**power:.{1 if power else 0}f} {units[power]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or start a new log line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
