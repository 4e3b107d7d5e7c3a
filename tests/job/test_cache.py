"""Results are kept beside a capture's tables, for as long as those stay the same."""

from types import SimpleNamespace

import pyarrow as pa
import pytest

from msprof_agent.job.cache import Cache
from msprof_agent.model.runs import RunInfo


def cache(folder, files=("a/1.parquet",), **run):
    runs = [("n0", RunInfo(**{"id": 0, "name": "run", "size": 5} | run))]
    return Cache(folder, SimpleNamespace(files={"tasks": files}, runs=runs))


def kept_files(folder):
    return list((folder / "merged").iterdir())


def test_what_was_saved_is_loaded_by_another_reader_of_the_same_state(tmp_path):
    table = pa.table({"n": [1, 2]})
    cache(tmp_path).save("text", b"content")
    cache(tmp_path).save_table("table", table)
    moved = cache(tmp_path, files=["elsewhere/1.parquet"])
    assert (moved.load("text"), moved.load_table("table")) == (b"content", table)
    assert (moved.load("other"), moved.load_table("other")) == (None, None)
    assert sorted(path.suffix for path in kept_files(tmp_path)) == [".table", ".text"]


@pytest.mark.parametrize("change", [{"files": ["a/2.parquet"]}, {"size": 6}, {"rank": 1}, {"ended_ns": 9}])
def test_another_state_does_not_see_it_and_removes_it_when_it_saves(tmp_path, change):
    cache(tmp_path).save("old", b"content")
    newer = cache(tmp_path, **change)
    assert newer.load("old") is None
    newer.save("new", b"content")
    assert [path.suffix for path in kept_files(tmp_path)] == [".new"]


def test_a_damaged_file_reads_as_absent(tmp_path):
    cache(tmp_path).save("text", b"content")
    [path] = kept_files(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"content", b"context"))
    assert cache(tmp_path).load("text") is None


def test_a_save_that_fails_leaves_no_draft_and_raises_nothing(tmp_path):
    cache(tmp_path).save("text", b"content")
    [path] = kept_files(tmp_path)
    path.unlink()
    path.mkdir()
    cache(tmp_path).save("text", b"content")
    assert kept_files(tmp_path) == [path]


def test_a_deleted_capture_is_not_brought_back(tmp_path):
    cache(tmp_path / "deleted").save("text", b"content")
    assert list(tmp_path.iterdir()) == []
