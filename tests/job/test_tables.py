"""The tables across ranks, from files to SQL: of simulated jobs, of real ones, and from the store's cache."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from msprof_agent.errors import UsageError
from msprof_agent.job import tables as tables_module
from msprof_agent.job.catalog import select_job, select_jobs
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.run import simulate
from tests.support.needs import shared
from tests.support.stores import Imported, simulated
from tests.support.traces import facts_of, rows_of, write_trace

pytestmark = pytest.mark.whole_job

BASE = Job(nodes=1, devices=4, steps=10, layers=2, kernels=2, group_prefix="group_name_")
SLOW = replace(BASE, slow_ranks=(SlowRank(2, 1.3),), seed=1)
PARTS_OF_PAIRS = """
    SELECT DISTINCT parts = CASE WHEN kind = 'collective' THEN size ELSE 2 END
    FROM (SELECT job, group_id, min(kind) AS kind, count(*) AS parts
          FROM comm_ops GROUP BY job, group_id, pair_id)
    JOIN groups USING (job, group_id)"""


def imported(folder, *jobs):
    for number, job in enumerate(jobs):
        simulate(job, folder / f"prof/{number}")
    return Imported(folder, folder / "prof")


def blamed(store):
    return [(f["kind"], f["job"], f["ranks"], f["nodes"], f["devices"]) for f in store.report()["findings"]]


@pytest.fixture(scope="module")
def two_jobs(tmp_path_factory):
    start_ns = 1_760_000_000 * 10**9
    jobs = [replace(BASE, start_ns=start_ns), replace(SLOW, start_ns=start_ns, first_node=1)]
    return imported(tmp_path_factory.mktemp("jobs"), *jobs)


def test_of_two_jobs_that_count_ranks_from_0_the_right_node_is_blamed(two_jobs):
    assert blamed(two_jobs) == [("slow_rank", "job-node1", [2], ["node1"], [2])]
    assert two_jobs.column(PARTS_OF_PAIRS) == [True]


@pytest.mark.parametrize("table", ["ranks", "collectives", "planes", "hccl_tasks", "links", "groups", "jobs"])
def test_each_table_names_the_job(two_jobs, table):
    counts = two_jobs.rows(f"SELECT job, count(*) AS n FROM {table} GROUP BY job ORDER BY job")
    assert [row["job"] for row in counts] == ["job-node0", "job-node1"]
    assert counts[0]["n"] == counts[1]["n"]


def test_a_job_is_chosen_by_its_name_and_an_error_lists_the_names(two_jobs):
    tables = two_jobs.tables()
    assert select_job(tables, " JOB-node1").nodes == ["node1"]
    assert len(select_jobs(tables)) == 2
    choices = r"give --job with job-node0 \(4 ranks on node0\) or job-node1"
    with pytest.raises(UsageError, match=f"has 2 jobs; {choices}"):
        select_job(tables)
    with pytest.raises(UsageError, match=f"no job named 'node7'; {choices}"):
        select_jobs(tables, "node7")


def test_two_containers_on_one_host_with_no_rank_files_are_two_jobs(tmp_path):
    store = imported(
        tmp_path, replace(BASE, rank_files="none"), replace(SLOW, rank_files="none", first_pid=2000)
    )
    assert blamed(store) == [("slow_rank", "job-node0.2", [2], ["node0"], [2])]
    assert store.column("SELECT ranks FROM jobs") == [4, 4]


def test_each_time_that_a_job_was_profiled_is_judged_alone(tmp_path):
    start_ns = 1_760_000_000 * 10**9
    store = imported(
        tmp_path, replace(BASE, start_ns=start_ns + 60 * 10**9), replace(SLOW, start_ns=start_ns)
    )
    assert blamed(store) == [("slow_rank", "job-node0", [2], ["node0"], [2])]
    assert store.column("SELECT job FROM jobs ORDER BY start_ns") == ["job-node0", "job-node0.2"]


def test_jobs_that_cannot_be_told_apart_blame_nobody_and_say_so(tmp_path):
    twin = replace(SLOW, start_ns=1_760_000_000 * 10**9)
    report = imported(tmp_path, twin, replace(twin, first_node=1)).report()
    assert report["findings"] == []
    assert any("do not tell the two apart" in note for note in report["notes"])


@pytest.mark.parametrize("mode", ["host", "level0"])
def test_the_clocks_of_pipeline_stages_are_aligned_and_sends_are_paired(tmp_path, mode):
    job = Job(nodes=8, devices=2, stages=4, steps=6, layers=1, kernels=1, mode=mode, clock_skew_ns=11 * 10**9)
    store = simulated(tmp_path, job)
    ranks = store.rows("SELECT rank, stage, clock_offset_ns FROM ranks ORDER BY rank")
    assert [row["stage"] for row in ranks] == [rank // 4 for rank in range(16)]
    skews = [rank // 2 * job.clock_skew_ns for rank in range(16)]
    assert [row["clock_offset_ns"] for row in ranks] == pytest.approx(skews, abs=50_000)
    assert store.column("SELECT DISTINCT peer_rank - rank FROM comm_ops WHERE kind = 'send'") == [4]
    assert store.column("SELECT count(*) FROM comm_ops GROUP BY pair_id HAVING count(*) != 2") == []


@pytest.mark.parametrize("name", ["ST", "AR"])
def test_a_real_pipeline_gets_its_stages_and_the_pairs_of_its_source(tmp_path, name):
    write_trace(name, tmp_path / "prof", steps=slice(4), clock_skew_ns=5 * 10**9)
    store = Imported(tmp_path, tmp_path / "prof")
    assert store.column("SELECT stage FROM ranks ORDER BY rank") == list(facts_of(name)["stages"].values())
    assert store.column(PARTS_OF_PAIRS) == [True]
    # The source is on one clock, on which a pair is the n-th send and the n-th receive.
    rows = rows_of(name)
    peer = int(rows["peer"][(rows["rank"] == 0) & (rows["kind"] == "send")][0])
    sends = np.sort(rows["end_ns"][(rows["rank"] == 0) & (rows["kind"] == "send")])
    receives = np.sort(
        rows["end_ns"][(rows["rank"] == peer) & (rows["kind"] == "recv") & (rows["peer"] == 0)]
    )
    gaps = store.column(
        """SELECT theirs.end_ns - own.end_ns FROM comm_ops own JOIN comm_ops theirs USING (pair_id)
           WHERE own.rank = 0 AND own.kind = 'send' AND theirs.kind = 'receive' ORDER BY own.end_ns"""
    )
    assert len(gaps) >= 16
    assert gaps == pytest.approx((receives - sends)[: len(gaps)], abs=100)


def test_the_batches_of_a_real_pipeline_pair_with_no_peers_recorded(tmp_path):
    store = Imported(tmp_path, shared("data/parsed/pipeline-text"))
    assert store.column("SELECT stage FROM ranks ORDER BY rank") == [0, 0, 1, 1]
    assert store.column("SELECT DISTINCT (rank, peer_rank) FROM comm_ops WHERE p2p ORDER BY 1") == [
        (0, 2),
        (1, 3),
        (2, 0),
        (3, 1),
    ]


class TestTheStoredResult:
    QUERY = "FROM collectives ORDER BY ALL"

    @pytest.fixture
    def store(self, two_jobs, tmp_path):
        store = two_jobs.copied_to(tmp_path)
        shutil.rmtree(store.root / "captures/c/merged", ignore_errors=True)
        return store

    @pytest.fixture
    def merges(self, monkeypatch):
        calls = []
        merge = tables_module.merge
        monkeypatch.setattr(tables_module, "merge", lambda tables: calls.append(tables) or merge(tables))
        return calls

    def test_a_second_query_merges_nothing(self, store, merges):
        assert store.rows(self.QUERY) == store.rows(self.QUERY)
        store.rows("FROM jobs")
        assert len(merges) == 1

    def test_a_damaged_file_is_made_again(self, store):
        expected = store.rows(self.QUERY)
        for number, path in enumerate(sorted((store.root / "captures/c/merged").iterdir())):
            content = bytearray(path.read_bytes())
            content[len(content) // 2] ^= 1
            path.write_bytes(content if number % 2 else content[:20])
        assert store.rows(self.QUERY) == expected

    def test_a_store_that_cannot_be_written_to_still_answers(self, store, merges):
        (store.root / "captures/c/merged").write_text("A file in the folder's place stops even root.")
        assert store.rows(self.QUERY) == store.rows(self.QUERY)
        assert len(merges) == 2

    def test_new_tables_replace_it_while_an_earlier_reader_goes_on(self, store, merges):
        reader = store.tables()
        expected = reader.rows("FROM ranks")
        before = set((store.root / "captures/c/merged").iterdir())
        store.service.rebuild("c")
        assert store.rows("FROM ranks") == expected
        assert len(merges) == 2
        assert before.isdisjoint((store.root / "captures/c/merged").iterdir())
        assert len(reader.rows("FROM groups")) == 2

    def test_it_does_not_bring_back_a_deleted_capture(self, store):
        cache = store.tables().cache
        store.service.delete("c")
        cache.save("late", b"result")
        assert not (store.root / "captures/c").exists()
