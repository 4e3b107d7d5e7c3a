"""Keeps the C library from giving large buffers back to the kernel after each use."""

from functools import cache

_LARGEST_KEPT_BYTES = 31 * 1024 * 1024
"""glibc raises its threshold no further than 32 MiB."""


@cache
def keep_freed_memory() -> None:
    """Have buffers up to this size reused, which saves an import a tenth of its time in page faults.

    glibc maps a large buffer afresh each time, until it has seen one of that size freed (see mallopt(3),
    M_MMAP_THRESHOLD). So one is made and freed here. Its pages are never touched, but those of a second
    would be, so this is done once in a process.
    """
    bytes(_LARGEST_KEPT_BYTES)
