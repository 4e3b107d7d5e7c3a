"""One HTTP request to an aggregator, with the standard library, and its failures as one line each."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from msprof_agent.errors import Error, NotFound, UsageError
from msprof_agent.net import Address, client_tls

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 3600


class Unreachable(Error):
    """The aggregator did not answer, or broke off. Asking again later may work."""


class HttpClient:
    """Opens a connection for each request, so it can be shared between threads."""

    def __init__(self, address: Address, token: str | None, ca: Path | None) -> None:
        self._address = address
        self._tls = client_tls(address, ca)
        self._token = token

    def read(self, method: str, path: str, body: object = None) -> bytes:
        with self.request(method, path, body) as response:
            return response.read()

    @contextmanager
    def request(self, method: str, path: str, body: Any = None) -> Iterator[HTTPResponse]:
        """Yield a successful answer. A body that is an open file is uploaded, and any other sent as JSON."""
        with closing(self._connection()) as connection:
            response = self._send(connection, method, path, body)
            try:
                if response.status != HTTPStatus.OK:
                    raise self._failure(response)
                yield response
            except (ConnectionError, TimeoutError, HTTPException) as error:
                raise Unreachable(
                    f"the aggregator at {self._address} broke off ({error}); try again"
                ) from None

    def _connection(self) -> HTTPConnection:
        host = self._address.host
        port = self._address.port
        if self._tls:
            return HTTPSConnection(host, port, timeout=_CONNECT_SECONDS, context=self._tls)
        return HTTPConnection(host, port, timeout=_CONNECT_SECONDS)

    def _send(self, connection: HTTPConnection, method: str, path: str, body: Any) -> HTTPResponse:
        headers = {}
        if self._token:
            headers["Authorization"] = f"Bearer {quote(self._token)}"
        if hasattr(body, "read"):
            headers["Content-Type"] = "application/octet-stream"
            headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
            body.seek(0)
        elif body is not None:
            headers["Content-Type"] = "application/json"
            body = json.dumps(msgspec.to_builtins(body))
        try:
            connection.connect()
            connection.sock.settimeout(_ANSWER_SECONDS)
            connection.request(method, path, body, headers)
            return connection.getresponse()
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or "no HTTP answer"
            raise Unreachable(
                f"no aggregator answers at {self._address} ({cause}); "
                "start one, or check --server, its scheme and --tls-ca"
            ) from None

    def _failure(self, response: HTTPResponse) -> Error:
        try:
            message = msgspec.json.decode(response.read(), type=dict[str, str])["error"]
        except (ValueError, KeyError):
            answer = f"{response.status} {response.reason}"
            return Error(f"{self._address} answered {answer}; check --server, and its log")
        match response.status:
            case HTTPStatus.BAD_REQUEST:
                return UsageError(message)
            case HTTPStatus.UNAUTHORIZED:
                return Error(f"{message}, with --token-file")
            case HTTPStatus.NOT_FOUND if message == "404: Not Found":
                return NotFound(f"the aggregator at {self._address} does not know this request; upgrade it")
            case HTTPStatus.NOT_FOUND:
                return NotFound(message)
        return Error(message)
