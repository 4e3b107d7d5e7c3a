"""Speaking to the data port by hand."""

import socket
import struct
import zlib

from msprof_agent.protocol import frames
from msprof_agent.protocol.entries import Ack, decode


def exchange(address, *sent):
    """The aggregator's last word before it hangs up."""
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
