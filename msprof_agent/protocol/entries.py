"""What frames hold. Entries are spooled and journalled, and each is safe to apply twice."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import msgpack
import msgspec
import zstandard
from msgspec import Meta

from msprof_agent.errors import UsageError
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.frames import BadFrame, frame, payload_of
from msprof_agent.protocol.names import check_name, is_source_name

MAX_DATA_BYTES = 1024 * 1024
MAX_SOURCE_BYTES = 2**40
PING_SECONDS = 3.0
"""Both ends of a data connection speak this often."""
DEAD_SECONDS = 20.0
"""A connection that has been silent this long is half-open."""

_COMPRESSOR = zstandard.ZstdCompressor(level=1)

Offset = Annotated[int, Meta(ge=0, le=MAX_SOURCE_BYTES)]
Range = tuple[Offset, Offset]


class Message(msgspec.Struct, tag=str.lower, frozen=True):
    pass


class Entry(Message, frozen=True):
    capture: str
    node: str


class Open(Entry, frozen=True):
    """The capture's settings, among them the nodes expected in it."""

    command: Command
    watched: list[str] = []
    drain_seconds: float = 0.0


class Data(Entry, frozen=True):
    source: str
    offset: Offset
    payload: bytes
    """One zstd frame."""
    records: Offset = 0
    bad_bytes: Offset = 0
    """Like `records`, a total from the source's first byte, so that a duplicate adds nothing."""


class Gap(Entry, frozen=True):
    source: str
    reason: str
    start: Offset = 0
    end: Offset | None = None
    """None when the amount is unknown."""


class Seal(Entry, frozen=True):
    source: str
    length: Offset
    crc: int
    finished: bool


class Note(Entry, frozen=True):
    """Something that `status` should say and that does not change the verdict."""

    text: str


class Close(Entry, frozen=True):
    """The node has no more sources. Its counts expose a lost `Seal` or `Gap`."""

    sources: int
    digest: int
    gaps: int
    unfinished: list[str] = []
    """Runs that were not seen to end."""
    round: int = 0
    """Rises with each resend."""
    asking: bool = False
    """The node waits to hear what the store lacks, and will close again."""


class Hello(Message, frozen=True):
    node: str
    instance: str
    token: str = ""
    probe: bool = False
    """Only asks whether this node would be let in."""


class Ping(Message, frozen=True):
    pass


class Ack(Message, frozen=True):
    """This many of the connection's entries are synced to the journal."""

    entries: int
    time: float = 0.0


class Want(Message, frozen=True):
    """Answers an asking `Close`, in as many parts as it takes."""

    capture: str
    round: int
    ranges: dict[str, list[Range]]
    last: bool


class Rejected(Message, frozen=True):
    reason: str


_ANY = Open | Data | Gap | Seal | Note | Close | Hello | Ping | Ack | Want | Rejected


def encode(message: Message) -> bytes:
    return frame(msgpack.packb(msgspec.to_builtins(message, builtin_types=(bytes,))))


def decode(whole: bytes) -> Message:
    """Check a frame and every name in it. A `Data` payload is left compressed."""
    try:
        message: Message = msgspec.convert(msgpack.unpackb(payload_of(whole)), _ANY, builtin_types=(bytes,))
        if isinstance(message, Entry):
            check_name(message.capture)
        if isinstance(message, Entry | Hello):
            check_name(message.node, "node")
    except (ValueError, UsageError) as error:
        raise BadFrame(f"unreadable entry: {str(error)[:300]}") from None
    if isinstance(message, Data | Seal) and not is_source_name(message.source):
        raise BadFrame(f"{message.source[:200]!r} is not a relative path inside a capture")
    return message


def compress(data: bytes) -> bytes:
    """From one thread only."""
    return _COMPRESSOR.compress(data)


def declared_size(payload: bytes) -> int:
    with suppress(zstandard.ZstdError):
        if 0 <= (size := zstandard.frame_content_size(payload)) <= MAX_DATA_BYTES:
            return size
    raise BadFrame(f"a payload must be a zstd frame that declares at most {MAX_DATA_BYTES} bytes")


def decompress(payload: bytes) -> bytes:
    declared_size(payload)  # zstandard trusts a declared size over `max_output_size`.
    try:
        return zstandard.decompress(payload)
    except zstandard.ZstdError as error:
        raise BadFrame(f"unreadable payload: {error}") from None


def digest_of(sources: Iterable[str]) -> int:
    return sum(zlib.crc32(source.encode()) for source in sources)
