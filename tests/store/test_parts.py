"""Keeping a live capture's tables: merging small files, and passes that do not end."""

import asyncio

import pyarrow.parquet as pq
import pytest

from msprof_agent.aggregator import decoding
from msprof_agent.disk.folders import locked
from msprof_agent.errors import Error
from msprof_agent.readers.raw.model_rows import name_table, shape_table
from msprof_agent.service import together
from msprof_agent.store import parts
from msprof_agent.store.layout import Store
from tests.support.cluster import plant
from tests.support.stores import Imported, finished_run, steps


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


def test_a_delete_does_not_wait_for_ever_on_a_pass_that_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "CANCEL_SECONDS", 0.2)
    plant(finished_run({"Framework.step_info.0.slice_0": steps(1)}), tmp_path / "prof")
    imported = Imported(tmp_path, tmp_path / "prof")
    store = Store.open(imported.root)

    async def cancel(passes):
        with locked(store.node("c", "unknown").path):
            passes.request_all("c", rebuild=True)
            for _ in range(20):  # Turns of the loop, in which the pass begins.
                await asyncio.sleep(0)
            with pytest.raises(Error, match="still being decoded"):
                await passes.cancel("c")
        await passes.settled("c")

    async def main():
        passes, recovered = decoding.Decoding(imported.service.settings, store), asyncio.Event()
        recovered.set()
        await together(passes.run(recovered), cancel(passes))

    asyncio.run(main())
