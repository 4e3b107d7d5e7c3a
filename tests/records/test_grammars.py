"""How each grammar sorts bytes into records and garbage, on records of eight bytes where it can."""

import struct

import pytest

from msprof_agent.records.framing import MAX_RECORD_BYTES, Framer
from msprof_agent.records.grammars import DeviceLog, Lines, SelfSized, Tagged, Unmarked
from msprof_agent.records.marked import Marked

EIGHT = Marked((b"H", b"E", b".", b"D"), size=8)
RECORD = b"HEAD...."
SIZED = SelfSized((b"H", b"E", b".", b"D"), offset=4, width=1, base=5)


def sized(size):
    return b"HEAD" + bytes([size - 5]) + b"." * (size - 5)


def tagged(tag, size, body=b""):
    return (b"ZZ" + bytes([tag, 0]) + body).ljust(size, b"\0")


def framed(grammar, *pieces):
    """Return the size of each record and the number of bad bytes, for a stream that comes in these pieces."""
    framer = Framer(grammar)
    sizes = []
    bad_bytes = 0
    for number, piece in enumerate(pieces, 1):
        decided, scan = framer.feed(piece, final=number == len(pieces))
        sizes += [end - start for span in scan.good for start, end in grammar.walk(decided, span)]
        bad_bytes += scan.bad_bytes
    return sizes, bad_bytes


@pytest.mark.parametrize(
    ("data", "good", "bad"),
    [
        pytest.param(RECORD * 3, [(0, 24)], [], id="whole records"),
        pytest.param(RECORD + b"HEAD..", [(0, 8)], [(8, 14)], id="a cut end"),
        pytest.param(b"xx" + RECORD * 3, [(2, 26)], [(0, 2)], id="garbage first"),
        pytest.param(RECORD + b"xyz" + RECORD * 3, [(0, 8), (11, 35)], [(8, 11)], id="garbage between"),
        pytest.param(RECORD + b"HEAD." + RECORD * 3, [(0, 8), (13, 37)], [(8, 13)], id="a torn record"),
        pytest.param(b"HEADHEAD" + RECORD, [(0, 16)], [], id="a header inside a record"),
        pytest.param(b"x" + RECORD * 2 + b"x" * 8, [], [(0, 25)], id="two headers do not end garbage"),
        pytest.param(b"x" + RECORD * 2, [(1, 17)], [(0, 1)], id="unless the stream ends with them"),
    ],
)
def test_marked_records(data, good, bad):
    scan = EIGHT.scan(data, final=True)
    assert (scan.good, scan.bad, scan.records) == (good, bad, sum(end - start for start, end in good) // 8)
    for cut in range(len(data)):
        assert framed(EIGHT, data[:cut], data[cut:]) == ([8] * scan.records, scan.bad_bytes)


@pytest.mark.parametrize("at", [0, 1, 63, 64, 65, 4095, 4096, 4097, 8999])
@pytest.mark.parametrize("byte", [0, 1, 3])
def test_one_wrong_byte_in_any_header_of_a_long_stream_costs_that_record(at, byte):
    data = bytearray(RECORD * 9000)
    data[8 * at + byte] = 0
    scan = EIGHT.scan(bytes(data), final=True)
    assert (scan.records, scan.bad) == (8999, [(8 * at, 8 * at + 8)])


@pytest.mark.parametrize(
    ("data", "rest", "is_whole"),
    [
        pytest.param(RECORD + b"HEA", b"HEA", False, id="half a header"),
        pytest.param(RECORD + b"HEAD.", b"HEAD.", False, id="half a record"),
        pytest.param(RECORD + b"HEAD..HE", b"HEAD..HE", True, id="a record that may yet prove torn"),
    ],
)
def test_a_framer_holds_back_what_it_cannot_decide(data, rest, is_whole):
    framer = Framer(EIGHT)
    decided, scan = framer.feed(data)
    assert (decided, scan.records, framer.rest, framer.holds_whole_records()) == (RECORD, 1, rest, is_whole)


@pytest.mark.parametrize("sizes", [[6, 9, 7], [9] * 100, [9] * 70 + [18] + [9] * 70])
def test_records_that_state_their_size(sizes):
    assert framed(SIZED, b"".join(map(sized, sizes))) == (sizes, 0)


def test_a_record_that_states_an_absurd_size_is_garbage_and_is_not_waited_for():
    wide = SelfSized((b"H", b"E", b".", b"D"), offset=4, width=4, base=8)
    scan = wide.scan(b"HEAD" + struct.pack("<I", MAX_RECORD_BYTES) + b"HEAD\0\0\0\0" * 4)
    assert (scan.bad, scan.records) == ([(0, 8)], 4)


def test_the_tag_gives_the_size_in_a_mix_of_kinds():
    data = (tagged(25, 64) + tagged(80, 104)) * 200
    assert framed(Tagged(), data) == ([64, 104] * 200, 0)


@pytest.mark.parametrize("sizes", [[64, 128], [128, 64], [128, 128, 64]])
def test_the_next_header_tells_the_two_sizes_of_tag_0_apart(sizes):
    data = b"".join(tagged(0, size) for size in sizes) + tagged(25, 64)
    assert framed(Tagged(), data) == ([*sizes, 64], 0)


@pytest.mark.parametrize(("times", "size"), [((1, 2), 128), ((2, 1), 64)])
def test_before_garbage_the_times_in_a_record_of_tag_0_tell_its_size(times, size):
    data = tagged(0, 64, struct.pack("<4xQQ", *times)) + b"x" * 100
    assert Tagged().scan(data, final=True).good == [(0, size)]


def test_a_device_log_may_change_its_size_of_record():
    header = (b".", b".", rb"\xd3", rb"\x6b")
    sizes = [64] * 70 + [32] * 3 + [64]
    data = b"".join(b"..\xd3\x6b".ljust(size, b"\0") for size in sizes)
    assert framed(DeviceLog(header), data) == (sizes, 0)


def test_unmarked_records_are_counted_and_only_a_last_part_is_bad():
    assert framed(Unmarked(4), b"aaaab", b"bbbcc") == ([4, 4], 2)


def test_text_is_decided_line_by_line_and_has_no_records():
    framer = Framer(Lines())
    decided, scan = framer.feed(b"one\r\ntw")
    assert (decided, scan.records) == (b"one\r\n", 0)
    assert framed(Lines(), b"one\r\ntw", b"o\n\nthree") == ([3, 3, 5], 0)


def test_a_line_with_no_end_is_not_held_without_bound():
    framer = Framer(Lines())
    framer.feed(b"x" * (MAX_RECORD_BYTES + 1))
    assert framer.rest == b""
