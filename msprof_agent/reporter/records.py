"""The producer's side of the agent's record socket. It needs only the standard library.

    reporter = Reporter(device=0, rank=0)
    with reporter.step(7), reporter.range("forward"):
        ...

No call blocks on the agent or raises into the job. What cannot be sent is counted in `dropped`.
"""

import atexit
import json
import logging
import os
import select
import socket
import struct
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

_DEFAULT_SOCKET = "/run/msprof-agent/records.sock"
# These are `MsprofCommandHandle`, and the 2021 records of an msproftx mark and of a GE step.
_HANDLE = struct.Struct("<QQI64III4x")
_MARK = struct.Struct("<HHIIII12xQQ4x128s76x")
"""The magic, tag, process, thread, category, event, start, end and message. The payload is left empty."""
_STEP = struct.Struct("<HHI8xQQIB27x")
"""The magic, tag, model, time, step, thread and edge. The stream and the task are left empty."""
_MAGIC = 0x5A5A
_MARK_TAG = 120
_STEP_TAG = 25
_MARK_EVENT = 0
_RANGE_EVENT = 1
_STEP_BEGINS = 0
_STEP_ENDS = 1
_MAX_MESSAGE_BYTES = 127
_NO_MODEL = 0xFFFFFFFF
_START_AND_SUBSCRIBE = (1, 4)
"""The types of command that begin a capture."""

_RECORDS_PER_SEND = 512
_RECEIVE_BYTES = 65_536
_FLUSH_SECONDS = 0.05
_RECONNECT_SECONDS = 1.0
_CLOSE_SECONDS = 1.0

_log = logging.getLogger(__name__)
"""This runs inside a job, which may have only the standard library, so it does not use structlog."""
_reporters: "weakref.WeakSet[Reporter]" = weakref.WeakSet()


class Command(NamedTuple):
    """A start or a stop, from the agent's `MsprofCommandHandle`."""

    switches: int
    devices: tuple[int, ...]
    model_id: int | None


