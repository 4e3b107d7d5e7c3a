"""Printing results and progress."""

import sys
import time
from collections.abc import Iterable

import click
import msgspec

from msprof_agent.text import printable

PARTLY_DONE = 3
_LOG_SECONDS = 5.0


class _Progress:
    """One line that rewrites itself on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._logged_at, self._showing = time.monotonic(), False

    def __call__(self, text: str) -> None:
        if sys.stderr.isatty() and (text or self._showing):
            click.echo(f"\r\033[K{printable(text)[:78]}", nl=False, err=True)
            self._showing = bool(text)
        elif text and time.monotonic() - self._logged_at > _LOG_SECONDS:
            click.echo(printable(text), err=True)
            self._logged_at = time.monotonic()


progress = _Progress()


def say(lines: Iterable[str]) -> None:
    progress("")
    click.echo("\n".join(map(printable, lines)))


def show(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """`value` may be JSON already."""
    if as_json:
        progress("")
        click.echo(msgspec.json.format(value if isinstance(value, bytes) else msgspec.json.encode(value)))
    else:
        say(lines)
