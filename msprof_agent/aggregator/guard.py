"""What all routes of the HTTP API share: who may use them, and how they read and answer."""

import hmac
from collections.abc import Awaitable, Callable
from enum import Enum
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web
from aiohttp.typedefs import Middleware

from msprof_agent.errors import Error, NotFound, UsageError
from msprof_agent.net import is_loopback
from msprof_agent.settings import AggregatorSettings, read_secret

T = TypeVar("T")

CAPTURE_ROUTE = "/api/captures/{capture}"

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_BODY_TYPES = ("application/json", "application/octet-stream")
_QUESTION_ROUTES = (f"{CAPTURE_ROUTE}/query", f"{CAPTURE_ROUTE}/whatif")
_ROLE = web.RequestKey[Any]("role")


def parameters(request: web.Request, model: type[T]) -> T:
    """Return the parameters of a request's address, checked against a struct."""
    return msgspec.convert(dict(request.query), model, strict=False)


def reply(value: object, status: int = 200) -> web.Response:
    """Return a JSON answer. Bytes are taken to be JSON already."""
    body = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if role := request.get(_ROLE):
        response.headers["Msprof-Role"] = role.value


class Role(str, Enum):
    """What a request's token allows. Every answer of the API states it in the header `Msprof-Role`."""

    OPERATOR = "operator"
    READER = "reader"


class Denial(NamedTuple):
    """Why a request may not go ahead, with the HTTP status that says so."""

    status: int
    message: str


class Access:
    """Decides who a request is from, and whether it may go ahead."""

    def __init__(self, settings: AggregatorSettings) -> None:
        self._on_loopback = settings.http.is_loopback
        self._token = read_secret(settings.http_token_file)
        self._read_token = read_secret(settings.http_read_token_file)
        if self._token and self._token == self._read_token:
            raise UsageError("http_token_file and http_read_token_file hold the same token; change one")

    def role_of(self, request: web.Request) -> Role | None:
        if self._token is None or _bears(request, self._token):
            return Role.OPERATOR
        if self._read_token and _bears(request, self._read_token):
            return Role.READER
        return None

    def denial_of(self, request: web.Request, role: Role | None) -> Denial | None:
        if role is None:
            return Denial(
                401, "the token is missing or wrong; give the one in the aggregator's http_token_file"
            )
        if role is Role.READER and not _only_reads(request):
            return Denial(403, "this token can only read; use the one in the aggregator's http_token_file")
        # Another site can point its own name at this machine's loopback address.
        if not self._token and self._on_loopback and not is_loopback(request.url.host or ""):
            return Denial(403, "with no token, address the aggregator as localhost or 127.0.0.1")
        if _comes_from_another_site(request):
            return Denial(403, "requests from other sites are refused")
        # A page cannot send these types to another site without a preflight, which is never granted.
        body_type = request.headers.get("Content-Type", "").partition(";")[0]
        if request.method == "POST" and body_type not in _BODY_TYPES:
            return Denial(415, "send the header Content-Type: application/json")
        return None


def _bears(request: web.Request, token: str) -> bool:
    sent = request.headers.get("Authorization", "").removeprefix("Bearer ").encode(errors="replace")
    # A browser can only send a token that is not ASCII percent-encoded.
    return any(hmac.compare_digest(form, token.encode()) for form in (sent, unquote_to_bytes(sent)))


def _only_reads(request: web.Request) -> bool:
    """A question is posted only because it does not fit an address. Any other post may change something."""
    if request.method in ("GET", "HEAD"):
        return True
    resource = request.match_info.route.resource
    return request.method == "POST" and resource is not None and resource.canonical in _QUESTION_ROUTES


def _comes_from_another_site(request: web.Request) -> bool:
    if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        return True
    return request.headers.get("Origin", f"//{request.host}").partition("//")[2] != request.host


def guard(settings: AggregatorSettings) -> Middleware:
    """Return the middleware that checks each request of the API, and turns failures into answers."""
    access = Access(settings)

    @web.middleware
    async def guarded(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            if request.path.startswith(("/api/", "/metrics")):
                role = request[_ROLE] = access.role_of(request)
                if denial := access.denial_of(request, role):
                    return reply({"error": denial.message}, denial.status)
            return await handler(request)
        except (UsageError, ValueError, RecursionError) as error:
            return reply({"error": str(error)}, 400)
        except NotFound as error:
            return reply({"error": str(error)}, 404)
        except (Error, OSError) as error:
            return reply({"error": str(error)}, 409)
        except web.HTTPClientError as error:
            return reply({"error": error.text}, error.status)

    return guarded
