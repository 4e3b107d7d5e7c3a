"""The aggregator's HTTP API, called with the standard library."""

import getpass
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from msprof_agent.disk.archives import unpack
from msprof_agent.disk.uploads import pack_upload
from msprof_agent.errors import Error, NotFound, UsageError
from msprof_agent.net import Address, client_tls
from msprof_agent.protocol.alerts import Alert, WatchedJob
from msprof_agent.protocol.names import check_name
from msprof_agent.protocol.requests import Export, Exported, Imported, Query, Receipts, WhatIf
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.text import show_size

T = TypeVar("T")

DEFAULT_SERVER = "http://127.0.0.1:7879"
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 3600
_POLL_SECONDS, _MAX_POLL_SECONDS = 0.1, 1.0
_RESTART_SECONDS = 30


class Unreachable(Error):
    pass


class Remote:
    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        token: str | None = None,
        ca: Path | None = None,
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.address, self._progress = Address(server), progress
        self._tls = client_tls(self.address, ca)
        self._headers = {"Authorization": f"Bearer {quote(token)}"} if token else {}

    def health(self) -> dict[str, Any]:
        return self._get("/healthz", dict[str, Any])

    def nodes(self) -> list[NodeStatus]:
        return self._get("/api/nodes", list[NodeStatus])

    def jobs(self) -> list[WatchedJob]:
        return self._get("/api/jobs", list[WatchedJob])

    def alerts(self) -> list[Alert]:
        return self._get("/api/alerts", list[Alert])

    def command(self, **fields: object) -> Receipts:
        return msgspec.json.decode(self._read("POST", "/api/commands", fields), type=Receipts)

    def captures(self) -> list[CaptureStatus]:
        return self._get("/api/captures", list[CaptureStatus])

    def status(self, capture: str) -> CaptureStatus:
        return self._get(_path(capture), CaptureStatus)

    def wait(self, capture: str) -> CaptureStatus:
        """Until the capture has its verdict and can be queried. The aggregator may restart meanwhile."""
        began = answered_at = time.monotonic()
        while True:
            asked_at = time.monotonic()
            try:
                status, answered_at = self.status(capture), time.monotonic()
                if status.verdict != "collecting" and status.queryable:
                    return status
                busy = sum(node.state in ("collecting", "waiting") for node in status.nodes)
                doing = f"waiting for {busy} of {len(status.nodes)} nodes" if busy else "decoding"
                self._progress(f"{show_size(status.bytes)} stored; {doing}")
            except Unreachable:
                if time.monotonic() - answered_at > _RESTART_SECONDS:
                    raise
            # A large cluster's status is costly, and asking for it must not slow what is waited for.
            now = time.monotonic()
            time.sleep(min(_POLL_SECONDS + (now - began) / 50 + 3 * (now - asked_at), _MAX_POLL_SECONDS))

    def report(self, capture: str, hang_seconds: float, job: str | None = None) -> bytes:
        return self._read("GET", _path(capture, "/report", hang_seconds=hang_seconds, job=job))

    def whatif(self, capture: str, question: WhatIf) -> bytes:
        return self._read("POST", _path(capture, "/whatif"), question)

    def html(self, capture: str, hang_seconds: float, job: str | None = None) -> bytes:
        return self._read("GET", _path(capture, "/report.html", hang_seconds=hang_seconds, job=job))

    def query(self, capture: str, query: Query) -> bytes:
        return self._read("POST", _path(capture, "/query"), query)

    def diff(
        self, before: str, after: str, threshold: float, job: str | None = None, after_job: str | None = None
    ) -> bytes:
        route = f"/diff/{quote(check_name(after))}"
        return self._read("GET", _path(before, route, threshold=threshold, job=job, after_job=after_job))

    def export(self, capture: str, request: Export, out: Path) -> Exported:
        self._progress("the aggregator is preparing the export")
        with (
            self._call("GET", _path(capture, "/export", **msgspec.to_builtins(request))) as response,
            tempfile.NamedTemporaryFile(dir=out.parent) as download,
        ):
            self._progress(f"downloading {show_size(response.length or 0)}")
            while chunk := response.read(1024 * 1024):
                download.write(chunk)
            download.flush()
            if response.length:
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
            answer = self._read("POST", _path(capture, "/import"), upload)
        self.wait(capture)
        return msgspec.json.decode(answer, type=Imported)

    def rebuild(self, capture: str) -> None:
        self._read("POST", _path(capture, "/rebuild"), {})

    def delete(self, capture: str) -> None:
        self._read("DELETE", _path(capture))

    def _get(self, path: str, model: type[T]) -> T:
        try:
            return msgspec.json.decode(self._read("GET", path), type=model)
        except msgspec.DecodeError:
            raise Error(f"{self.address} is not an aggregator's HTTP port; check --server") from None

    def _read(self, method: str, path: str, body: object = None) -> bytes:
        with self._call(method, path, body) as response:
            return response.read()

    @contextmanager
    def _call(self, method: str, path: str, body: Any = None) -> Iterator[HTTPResponse]:
        host, port, headers = self.address.host, self.address.port, dict(self._headers)
        connection = (
            HTTPSConnection(host, port, timeout=_CONNECT_SECONDS, context=self._tls)
            if self._tls
            else HTTPConnection(host, port, timeout=_CONNECT_SECONDS)
        )
        if hasattr(body, "read"):
            headers |= {"Content-Type": "application/octet-stream", "Content-Length": str(body.seek(0, 2))}
            body.seek(0)
        elif body is not None:
            headers["Content-Type"], body = "application/json", json.dumps(msgspec.to_builtins(body))
        try:
            try:
                connection.connect()
                connection.sock.settimeout(_ANSWER_SECONDS)
                connection.request(method, path, body, headers)
                response = connection.getresponse()
            except (OSError, HTTPException) as error:
                cause = getattr(error, "strerror", None) or "no HTTP answer"
                raise Unreachable(
                    f"no aggregator answers at {self.address} ({cause}); "
                    "start one, or check --server, its scheme and --tls-ca"
                ) from None
            if response.status != 200:
                raise _failure(response, self.address)
            yield response
        except (ConnectionError, TimeoutError, HTTPException) as error:
            raise Unreachable(f"the aggregator at {self.address} broke off ({error}); try again") from None
        finally:
            connection.close()


def operator_name() -> str | None:
    """Return the name of the person at this terminal, which a start is kept under."""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return None


def _path(capture: str, rest: str = "", **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"/api/captures/{quote(check_name(capture))}{rest}?{urlencode(given)}".rstrip("?")


def _failure(response: HTTPResponse, address: Address) -> Error:
    try:
        message = msgspec.json.decode(response.read(), type=dict[str, str])["error"]
    except (ValueError, KeyError):
        return Error(f"{address} answered {response.status} {response.reason}; check --server, and its log")
    hint = ", with --token-file" if response.status == 401 else ""
    return {400: UsageError, 404: NotFound}.get(response.status, Error)(message + hint)
