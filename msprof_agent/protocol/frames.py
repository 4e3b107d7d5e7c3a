"""The frame that spool, wire and journal share.

The header has a checksum of its own, so a damaged payload is skipped by its length and never
searched: bytes that a node sent as data cannot be mistaken for a frame.
"""

import struct
import zlib

from msprof_agent.errors import Error

MARKER = b"\xa5MSP"
VERSION = 1
MAX_PAYLOAD_BYTES = 2 * 1024 * 1024

_HEAD = struct.Struct("<4sBII")
HEADER_BYTES = _HEAD.size + 4


class BadFrame(Error):
    """Bytes that are not what a peer or a log should hold."""


class NewerFrame(BadFrame):
    """A later release wrote this frame, so it must not be skipped as damage."""


def frame(payload: bytes) -> bytes:
    head = _HEAD.pack(MARKER, VERSION, len(payload), zlib.crc32(payload))
    return b"".join((head, zlib.crc32(head).to_bytes(4, "little"), payload))


def frame_size(header: bytes, limit: int = MAX_PAYLOAD_BYTES) -> int:
    """The size of the whole frame that begins with these bytes."""
    head = header[: _HEAD.size]
    check = header[_HEAD.size : HEADER_BYTES]
    if not head.startswith(MARKER) or zlib.crc32(head).to_bytes(4, "little") != check:
        raise BadFrame("not an msprof-agent frame; check that this is the aggregator's data port, and TLS")
    _, version, length, _ = _HEAD.unpack(head)
    if version > VERSION:
        raise NewerFrame(f"frame version {version} is newer than this release's {VERSION}; upgrade it")
    if length > limit:
        raise BadFrame(f"a frame of {length} bytes is past the limit of {limit}")
    return HEADER_BYTES + int(length)


def payload_of(whole: bytes) -> memoryview:
    payload = memoryview(whole)[HEADER_BYTES:]
    if zlib.crc32(payload) != _HEAD.unpack_from(whole)[3]:
        raise BadFrame("a frame's checksum does not match")
    return payload
