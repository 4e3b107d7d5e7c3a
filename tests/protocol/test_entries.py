"""Frames and the messages in them, against bytes that are packed with no help from the product."""

import struct
import zlib

import msgpack
import pytest
import zstandard

from msprof_agent.protocol.entries import (
    Data,
    Gap,
    Ping,
    Seal,
    compress,
    decode,
    decompress,
    digest_of,
    encode,
)
from msprof_agent.protocol.frames import BadFrame, NewerFrame, frame, frame_size, whole_frames
from msprof_agent.protocol.problems import Problem

SEAL = {
    "type": "seal",
    "capture": "c",
    "node": "n0",
    "source": "a/b",
    "length": 3,
    "crc": 7,
    "finished": True,
}


def by_hand(payload, version=1, length=None):
    head = b"\xa5MSP" + struct.pack("<BII", version, length or len(payload), zlib.crc32(payload))
    return head + struct.pack("<I", zlib.crc32(head)) + payload


def test_a_frame_has_the_documented_layout():
    assert encode(Ping()) == by_hand(b"\x81\xa4type\xa4ping")
    assert frame_size(by_hand(b"abc")) == 20


@pytest.mark.parametrize("at", range(len(by_hand(b"abc"))))
def test_a_flipped_bit_anywhere_in_a_frame_is_noticed(at):
    damaged = bytearray(by_hand(b"abc"))
    damaged[at] ^= 1
    with pytest.raises(BadFrame):
        list(whole_frames(bytes(damaged)))


def test_a_later_releases_frame_is_told_from_damage():
    with pytest.raises(NewerFrame, match="upgrade"):
        frame_size(by_hand(b"", version=2))


def test_a_frame_past_the_limit_is_refused_by_its_header():
    assert frame_size(by_hand(b"", length=2**21)) == 17 + 2**21
    with pytest.raises(BadFrame, match="past the limit"):
        frame_size(by_hand(b"", length=2**21 + 1))


@pytest.mark.parametrize("cut", [0, 5, 19])
def test_a_block_gives_its_whole_frames_and_leaves_one_that_is_cut_off(cut):
    block = frame(b"a") + frame(b"") + frame(b"xyz")[:cut]
    assert list(whole_frames(block)) == [frame(b"a"), frame(b"")]


def test_a_field_that_a_later_release_adds_is_ignored():
    assert decode(by_hand(msgpack.packb(SEAL | {"colour": 1}))) == Seal("c", "n0", "a/b", 3, 7, True)


@pytest.mark.parametrize(
    "change",
    [
        {"type": "novel"},
        {"capture": "../c"},
        {"node": "all"},
        {"source": "/a"},
        {"source": "a/../b"},
        {"source": "a//b"},
        {"length": -1},
        {"length": 2**40 + 1},
        {"finished": "yes"},
    ],
    ids=str,
)
def test_an_entry_with_a_bad_field_is_refused(change):
    with pytest.raises(BadFrame):
        decode(by_hand(msgpack.packb(SEAL | change)))


def test_data_survives_the_round_trip_up_to_a_mebibyte():
    content = b"x" * 2**20
    assert decompress(decode(encode(Data("c", "n0", "f", 0, compress(content)))).payload) == content


@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(zstandard.compress(bytes(2**20 + 1)), id="too large"),
        pytest.param(zstandard.ZstdCompressor(write_content_size=False).compress(b"abc"), id="of no size"),
        pytest.param(zstandard.compress(b"abcdefgh")[:-2], id="cut"),
        pytest.param(b"plain", id="not zstd"),
    ],
)
def test_a_bad_payload_is_refused(payload):
    with pytest.raises(BadFrame):
        decompress(payload)


@pytest.mark.parametrize(("start", "end"), [(None, None), (0, None), (5, 9)])
def test_a_gap_carries_a_problem_unchanged_and_adds_the_node(start, end):
    gap = decode(encode(Gap.of("c", "n0", Problem("", "lost", "mend it", "f", start, end))))
    assert gap.as_problem() == Problem("n0", "lost", "mend it", "f", start, end)


def test_a_digest_depends_on_the_names_but_not_on_their_order():
    assert digest_of(["a", "b"]) == digest_of(["b", "a"]) == 0xE8B7BE43 + 0x71BEEFF9
