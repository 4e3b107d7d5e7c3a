"""Writing Parquet files, taking a run's rows out of them, and merging small ones."""

import pyarrow.parquet as pq
import pytest

from msprof_agent.readers.raw.model_rows import name_table, shape_table
from msprof_agent.store import parts


def part_of(folder, table, rows):
    writer = parts.PartWriter(folder, table)
    writer.add(1, rows)
    return writer.close()


def test_a_pass_merges_only_so_much_and_keeps_the_order_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "BIG_ROWS", 5)
    listed = [part_of(tmp_path, "names", name_table({n: ""}, from_dictionary=True)) for n in range(9)]
    listed += [part_of(tmp_path, "shapes", shape_table({n: ("",) * 6})) for n in range(8)]
    once = parts.merge_some(tmp_path, listed)
    assert [part.rows for part in once] == [8, 1, *[1] * 8]
    twice = parts.merge_some(tmp_path, once)
    assert [part.rows for part in twice] == [8, 1, 8]
    assert pq.read_table([tmp_path / part.file for part in twice[:2]])["hash"].to_pylist() == [*range(9)]


def test_a_runs_rows_are_taken_out_of_the_files_that_it_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "ROW_GROUP_ROWS", 3)
    shared = parts.PartWriter(tmp_path, "names")
    for run, hashes in ((1, [0, 1]), (2, [2, 3]), (1, [4]), (3, [5, 6])):
        shared.add(run, name_table(dict.fromkeys(hashes, ""), from_dictionary=True))
    others = part_of(tmp_path, "names", name_table({9: ""}, from_dictionary=True))
    rewritten, kept = parts.without_runs(tmp_path, [shared.close(), others], {2})
    assert (kept, rewritten.shares) == (others, [(1, 3), (3, 2)])
    assert pq.read_table(tmp_path / rewritten.file)["hash"].to_pylist() == [0, 1, 4, 5, 6]
    assert list(parts.without_runs(tmp_path, [others], {1})) == []


def test_a_pass_that_was_cancelled_takes_no_more_rows(tmp_path):
    new_parts = parts.NewParts(tmp_path)
    new_parts.cancel()
    with pytest.raises(InterruptedError):
        new_parts.add(1, "names", name_table({1: ""}, from_dictionary=True), True)
