"""What `doctor` examines. A check returns what it saw, or raises an error that names the fix."""

import asyncio
import os
import secrets
import shutil
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Literal

import msgspec
import uvloop

from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.uplink import connect
from msprof_agent.disk.files import Disk
from msprof_agent.disk.folders import check_format
from msprof_agent.disk.runs import find_runs, run_files
from msprof_agent.errors import Error
from msprof_agent.logs import configure_logs
from msprof_agent.mqtt import Broker, BrokerError, Message
from msprof_agent.net import Address, server_tls
from msprof_agent.protocol.entries import Ack, Hello
from msprof_agent.protocol.status import Topics
from msprof_agent.settings import AgentSettings, AggregatorSettings, Settings, read_secret, read_tokens
from msprof_agent.text import count, show_size

MAX_CLOCK_OFFSET_SECONDS = 2.0
_LEAST_FREE_BYTES = 10**9
_ECHO_SECONDS = 1.0


class Doubt(Error):
    """It works, but not as it should."""


class Check(msgspec.Struct):
    """One line of `doctor`'s answer."""

    check: str
    outcome: Literal["ok", "warning", "failed"]
    detail: str

    @property
    def line(self) -> str:
        return f"{self.outcome:<8}{self.check}: {self.detail}"


Checks = dict[str, Callable[[], str | Awaitable[str]]]


def examine(settings: AgentSettings | AggregatorSettings, *, only_alive: bool) -> list[Check]:
    configure_logs(settings.log_level, settings.log_format)
    if isinstance(settings, AgentSettings):
        checks = _of_agent(settings)
    else:
        checks = {"aggregator": partial(_alive, settings)} if only_alive else _of_aggregator(settings)
    return [Check("settings", "ok", "they are valid"), *(uvloop.run(_run(*pair)) for pair in checks.items())]


async def _run(name: str, check: Callable[[], str | Awaitable[str]]) -> Check:
    try:
        seen = check()
        return Check(name, "ok", seen if isinstance(seen, str) else await seen)
    except (Error, OSError) as error:
        return Check(name, "warning" if isinstance(error, Doubt) else "failed", str(error))


def _of_agent(settings: AgentSettings) -> Checks:
    def hook() -> str:
        Hooks(settings).hook.check()
        if settings.hook == "none":
            raise Doubt("none is set, so a start collects only what is profiled already; see docs/control.md")
        return settings.hook

    checks: Checks = {"state folder": partial(_own_folder, settings.state, "state")}
    checks["disk space"] = partial(_space, settings.state, settings.spool_limit, "spool_limit")
    checks |= {
        f"watch {root}": partial(_readable, root) for root in (*settings.watch, *settings.dumps.values())
    }
    if settings.socket:
        checks["record socket"] = partial(_writable, settings.socket.parent)
    checks["broker"] = partial(_agent_on_broker, settings)
    for address in settings.aggregator:
        checks[f"aggregator {address}"] = partial(_aggregator, settings, address)
        checks[f"clock against {address}"] = partial(_clock, settings, address)
    return checks | {"TLS": partial(_encrypted, settings.broker, *settings.aggregator), "hook": hook}


def _of_aggregator(settings: AggregatorSettings) -> Checks:
    def access() -> str:
        server_tls(settings.tls_cert, settings.tls_key_file)
        read_secret(settings.http_token_file)
        nodes = read_tokens(settings.node_tokens_file) if settings.node_tokens_file else {}
        if settings.insecure:
            raise Doubt("insecure is set; remove it, and set tls_cert, tls_key_file and both token files")
        return f"{'TLS' if settings.tls_cert else 'loopback only'}, {count(len(nodes), 'node token')}"

    return {
        "store": partial(_own_folder, settings.store, "store"),
        "disk space": partial(
            _space, settings.store, settings.store_limit or _LEAST_FREE_BYTES, "store_limit"
        ),
        "TLS and tokens": access,
        "broker": partial(_operator_on_broker, settings),
        "aggregator": partial(_alive, settings),
    }


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))


def _writable(folder: Path) -> str:
    if not (_nearest(folder).is_dir() and os.access(_nearest(folder), os.W_OK | os.X_OK)):
        raise Error(
            f"this user cannot write in {_nearest(folder)}; change its owner, or choose another folder"
        )
    return f"{folder} is writable"


def _own_folder(folder: Path, kind: str) -> str:
    seen = _writable(folder)
    check_format(Disk(folder), folder, kind)
    return seen


def _space(folder: Path, wanted: int, setting: str) -> str:
    if (free := shutil.disk_usage(_nearest(folder)).free) < wanted:
        raise Doubt(
            f"{show_size(free)} is free, of {show_size(wanted)} wanted; make room, or lower {setting}"
        )
    return f"{show_size(free)} free"


