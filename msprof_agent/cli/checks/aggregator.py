"""Checks of a running aggregator: its data port as an agent sees it, and its HTTP port."""

import ssl
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import msgspec
import uvloop

from msprof_agent.agent.uplink import connect
from msprof_agent.cli.checks.results import Unadvisable
from msprof_agent.errors import Error
from msprof_agent.net import Address
from msprof_agent.protocol.entries import Ack, Hello
from msprof_agent.settings import AgentSettings, AggregatorSettings, read_secret

MAX_CLOCK_OFFSET_SECONDS = 2.0
"""Clocks that NTP keeps are far closer than this."""
_HTTP_SECONDS = 5
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def admits_agent(settings: AgentSettings, address: Address) -> str:
    try:
        uvloop.run(_ask_the_time(settings, address))
    except Error as error:
        fix = "check that it runs, and check the settings aggregator, token_file and tls_ca"
        raise Error(f"{error}; {fix}") from None
    return "it lets this node in"


def has_our_time(settings: AgentSettings, address: Address) -> str:
    """Check that the aggregator's clock agrees with this machine's."""
    try:
        offset = abs(uvloop.run(_ask_the_time(settings, address)) - time.time())
    except Error:
        raise Unadvisable("not compared, since the aggregator was not reached") from None
    if offset > MAX_CLOCK_OFFSET_SECONDS:
        raise Unadvisable(f"{offset:.1f} s apart, so commands may expire early or late; run NTP")
    return f"within {offset:.2f} s"


async def _ask_the_time(settings: AgentSettings, address: Address) -> float:
    """Greet the data port without disturbing the node's running agent, and return the aggregator's time."""
    hello = Hello(settings.node, "doctor", read_secret(settings.token_file) or "", probe=True)
    async with connect(address, settings, hello) as (_, answer):
        return answer.time if isinstance(answer, Ack) else 0.0


def answers_http(settings: AggregatorSettings) -> str:
    """Check that the aggregator of these settings runs on this machine."""
    with closing(_connection_to_own_port(settings)) as connection:
        try:
            connection.request("GET", "/healthz")
            version = msgspec.json.decode(connection.getresponse().read())["version"]
        except (OSError, HTTPException, ValueError, LookupError) as error:
            raise Error(f"none answers on {settings.http} ({error}); start it, or see its log") from None
    return f"version {version} answers on {settings.http}"


def _connection_to_own_port(settings: AggregatorSettings) -> HTTPConnection:
    host = _LOOPBACK_FOR_WILDCARD.get(settings.http.host, settings.http.host)
    if not settings.tls_cert:
        return HTTPConnection(host, settings.http.port, timeout=_HTTP_SECONDS)
    # The certificate does not name the address that the aggregator binds, so it is pinned instead.
    pinned = ssl.create_default_context(cafile=settings.tls_cert)
    pinned.check_hostname = False
    pinned.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return HTTPSConnection(host, settings.http.port, timeout=_HTTP_SECONDS, context=pinned)