class Reporter:
    """It queues records, and a thread of its own sends them. That thread calls `on_start` and `on_stop`."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        device: int | None = None,
        rank: int | None = None,
        stream: str | None = None,
        on_start: Callable[[Command], object] | None = None,
        on_stop: Callable[[Command], object] | None = None,
        buffer_bytes: int = 4 * 1024 * 1024,
    ) -> None:
        self._path = path or os.environ.get("MSPROF_AGENT_SOCKET", _DEFAULT_SOCKET)
        self._identity = {"device": device, "rank": rank, "stream": stream}
        self._on_start = on_start
        self._on_stop = on_stop
        self._buffer_bytes = buffer_bytes
        self._socket: socket.socket | None = None
        self._closed = False
        self._reset()
        self._begin()
        _reporters.add(self)

    @property
    def active(self) -> bool:
        """Whether a capture is taking this reporter's records."""
        return self._command is not None

    def report(self, record: bytes) -> bool:
        """Queue one whole record, and return False if it was dropped instead."""
        if self._thread is None and not self._closed:
            self._begin()
        with self._lock:
            usable = isinstance(record, bytes | bytearray) and self._socket is not None and not self._closed
            if usable and self._queued + len(record) <= self._buffer_bytes:
                self._queue.append(bytes(record))
                self._queued += len(record)
                return True
            self.dropped += 1
            return False

    def mark(self, message: str, category: int = 0) -> None:
        """Report an msproftx mark. Its message is cut to 127 bytes."""
        now = _now()
        self._report_span(_MARK_EVENT, message, category, now, now)

    @contextmanager
    def range(self, message: str, category: int = 0) -> Iterator[None]:
        """Report an msproftx range around a block."""
        start = _now()
        try:
            yield
        finally:
            self._report_span(_RANGE_EVENT, message, category, start, _now())

    @contextmanager
    def step(self, number: int, model_id: int = 0) -> Iterator[None]:
        """Report GE step records around a block."""
        self._report_step(_STEP_BEGINS, number, model_id)
        try:
            yield
        finally:
            self._report_step(_STEP_ENDS, number, model_id)

    def close(self) -> None:
        """Send what is queued, for a second at most. It is called at exit too."""
        self._closed = True
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_SECONDS + 2 * _FLUSH_SECONDS)

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _report_step(self, edge: int, number: int, model_id: int) -> None:
        self._pack(_STEP, _STEP_TAG, model_id, _now(), number, threading.get_native_id(), edge)

    def _report_span(self, event: int, message: str, category: int, start: int, end: int) -> None:
        cut = str(message).encode(errors="replace")[:_MAX_MESSAGE_BYTES]
        text = cut.decode(errors="ignore").encode()  # The cut may have split a character.
        self._pack(
            _MARK, _MARK_TAG, os.getpid(), threading.get_native_id(), category, event, start, end, text
        )

    def _pack(self, layout: struct.Struct, *values: object) -> None:
        try:
            self.report(layout.pack(_MAGIC, *values))
        except struct.error:
            with self._lock:
                self.dropped += 1

    def _reset(self) -> None:
        """Start afresh. A forked child has no thread, and must not write into its parent's connection."""
        if self._socket:
            self._socket.close()
        self._socket = None
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._queue: deque[bytes] = deque()
        self._queued = 0
        """The bytes in the queue."""
        self._sent_of_first = 0
        """How much of the queue's first record has been sent."""
        self.dropped = 0
        """How many records did not fit, or found no agent."""
        self._command: Command | None = None
        self._received = b""

    def _begin(self) -> None:
        with self._lock, suppress(RuntimeError):  # No thread can start while the interpreter exits.
            if self._thread is None:
                self._connect()
                self._thread = threading.Thread(target=self._run, name="msprof-reporter", daemon=True)
                self._thread.start()

    def _connect(self) -> None:
        greeting = {key: value for key, value in self._identity.items() if value is not None}
        greeting |= {"control": True, "epoch_offset_ns": max(time.time_ns() - _now(), 0)}
        with suppress(OSError, TypeError, ValueError), socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            connection.connect(os.fspath(self._path))
            connection.sendall(json.dumps(greeting, default=int).encode() + b"\n", socket.MSG_NOSIGNAL)
            self._socket = connection.dup()

    def _run(self) -> None:
        """Exchange with the agent, or try to reach it, until the reporter is closed and its queue is sent."""
        tried_at = time.monotonic()
        deadline = float("inf")
        while not (self._closed and (not self._queue or time.monotonic() > deadline)):
            if self._closed:
                deadline = min(deadline, time.monotonic() + _CLOSE_SECONDS)
            if self._socket:
                try:
                    self._exchange(self._socket)
                except (OSError, ValueError):
                    self._disconnect()
                continue
            time.sleep(_FLUSH_SECONDS)
            if time.monotonic() - tried_at > _RECONNECT_SECONDS:
                tried_at = time.monotonic()
                self._connect()
        self._disconnect()

    def _exchange(self, connection: socket.socket) -> None:
        """Wait a moment for the socket, then take in the agent's commands and send some records."""
        events = select.POLLIN
        if self._queue:
            events |= select.POLLOUT
        poller = select.poll()
        poller.register(connection, events)
        poller.poll(_FLUSH_SECONDS * 1000)
        with suppress(BlockingIOError):
            if not (data := connection.recv(_RECEIVE_BYTES)):
                raise ConnectionResetError
            self._received += data
        while len(self._received) >= _HANDLE.size:
            switches, _, number, *devices, model, kind = _HANDLE.unpack_from(self._received)
            self._received = self._received[_HANDLE.size :]
            command = Command(switches, tuple(devices[:number]), None if model == _NO_MODEL else model)
            self._tell(command, begins=kind in _START_AND_SUBSCRIBE)
        with suppress(BlockingIOError):
            self._send(connection)

    def _send(self, connection: socket.socket) -> None:
        with self._lock:
            batch = list(islice(self._queue, _RECORDS_PER_SEND))
        if not batch:
            return
        unsent = b"".join(batch)[self._sent_of_first :]
        sent = self._sent_of_first + connection.send(unsent, socket.MSG_NOSIGNAL)
        with self._lock:
            while self._queue and sent >= len(self._queue[0]):
                size = len(self._queue.popleft())
                sent -= size
                self._queued -= size
            self._sent_of_first = sent

    def _tell(self, command: Command, begins: bool) -> None:
        if begins:
            self._command = command
            callback = self._on_start
        else:
            self._command = None
            callback = self._on_stop
        try:
            if callback:
                callback(command)
        except Exception:
            _log.exception("a reporter's callback failed")

    def _disconnect(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
            self.dropped += len(self._queue)
            self._queue.clear()
            self._socket = None
            self._received = b""
            self._queued = 0
            self._sent_of_first = 0
        if self._command:
            self._tell(self._command, begins=False)


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def _each(method: Callable[[Reporter], None]) -> Callable[[], None]:
    """Return a function that calls a method on every reporter of this process."""

    def call() -> None:
        for reporter in list(_reporters):
            method(reporter)

    return call


os.register_at_fork(after_in_child=_each(Reporter._reset))
atexit.register(_each(Reporter.close))
