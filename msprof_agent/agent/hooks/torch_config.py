"""A `PROF_CONFIG_PATH` folder, which the agents of many nodes may share.

Every write of the config starts a profile. So under a lock, the first agent to get a start writes it, and
leaves a record for the others. The record also holds how long each log then was, so that an agent which
comes late still finds its own workers' receipt, and never an older one.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.agent.hooks.torch_logs import logs_in

NEXT_STEP = -1
_NEVER = 0
_CONFIG = "profiler_config.json"
_RECORD = ".msprof-agent.json"
_LOCK = ".msprof-agent.lock"
_SHARED_MODE = 0o664


class Request(msgspec.Struct):
    """The record of the latest start that an agent wrote into the folder."""

    key: str = ""
    """The capture's name and the id of its start."""
    config: dict[str, Any] = {}
    log_sizes: dict[str, int] = {}
    withdrawn: bool = False


class ConfigFolder:
    """Its methods block, and may hang with the mount, so they are called in a thread."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def latest_request(self) -> Request:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / _RECORD).read_bytes(), type=Request)
        return Request()

    def request(self, key: str, config: dict[str, Any], *, is_unique: bool) -> Request:
        """Ask for a profile unless another agent already has, and return the record of whoever did.

        A key that is not unique may be used again once its request has been withdrawn.
        """
        with self._locked():
            latest = self.latest_request()
            if latest.key == key and (is_unique or not latest.withdrawn):
                return latest
            log_sizes = {log.name: log.path.stat().st_size for log in logs_in(self.path)}
            request = Request(key, config, log_sizes)
            self._replace(_CONFIG, config)
            self._replace(_RECORD, request)
            return request

    def withdraw(self, key: str) -> None:
        """Keep workers that have not yet read a request from acting on it. A later request is left alone."""
        with self._locked():
            latest = self.latest_request()
            if latest.key == key and not latest.withdrawn:
                latest.withdrawn = True
                self._replace(_CONFIG, latest.config | {"start_step": _NEVER})
                self._replace(_RECORD, latest)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, _SHARED_MODE)
        try:
            with suppress(PermissionError):  # Another node's agent made it, and has done the same.
                os.fchmod(descriptor, _SHARED_MODE)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _replace(self, name: str, content: object) -> None:
        target = self.path / name
        # A job notices a change only if the time in whole seconds is past the last one and past its launch.
        second = int(time.time()) + 1
        with suppress(FileNotFoundError):
            second = max(second, int(target.stat().st_mtime) + 1)
        draft = self.path / ".msprof-agent.new"
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.write(msgspec.json.encode(content))
            file.flush()
            os.fchmod(file.fileno(), _SHARED_MODE)
            os.utime(file.fileno(), (second, second))
        draft.replace(target)
