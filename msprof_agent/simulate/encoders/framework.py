"""Encodes one rank's events as torch_npu's own files, which lie in `FRAMEWORK/` beside the run.

A record there is a type, a length and a value. The value is a fixed part, and then texts in the same form.
"""

import struct
from collections import defaultdict
from typing import NamedTuple

from msprof_agent.simulate.encoders.layouts import BOOT_NS, LAUNCH_THREAD
from msprof_agent.simulate.encoders.writers import LAUNCH_NS, Streams
from msprof_agent.simulate.events import Activity, RankEvents
from msprof_agent.simulate.program import GARBAGE_COLLECTION

WEIGHTS_BYTES = 8 << 30
RESERVED_BYTES = 32 << 30
ACTIVATION_BYTES = 16 << 20
"""Each kernel allocates this much, and all of it is freed at the end of the step."""

_RANGES = "FRAMEWORK/torch.op_range"
_MARKS = "FRAMEWORK/torch.op_mark"
_MEMORY = "FRAMEWORK/torch.memory_usage"
_COLLECTIONS = "FRAMEWORK/torch.gc_record"
# torch_npu's numbers for the types of record, and for the texts inside them.
_RANGE_TYPE = 1
_MARK_TYPE = 2
_MEMORY_TYPE = 3
_RANGE_NAME = 2
_MARK_NAME = 1
# An operator's four marks are numbered in the order of their times. The script's thread makes the first two.
_ENQUEUE_START = 0
_ENQUEUE_END = 1
_NPU = 20
"""This is PyTorch's number for the type of device."""
_FIRST_ADDRESS = 0x12C0_0000_0000

# The script's thread calls an operator and queues it, just before the launching thread takes it.
_OPERATOR_NS = (-3_000, -500)
_ENQUEUE_NS = (-2_000, -1_000)
_DEQUEUE_NS = (-200, LAUNCH_NS + 200)


class _Span(NamedTuple):
    """One operation, as the columns of the events that torch_npu would know."""

    activity: int
    name: int
    step: int
    launch: int
    end: int


class FrameworkEncoder:
    """Takes a rank's steps in order. The script's thread has the id of the process."""

    def __init__(self, pid: int, device: int, *, graph: bool) -> None:
        self._pid = pid
        self._device = device
        self._graph = graph
        self._files: dict[str, bytearray] = defaultdict(bytearray)
        self._collections = bytearray()
        self._correlation = 0
        self._allocations = 0

    def encode(self, events: RankEvents, horizon: float) -> Streams:
        """Return the records before the horizon. A range is written at its end, so a hung step has none."""
        columns = (events.operations[column].tolist() for column in _Span._fields)
        for span in map(_Span._make, zip(*columns, strict=True)):
            on_host = span.activity >= Activity.HOST_WORK
            written_at = span.end if on_host else span.launch
            if span.step < 0 or written_at >= horizon:
                continue
            if on_host:
                self._host_work(span, events.names[span.name])
            elif not self._graph and span.activity not in (Activity.EVENT_RECORD, Activity.EVENT_WAIT):
                self._operator(span, events.names[span.name])
        files = {path: bytes(data) for path, data in self._files.items()}
        self._files.clear()
        return files

    def stop(self) -> Streams:
        """Return the garbage collections, which are written only when the profile stops."""
        return {_COLLECTIONS: bytes(self._collections)}

    def _host_work(self, span: _Span, name: str) -> None:
        if span.end == span.launch:
            return
        if span.activity == Activity.STEP:
            self._range(f"{name}#{span.step}", span.launch, span.end)
            while self._allocations:
                self._allocate(span.end, -1)
        elif name == GARBAGE_COLLECTION:
            self._collections += struct.pack("<3Q", self._pid, BOOT_NS + span.launch, BOOT_NS + span.end)
        else:
            self._range(name, span.launch, span.end)

    def _operator(self, span: _Span, name: str) -> None:
        """Write an operator's range and its four marks in the queue.

        The marks' kinds count from 0: the start and the end of its enqueueing, then those of its dequeueing.
        """
        start, end = (span.launch + offset for offset in _OPERATOR_NS)
        if span.activity in (Activity.COLLECTIVE, Activity.POINT_TO_POINT):
            self._range(f"c10d::{name.removeprefix('hcom_').lower()}", start, end)
        else:
            self._range(f"aten::{name.lower()}", start, end)
            self._allocate(start, +1)
        self._correlation += 1
        times = (span.launch + offset for offset in (*_ENQUEUE_NS, *_DEQUEUE_NS))
        for kind, time_ns in enumerate(times):
            thread = self._pid if kind in (_ENQUEUE_START, _ENQUEUE_END) else LAUNCH_THREAD
            correlation = 0 if kind == _ENQUEUE_START else self._correlation
            fixed = struct.pack("<q4Q", BOOT_NS + time_ns, kind, correlation, thread, self._pid)
            self._files[_MARKS] += _framed(_MARK_TYPE, fixed + _framed(_MARK_NAME, name.encode()))

    def _range(self, name: str, start: int, end: int) -> None:
        pid = self._pid
        fixed = struct.pack("<3q4Q2B", BOOT_NS + start, BOOT_NS + end, -1, pid, pid, pid, 0, 0, 0)
        self._files[_RANGES] += _framed(_RANGE_TYPE, fixed + _framed(_RANGE_NAME, name.encode()))

    def _allocate(self, time_ns: int, change: int) -> None:
        """Allocate one more block, or with -1 free the last one."""
        block = self._allocations + min(change, 0)
        self._allocations += change
        allocated = WEIGHTS_BYTES + self._allocations * ACTIVATION_BYTES
        address = _FIRST_ADDRESS + block * ACTIVATION_BYTES
        sizes = (change * ACTIVATION_BYTES, allocated, max(allocated, RESERVED_BYTES), allocated)
        value = struct.pack("<7q", address, BOOT_NS + time_ns, *sizes, 0)
        value += struct.pack("<5B2Q", _NPU, self._device, 0, change < 0, 0, self._pid, self._pid)
        self._files[_MEMORY] += _framed(_MEMORY_TYPE, value)


def _framed(type: int, value: bytes) -> bytes:
    return struct.pack("<HI", type, len(value)) + value
