"""Who may use the HTTP API, and how failures are answered."""

import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web
from aiohttp.typedefs import Middleware

from msprof_agent.errors import Error, NotFound, UsageError
from msprof_agent.net import is_loopback
from msprof_agent.settings import AggregatorSettings, read_secret

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_BODY_TYPES = ("application/json", "application/octet-stream")


def reply(value: object, status: int = 200) -> web.Response:
    body = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def guard(settings: AggregatorSettings) -> Middleware:
    token = read_secret(settings.http_token_file)

    def objection(request: web.Request) -> tuple[int, str] | None:
        if not request.path.startswith(("/api/", "/metrics")):
            return None
        sent = request.headers.get("Authorization", "").removeprefix("Bearer ").encode(errors="replace")
        # A browser can only send a token that is not ASCII percent-encoded.
        if token and not any(
            hmac.compare_digest(form, token.encode()) for form in (sent, unquote_to_bytes(sent))
        ):
            return 401, "the token is missing or wrong; give the one in the aggregator's http_token_file"
        # Another site can point its own name at this machine's loopback address.
        if not token and settings.http.is_loopback and not is_loopback(request.url.host or ""):
            return 403, "with no token, address the aggregator as localhost or 127.0.0.1"
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            return 403, "requests from other sites are refused"
        if request.headers.get("Origin", f"//{request.host}").partition("//")[2] != request.host:
            return 403, "requests from other sites are refused"
        # A page cannot send these types to another site without a preflight, which is never granted.
        if (
            request.method == "POST"
            and request.headers.get("Content-Type", "").partition(";")[0] not in _BODY_TYPES
        ):
            return 415, "send the header Content-Type: application/json"
        return None

    @web.middleware
    async def guarded(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            if refusal := objection(request):
                return reply({"error": refusal[1]}, refusal[0])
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
