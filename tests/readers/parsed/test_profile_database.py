"""A worker's database becomes the model's tables, and a bad one is named."""

import sqlite3
from contextlib import closing

import pytest

from msprof_agent.model.runs import Capability
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from tests.support import parsed_files
from tests.support.framework_files import worker_files, write_files
from tests.support.parsed_files import GROUP_ID, at, database_tables, write_database, write_text_export
from tests.support.readings import ReadRun
from tests.support.stores import Imported

NAME = "ascend_pytorch_profiler_2.db"
IN_A_WORKER = f"ASCEND_PROFILER_OUTPUT/{NAME}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ReadRun(write_database(tmp_path_factory.mktemp("a?b#c%[d]") / NAME).parent)


def test_tasks_have_their_kind_name_and_launch(run):
    assert run.rows("tasks", "start_ns", "end_ns", "name", "kind", "launch_ns", "model_id") == [
        (at(100), at(400), "MatMul1", "kernel", at(50), None),
        (at(300), at(550), "Notify_Wait", "communication", at(60), None),
        (at(400), at(700), "EVENT_WAIT", "wait", None, None),
        (at(550), at(700), "Memcpy", "communication", at(60), None),
        (at(800), at(900), "Relu1", "kernel", at(70), None),
    ]
    assert run.rows("shapes", "input_shapes") == [("2,3;3,4",)]
    assert run.rows("launches", "name", "thread_id") == [
        ("MatMul1", 4007),
        ("Relu1", 4007),
        ("hcom_allReduce_", 4007),
    ]


def test_a_collective_is_added_up_from_its_tasks(run):
    assert run.rows("rank_members", "group_hash", "local_rank", "rank_size") == [(int(GROUP_ID), 0, 2)]
    columns = ("op_name", "own_seq", "start_ns", "end_ns", "wait_ns", "transit_ns", "waited_for", "data_type")
    assert run.rows("rank_ops", *columns) == [
        ("hcom_allReduce_", 0, at(300), at(700), 250_000, 150_000, 1, "FP32")
    ]
    assert run.rows("rank_links", "peer", "link", "bytes") == [(1, "HCCS", 4_000_000)]


def test_the_hosts_side_counters_and_memory(run):
    assert run.rows("host_ops", "name", "start_ns") == [("aten::mm", at(10))]
    assert run.rows("handovers", "start_ns", "requested_ns", "requester_id") == [(at(48), at(20), 4000)]
    assert run.rows("step_marks", "step", "on_device") == [(7, False)]
    assert run.rows("task_counters", "counter", "value") == [
        ("aic_mac_ratio", 0.75),
        ("aic_mac_time(us)", 1.5),
    ]
    assert run.rows("memory", "allocated_bytes", "reserved_bytes") == [(2**20, 2**21)]
    assert (run.info.rank, run.info.devices, run.info.provides) == (2, [3], set(Capability))


def test_a_replayed_task_belongs_to_the_collective_whose_window_holds_it(tmp_path):
    tables = database_tables()
    tables["TASK"][1].append((at(1300), at(1310), 3, 11, 1, "Notify Wait", 4, 9, 0))
    tables["COMMUNICATION_OP"][1].append(
        ("hcom_allReduce__097_5_2", at(1300), at(1310), 11, GROUP_ID, 2, 4, 1)
    )
    tables["COMMUNICATION_TASK_INFO"][1].append((1, "Notify_Wait", 1, 0, 1, 2, 0, 65535, 2))
    run = ReadRun(write_database(tmp_path / NAME, tables).parent)
    assert run.rows("rank_ops", "own_seq", "wait_ns") == [(0, 250_000), (1, 10_000)]
    assert len(run.rows("tasks", "start_ns")) == 6


def test_the_task_that_encloses_a_collectives_tasks_is_communication(tmp_path):
    tables = database_tables()
    tables["TASK"][1].append((at(299), at(701), 3, 11, 5, "AI_CORE", 4, 9, 0))
    run = ReadRun(write_database(tmp_path / NAME, tables).parent)
    assert ("AI_CORE", "communication", True) in run.rows("tasks", "name", "kind", "is_hccl")


