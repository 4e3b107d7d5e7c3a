"""The Python API for a store or a folder, with no daemon."""

import tempfile

import pytest

from msprof_agent.notebook import Error, open_capture
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.run import simulate
from tests.support.cluster import cli


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    simulate(Job(nodes=1, devices=4, steps=8, slow_ranks=(SlowRank(2, 1.5),)), folder)
    return folder


def test_a_folder_gives_its_tables_and_report_and_leaves_nothing(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_capture(runs) as capture:
        ranks = capture.table("ranks")
        assert capture.status().verdict == "complete"
        assert [finding["ranks"] for finding in capture.report()["findings"]] == [[2]]
    assert sorted(ranks["rank"].to_pylist()) == [0, 1, 2, 3]
    assert not list(tmp_path.iterdir())


def test_a_frame_keeps_whole_numbers_whole_beside_nulls(runs):
    with open_capture(runs) as capture:
        peers = capture.frame("hccl_tasks")["peer_rank"]
    assert peers.isna().any()
    assert str(peers.dtype) == "int64[pyarrow]"


def test_a_store_needs_a_name_only_once_it_holds_two_captures(runs, tmp_path):
    cli("import", "monday", runs, "--store", tmp_path)
    assert open_capture(tmp_path).query("SELECT count(*) AS n FROM ranks").to_pylist() == [{"n": 4}]
    cli("import", "tuesday", runs, "--store", tmp_path)
    with pytest.raises(Error, match="holds monday, tuesday; give the name"):
        open_capture(tmp_path)
    assert open_capture(tmp_path, "tuesday").name == "tuesday"


def test_an_unknown_table_gets_the_list_of_tables(runs):
    with (
        open_capture(runs) as capture,
        pytest.raises(Error, match=r"'rank'; the tables are .*ranks"),
    ):
        capture.table("rank")
