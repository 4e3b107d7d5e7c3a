"""Keeps a repeated chore to a share of one core, however many files there are."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Throttle:
    def __init__(self, share: float) -> None:
        self._share, self._next = share, 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._next = time.monotonic() + (time.thread_time() - began) / self._share
