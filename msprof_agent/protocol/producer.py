"""The line of JSON with which a producer may introduce itself on the record socket."""

from typing import Annotated

import msgspec
from msgspec import Meta

from msprof_agent.errors import Error
from msprof_agent.records.streams import HOST_DEVICE, SOCKET_STREAM

MAX_GREETING_BYTES = 4096
MAX_RANK = 2**20


class Producer(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What a connection to the record socket says about itself."""

    device: Annotated[int, Meta(ge=0, le=HOST_DEVICE)] | None = None
    rank: Annotated[int, Meta(ge=0, lt=MAX_RANK)] | None = None
    stream: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}\Z")] = SOCKET_STREAM
    """The name that its records would have as a file, which says how they are framed."""
    control: bool = False
    """Whether it wants to be told of each start and stop."""
    epoch_offset_ns: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    """Added to the producer's host stamps to make them times since the epoch."""

    def run_name(self, connection: str) -> str:
        """Connections that name the same rank and device make one run, so their streams can be joined."""
        known = {"rank": self.rank, "device": self.device}
        parts = [f"{key}{value}" for key, value in known.items() if value is not None]
        return "_".join(["PROF_socket", *(parts or [connection])])


def split_greeting(data: bytes) -> tuple[Producer | None, bytes]:
    """Return the producer and the records that follow its line.

    If the line is not whole yet, return None and the same bytes. Records may also come with no line.
    """
    if data and not data.startswith(b"{"):
        return Producer(), data
    line, newline, rest = data.partition(b"\n")
    if len(line) > MAX_GREETING_BYTES:
        raise Error(f"its first line is past the limit of {MAX_GREETING_BYTES} bytes")
    if not newline:
        return None, data
    try:
        return msgspec.json.decode(line, type=Producer), rest
    except ValueError as error:
        raise Error(f"its first line is not valid: {error}") from None
