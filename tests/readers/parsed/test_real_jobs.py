"""Real jobs, against the sums that Huawei's own tools made of them."""

import csv
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.needs import shared
from tests.support.stores import Imported

SUMS = ("step_trace_time.csv", "analysis.db")


def query(path, sql):
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as connection:
        return connection.execute(sql).fetchall()


def huaweis_sums(output):
    """Return the step, and its compute, exposed and overlapped microseconds."""
    if (output / "analysis.db").exists():
        columns = "step, computing, communication_not_overlapped, overlapped"
        [row] = query(output / "analysis.db", f"SELECT {columns} FROM StepTraceTime")
    else:
        [found] = csv.DictReader((output / "step_trace_time.csv").read_text().splitlines())
        row = [found[name] for name in ("Step", "Computing", "Communication(Not Overlapped)", "Overlapped")]
    return [float(value) for value in row]


def our_sums(store, rank):
    [row] = store.rows(
        f"""SELECT step, compute_ns / 1e3, exposed_comm_ns / 1e3, overlapped_ns / 1e3
            FROM step_times WHERE rank = {rank}"""
    )
    return list(row.values())


@pytest.mark.parametrize(
    ("job", "workers"),
    [
        ("ddp-db-level0", {0: "rank0", 1: "rank1"}),
        ("ddp-db-level2", {0: "rank0", 1: "rank1"}),
        ("ddp-text-level1", {0: "rank0", 1: "rank1"}),
        ("pipeline-text", {0: "rank_0", 2: "rank_2"}),
    ],
)
def test_step_times_equal_huaweis_sums_without_having_seen_them(tmp_path, job, workers):
    original = shared(f"data/parsed/{job}")
    shutil.copytree(original, tmp_path / job, ignore=shutil.ignore_patterns(*SUMS))
    store = Imported(tmp_path, tmp_path / job)
    assert store.column("SELECT count(*) FROM stored_step_sums") == [0]
    for rank, worker in workers.items():
        theirs = huaweis_sums(original / f"{worker}_ascend_pt/ASCEND_PROFILER_OUTPUT")
        assert our_sums(store, rank) == pytest.approx(theirs, abs=0.1)
    assert (store.report()["verdict"], store.status.undecoded) == ("complete", [])


def test_links_that_we_add_up_from_tasks_equal_huaweis_matrix(tmp_path):
    worker = shared("data/parsed/ddp-db-level2/rank0_ascend_pt")
    theirs = query(
        worker / "ASCEND_PROFILER_OUTPUT/analysis.db",
        """SELECT transit_size * 1e6, transit_time * 1e6 FROM CommAnalyzerMatrix
           WHERE hccl_op_name = 'allreduce-total' AND transport_type = 'HCCS' ORDER BY dst_rank""",
    )
    ours = Imported(tmp_path, worker).rows("SELECT bytes, transit_ns FROM links ORDER BY dst_rank")
    assert len(theirs) == 7
    assert [tuple(link.values()) for link in ours] == [pytest.approx(link, abs=10) for link in theirs]


def test_a_cluster_database_gives_each_rank_with_huaweis_sums_and_links(tmp_path):
    path = shared("data/parsed/stragglers/cluster_analysis.db")
    store = Imported(tmp_path, path)
    theirs = query(
        path,
        """SELECT CAST(step AS INTEGER), computing, communication_not_overlapped, overlapped
           FROM ClusterStepTraceTime WHERE type = 'rank' AND "index" = '5'""",
    )
    assert our_sums(store, 5) == pytest.approx(theirs[0], abs=0.1)
    assert store.column("SELECT count(*) FROM collectives GROUP BY rank") == [42] * 8
    [(megabytes,)] = query(
        path,
        """SELECT sum(transit_size) FROM ClusterCommAnalyzerMatrix
           WHERE hccl_op_name LIKE '%-total' AND src_rank = '3' AND dst_rank = '5'""",
    )
    ours = store.column("SELECT bytes FROM links WHERE src_rank = 3 AND dst_rank = 5")
    assert ours == [pytest.approx(megabytes * 1e6, abs=10)]
    assert store.report()["verdict"] == "complete"
