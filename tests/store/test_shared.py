"""Two stores exchange a capture through a folder, in this process."""

import json
import shutil
import stat

import pytest

from msprof_agent.disk.files import Disk
from msprof_agent.errors import Error, NotFound
from msprof_agent.job.tables import CaptureTables
from msprof_agent.model.reduced import READ_ACROSS_RANKS
from msprof_agent.reports.capture_service import CaptureService
from msprof_agent.settings import AggregatorSettings
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.store import shared
from msprof_agent.store.checking import damaged_tables
from msprof_agent.store.fetching import URL_FILE, remember_url
from msprof_agent.store.layout import Store
from msprof_agent.store.shared import SharedStore
from tests.support.stores import simulated

COUNT = "SELECT count(*) AS tasks FROM tasks"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("original"), Job(devices=2, steps=8, slow_ranks=(SlowRank(3),)))


class Pair:
    """The aggregator `a` holds the capture, and `b` has copied what `a` announced."""

    def __init__(self, original, folder):
        self.bucket = folder / "bucket"
        self.first = original.copied_to(folder)
        self.uploads = SharedStore(Store.open(self.first.root), str(self.bucket), "a")
        self.store = Store.open(folder / "second", create=True)
        self.downloads = SharedStore(self.store, str(self.bucket), "b")
        self.service = CaptureService(AggregatorSettings(store=self.store.root))
        self.uploads.claim()
        self.downloads.claim()
        self.uploads.push_plan("c")
        self.push()
        assert self.downloads.pull() == {"c"}

    def push(self):
        return [self.uploads.push_node("c", node) for node in ("node0", "node1")]

    def files(self, node="*", table="*"):
        return sorted(self.store.root.glob(f"captures/c/peers/a/nodes/{node}/tables/{table}.*.parquet"))

    def tables_held(self, node="*"):
        return {file.name.partition(".")[0] for file in self.files(node)}

    def rows(self, sql):
        self.service.report("c", 10)
        return CaptureTables(self.store, "c").rows(sql)


@pytest.fixture
def pair(original, tmp_path):
    return Pair(original, tmp_path)


def test_only_what_every_report_reads_is_copied_at_once(pair):
    assert {"reductions", "rank_ops"} <= pair.tables_held() <= READ_ACROSS_RANKS
    assert pair.service.status("c").queryable


def test_a_report_with_its_evidence_needs_the_shared_store_no_more(pair):
    shutil.rmtree(pair.bucket)
    assert json.loads(pair.service.report("c", 10)) == pair.first.report()
    assert pair.first.causes() == [("slow_rank", [3])]


def test_a_query_fetches_the_table_that_it_reads_and_then_needs_the_shared_store_no_more(pair):
    assert pair.rows(COUNT) == pair.first.rows(COUNT)
    assert "tasks" in pair.tables_held()
    assert "rank_tasks" not in pair.tables_held()
    shutil.rmtree(pair.bucket)
    assert pair.rows(COUNT) == pair.first.rows(COUNT)


def test_a_question_about_one_run_fetches_only_from_its_node(pair):
    tables = CaptureTables(pair.store, "c")
    [run_id, _] = [run.id for node, run in tables.runs if node == "node1"]
    with tables.of_runs([run_id]) as its_node:
        assert its_node.rows("SELECT DISTINCT node FROM tasks") == [{"node": "node1"}]
    assert "tasks" not in pair.tables_held("node0")


def test_a_table_that_cannot_be_fetched_names_the_aggregator_that_has_it(pair):
    shutil.rmtree(pair.bucket)
    with pytest.raises(Error, match=r"table tasks of node0 is with the aggregator a, and fetching failed"):
        CaptureTables(pair.store, "c").rows(COUNT)
    (pair.store.root / URL_FILE).unlink()
    with pytest.raises(Error, match="start this store's aggregator with shared_store set"):
        CaptureTables(pair.store, "c").rows(COUNT)


def test_a_table_that_was_never_fetched_is_not_damaged(pair):
    assert [damaged_tables(folder) for folder in pair.store.node_folders("c", "a")] == [[], []]


def test_a_capture_that_is_deleted_during_a_question_stays_deleted(pair):
    tables = CaptureTables(pair.store, "c")
    pair.store.delete("c")
    with pytest.raises(NotFound):
        tables.rows(COUNT)
    assert pair.store.captures() == []


def test_an_upload_that_was_damaged_is_not_taken(pair):
    [upload] = pair.bucket.glob("captures/c/node0/a/tables/tasks.*")
    upload.write_bytes(upload.read_bytes()[::-1])
    with pytest.raises(Error, match="its checksum is wrong"):
        CaptureTables(pair.store, "c").rows(COUNT)
    assert pair.tables_held("node0") <= READ_ACROSS_RANKS


def test_a_copy_that_was_damaged_is_fetched_again(pair):
    [copy] = pair.files("node0", "rank_ops")
    whole = copy.read_bytes()
    copy.write_bytes(whole[::-1])
    assert json.loads(pair.service.report("c", 10)) == pair.first.report()
    assert copy.read_bytes() == whole


def test_replaced_tables_stay_a_while_for_those_who_have_the_old_list(pair, monkeypatch):
    pair.first.service.rebuild("c")
    assert pair.push() == [True, True]
    assert CaptureTables(pair.store, "c").rows(COUNT) == pair.first.rows(COUNT)

    monkeypatch.setattr(shared, "RETIRED_SECONDS", 0)
    assert pair.push() == [False, False]
    assert len(list(pair.bucket.glob("captures/c/node0/a/tables/tasks.*"))) == 1


def test_a_url_with_keys_in_it_is_kept_from_other_users(tmp_path):
    remember_url(Disk(tmp_path), "s3://key:secret@profiles/cluster")
    assert stat.S_IMODE((tmp_path / URL_FILE).stat().st_mode) == 0o600
