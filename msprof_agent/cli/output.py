"""How commands print their results and their progress, and the exit statuses that they return."""

import sys
import time
from collections.abc import Iterable

import click
import msgspec

from msprof_agent.text import printable

DONE = 0
FAILED = 1
PARTLY_DONE = 3
"""The exit status of a command that ran, but met a refusal, a bad verdict, a finding or a regression."""
_LINE_WIDTH = 78
_LOG_SECONDS = 5.0
_ERASE_LINE = "\r\033[K"


class _Progress:
    """Shows progress: as one line that rewrites itself on a terminal, and now and then as a line in a log.

    An empty text takes the line off the terminal.
    """

    def __init__(self) -> None:
        self._logged_at = time.monotonic()
        self._showing = False

    def __call__(self, text: str) -> None:
        if sys.stderr.isatty() and (text or self._showing):
            click.echo(f"{_ERASE_LINE}{printable(text)[:_LINE_WIDTH]}", nl=False, err=True)
            self._showing = bool(text)
        elif text and time.monotonic() - self._logged_at > _LOG_SECONDS:
            click.echo(printable(text), err=True)
            self._logged_at = time.monotonic()


progress = _Progress()


def say(lines: Iterable[str]) -> None:
    """Print lines, with escapes for any control characters that names from the data hold."""
    progress("")
    click.echo("\n".join(map(printable, lines)))


def say_json(value: object) -> None:
    """Print a value as indented JSON. Bytes are taken to be JSON already."""
    encoded = value if isinstance(value, bytes) else msgspec.json.encode(value)
    progress("")
    click.echo(msgspec.json.format(encoded))


def show(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print a result: the value if `--json` was given, and otherwise the lines."""
    if as_json:
        say_json(value)
    else:
        say(lines)
