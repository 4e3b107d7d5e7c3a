"""Printing results and progress."""

import sys
import time
from collections.abc import Iterable

import click
import msgspec

from msprof_agent.text import printable

PARTLY_DONE = 3
"""The exit status of a command that ran, but met a refusal, a doubt or a regression."""
_LINE_WIDTH = 78
_LOG_SECONDS = 5.0


class _Progress:
    """One line that rewrites itself on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._logged_at = time.monotonic()
        self._showing = False

    def __call__(self, text: str) -> None:
        if sys.stderr.isatty() and (text or self._showing):
            click.echo(f"\r\033[K{printable(text)[:_LINE_WIDTH]}", nl=False, err=True)
            self._showing = bool(text)
        elif text and time.monotonic() - self._logged_at > _LOG_SECONDS:
            click.echo(printable(text), err=True)
            self._logged_at = time.monotonic()


progress = _Progress()


def say(lines: Iterable[str]) -> None:
    progress("")
    click.echo("\n".join(map(printable, lines)))


def show(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print the value as JSON, which it may be already, or else the lines."""
    if as_json:
        progress("")
        click.echo(msgspec.json.format(value if isinstance(value, bytes) else msgspec.json.encode(value)))
    else:
        say(lines)
