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
from typing import NamedTuple

_DEFAULT_SOCKET = "/run/msprof-agent/records.sock"
_HANDLE = struct.Struct("<QQI64III4x")
_MARK = struct.Struct("<HHIIIIiQQQi128s76x")
_STEP = struct.Struct("<HHIIIQQIB27x")
_MAGIC, _MARK_TAG, _STEP_TAG = 0x5A5A, 120, 25
_BEGINS = (1, 4)
_FLUSH_SECONDS = 0.05
_RECONNECT_SECONDS = 1.0
_CLOSE_SECONDS = 1.0

_log = logging.getLogger(__name__)
_reporters: "weakref.WeakSet[Reporter]" = weakref.WeakSet()


class Command(NamedTuple):
    """A start or a stop, from the agent's `MsprofCommandHandle`."""

    switches: int
    devices: tuple[int, ...]
    model_id: int | None


class Reporter:
    """`on_start` and `on_stop` are called on the reporter's own thread."""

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
        self._on_start, self._on_stop, self._limit = on_start, on_stop, buffer_bytes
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
        """Queue one whole record. False if it was dropped."""
        if self._thread is None and not self._closed:
            self._begin()
        with self._lock:
            usable = isinstance(record, bytes | bytearray) and self._socket is not None and not self._closed
            if usable and self._queued + len(record) <= self._limit:
                self._queue.append(bytes(record))
                self._queued += len(record)
                return True
            self.dropped += 1
            return False

    def mark(self, message: str, category: int = 0) -> None:
        """An msproftx mark. Its message is cut to 127 bytes."""
        self._report_span(0, message, category, now := _now(), now)

    @contextmanager
    def range(self, message: str, category: int = 0) -> Iterator[None]:
        """An msproftx range around a block."""
        start = _now()
        try:
            yield
        finally:
            self._report_span(1, message, category, start, _now())

    @contextmanager
    def step(self, number: int, model_id: int = 0) -> Iterator[None]:
        """GE step records around a block."""
        self._pack(_STEP, _STEP_TAG, model_id, 0, 0, _now(), number, threading.get_native_id(), 0)
        try:
            yield
        finally:
            self._pack(_STEP, _STEP_TAG, model_id, 0, 0, _now(), number, threading.get_native_id(), 1)

    def close(self) -> None:
        """Send what is queued, for a second at most. It is called at exit too."""
        self._closed = True
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_SECONDS + 2 * _FLUSH_SECONDS)

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _report_span(self, event: int, message: str, category: int, start: int, end: int) -> None:
        text = str(message).encode(errors="replace")[:127].decode(errors="ignore").encode()
        self._pack(
            _MARK,
            _MARK_TAG,
            os.getpid(),
            threading.get_native_id(),
            category,
            event,
            0,
            0,
            start,
            end,
            0,
            text,
        )

    def _pack(self, layout: struct.Struct, *values: object) -> None:
        try:
            self.report(layout.pack(_MAGIC, *values))
        except struct.error:
            with self._lock:
                self.dropped += 1

    def _reset(self) -> None:
        """Also after a fork: the child has no thread, and must not write into its parent's connection."""
        if self._socket:
            self._socket.close()
        self._socket, self._lock = None, threading.RLock()
        self._thread: threading.Thread | None = None
        self._queue: deque[bytes] = deque()
        self._queued = self._sent_of_first = self.dropped = 0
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
        tried_at, deadline = time.monotonic(), float("inf")
        while not (self._closed and (not self._queue or time.monotonic() > deadline)):
            deadline = min(deadline, time.monotonic() + _CLOSE_SECONDS) if self._closed else deadline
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
        watcher = select.poll()
        watcher.register(connection, select.POLLIN | (select.POLLOUT if self._queue else 0))
        watcher.poll(_FLUSH_SECONDS * 1000)
        with suppress(BlockingIOError):
            if not (data := connection.recv(65_536)):
                raise ConnectionResetError
            self._received += data
        while len(self._received) >= _HANDLE.size:
            switches, _, number, *devices, model, kind = _HANDLE.unpack_from(self._received)
            self._received = self._received[_HANDLE.size :]
            self._tell(
                Command(switches, tuple(devices[:number]), None if model == 2**32 - 1 else model),
                kind in _BEGINS,
            )
        with suppress(BlockingIOError):
            self._send(connection)

    def _send(self, connection: socket.socket) -> None:
        with self._lock:
            batch = [self._queue[n] for n in range(min(len(self._queue), 512))]
        if batch:
            sent = self._sent_of_first + connection.send(
                b"".join(batch)[self._sent_of_first :], socket.MSG_NOSIGNAL
            )
            with self._lock:
                while self._queue and sent >= len(self._queue[0]):
                    sent -= (size := len(self._queue.popleft()))
                    self._queued -= size
                self._sent_of_first = sent

    def _tell(self, command: Command, begins: bool) -> None:
        self._command = command if begins else None
        try:
            if callback := self._on_start if begins else self._on_stop:
                callback(command)
        except Exception:
            _log.exception("a reporter's callback failed")

    def _disconnect(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
            self.dropped += len(self._queue)
            self._queue.clear()
            self._socket, self._received, self._queued, self._sent_of_first = None, b"", 0, 0
        if self._command:
            self._tell(self._command, begins=False)


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def _each(method: Callable[[Reporter], None]) -> Callable[[], None]:
    def call() -> None:
        for reporter in list(_reporters):
            method(reporter)

    return call


os.register_at_fork(after_in_child=_each(Reporter._reset))
atexit.register(_each(Reporter.close))
