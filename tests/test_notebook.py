"""The Python API for a store or a folder, with no daemon."""

import subprocess
import sys
import tempfile

import psutil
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


def test_the_catalogue_lists_the_public_tables(runs):
    with open_capture(runs) as capture:
        assert set(capture.query("SHOW TABLES")["name"].to_pylist()) >= set(capture.tables)


@pytest.mark.parametrize("sql", ["", "DROP VIEW tasks", "SELECT 1; SELECT 2"])
def test_anything_but_one_select_is_refused(runs, sql):
    with open_capture(runs) as capture, pytest.raises(Error, match="give one SELECT statement"):
        capture.query(sql)


def test_reports_leave_no_threads_behind(runs):
    with open_capture(runs) as capture:
        capture.report()
        threads = psutil.Process().num_threads()
        for _ in range(5):
            capture.report()
        assert psutil.Process().num_threads() <= threads


def test_the_calling_program_keeps_its_way_of_logging(runs):
    program = f"""
import structlog
from msprof_agent.notebook import open_capture
with open_capture({str(runs)!r}) as capture:
    capture.status()
print(structlog.is_configured())"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
