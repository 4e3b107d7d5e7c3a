"""Addresses, TLS, reading frames, and the pause between attempts to connect."""

import ipaddress
import random
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msprof_agent.errors import UsageError
from msprof_agent.protocol.frames import HEADER_BYTES, MAX_PAYLOAD_BYTES, frame_size

if TYPE_CHECKING:
    from asyncio import StreamReader

_DEFAULT_PORTS = {"": None, "tcp": None, "tls": None, "mqtt": 1883, "mqtts": 8883, "http": 80, "https": 443}
_FIRST_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 3.0
"""The pause between attempts to connect doubles from the first of these up to the second."""


class Address:
    """An address is `host:port`, perhaps after a scheme. `tls://`, `mqtts://` and `https://` ask for TLS."""

    def __init__(self, text: str) -> None:
        if "@" in text:
            raise UsageError(
                "an address must not hold a user or a password; those have settings of their own"
            )
        try:
            url = urlsplit(text if "://" in text else f"//{text}")
            port = url.port
            if port is None:
                port = _DEFAULT_PORTS[url.scheme]
            (url.hostname or "").encode("idna")  # A name that fails here would fail at every connection.
        except (ValueError, KeyError):
            port = None
        if port is None or not url.hostname:
            raise UsageError(f"{text!r} is not an address; write it like host:7878 or mqtt://host:1883")
        self.host = url.hostname
        self.port = port
        self.tls = url.scheme in ("tls", "mqtts", "https")

    def __str__(self) -> str:
        if ":" in self.host:
            return f"[{self.host}]:{self.port}"
        return f"{self.host}:{self.port}"

    def __repr__(self) -> str:
        if self.tls:
            return f"Address('tls://{self}')"
        return f"Address('{self}')"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def client_tls(address: Address, authority: Path | None) -> ssl.SSLContext | None:
    if not address.tls:
        return None
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise UsageError(f"cannot load the CA certificate {authority}: {error}; give a PEM file") from None


def server_tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise UsageError(
            f"cannot load {certificate} and {key}: {error}; give a PEM pair that match"
        ) from None
    return context


async def receive(reader: "StreamReader", limit: int = MAX_PAYLOAD_BYTES) -> bytes:
    """Return a connection's next frame, whose payload may be no longer than `limit`."""
    header = await reader.readexactly(HEADER_BYTES)
    return header + await reader.readexactly(frame_size(header, limit) - HEADER_BYTES)


def pauses() -> Iterator[float]:
    """Yield growing pauses, spread out so that a cluster does not come back all at once."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, MAX_PAUSE_SECONDS)
