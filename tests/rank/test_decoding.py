"""What is stored when a node closes, and that a report is the same with it and without."""

import gc

import psutil
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from msprof_agent.model.reduced import READ_ACROSS_RANKS
from msprof_agent.model.runs import RunInfo
from msprof_agent.rank import decoding
from msprof_agent.rank.packing import unpack
from msprof_agent.rank.steps import MeasuredSteps
from msprof_agent.rank.work import Reduction
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.run import simulate
from msprof_agent.store.database import Database
from tests.support.handmade import milliseconds
from tests.support.handmade_tables import MergedJob, op
from tests.support.stores import Imported, simulated

JOB = Job(devices=2, steps=8, slow_ranks=(SlowRank(3),), clock_skew_ns=10**9)


def test_each_device_gets_its_steps_and_if_it_has_kernels_its_work(tmp_path):
    job = MergedJob([0, 1, 2])
    job.kernel(0, "Add", 0, 4)
    job.member(0, op(4, 6))
    job.member(1, op(1, 6))
    job.runs[:] = [("n0", RunInfo(rank, "run", 0, devices=[rank])) for rank in range(3)]

    parts = decoding.write_reduced(job.tables, tmp_path)

    assert [(part.table, part.rows) for part in parts] == [
        ("operator_sums", 1),
        ("member_sums", 2),
        ("reductions", 3),
    ]
    assert [part.size for part in parts] == [(tmp_path / part.file).stat().st_size for part in parts]
    assert all(part.crc and part.file.startswith(f"{part.table}.") for part in parts)
    computing, waiting, silent = pq.read_table(tmp_path / parts[-1].file).to_pylist()
    assert milliseconds(unpack(computing["work"], Reduction).work.compute) == [4]
    assert milliseconds(unpack(waiting["steps"], MeasuredSteps).rows.edges) == [1, 6]
    assert waiting["work"] is None
    assert silent == {"run_id": 2, "device_id": 2, "steps": None, "work": None}


@pytest.mark.whole_job
def test_reducing_leaves_no_threads_behind(tmp_path):
    [node, _] = simulated(tmp_path, JOB).tables().nodes
    gc.collect()
    before = psutil.Process().num_threads()
    for _ in range(3):
        assert decoding.reduce_node(node, cores=4)
    assert psutil.Process().num_threads() <= before


@pytest.fixture
def tables_read(monkeypatch):
    read = set()
    stored = Database._stored

    def noting(database, table):
        if database.files[table]:
            read.add(table)
        return stored(database, table)

    monkeypatch.setattr(Database, "_stored", noting)
    return read


@pytest.mark.whole_job
@pytest.mark.parametrize("shape", [{}, {"shape": "pipeline", "stages": 2, "tensor_parallel": 2}])
def test_the_report_on_a_healthy_job_reads_only_what_aggregators_exchange(tmp_path, tables_read, shape):
    store = simulated(tmp_path, replace(JOB, slow_ranks=(), **shape))
    tables_read.clear()
    assert store.causes() == []
    assert {"reductions"} <= tables_read <= READ_ACROSS_RANKS


@pytest.mark.whole_job
@pytest.mark.parametrize("late_steps", [0, 1])
def test_a_node_that_could_not_be_reduced_keeps_its_tables_and_gives_the_same_report(
    tmp_path, monkeypatch, late_steps
):
    simulate(replace(JOB, late_steps=late_steps), tmp_path / "prof")
    reduced = Imported(tmp_path / "reduced", tmp_path / "prof")
    monkeypatch.setattr(decoding, "write_reduced", lambda *_: 1 / 0)
    unreduced = Imported(tmp_path / "unreduced", tmp_path / "prof")

    assert [node.is_reduced for node in reduced.tables().nodes] == [True, True]
    assert [node.is_reduced for node in unreduced.tables().nodes] == [False, False]
    assert unreduced.report() == reduced.report()
    assert reduced.causes() == [("slow_rank", [3])]
