"""The segmented log, with frames of 20 bytes and segments of two frames."""

import errno
from random import Random

import pytest

from msprof_agent.disk import log as log_module
from msprof_agent.disk.log import Log
from msprof_agent.protocol.frames import NewerFrame, frame
from tests.support.fake_disk import FakeDisk
from tests.support.wire import header

A, B, C, D = (frame(letter * 3) for letter in (b"a", b"b", b"c", b"d"))
FIRST = "/fake/log/00000000000000000000.log"


@pytest.fixture
def disk():
    return FakeDisk(Random(0))


def opened(disk, *frames):
    log = Log(disk, disk.root / "log", segment_bytes=40)
    for whole in frames:
        log.append(whole)
    log.sync()
    return log


def segments(disk):
    return [int(name.removesuffix(".log")) for name in disk.names(disk.root / "log")]


@pytest.mark.parametrize("block_bytes", [10, 30, 1000])
def test_frames_come_back_in_order_each_with_the_position_after_it(disk, monkeypatch, block_bytes):
    monkeypatch.setattr(log_module, "_BLOCK_BYTES", block_bytes)
    log = opened(disk, A + B, C)
    assert list(log.read(0)) == [(A, 20), (B, 40), (C, 60)]
    assert list(log.read(20)) == [(B, 40), (C, 60)]
    assert segments(disk) == [0, 40]


def test_a_reader_sees_only_what_is_synced(disk):
    log = opened(disk, A)
    log.append(B)
    assert list(log.read(0)) == [(A, 20)]


def test_what_is_synced_survives_a_power_cut_also_in_a_new_segment(disk):
    opened(disk, A, B, C)
    disk.restore(disk.durable)
    assert [whole for whole, _ in opened(disk).read(0)] == [A, B, C]


def test_what_a_killed_process_left_unsynced_is_synced_before_it_is_read(disk):
    opened(disk).append(A)
    assert list(opened(disk).read(0)) == [(A, 20)]
    assert disk.durable == {FIRST: A}


def test_trimming_deletes_only_whole_segments_and_positions_go_on(disk):
    log = opened(disk, A, B, C)
    log.trim(20)
    assert (log.start, segments(disk)) == (20, [0, 40])
    log.trim(60)
    log.append(D)
    assert (log.start, log.end, segments(disk)) == (60, 80, [60])


def test_a_torn_end_stays_an_end(disk):
    opened(disk, A + B[:18])
    assert list(opened(disk, C).read(0)) == [(A, 20), (None, 38), (C, 58)]
    assert segments(disk) == [0, 38]


@pytest.mark.parametrize("at", range(20))
def test_a_flipped_byte_costs_its_frame_and_no_other(disk, at):
    damaged = bytearray(B)
    damaged[at] ^= 0xFF
    assert list(opened(disk, A + damaged + C).read(0)) == [(A, 20), (None, 40), (C, 60)]


def test_a_frame_inside_a_damaged_payload_is_not_taken_for_one(disk):
    outer = frame(b"x" + A).replace(b"x" + A, b"y" + A)
    assert [whole for whole, _ in opened(disk, outer + B).read(0)] == [None, B]


def test_a_segment_that_is_gone_costs_its_frames(disk):
    log = opened(disk, A, B, C)
    del disk.files[FIRST]
    assert list(log.read(0)) == [(None, 40), (C, 60)]


def test_a_later_releases_frame_is_not_skipped_as_damage(disk):
    frames = opened(disk, A + header(version=2)).read(0)
    assert next(frames) == (A, 20)
    with pytest.raises(NewerFrame):
        next(frames)


def test_an_append_that_finds_the_disk_full_leaves_the_log_as_it_was(disk):
    log = opened(disk, A)
    disk.full = True
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        log.append(B)
    disk.mend()
    log.append(C)
    log.sync()
    assert list(log.read(0)) == [(A, 20), (C, 40)]


def test_strays_in_the_folder_are_ignored(disk):
    disk.restore({"/fake/log/notes.log": b"x", f"{FIRST}/inside": b"x"})
    assert opened(disk).end == 0
