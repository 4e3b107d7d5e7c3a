"""Speaking on a data connection by hand, from either end."""

import asyncio
import socket
import struct
import zlib
from contextlib import contextmanager, suppress

from msprof_agent.net import Address, receive
from msprof_agent.protocol import frames
from msprof_agent.protocol.entries import Ack, decode, encode


class Line:
    """One end of a connection. `heard` gathers the other end's messages as they come."""

    def __init__(self, reader, writer):
        self.writer = writer
        self.heard = []
        self._listening = asyncio.ensure_future(self._listen(reader))

    @property
    def is_closed(self):
        return self._listening.done()

    def say(self, *messages):
        self.writer.write(b"".join(map(encode, messages)))

    def hang_up(self):
        self.writer.transport.abort()

    def heard_of(self, kind):
        return [message for message in self.heard if isinstance(message, kind)]

    async def _listen(self, reader):
        with suppress(EOFError, OSError):
            while True:
                self.heard.append(decode(await receive(reader)))
        self.writer.close()


@contextmanager
def reserved_address():
    """Give an address on loopback that stays bound, so that only our own server can listen there."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield Address(f"127.0.0.1:{held.getsockname()[1]}")


def exchange(address, *sent):
    """Send these bytes, and return the aggregator's last word before it hangs up."""
    with (
        socket.create_connection(address.split(":"), timeout=20) as connection,
        connection.makefile("rb") as answers,
    ):
        connection.sendall(b"".join(sent))
        while True:
            header = answers.read(frames.HEADER_BYTES)
            message = decode(header + answers.read(frames.frame_size(header) - len(header)))
            if not isinstance(message, Ack):
                return message.reason


def header(version=1, length=0):
    head = struct.pack("<4sBII", frames.MARKER, version, length, 0)
    return head + struct.pack("<I", zlib.crc32(head))
