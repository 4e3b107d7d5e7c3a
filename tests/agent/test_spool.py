"""The spool, and one connection's view of it."""

from random import Random

import pytest

from msprof_agent.agent.spool import Outbox, Spool
from msprof_agent.disk.log import Log
from msprof_agent.protocol.entries import Note, decode, encode
from msprof_agent.protocol.frames import BadFrame
from tests.support.fake_disk import FakeDisk

SIZE = len(encode(Note("c", "n0", "a")))


@pytest.fixture
def disk():
    return FakeDisk(Random(0))


@pytest.fixture
def spool(disk):
    return Spool(Log(disk, disk.root), limit=4 * SIZE)


def put(spool, letters):
    for letter in letters:
        spool.put(Note("c", "n0", letter))
    spool.flush()
    spool.log.sync()


def sent(outbox):
    return "".join(decode(frame).text for frame in outbox.frames())


def test_it_is_full_at_its_limit_even_before_a_flush_and_an_ack_makes_room(spool):
    put(spool, "abc")
    assert not spool.full
    spool.put(Note("c", "n0", "d"))
    assert spool.full
    outbox = Outbox(spool)
    sent(outbox)
    outbox.acked(1)
    assert (spool.size, spool.full) == (3 * SIZE, False)


def test_what_a_full_disk_refuses_waits_in_memory_and_keeps_its_order(spool, disk):
    disk.full = True
    put(spool, "a")
    put(spool, "b")
    assert (spool.flush(), spool.full) == (False, True)
    disk.mend()
    put(spool, "c")
    assert (sent(Outbox(spool)), spool.full) == ("abc", False)


def test_no_more_than_the_window_is_on_its_way(spool):
    put(spool, "abcde")
    outbox = Outbox(spool, window=2 * SIZE)
    assert (sent(outbox), sent(outbox)) == ("ab", "")
    outbox.acked(1)
    assert sent(outbox) == "c"
    assert sent(Outbox(spool)) == "bcde"


@pytest.mark.parametrize("entries", [0, 3])
def test_an_ack_may_neither_go_back_nor_pass_what_was_sent(spool, entries):
    put(spool, "ab")
    outbox = Outbox(spool)
    sent(outbox)
    outbox.acked(1)
    with pytest.raises(BadFrame):
        outbox.acked(entries)


@pytest.mark.parametrize(("damaged", "left"), [(0, "bc"), (1, "ac"), (2, "ab")])
def test_a_damaged_entry_is_passed_over_and_its_room_is_freed(spool, disk, damaged, left):
    put(spool, "abc")
    disk.write(disk.root / f"{0:020}.log", damaged * SIZE + 20, b"!")
    outbox = Outbox(spool)
    assert sent(outbox) == left
    outbox.acked(2)
    assert spool.size == 0