def test_a_name_that_is_not_utf8_costs_only_its_bad_bytes(tmp_path):
    write_database(tmp_path / NAME, None, "UPDATE STRING_IDS SET value = X'52FF' WHERE value = 'Relu1'")
    assert ("R?",) in ReadRun(tmp_path).rows("tasks", "name")


def cut(path):
    path.write_bytes(write_database(path).read_bytes()[:9000])


def overwritten(path):
    data = write_database(path).read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


def altered(*statements):
    return lambda path: write_database(path, None, *statements)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut, "cut at 9000 of"),
        (overwritten, "damaged"),
        (lambda path: path.write_text("<html>404</html>"), "not a SQLite database"),
        (lambda path: path.write_text(""), "empty"),
        (altered("DROP TABLE STRING_IDS"), "schema is unknown"),
        (
            altered("ALTER TABLE COMMUNICATION_OP RENAME endNs TO stop"),
            "COMMUNICATION_OP has no column endNs",
        ),
        (altered("CREATE TABLE META_DATA AS SELECT 'SCHEMA_VERSION' AS name, '2.0.0' AS value"), "version 2"),
    ],
)
def test_a_bad_database_is_named_with_its_cause_and_leaves_no_rows(tmp_path, spoil, cause):
    spoil(tmp_path / NAME)
    run = ReadRun(tmp_path)
    assert cause in run.problems[NAME]
    assert (run.rows("tasks", "name"), run.rows("host_calls", "name"), run.info.provides) == ([], [], set())


def test_the_text_export_stands_in_for_a_bad_database(tmp_path):
    cut(write_text_export(tmp_path, kernel_details_csv=parsed_files.kernel_details()) / IN_A_WORKER)
    run = ReadRun(tmp_path)
    assert run.rows("tasks", "name") == [("MatMul1",), ("Relu1",)]
    assert list(run.problems) == [NAME]


def test_a_database_and_a_text_export_do_not_count_twice(tmp_path):
    write_database(
        write_text_export(tmp_path, kernel_details_csv=parsed_files.kernel_details()) / IN_A_WORKER
    )
    assert len(ReadRun(tmp_path).rows("tasks", "name")) == 5


def test_a_locked_database_is_read_as_it_was_committed_and_the_lock_is_named(tmp_path):
    path = write_database(tmp_path / IN_A_WORKER)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        writer.execute("DELETE FROM TASK")
        run = ReadRun(tmp_path)
    assert len(run.rows("tasks", "name")) == 5
    assert "locked" in run.problems[NAME]


def test_the_other_ranks_are_read_and_the_status_names_the_bad_file(tmp_path):
    write_database(tmp_path / "prof/a_ascend_pt" / IN_A_WORKER)
    cut(
        write_text_export(tmp_path / "prof/b_ascend_pt")
        / "ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_5.db"
    )
    store = Imported(tmp_path, tmp_path / "prof")
    assert store.column("SELECT count(*) FROM tasks") == [5]
    [problem] = store.status.undecoded
    assert "ascend_pytorch_profiler_5.db" in str(problem)
    assert "cut at 9000" in str(problem)


def test_parsed_output_stands_in_for_a_raw_run_that_cannot_be_decoded(tmp_path):
    write_database(write_files(tmp_path, worker_files({}, launches=b"no records")) / IN_A_WORKER)
    run = ReadRun(tmp_path)
    assert len(run.rows("tasks", "name")) == 5
    assert any("parsed output was read instead" in cause for cause in run.problems.values())


def test_a_raw_run_that_can_be_decoded_is_read_and_its_parsed_output_is_not(tmp_path):
    simulate(Job(nodes=1, devices=2, steps=1), tmp_path)
    raw_tasks = ReadRun(tmp_path).rows("tasks", "start_ns")
    for worker in list(tmp_path.glob("*/*_ascend_pt")):
        write_database(worker / IN_A_WORKER)
    run = ReadRun(tmp_path)
    assert list(tmp_path.rglob(NAME))
    assert (run.rows("tasks", "start_ns"), run.problems) == (raw_tasks, {})
