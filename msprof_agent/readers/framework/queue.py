"""Pairing the marks of torch_npu's task queue.

An operator does not launch its kernel itself. It puts the work into a queue, and another thread takes it out
and launches it, perhaps a step later. So four marks describe one handover. A start and its end share their
thread and name; the two ends share a correlation id, which a start does not always have.
"""

from typing import NamedTuple, TypeVar

import msgspec

from msprof_agent.readers.framework.records import QueueMark

MAX_WAITING = 16_384
"""The queue holds 4,096 pieces of work, so halves beyond this many have lost their other half."""

Key = TypeVar("Key")
Value = TypeVar("Value")


class Handover(NamedTuple):
    """One piece of work that went through the queue. Times are host stamps."""

    start: int
    end: int
    requested: int
    requester: int


class QueueSpan(msgspec.Struct, array_like=True):
    """One enqueue or dequeue."""

    start: int
    end: int
    thread: int


class QueuePairing(msgspec.Struct):
    """The marks that still wait for a partner. It is kept between passes."""

    starts: dict[str, int] = {}
    """The time of each start that waits for its end."""
    enqueues: dict[int, QueueSpan] = {}
    dequeues: dict[int, QueueSpan] = {}
    """A quick dequeue can end before its enqueue does."""

    def add(self, mark: QueueMark) -> Handover | None:
        """Take the next mark, and return the handover that it completes, if any."""
        key = f"{mark.is_dequeue} {mark.thread} {mark.name}"
        if not mark.is_end:
            _keep(self.starts, key, mark.time)
            return None
        start = self.starts.pop(key, None)
        if start is None:
            return None
        waiting = self.dequeues if mark.is_dequeue else self.enqueues
        _keep(waiting, mark.correlation, QueueSpan(start, mark.time, mark.thread))
        if mark.correlation not in self.enqueues or mark.correlation not in self.dequeues:
            return None
        put = self.enqueues.pop(mark.correlation)
        taken = self.dequeues.pop(mark.correlation)
        return Handover(taken.start, taken.end, put.start, put.thread)


def _keep(waiting: dict[Key, Value], key: Key, value: Value) -> None:
    waiting[key] = value
    if len(waiting) > MAX_WAITING:
        del waiting[next(iter(waiting))]