def _readable(root: Path) -> str:
    if not root.is_dir():
        raise Error("there is no such folder; create it, or correct the setting")
    closed: list[OSError] = []
    runs = list(find_runs(root, closed.append))
    for run in runs:
        for path in run_files(root, run, closed.append):
            # The file is really opened, since `os.access` ignores a capability to read.
            try:
                (root / path).open("rb").close()
            except PermissionError as error:
                closed.append(error)
    if closed:
        raise Error(
            f"this user cannot read {closed[0].filename}; add it to the job's group (docs/operations.md)"
        )
    return f"readable, with {count(len(runs), 'run')}"


def _encrypted(*addresses: Address) -> str:
    if plain := [address for address in addresses if not (address.tls or address.is_loopback)]:
        raise Doubt(f"{plain[0]} is reached without TLS; use mqtts:// and tls://, and set tls_ca")
    return "on" if any(address.tls for address in addresses) else "not needed on loopback"


async def _echoes(settings: Settings, address: Address, name: str, *probes: Message) -> set[str]:
    """The topics on which a message came back. A broker drops a denied one in silence."""
    broker = Broker(address, settings, name)
    heard = set()

    async def listen(messages: AsyncIterator[Message]) -> None:
        async for message in messages:
            heard.update([message.topic] if message in probes else [])

    try:
        async with broker.session([probe.topic for probe in probes]) as messages:
            for probe in probes:
                await broker.publish(probe)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(listen(messages), _ECHO_SECONDS)
    except BrokerError as error:
        raise Error(f"{error}; check that it runs, and broker, broker_password_file and tls_ca") from None
    return heard


async def _agent_on_broker(settings: AgentSettings) -> str:
    """Agents ignore an empty command, and everyone ignores a status that is not JSON."""
    topics = Topics(settings.topic_prefix)
    status = Message(topics.status(settings.node), secrets.token_hex().encode())
    command = Message(topics.command(settings.node), b"")
    heard = await _echoes(settings, settings.broker, settings.node, status, command)
    if status.topic not in heard:
        raise Error(f"the ACL denies {status.topic}; use config/mosquitto.acl, with the node's name as user")
    if command.topic in heard and not settings.broker.is_loopback:
        raise Doubt("this node may publish commands; use config/mosquitto.acl, under which only operators do")
    may = "may" if command.topic in heard else "may not"
    return f"connected to {settings.broker}; this node {may} publish commands"


async def _operator_on_broker(settings: AggregatorSettings) -> str:
    if settings.broker is None:
        return f"embedded, on {settings.embedded_broker}"
    probe = Message(Topics(settings.topic_prefix).command("all"), b"")
    if not await _echoes(settings, settings.broker, "aggregator", probe):
        raise Error(
            f"the ACL keeps the aggregator from {probe.topic}; list its user as in config/mosquitto.acl"
        )
    return f"connected to {settings.broker}, and may publish commands"


async def _greet(settings: AgentSettings, address: Address) -> float:
    """The aggregator's time."""
    hello = Hello(settings.node, "doctor", read_secret(settings.token_file) or "", probe=True)
    async with connect(address, settings, hello) as (_, answer):
        return answer.time if isinstance(answer, Ack) else 0.0


async def _aggregator(settings: AgentSettings, address: Address) -> str:
    try:
        await _greet(settings, address)
    except Error as error:
        raise Error(f"{error}; check that it runs, and aggregator, token_file and tls_ca") from None
    return "it lets this node in"


async def _clock(settings: AgentSettings, address: Address) -> str:
    try:
        offset = await _greet(settings, address) - time.time()
    except Error:
        raise Doubt("not compared, since the aggregator was not reached") from None
    if abs(offset) > MAX_CLOCK_OFFSET_SECONDS:
        raise Doubt(f"{abs(offset):.1f} s apart, which findings allow for but expiresAt does not; run NTP")
    return f"within {abs(offset):.2f} s"


def _alive(settings: AggregatorSettings) -> str:
    """The certificate is not for the address that the aggregator binds, so it is pinned instead."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.http.host, settings.http.host)
    connection = HTTPConnection(host, settings.http.port, timeout=5)
    if settings.tls_cert:
        pinned = ssl.create_default_context(cafile=settings.tls_cert)
        pinned.check_hostname = False
        pinned.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        connection = HTTPSConnection(host, settings.http.port, timeout=5, context=pinned)
    try:
        connection.request("GET", "/healthz")
        version = msgspec.json.decode(connection.getresponse().read())["version"]
    except (OSError, HTTPException, ValueError, LookupError) as error:
        raise Error(f"none answers on {settings.http} ({error}); start it, or see its log") from None
    finally:
        connection.close()
    return f"version {version} answers on {settings.http}"
