"""The aggregator's HTTP API as Python calls."""

import getpass
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from msprof_agent.disk.archives import unpack
from msprof_agent.disk.uploads import pack_upload
from msprof_agent.errors import Error
from msprof_agent.http_client import HttpClient, Unreachable
from msprof_agent.net import Address
from msprof_agent.protocol.alerts import Alert, WatchedJob
from msprof_agent.protocol.names import check_name
from msprof_agent.protocol.requests import Export, Exported, Imported, Query, Receipts, WhatIf
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.settings import DEFAULT_SERVER
from msprof_agent.text import count, show_size

T = TypeVar("T")

_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0
_RESTART_SECONDS = 30
"""A wait outlasts an aggregator that is away for this long."""
_CHUNK_BYTES = 1024 * 1024


class Remote:
    """An aggregator. It has the methods of a local `CaptureService`, and those that steer the cluster."""

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        token: str | None = None,
        ca: Path | None = None,
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.address = Address(server)
        self._http = HttpClient(self.address, token, ca)
        self._progress = progress

    def health(self) -> dict[str, Any]:
        return self._get("/healthz", dict[str, Any])

    def nodes(self) -> list[NodeStatus]:
        return self._get("/api/nodes", list[NodeStatus])

    def jobs(self) -> list[WatchedJob]:
        return self._get("/api/jobs", list[WatchedJob])

    def alerts(self) -> list[Alert]:
        return self._get("/api/alerts", list[Alert])

    def command(self, **fields: object) -> Receipts:
        """Send a command with the fields of docs/control.md, and return what each node answered."""
        return msgspec.json.decode(self._http.read("POST", "/api/commands", fields), type=Receipts)

    def captures(self) -> list[CaptureStatus]:
        return self._get("/api/captures", list[CaptureStatus])

    def status(self, capture: str) -> CaptureStatus:
        return self._get(_path(capture), CaptureStatus)

    def wait(self, capture: str) -> CaptureStatus:
        """Return the status once it is final and can be queried. The aggregator may restart meanwhile."""
        began = time.monotonic()
        answered_at = began
        while True:
            asked_at = time.monotonic()
            try:
                status = self.status(capture)
            except Unreachable:
                if time.monotonic() - answered_at > _RESTART_SECONDS:
                    raise
            else:
                if is_final(status):
                    return status
                answered_at = time.monotonic()
                self._progress(_what_is_awaited(status))
            now = time.monotonic()
            time.sleep(_pause(waited=now - began, answer_took=now - asked_at))

    def report(self, capture: str, hang_seconds: float, job: str | None = None) -> bytes:
        return self._http.read("GET", _path(capture, "/report", hang_seconds=hang_seconds, job=job))

    def whatif(self, capture: str, question: WhatIf) -> bytes:
        return self._http.read("POST", _path(capture, "/whatif"), question)

    def html(self, capture: str, hang_seconds: float, job: str | None = None) -> bytes:
        return self._http.read("GET", _path(capture, "/report.html", hang_seconds=hang_seconds, job=job))

    def query(self, capture: str, query: Query) -> bytes:
        return self._http.read("POST", _path(capture, "/query"), query)

    def diff(
        self, before: str, after: str, threshold: float, job: str | None = None, after_job: str | None = None
    ) -> bytes:
        route = f"/diff/{quote(check_name(after))}"
        return self._http.read("GET", _path(before, route, threshold=threshold, job=job, after_job=after_job))

    def export(self, capture: str, request: Export, out: Path) -> Exported:
        self._progress("the aggregator is preparing the export")
        with (
            self._http.request("GET", _path(capture, "/export", **msgspec.to_builtins(request))) as response,
            tempfile.NamedTemporaryFile(dir=out.parent) as download,
        ):
            self._progress(f"downloading {show_size(response.length or 0)}")
            while chunk := response.read(_CHUNK_BYTES):
                download.write(chunk)
            download.flush()
            if response.length:  # It counts down the bytes that are still to come.
                raise Unreachable("the download was cut short; export again")
            if request.format == "trace":
                shutil.copyfile(download.name, out)
            else:
                out.mkdir(exist_ok=True)
                unpack(Path(download.name), out, "the download")
            return msgspec.json.decode(response.headers["Msprof-Export"], type=Exported)

    def import_runs(self, capture: str, paths: Sequence[Path]) -> Imported:
        with tempfile.TemporaryFile() as upload:
            self._progress("packing the upload")
            pack_upload(paths, upload)
            self._progress(f"uploading {show_size(upload.tell())}")
            answer = self._http.read("POST", _path(capture, "/import"), upload)
        self.wait(capture)
        return msgspec.json.decode(answer, type=Imported)

    def rebuild(self, capture: str) -> None:
        self._http.read("POST", _path(capture, "/rebuild"), {})

    def delete(self, capture: str) -> None:
        self._http.read("DELETE", _path(capture))

    def _get(self, path: str, model: type[T]) -> T:
        try:
            return msgspec.json.decode(self._http.read("GET", path), type=model)
        except msgspec.DecodeError:
            raise Error(f"{self.address} is not an aggregator's HTTP port; check --server") from None


def operator_name() -> str | None:
    """Return the name of the person at this terminal, which a start is kept under."""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return None


def is_final(status: CaptureStatus) -> bool:
    """Say whether a capture has its verdict and can be queried."""
    return status.verdict != "collecting" and status.queryable


def _what_is_awaited(status: CaptureStatus) -> str:
    stored = f"{show_size(status.bytes)} stored"
    busy = sum(node.state in ("collecting", "waiting") for node in status.nodes)
    if not busy:
        return f"{stored}; decoding"
    return f"{stored}; waiting for {busy} of {count(len(status.nodes), 'node')}"


def _pause(waited: float, answer_took: float) -> float:
    """Return how long to wait before asking for the status again.

    The pause adds a fiftieth to a long wait at most. It also keeps the asking to a quarter of the
    aggregator's time, which a large cluster's status would otherwise take from the work that is waited for.
    """
    return min(_SHORTEST_PAUSE_SECONDS + waited / 50 + 3 * answer_took, _LONGEST_PAUSE_SECONDS)


def _path(capture: str, rest: str = "", **parameters: object) -> str:
    """Return the path of one of a capture's routes, with the parameters that are not None."""
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"/api/captures/{quote(check_name(capture))}{rest}?{urlencode(given)}".rstrip("?")
