"""Keeps a typed result for one state of a capture, so that a second report costs little."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from msprof_agent.job.tables import CaptureTables

Result = TypeVar("Result")


def kept(tables: CaptureTables, title: str, kind: type[Result], make: Callable[[], Result]) -> Result:
    """Return the result that is kept under this title. If there is none, make it and keep it."""
    # A title may hold a job's name, which is a user's text and no file name.
    name = hashlib.sha256(msgspec.json.encode(title)).hexdigest()[:16]
    if content := tables.cache.load(name):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(content, type=kind)
    result = make()
    tables.cache.save(name, msgspec.json.encode(result))
    return result
