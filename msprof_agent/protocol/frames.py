"""The frame that spool, wire and journal share.

The header has a checksum of its own, so a damaged payload is skipped by its length and never
searched: bytes that a node sent as data cannot be mistaken for a frame.
"""

import struct
import zlib
from collections.abc import Iterator

from msprof_agent.errors import Error

MARKER = b"\xa5MSP"
VERSION = 1
MAX_PAYLOAD_BYTES = 2 * 1024 * 1024

_HEAD = struct.Struct("<4sBII")
"""The marker, the version, the payload's length and the payload's checksum."""
_HEAD_CHECKSUM = struct.Struct("<I")
HEADER_BYTES = _HEAD.size + _HEAD_CHECKSUM.size


class BadFrame(Error):
    """Bytes that are not what a peer or a log should hold."""


class NewerFrame(BadFrame):
    """A later release wrote this frame, so it must not be skipped as damage."""


def frame(payload: bytes) -> bytes:
    """Return the frame that holds this payload."""
    head = _HEAD.pack(MARKER, VERSION, len(payload), zlib.crc32(payload))
    return b"".join((head, _HEAD_CHECKSUM.pack(zlib.crc32(head)), payload))


def frame_size(header: bytes, limit: int = MAX_PAYLOAD_BYTES) -> int:
    """Return the size of the whole frame that begins with these bytes."""
    head = header[: _HEAD.size]
    check = header[_HEAD.size : HEADER_BYTES]
    if not head.startswith(MARKER) or _HEAD_CHECKSUM.pack(zlib.crc32(head)) != check:
        raise BadFrame("not an msprof-agent frame; check that this is the aggregator's data port, and TLS")
    _, version, length, _ = _HEAD.unpack(head)
    if version > VERSION:
        raise NewerFrame(f"frame version {version} is newer than this release's {VERSION}; upgrade it")
    if length > limit:
        raise BadFrame(f"a frame of {length} bytes is past the limit of {limit}")
    return HEADER_BYTES + int(length)


def payload_of(whole: bytes) -> memoryview:
    """Return a frame's payload, once its checksum has been tried."""
    _, _, _, checksum = _HEAD.unpack_from(whole)
    payload = memoryview(whole)[HEADER_BYTES:]
    if zlib.crc32(payload) != checksum:
        raise BadFrame("a frame's checksum does not match")
    return payload


def whole_frames(block: bytes) -> Iterator[bytes]:
    """Yield the frames with which a block begins, up to one that is cut off. Damage raises `BadFrame`."""
    start = 0
    while start + HEADER_BYTES <= len(block):
        end = start + frame_size(block[start : start + HEADER_BYTES])
        if end > len(block):
            return
        whole = block[start:end]
        payload_of(whole)
        yield whole
        start = end
