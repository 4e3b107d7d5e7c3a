"""Numbers and lists as people read and type them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from msprof_agent.errors import UsageError

MAX_LIST_ITEMS = 65_536
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_BYTES = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "tb": 10**12,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
    "tib": 2**40,
    "k": 2**10,
    "m": 2**20,
    "g": 2**30,
    "t": 2**40,
}
_QUANTITY = re.compile(r"\s*(?P<number>\d{1,18}(?:\.\d+)?)\s*(?P<unit>[a-z]*)\s*")
_RANGE = re.compile(r"\s*(?P<first>\d{1,9})\s*(?:-\s*(?P<last>\d{1,9})\s*)?")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")
_BRACKETS = re.compile(r"\[([^\]]*)\]")


def parse_duration(text: str) -> float:
    """Return the seconds in `30s`, `10m`, `2h` or `7d`. A bare number is seconds."""
    return _parse_quantity(text, _SECONDS, "a duration such as 30s, 10m or 2h")


def parse_size(text: str) -> int:
    """Return the bytes in `500MB` or `2GiB`. A bare number is bytes."""
    return int(_parse_quantity(text, _BYTES, "a size such as 500MB or 2GiB"))


def _parse_quantity(text: str, units: Mapping[str, float], wanted: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match["unit"] not in units:
        raise UsageError(f"{text!r} is not {wanted}")
    return float(match["number"]) * units[match["unit"]]


def parse_label(text: str) -> tuple[str, str]:
    """Return the key and the value in `commit=4f2a`."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise UsageError(f"{text!r} is not a label; write it like commit=4f2a")
    return key.strip(), value.strip()


def parse_numbers(text: str) -> list[int]:
    """Return the numbers in a list such as `0-3,6`, in the order given."""
    return [int(number) for number in _expand_ranges(text)]


def _expand_ranges(text: str) -> list[str]:
    """Return each number as text, with as many leading zeros as its range began with."""
    numbers: list[str] = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise _not_a_list(text)
        span = range(int(match["first"]), int(match["last"] or match["first"]) + 1)
        if not span:  # It runs backwards.
            raise _not_a_list(text)
        _check_length(len(numbers) + len(span), text)
        numbers += (str(number).zfill(len(match["first"])) for number in span)
    return numbers


def _not_a_list(text: str) -> UsageError:
    return UsageError(f"{text!r} is not a list of numbers; write it like 0-3,6")


def parse_hosts(text: str) -> list[str]:
    """Return the names in a host list such as `npu[01-16],spare`, each once."""
    hosts: list[str] = []
    for pattern in _COMMA_OUTSIDE_BRACKETS.split(text):
        for host in _expand_brackets(pattern.strip()):
            hosts.append(host)
            _check_length(len(hosts), text)
    return [host for host in dict.fromkeys(hosts) if host]


def _expand_brackets(pattern: str) -> Iterable[str]:
    """Return every name that one pattern, such as `r[1,2]n[09-10]`, stands for."""
    # The pieces alternate between plain text and what stood in brackets.
    pieces = _BRACKETS.split(pattern)
    choices = [[piece] for piece in pieces]
    choices[1::2] = map(_expand_ranges, pieces[1::2])
    return map("".join, product(*choices))


def _check_length(length: int, text: str) -> None:
    if length > MAX_LIST_ITEMS:
        raise UsageError(f"{text!r} lists more than {MAX_LIST_ITEMS} items; shorten it")


def fold_numbers(numbers: Iterable[int], width: int = 0) -> str:
    """Return `0-3,6` for 0, 1, 2, 3 and 6. Each number is padded with zeros to `width`."""
    present = set(numbers)
    firsts = sorted(number for number in present if number - 1 not in present)
    lasts = sorted(number for number in present if number + 1 not in present)
    spans = []
    for first, last in zip(firsts, lasts, strict=True):
        ends = sorted({first, last})
        spans.append("-".join(str(end).zfill(width) for end in ends))
    return ",".join(spans)


def fold_hosts(hosts: Iterable[str]) -> str:
    """Return a host list that `parse_hosts` reads back. Three or more numbered names share brackets."""
    families: dict[tuple[str, int], list[str]] = defaultdict(list)
    for host in sorted(hosts):
        stem = host.rstrip("0123456789")
        families[stem, len(host) - len(stem)].append(host)
    folded = []
    for (stem, digits), family in families.items():
        if digits and len(family) > 2:
            numbers = (int(host.removeprefix(stem)) for host in family)
            folded.append(f"{stem}[{fold_numbers(numbers, digits)}]")
        else:
            folded += family
    return ",".join(folded)


def show_size(size: float) -> str:
    return _in_largest_unit(size, ("B", "kB", "MB", "GB", "TB"))


def show_time(nanoseconds: float) -> str:
    return _in_largest_unit(nanoseconds, ("ns", "us", "ms", "s"))


def _in_largest_unit(value: float, units: tuple[str, ...]) -> str:
    """Return the value in the largest unit that it fills. Each unit is a thousand of the one before."""
    for power in range(len(units) - 1, 0, -1):
        if abs(value) >= 1000**power:
            return f"{value / 1000**power:.1f} {units[power]}"
    return f"{value:.0f} {units[0]}"


def count(number: int, noun: str) -> str:
    """Return `1 node` or `1,250 nodes`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def printable(text: str) -> str:
    """Return the text with escapes for whatever could move a terminal's cursor or start a new log line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], left: Iterable[int] = (0,)
) -> Iterator[str]:
    """Yield the lines of a table. The columns in `left` are flush left, and the others flush right."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    left_columns = set(left)
    pads = [str.ljust if column in left_columns else str.rjust for column in range(len(widths))]
    for cells in lines:
        padded = (pad(cell, width) for cell, pad, width in zip(cells, pads, widths, strict=True))
        yield "  ".join(padded).rstrip()


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return printable(str(value))
