"""A run's streams, and which of their slices will not grow."""

import pytest

from msprof_agent.readers.listed_files import FullSlices, ListedFiles
from tests.support.cluster import plant

DONE = b"filesize:3\n"


def listed(root, files, full=None):
    plant(files, root)
    return ListedFiles(root, "", files, full or FullSlices())


def test_slices_are_in_order_of_number_and_then_of_generation(tmp_path):
    names = ["a.slice_2", "a.slice_2.~1~", "a.slice_10"]
    files = listed(tmp_path, dict.fromkeys([*reversed(names), "a.slice_2.done", "info.json"], b"x"))
    assert files.streams == {"a": [(name, 1) for name in names]}


def test_a_slice_is_full_once_it_has_its_stated_size_and_a_successor(tmp_path):
    files = {"a.slice_0": b"abc", "a.slice_0.done": DONE, "a.slice_1": b"abc", "a.slice_1.done": DONE}
    assert listed(tmp_path, files).full_slices() == FullSlices({"a": {0: 3}}, 3 + len(DONE))


@pytest.mark.parametrize(
    "files",
    [
        {"a.slice_0": b"abc", "a.slice_1": b""},
        {"a.slice_0": b"ab", "a.slice_0.done": DONE, "a.slice_1": b""},
        {"a.slice_0": b"", "a.slice_0.done": b"", "a.slice_1": b""},
        {"a.slice_00": b"abc", "a.slice_00.done": DONE, "a.slice_1": b""},
        {"hash_dic.slice_0": b"abc", "hash_dic.slice_0.done": DONE, "hash_dic.slice_1": b""},
    ],
    ids=["no done", "still arriving", "empty done", "padded number", "dictionary"],
)
def test_a_slice_that_may_grow_or_cannot_be_named_again_is_not_full(tmp_path, files):
    assert listed(tmp_path, files).full_slices() == FullSlices()


def test_full_slices_count_and_are_read_though_they_are_not_listed(tmp_path):
    full = FullSlices({"a": {0: 3}}, total_bytes=14)
    files = listed(tmp_path, {"a.slice_1": b"de"}, full)
    assert (files.streams, files.size) == ({"a": [("a.slice_0", 3), ("a.slice_1", 2)]}, 16)
    assert files.full_slices() == full
