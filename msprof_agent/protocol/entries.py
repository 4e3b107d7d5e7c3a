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
from msprof_agent.protocol.names import check_name, check_nodes, is_source_name
from msprof_agent.protocol.problems import CAPTURE_AGAIN, Problem
from msprof_agent.text import printable

MAX_DATA_BYTES = 1024 * 1024
"""One `Data` holds at most this much, before it is compressed."""
MAX_SOURCE_BYTES = 2**40
"""A source is one file or one socket connection. No offset in it may be larger than this."""
MAX_MARKS = 65
"""A run has a mark for the host and one for each device."""
PING_SECONDS = 3.0
"""Both ends of a data connection speak this often."""
DEAD_SECONDS = 20.0
"""A connection that has been silent this long is half-open."""

_COMPRESSOR = zstandard.ZstdCompressor(level=1)

Offset = Annotated[int, Meta(ge=0, le=MAX_SOURCE_BYTES)]
Range = tuple[Offset, Offset]


class FrameContent(msgspec.Struct, tag=str.lower, frozen=True):
    """The content of one frame."""


class Entry(FrameContent, frozen=True):
    """A message about a capture, which is kept on disk at each step of its way."""

    capture: str
    node: str


class Open(Entry, frozen=True):
    """The capture's settings, among them the nodes expected in it."""

    command: Command
    watched: list[str] = []
    drain_seconds: float = 0.0


class Data(Entry, frozen=True):
    """Some bytes of a source."""

    source: str
    offset: Offset
    payload: bytes
    """The bytes, as one zstd frame."""
    records: Offset = 0
    bad_bytes: Offset = 0
    """This and `records` are totals from the source's first byte, so that a duplicate adds nothing."""


class Gap(Entry, frozen=True):
    """A `Problem` on its way to the store."""

    source: str
    reason: str
    start: Offset = 0
    end: Offset | None = None
    fix: str = CAPTURE_AGAIN
    whole: bool = False
    """Whether it concerns a whole file or folder, so that `start` means nothing."""

    @classmethod
    def of(cls, capture: str, node: str, problem: Problem) -> "Gap":
        source = printable(problem.source or "")
        whole = problem.start is None
        return cls(capture, node, source, problem.cause, problem.start or 0, problem.end, problem.fix, whole)

    def as_problem(self) -> Problem:
        start = None if self.whole else self.start
        return Problem(self.node, self.reason, self.fix, self.source, start, self.end)


class Seal(Entry, frozen=True):
    """The length and checksum of a source, against which the stored file is read back."""

    source: str
    length: Offset
    crc: int
    finished: bool
    """Whether the source's producer was seen to finish it."""
    superseded: bool = False
    """Whether a later source holds a revision of the same records, so that these must not count too."""


class HeldRun(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A run that a node collects."""

    path: str
    """The prefix of the run's sources."""
    marks: tuple[str, ...] = ()
    """The run's identity: two runs that share a mark are the same. With none, only `host` is corrected."""
    host: str | None = None
    """The node on which the run was written, where that is not the one that collects it."""
    is_repeat: bool = False
    """Whether it turned out to be a copy of another run, and so does not count."""
    revision: int = 0
    """It rises whenever the node learns more of the run. The highest counts."""


class Note(Entry, frozen=True):
    """Something that the store should know and that does not change the verdict."""

    text: str
    """What `status` should say, if anything."""
    run: HeldRun | None = None


class Close(Entry, frozen=True):
    """The node has no more sources. Its counts expose a lost `Seal` or `Gap`."""

    sources: int
    digest: int
    gaps: int
    unfinished: list[str] = []
    """The runs that were not seen to end."""
    round: int = 0
    """It rises with each resend."""
    asking: bool = False
    """The node waits to hear what the store lacks, and will close again."""


class Hello(FrameContent, frozen=True):
    """An agent's first message on a connection."""

    node: str
    instance: str
    token: str = ""
    probe: bool = False
    """The sender only asks whether this node would be let in."""
    folders: list[int] = []
    """The checksums of the paths that it watches."""


class Ping(FrameContent, frozen=True):
    """An agent is still there."""


class Ack(FrameContent, frozen=True):
    """This many of the connection's entries are synced to the journal."""

    entries: int
    time: float = 0.0
    takes_bids: bool = False
    """An aggregator's first answer says whether it knows `Bids`. Release 1.0 does not."""


class Want(FrameContent, frozen=True):
    """It answers an asking `Close`, in as many parts as it takes."""

    capture: str
    round: int
    ranges: dict[str, list[Range]]
    last: bool


class Bid(msgspec.Struct, frozen=True):
    """A run that an agent sees, and what speaks for its having been written on that agent's machine."""

    key: str
    """The agent's own name for the run, which the award repeats."""
    marks: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_MARKS)]
    host: str = ""
    """The host name that the run states, as a node's name."""
    is_own_host: bool = False
    """Whether that is the name of the agent's machine, whatever the agent is called."""
    boot_distance: float | None = None
    """The seconds between the boot of the machine that wrote the run and that of the agent's."""
    on_network: bool = False
    """Whether the run lies on a network file system."""
    folder: int = 0
    """The checksum of the watched folder's path."""


class Bids(FrameContent, frozen=True):
    """An agent asks which of these runs it should collect. It asks again until it is answered."""

    capture: str
    bids: list[Bid]


class Award(FrameContent, frozen=True):
    """It answers one bid. `host` is the node on which the run was written, if that is not the collector."""

    capture: str
    key: str
    collector: str
    host: str | None = None


class Rejected(FrameContent, frozen=True):
    """The aggregator's last message on a connection that it refuses."""

    reason: str


_ANY = Open | Data | Gap | Seal | Note | Close | Hello | Ping | Ack | Want | Bids | Award | Rejected


def encode(message: FrameContent) -> bytes:
    return frame(msgpack.packb(msgspec.to_builtins(message, builtin_types=(bytes,))))


def decode(whole: bytes) -> FrameContent:
    """Check a frame and every name in it. A `Data` payload is left compressed."""
    try:
        message: FrameContent = msgspec.convert(
            msgpack.unpackb(payload_of(whole)), _ANY, builtin_types=(bytes,)
        )
        _check_names(message)
    except (ValueError, UsageError) as error:
        raise BadFrame(f"unreadable entry: {str(error)[:300]}") from None
    if isinstance(message, Data | Seal) and not is_source_name(message.source):
        raise BadFrame(f"{message.source[:200]!r} is not a relative path inside a capture")
    return message


def _check_names(message: FrameContent) -> None:
    """These names become folders in the store."""
    if isinstance(message, Entry | Bids):
        check_name(message.capture)
    if isinstance(message, Entry | Hello):
        check_name(message.node, "node")
    if isinstance(message, Bids):
        check_nodes([bid.host for bid in message.bids if bid.host])
    if isinstance(message, Note) and message.run and message.run.host:
        check_name(message.run.host, "node")


def compress(data: bytes) -> bytes:
    """Pack the payload of a `Data`. Only one thread may call this."""
    return _COMPRESSOR.compress(data)


def declared_size(payload: bytes) -> int:
    """Return what a payload says that it unpacks to, if that is within the limit."""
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
    """Return a checksum of some names that does not depend on their order."""
    return sum(zlib.crc32(source.encode()) for source in sources)
