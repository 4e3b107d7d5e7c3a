"""A stream's slices read as one run of bytes."""

import pytest

from msprof_agent.disk.slices import Slices, why_bad


def slices_of(folder, contents):
    """`contents` gives each slice's bytes by its number."""
    files = {f"Framework.step_info.slice_{number}": data for number, data in contents.items()}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return Slices(folder, [(name, len(data)) for name, data in files.items()])


def test_content_runs_over_the_edges_of_slices_and_ends_with_the_last(tmp_path):
    slices = slices_of(tmp_path, {0: b"abc", 1: b"", 2: b"de"})
    assert [slices.content(*span) for span in ((1, 2), (2, 4), (3, 99), (5, 9))] == [b"b", b"cd", b"de", b""]


def test_what_a_slice_gained_since_it_was_listed_is_not_read(tmp_path):
    slices = slices_of(tmp_path, {0: b"abc", 1: b"de"})
    (tmp_path / slices.path).write_bytes(b"abcXYZ")
    assert slices.content(0, 99) == b"abcde"


def test_a_position_is_located_in_its_slice(tmp_path):
    slices = slices_of(tmp_path, {0: b"abc", 1: b"de"})
    places = [slices.locate(position) for position in (2, 3, 5)]
    assert [(name[-1], offset) for name, offset in places] == [("0", 2), ("1", 0), ("1", 2)]


def test_a_hole_lies_where_the_numbers_skip_but_not_before_the_first_slice(tmp_path):
    slices = slices_of(tmp_path, {3: b"ab", 5: b"cd", 6: b"ef", 9: b"gh"})
    assert slices.holes(0, 99) == [2, 6]
    assert slices.holes(2, 6) == [2]
    assert slices.holes(3, 7) == [6]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"ZZ\x01", "torn"), (b"\0\0\xd3\x6b", "torn"), (b"1 2 3\n", "text format"), (b"\0\xff", "not records")],
)
def test_bad_bytes_are_named_by_their_look(tmp_path, data, cause):
    assert cause in why_bad(slices_of(tmp_path, {0: data}), 0)
